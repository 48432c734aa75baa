//! The view of one stream, with its board of topics, and the manual's own small page.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use tp_client::Client;

use super::*;
use crate::security::site::{ROOT, Site, token};

const TICK: &str = "streams: [{name: s, archive: {path: hdb}, tables: {trade: {columns: \
                    {sym: symbol, price: 'decimal(9,2)', order: uint64}}}}]";

fn trade(node: &Node, rows: &str) {
    let rows = format!("sym,price,order\n{rows}\n");
    node.run_with_input(&["import", "s", "--table", "trade"], rows.as_bytes()).success();
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_streams_view_has_live_values_a_chart_tables_and_days_and_its_address_keeps_the_choices() {
    let node = Node::start(TICK);
    trade(&node, "IBM,231.40,18446744073709551615\nF,9.10,1");
    node.run(&["stream", "roll", "s"]).success();
    let browser = open(&node);
    browser.click("[data-stream=s] h3 a");
    browser.wait_for_text("#board", "trade.IBM\tIBM\t231.40\t18446744073709551615");
    browser.wait_for_text("#tables", "price decimal(9,2)");
    browser.wait_for_text("#days", "log, archive\t2\t1\t2");
    browser.wait_for_text("#archives", "hdb");
    browser.wait_for_text("#publishers", "tpo import");

    browser.click("[data-topic='trade.IBM'][data-field=price]");
    browser.search("ibm");
    assert_eq!(browser.count("#board tbody tr"), 1);
    trade(&node, "IBM,231.55,2");
    browser.wait_for_text("#board .up", "231.55");
    browser.wait_for_text("#chart b", "231.55");
    assert!(
        browser.evaluate("document.querySelector('#chart .line').getBBox().height").as_f64()
            > Some(50.0)
    );

    assert_eq!(
        browser.evaluate("location.search"),
        "?stream=s&topic=trade.IBM&field=price&filter=ibm"
    );
    browser.go_to(browser.evaluate("location.href").as_str().unwrap());
    browser.wait_for_text("#chart b", "231.55");
    assert_eq!(browser.count("#board tbody tr"), 1);
    browser.search("*.MSFT");
    trade(&node, "MSFT,415.00,3");
    browser.wait_for_text("#board", "415.00");
    assert_eq!(browser.errors(), json!([]));

    node.run(&["stream", "stop", "s"]).success();
    browser.wait_for_text("#board.paused", "it is stopped");
    node.run(&["stream", "start", "s"]).success();
    trade(&node, "MSFT,416.00,4");
    browser.wait_for_text("#board.live", "416.00");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn topics_labels_fields_and_payloads_stay_text() {
    let node = Node::start(ONE_STREAM);
    node.run(&["pub", "s", "<img/src=x.&a=#", HOSTILE, "--label", HOSTILE]).success();
    node.run(&["pub", "s", "B", "--json", r#"{"<i>": "=1+1\nnext", "__proto__": 7}"#]).success();
    let browser = Browser::open(&format!("http://{}/?stream=s", node.http_address()));
    for part in ["<img/src=x.&a=#", HOSTILE, "<i>", "=1+1 next", "__proto__"] {
        browser.wait_for_text("#board", part);
    }
    browser.wait_for_text("#publishers", HOSTILE);
    browser.go_to(&format!("http://{}/?stream=<img/src=x>", node.http_address()));
    browser.wait_for_text("#stream", "no stream named <img/src=x>");
    assert_eq!(browser.count("main script, main img, main i"), 0);
    assert_eq!(browser.evaluate("'ran' in window"), false);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs chromium and chromedriver"]
async fn a_board_of_100_000_topics_draws_and_follows_only_those_that_it_shows() {
    let node = Node::start(ONE_STREAM);
    let publisher = Client::new(&node.address()).unwrap().publisher("s").connect().await.unwrap();
    for number in 0..100_000 {
        publisher.publish(&format!("T.{number:05}"), "first").await.unwrap();
    }
    publisher.flush().await.unwrap();
    let browser = Browser::open(&format!("http://{}/?stream=s", node.http_address()));
    browser.wait_for_text("#board h2", "the first 100 of 100,000");
    assert_eq!(browser.count("#board tbody tr"), 100);
    browser.search("t.9999");
    assert_eq!(browser.count("#board tbody tr"), 10);
    node.run(&["pub", "s", "T.99995", "second"]).success();
    browser.wait_for_text("#board", "T.99995\tsecond");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn over_tls_a_user_sees_its_own_topics_and_is_told_when_its_token_has_gone() {
    let site = Site::with_tls(&[("desk", "subscribe: {trades: ['STOCK.>']}")]);
    for line in ["pub trades FX.SECRET hidden", "pub trades STOCK.A shown"] {
        site.run(ROOT, line).success();
    }
    let address = site.node.http_address();
    let browser =
        Browser::open(&format!("https://desk:{}@{address}/?stream=trades", token("desk")));
    browser.wait_for_text("#board", "STOCK.A\tshown");
    assert!(!browser.text("body").contains("SECRET"));
    site.reload(&[]);
    browser.wait_for_text("#lost", "no longer accepts your token");
    assert_eq!(browser.evaluate("document.title"), "Sign in again · tpo");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_manuals_page_works_from_another_site_that_is_allowed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = format!("http://{}", listener.local_addr().unwrap());
    let yaml = TICK.replace("name: s", "name: tick");
    let node = Node::start(&format!("{yaml}\nhttp: {{listen: 0, allowOrigins: ['{site}']}}"));
    let guide = include_str!("../../../docs/guides/http.md");
    let page = guide.split("```html\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(page.lines().count() <= 10);
    let page = page.replace("127.0.0.1:7380", &node.http_address());
    serve(listener, move |_| {
        format!("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}").into()
    });
    let browser = Browser::open(&site);
    for price in ["231.40", "231.55"] {
        node.run(&["pub", "tick", "trade.IBM", "--json", &format!(r#"{{"price": "{price}"}}"#)])
            .success();
        browser.wait_for_text("body", &format!("trade.IBM {price}"));
    }
}

/// Answers each request by its path, for as long as the tests run.
pub fn serve(listener: TcpListener, answer: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) {
    let answer = std::sync::Arc::new(answer);
    std::thread::spawn(move || {
        for (mut socket, answer) in listener.incoming().flatten().zip(std::iter::repeat(answer)) {
            std::thread::spawn(move || {
                let lines = BufReader::new(&socket).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|it| !it.is_empty()));
                head.first()
                    .and_then(|it| it.split(' ').nth(1))
                    .map(|it| socket.write_all(&answer(it)))
            });
        }
    });
}
