//! What a q subscriber is sent.

use super::*;

#[test]
fn the_schema_has_the_attribute_that_an_rdb_looks_for() {
    let node = Node::start(&yaml(""));
    let mut rdb = Connection::to(&node);
    let columns = [vector::<Q>(16, []), vec![11, 4, 0, 0, 0, 0], longs([])];
    assert_eq!(rdb.run(".u.sub[`trade;`]"), list([symbol("trade"), table("time sym n", columns)]));
    assert_eq!(rdb.run("tables[]"), symbols(["quote", "trade"]));
    assert_eq!(rdb.ask(string(".u.sub[`trades;`]")), Err("trades".into()));
    node.run(&["pub", "s", "trade.BRK%2EB", "--json", r#"{"n": 5}"#]).success();
    assert_eq!(rdb.take_through(5), [5]);
}

#[test]
fn sub_replaces_a_tables_syms_and_add_widens_them_with_no_row_lost_or_repeated() {
    let node = Node::start(&yaml(""));
    let (mut feed, mut subscriber) = (Connection::to(&node), Connection::to(&node));
    let mut round = |base: i64| {
        for (offset, sym) in (0..).zip(["A", "BRK.B", ""]) {
            feed.publish("trade", sym, [base + offset]);
            feed.publish("quote", sym, [base + offset + 5]);
        }
    };
    round(0);
    subscriber.send(call(".u.sub", [symbol("trade"), symbol("A")]));
    subscriber.run("");
    round(10);
    subscriber.ask(call(".u.add", [symbol("trade"), symbols(["BRK.B"])])).unwrap();
    round(20);
    subscriber.run(".u.sub[`trade;`BRK.B]");
    assert_eq!(subscriber.seen, [10, 20, 21]);
    subscriber.ask(call(".u.sub", [symbol("quote"), symbols(["", "X"])])).unwrap();
    round(30);
    assert_eq!(subscriber.take_through(37), [10, 20, 21, 31, 37]);
}

#[test]
fn a_subscriber_that_stops_reading_is_paused_delays_nobody_and_then_gets_every_row() {
    const ROWS: i64 = 1_500_000;
    let node = Node::start(&yaml("bufferBytes: 1MiB"));
    let [mut feed, mut slow, mut quick] = [(); 3].map(|()| Connection::to(&node));
    slow.run(".u.sub[`;`]");
    quick.run(".u.sub[`;`LAST]");
    (0..15).for_each(|it| feed.publish("trade", "F", it * ROWS / 15..(it + 1) * ROWS / 15));
    feed.publish("trade", "LAST", [ROWS]);
    assert_eq!(quick.take_through(ROWS), [ROWS]);
    wait_until("the pause", || node.stream("s")["subscribers"].to_string().contains("paused"));
    // It can go on publishing while its own socket is full.
    slow.send(upd("trade", "LAST", [ROWS + 1]));
    assert_eq!(quick.take_through(ROWS + 1), [ROWS + 1]);
    assert!(slow.take_through(ROWS + 1).into_iter().eq(0..=ROWS + 1));
}

#[test]
fn each_day_ends_once_with_a_date_of_its_own_whoever_ends_it() {
    let node = Node::start(&yaml("roll: {at: '00:00', zone: UTC}"));
    let (mut feed, mut rdb) = (Connection::to(&node), Connection::to(&node));
    let today = || jiff::Timestamp::now().as_second() / 86_400 - 10_957;
    let (before, day) = (today(), rdb.day());
    assert!((before..=today()).contains(&day));
    rdb.run(".u.sub[`trade;`]");
    let end = |day: i64| call(".u.end", [atom(14, &(day as i32).to_le_bytes())]);
    feed.send(upd("trade", "F", [1]));
    feed.send(string(".u.endofday[]"));
    feed.publish("trade", "F", [2]);
    node.run(&["stream", "roll", "s"]).success();
    assert_eq!(feed.ask(end(day + 1)), Ok(NIL.into()));
    assert!(feed.ask(end(day + 3)).unwrap_err().contains("cannot end"));
    let mut callers = [(); 3].map(|()| Connection::to(&node));
    callers.iter_mut().for_each(|it| it.send(end(day + 2)));
    callers.iter_mut().for_each(|it| _ = it.run(""));
    assert_eq!(rdb.take_through(-day - 2), [1, -day, 2, -day - 1, -day - 2]);
    node.kill_worker("s");
    assert_eq!(rdb.day(), day + 3);
    reload(&node, &format!("streams: [{{name: s, {TABLES}}}]"));
    reload(&node, &yaml("roll: {at: '00:00', zone: UTC}"));
    assert_eq!(Connection::to(&node).day(), day + 3);
}

#[test]
fn a_reload_that_adds_a_column_disturbs_no_connection() {
    let node = Node::start(&yaml(""));
    let [mut feed, mut old, mut new] = [(); 3].map(|()| Connection::to(&node));
    feed.publish("trade", "F", [1]);
    assert_eq!(old.recover().replay(), [1]);
    reload(&node, &yaml("").replacen("n: int64", "n: int64, m: int64", 1));
    feed.publish("trade", "F", [2]);
    let log = new.recover();
    assert_eq!(replay(&log.path, Some(log.count)), (vec![1, 2], vec![4]));
    feed.ask(call(".u.upd", [symbol("trade"), list([symbol("F"), long(3), long(9)])])).unwrap();
    assert_eq!((old.take_through(3), old.width), (vec![2, 3], 3));
    assert_eq!((new.take_through(3), new.width), (vec![3], 4));
}
