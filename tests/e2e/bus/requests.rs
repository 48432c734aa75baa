//! Request and reply on one host.

use std::time::Duration;

use futures_util::future::join_all;
use tp_client::ErrorKind;
use tp_client::bus::Event;

use super::programs::{local_bus, next_message, subjects_before};
use crate::harness::PATIENCE;

#[tokio::test(flavor = "multi_thread")]
async fn each_request_gets_its_own_reply_and_nobody_else_does() {
    const COUNT: usize = 100;
    let (_node, builder) = local_bus();
    let (server, mut requests) = (
        builder.clone().connect().await.unwrap(),
        builder.clone().subscribe(["ASK"]).await.unwrap(),
    );
    let mut bystander = server.subscribe([">"]).await.unwrap();
    let askers = [builder.clone().connect().await.unwrap(), builder.connect().await.unwrap()];

    let asking = join_all((0..COUNT).map(async |number| {
        let reply = askers[number % 2].request("ASK", &number.to_string(), PATIENCE).await.unwrap();
        assert_eq!(reply.text().unwrap(), format!("re {number}"));
    }));
    let answering = async {
        let mut waiting = Vec::new();
        while waiting.len() < COUNT {
            waiting.push(next_message(&mut requests).await);
        }
        for request in waiting.iter().rev() {
            assert!(request.reply_subject().unwrap().starts_with("_INBOX."));
            server.reply(request, &format!("re {}", request.text().unwrap())).await.unwrap();
        }
    };
    tokio::join!(asking, answering);
    server.publish("END", "").await.unwrap();
    assert_eq!(subjects_before(&mut bystander, "END").await, ["ASK"; COUNT]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_for_many_replies_gets_those_of_every_server() {
    let (_node, builder) = local_bus();
    let bus = builder.clone().connect().await.unwrap();
    let mut servers = Vec::new();
    for name in ["a", "b", "c"] {
        let server = builder.clone().connect().await.unwrap();
        servers.push((name, server.subscribe(["WHO"]).await.unwrap(), server));
    }
    let mut replies = bus.request_many("WHO", "", PATIENCE).await.unwrap();
    for (name, requests, server) in &mut servers {
        let request = next_message(requests).await;
        server.reply(&request, *name).await.unwrap();
        server.publish(&request.reply_subject().unwrap(), "again").await.unwrap();
        for expected in [*name, "again"] {
            let Some(Event::Message(reply)) = replies.next().await.unwrap() else { panic!() };
            assert_eq!(reply.text(), Some(expected));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unanswered_request_times_out_and_its_late_reply_answers_no_other() {
    const BRIEFLY: Duration = Duration::from_millis(50);
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut requests = bus.subscribe(["ASK"]).await.unwrap();
    let error = bus.request("ASK", "first", BRIEFLY).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(error.to_string().contains("ASK"), "{error}");
    let mut replies = bus.request_many("ASK", "second", BRIEFLY).await.unwrap();
    assert!(replies.next().await.unwrap().is_none());

    let echoing = async {
        for _ in 0..3 {
            let request = next_message(&mut requests).await;
            bus.reply(&request, request.text().unwrap()).await.unwrap();
        }
    };
    let (reply, ()) = tokio::join!(bus.request("ASK", "third", PATIENCE), echoing);
    assert_eq!(reply.unwrap().text(), Some("third"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_no_request_cannot_be_replied_to() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut subscriber = bus.subscribe(["A"]).await.unwrap();
    bus.publish("A", "news").await.unwrap();
    let message = next_message(&mut subscriber).await;
    assert_eq!(bus.reply(&message, "thanks").await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_nobody_can_answer_fails_at_once_and_leaves_the_bus_usable() {
    let (node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let error = bus.request("ASK", "?", Duration::MAX).await.unwrap_err();
    assert!(error.has_no_responders() && error.kind() == ErrorKind::TimedOut, "{error}");
    for all in [&[][..], &["--all"]] {
        let args = [&["bus", "request", "ASK", "?", "--timeout", "1h"], all].concat();
        let output = node.command(&args).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("nothing subscribes to it"));
        assert_eq!(output.status.code(), Some(1));
    }
    let _silent = bus.subscribe(["ASK"]).await.unwrap();
    let error = bus.request("ASK", "?", Duration::from_millis(200)).await.unwrap_err();
    assert!(!error.has_no_responders() && error.kind() == ErrorKind::TimedOut, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inbox_gets_only_what_is_sent_to_it_and_the_replies_that_name_it() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let (mut inbox, mut other) = (bus.inbox().await.unwrap(), bus.inbox().await.unwrap());
    let [subject, others] = [&inbox, &other].map(|it| it.inbox_subject().unwrap().to_owned());
    let mut requests = bus.subscribe([">"]).await.unwrap();
    bus.publish(&subject, "direct").await.unwrap();
    bus.publish_with_reply("ASK", "?", &subject).await.unwrap();
    bus.reply(&next_message(&mut requests).await, "reply").await.unwrap();
    bus.publish(&others, "its own").await.unwrap();
    for text in ["direct", "reply"] {
        assert_eq!(next_message(&mut inbox).await.text(), Some(text));
    }
    assert_eq!(next_message(&mut other).await.text(), Some("its own"));
    assert_eq!(
        bus.publish_with_reply("ASK", "?", "A").await.unwrap_err().kind(),
        ErrorKind::Invalid
    );
}
