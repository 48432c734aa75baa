//! What a user who has signed in can read, write and see.

use tp_discovery::grpc::discovery::WatchRequest;
use tp_discovery::grpc::discovery::discovery_client::DiscoveryClient;
use tp_proto::position::PublisherId;
use tp_proto::wire::{Code, Reply};

use super::site::{ROOT, Site, channel, get, printed_through, signed};
use crate::harness::{Process, wait_until};
use crate::wire::{batch, batch_on};

const ID: PublisherId = PublisherId(7);
const WRITES: &str = "publish: {trades: ['>']}";

#[test]
fn a_wider_filter_gets_only_the_granted_part_live_and_in_every_replay() {
    let site = Site::plain(&[("desk", "subscribe: {trades: ['STOCK.>']}")]);
    let live = site.follow("desk");
    for message in ["FX.A no", "STOCK.A one", "STOCK no", "STOCK.B two", "FX.B no", "STOCK.A three"]
    {
        site.run(ROOT, &format!("pub trades {message}")).success();
    }
    assert_eq!(printed_through(&live, "three"), "one\ntwo\nthree\n");

    let check = |source: &str, route: &str| {
        for (asked, wanted) in [
            ("> --from earliest", "one\ntwo\nthree\n"),
            ("*.A --from earliest", "one\nthree\n"),
            ("FX.A STOCK.B --from earliest", "two\n"),
            ("> --last 2", "two\nthree\n"),
            ("> --snapshot", "two\nthree\n"),
            ("*.A --from earliest --conflate", "three\n"),
        ] {
            let line = format!("sub trades {asked} --until-end --format raw{route}");
            assert_eq!(site.run("desk", &line).success(), wanted, "{asked}, {source}");
        }
    };
    check("from the ring", "");
    // A new worker's ring is empty.
    site.run(ROOT, "stream restart trades").success();
    check("direct", "");
    check("served", " --no-direct");
    site.run("desk", "sub trades FX.> --until-end").failure(1, &["may not subscribe"]);
}

#[test]
fn the_list_of_topics_has_only_those_that_the_user_may_subscribe_to() {
    let site = Site::plain(&[("desk", "subscribe: {trades: ['STOCK.>']}"), ("feed", WRITES)]);
    for topic in ["FX.A", "STOCK.A", "STOCK.B"] {
        site.run(ROOT, &format!("pub trades {topic} x")).success();
    }
    let names = |line| {
        let listed = site.run("desk", line).success();
        Vec::from_iter(listed.lines().skip(1).map(|it| it.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(names("topics trades"), ["STOCK.A", "STOCK.B"]);
    assert_eq!(names("topics trades *.A"), ["STOCK.A"]);
    site.run("desk", "topics trades FX.>").failure(1, &["may not subscribe"]);
    site.run("feed", "topics trades").failure(1, &["may not subscribe"]);
}

#[test]
fn the_archiver_needs_no_grant_over_tls_and_a_trim_needs_admin() {
    let (settings, users) = (
        "streams: [{name: trades, archive: {path: hdb}}]",
        &[("desk", "subscribe: {trades: ['STOCK.>']}")],
    );
    let authority = Some(super::certificates::Authority::new());
    let site = Site::with_settings(settings, users, authority, crate::harness::tpo(&[]));
    for line in ["pub trades FX.A 1", "pub trades STOCK.A 2", "stream roll trades"] {
        site.run(ROOT, line).success();
    }
    let days = || site.run("desk", "days trades").success();
    crate::harness::wait_until("the archive", || days().contains("log, archive"));
    assert_eq!(crate::history::numbers(&site.node.config_path().with_file_name("hdb")), [1, 2]);
    let range = "sub trades --between 2000-01-01T00:00Z 2200-01-01T00:00Z --format raw";
    assert_eq!(site.run("desk", range).success(), "2\n");
    site.run("desk", "stream trim trades --before 9999-01-01").failure(1, &["admin"]);
    site.run(ROOT, "stream trim trades --before 9999-01-01").success();
}

#[test]
fn a_publish_outside_the_grant_is_refused_whole() {
    let site = Site::plain(&[("feed", "publish: {trades: ['STOCK.>']}")]);
    site.run("feed", "pub trades FX.A no").failure(1, &["FX.A", "nothing", "written"]);

    let (mut wire, _) = site.open("feed", ID, false);
    wire.write(&batch_on(&["STOCK.A", "FX.A", "STOCK.B"], ID, 1, "no"));
    wire.write(&batch_on(&["STOCK.A"], ID, 2, "no"));
    assert_eq!(wire.refusal().code, Code::DENIED);

    site.run("feed", "pub trades STOCK.A yes").success();
    let stored = site.run(ROOT, "sub trades --from earliest --until-end --format raw").success();
    assert_eq!(stored, "yes\n");
}

#[test]
fn one_user_can_neither_fence_nor_resume_the_publisher_of_another() {
    let site = Site::plain(&[("owner", WRITES), ("rival", WRITES)]);
    let rival_is_refused = || {
        for resume in [false, true] {
            let (_, reply) = site.open("rival", ID, resume);
            assert!(matches!(&reply, Reply::Refused(it) if it.code == Code::DENIED), "{reply:?}");
        }
    };
    let (mut owner, _) = site.open("owner", ID, false);
    rival_is_refused();
    owner.write(&batch(ID, 1, "mine"));
    assert!(matches!(owner.reply(), Reply::Ack(tally) if tally.stored == 1));

    // After a kill the owner comes from the log, and after a clean stop from a checkpoint.
    site.node.kill_worker("trades");
    rival_is_refused();
    site.run(ROOT, "stream restart trades").success();
    rival_is_refused();
    assert!(matches!(site.open("owner", ID, true).1, Reply::Opened(tally) if tally.stored == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn stats_show_only_what_the_user_may_see() {
    let site = Site::plain(&[
        ("desk", "subscribe: {trades: ['>']}, names: [mine]"),
        ("rival", "subscribe: {trades: ['>']}"),
        ("watcher", "monitor: true"),
    ]);
    site.run(ROOT, "pub trades A one --dedup nyse").success();
    site.run(ROOT, "sub trades --name theirs --until-end").success();
    site.run("desk", "sub trades --name mine --until-end").success();
    let _rival = site.follow("rival");

    let views = |user| {
        let [page, metrics] =
            ["/status.json", "/metrics"].map(|it| get(&site.node, it, Some(user)).1);
        [site.run(user, "status --json").success(), page, metrics]
    };
    for (whole, part) in views("watcher").iter().zip(views("desk")) {
        assert!(part.contains("trades") && part.contains("\"mine\""), "{part}");
        for secret in ["\"orders\"", "nyse", "theirs"] {
            assert!(whole.contains(secret), "no {secret} in {whole}");
            assert!(!part.contains(secret), "{secret} in {part}");
        }
        assert!(!part.contains("rival"), "{part}");
    }
    let near_miss = site.run("desk", "status order");
    assert!(
        !near_miss.status.success() && !near_miss.stderr.contains("orders"),
        "{}",
        near_miss.stderr
    );

    // Streams come in order of name, so `orders` would be first.
    let mut discovery = DiscoveryClient::new(channel(&site.node).await);
    for (user, first) in [("watcher", "orders"), ("desk", "trades")] {
        let watch = discovery.watch(signed(Some(user), WatchRequest::default())).await.unwrap();
        assert_eq!(watch.into_inner().message().await.unwrap().unwrap().name, first);
    }
}

#[test]
fn a_user_of_the_bus_sees_only_its_own_clients() {
    const LISTENS: &str = "bus: {subscribe: ['>']}";
    let site = Site::plain(&[("desk", LISTENS), ("rival", LISTENS), ("watcher", "monitor: true")]);
    let _running =
        ["desk", "rival"].map(|it| Process::spawn(&mut site.command(it, "bus sub"), b""));
    let seen_by = |user| {
        let status = site.run(user, "status --json").success();
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let clients = status["bus"]["clients"].as_array().unwrap().iter();
        let users = clients.map(|it| it["user"].as_str().unwrap().to_owned());
        users.collect::<std::collections::BTreeSet<_>>()
    };
    wait_until("both clients", || seen_by("watcher").iter().eq(["desk", "rival"]));
    assert!(seen_by("desk").iter().eq(["desk"]));
}
