//! Which messages a subscriber's filters pick, and which subjects may be used.

use tp_client::ErrorKind;
use tp_client::bus::Bus;

use super::programs::{local_bus, next_message, stats_when, subjects_before};

/// Publishes to each subject, and then to `END`.
async fn publish_all(bus: &Bus, subjects: &[&str]) {
    for subject in subjects.iter().chain(&["END"]) {
        bus.publish(subject, "").await.unwrap();
    }
    bus.flush().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_subscriber_gets_what_its_filters_match_once_and_in_order() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let subjects = ["A", "A.x", "A.x.y", "B", "B.x", "a.x", "Ä.x", "A.x"];
    let cases: [(&[&str], &[&str]); 7] = [
        (&[">"], &subjects),
        (&["*"], &["A", "B"]),
        (&["A.*"], &["A.x", "A.x"]),
        (&["A.>"], &["A.x", "A.x.y", "A.x"]),
        (&["*.x"], &["A.x", "B.x", "a.x", "Ä.x", "A.x"]),
        (&["A.x", "A.x", "A.*", "A.>", "*.*.y"], &["A.x", "A.x.y", "A.x"]),
        (&["C", "A.x.y.>"], &[]),
    ];
    let mut subscribers = Vec::new();
    for (filters, _) in cases {
        subscribers.push(bus.subscribe([filters, &["END"]].concat()).await.unwrap());
    }
    publish_all(&bus, &subjects).await;
    for (subscriber, (filters, expected)) in subscribers.iter_mut().zip(cases) {
        assert_eq!(subjects_before(subscriber, "END").await, expected, "{filters:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subject_never_matches_a_longer_or_shorter_one_whatever_came_before() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut everything = bus.subscribe([">"]).await.unwrap();
    publish_all(&bus, &["A.B", "A"]).await;
    assert_eq!(subjects_before(&mut everything, "END").await, ["A.B", "A"]);

    let mut short = bus.subscribe(["A", "END"]).await.unwrap();
    let mut long = bus.subscribe(["A.B", "END"]).await.unwrap();
    for subjects in [["A.B", "A", "AB", "A.B.C"], ["A.B.C", "AB", "A", "A.B"]] {
        publish_all(&bus, &subjects).await;
        assert_eq!(subjects_before(&mut short, "END").await, ["A"]);
        assert_eq!(subjects_before(&mut long, "END").await, ["A.B"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_that_begins_with_a_wildcard_matches_no_reserved_subject() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut wild = bus.subscribe([">", "*.A", "*.>"]).await.unwrap();
    let mut spelled = bus.subscribe(["_LOCAL.*", "END"]).await.unwrap();
    publish_all(&bus, &["_LOCAL.A", "B._LOCAL", "_LOCAL.B"]).await;
    assert_eq!(subjects_before(&mut wild, "END").await, ["B._LOCAL"]);
    assert_eq!(subjects_before(&mut spelled, "END").await, ["_LOCAL.A", "_LOCAL.B"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_filters_is_in_effect_on_return_and_leaves_the_others() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut changing = bus.subscribe(["A.x", "END"]).await.unwrap();
    let mut steady = bus.subscribe(["A.x", "END"]).await.unwrap();
    let steps: [(&[&str], &[&str], &[&str]); 5] = [
        (&[], &[], &["A.x"]),
        (&["A.*", "B", "B"], &[], &["A.x", "A.y", "B"]),
        (&[], &["A.x", "B"], &["A.x", "A.y"]),
        (&[], &["A.*", "never.added"], &[]),
        (&["A.x"], &[], &["A.x"]),
    ];
    for (added, removed, expected) in steps {
        changing.add_filters(added).await.unwrap();
        changing.remove_filters(removed).await.unwrap();
        publish_all(&bus, &["A.x", "A.y", "B"]).await;
        assert_eq!(subjects_before(&mut changing, "END").await, expected);
        assert_eq!(subjects_before(&mut steady, "END").await, ["A.x"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_may_have_a_hundred_thousand_filters() {
    let (node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let filters: Vec<_> = (0..100_000).map(|number| format!("STOCK.S{number}.*")).collect();
    let mut subscriber = bus.subscribe(&filters).await.unwrap();
    subscriber.add_filters(["END"]).await.unwrap();
    stats_when(&node, "the filters", |it| it.clients.iter().any(|it| it.filters == 100_001));

    let subjects = ["STOCK.S0.bid", "STOCK.S99999.ask", "STOCK.S100000.bid", "STOCK.S7"];
    publish_all(&bus, &subjects).await;
    assert_eq!(subjects_before(&mut subscriber, "END").await, subjects[..2]);

    subscriber.remove_filters(&filters[1..]).await.unwrap();
    publish_all(&bus, &subjects).await;
    assert_eq!(subjects_before(&mut subscriber, "END").await, subjects[..1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_or_reserved_subject_or_filter_fails_that_call_alone() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut subscriber = bus.subscribe(["A"]).await.unwrap();
    let long = "x".repeat(256);
    for subject in ["", "A..B", "A.*", "A.>", &long, "_RV.INFO.SYSTEM", "_INBOX.A", "_LOCAL", "_A"]
    {
        let error = bus.publish(subject, "no").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{subject}: {error}");
    }
    for filter in ["", "A..B", "A.>.B", &long, "_INBOX.>", "_A"] {
        let error = bus.subscribe([filter]).await.expect_err(filter);
        assert_eq!(error.kind(), ErrorKind::Invalid, "{filter}: {error}");
        let error = subscriber.add_filters(["B", filter]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{filter}: {error}");
    }
    bus.publish("B", "no").await.unwrap();
    bus.publish("A", "yes").await.unwrap();
    assert_eq!(next_message(&mut subscriber).await.text(), Some("yes"));
}
