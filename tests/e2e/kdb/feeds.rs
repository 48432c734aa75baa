//! What a q feed can rely on.

use std::io::Write;

use nix::sys::signal::Signal;

use super::*;
use crate::harness::signal;

#[test]
fn a_flush_waits_for_the_worker_and_a_workers_death_loses_and_repeats_nothing() {
    let node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    feed.publish("trade", "F", 0..10);
    let worker = node.worker_pid("s");
    signal(worker, Signal::SIGSTOP);
    (10..2000).for_each(|it| feed.send(upd("quote", "F", [it])));
    feed.socket.write_all(&frame(1, &string(""))).unwrap();
    wait_until("the rows to be read", || node.stream("s")["kdb"]["rowsIn"] == 2000);
    feed.socket.set_nonblocking(true).unwrap();
    assert!(feed.socket.peek(&mut [0]).is_err(), "the flush was answered");
    feed.socket.set_nonblocking(false).unwrap();
    signal(worker, Signal::SIGKILL);
    assert_eq!(feed.response(), Ok(NIL.into()));
    assert_eq!(stored(&node), Vec::from_iter(0..2000));
}

#[test]
fn a_bad_update_stores_none_of_its_rows_and_an_async_one_ends_its_connection() {
    let node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    let numbers = floats((0..20_000).map(|it| if it < 19_999 { 1.0 } else { 0.5 }));
    let bad = call(".u.upd", [symbol("trade"), list([symbols(vec!["F"; 20_000]), numbers])]);
    let error = feed.ask(bad.clone()).unwrap_err();
    assert!(error.contains("\"n\": 0.5 does not fit") && error.contains("index 19999"), "{error}");
    assert!(feed.ask(upd("trades", "F", [1])).unwrap_err().contains("no table \"trades\""));
    assert!(feed.ask(string("2+2")).unwrap_err().contains("\"2+2\""));
    feed.send(string("show 1"));
    let good = |it| frame(0, &upd("trade", "F", [it]));
    feed.socket.write_all(&[good(1), frame(0, &bad), good(2)].concat()).unwrap();
    feed.wait_for_end();
    wait_until("the good row", || stored(&node) == [1]);
    let status = gateway(&node);
    assert_eq!(
        [&status["badMessages"], &status["unknownRequests"], &status["lostRows"]],
        [3, 2, 0]
    );
    let line = format!(
        "closed the connection of q:me@{}: table \"trade\"",
        feed.socket.local_addr().unwrap()
    );
    wait_until("the log's line", || node.stderr().contains(&line));
    assert!(node.run(&["status"]).success().contains(&line));
}

#[test]
fn what_was_sent_before_a_feed_or_the_node_stopped_is_stored() {
    let mut node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    feed.send(upd("trade", "F", 0..100_000));
    drop(feed);
    wait_until("the rows", || node.stream("s")["positions"]["durable"] == 100_000);
    let mut feed = Connection::to(&node);
    (100_000..101_000).for_each(|it| feed.send(upd("trade", "F", [it])));
    node.stop(Signal::SIGTERM).success();
    node.start_again();
    assert_eq!(stored(&node), Vec::from_iter(0..101_000));
}

#[test]
fn a_frame_past_a_limit_is_refused_at_once_and_a_stated_length_takes_no_memory() {
    let node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    feed.socket.write_all(&[1, 1, 0, 0, 1, 0, 0, 4]).unwrap();
    assert!(feed.response().unwrap_err().contains("over the limit of 64 MiB"));
    feed.wait_for_end();
    let deep = (0..40).fold(long(1), |inner, _| list([inner]));
    assert!(Connection::to(&node).ask(deep).unwrap_err().contains("nested more than 32"));

    let allocated = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", gateway(&node)["pid"])).unwrap();
        let line = status.lines().find_map(|it| it.strip_prefix("VmData:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
    };
    let (mut liars, before) = (Vec::from_iter((0..40).map(|_| Connection::to(&node))), allocated());
    liars.iter_mut().for_each(|it| it.socket.write_all(&[1, 0, 0, 0, 0, 0, 0, 4, 0]).unwrap());
    Connection::to(&node).run("");
    assert!(allocated() < before + (16 << 20));
    Connection::to(&node).publish("trade", "F", 0..300_000);
}

#[test]
fn a_feed_that_connects_for_each_update_keeps_its_order_even_while_the_worker_is_away() {
    let node = Node::start(&yaml(""));
    let endpoint = gateway(&node)["endpoint"].as_str().unwrap().to_owned();
    for number in 0..60 {
        if number == 40 {
            node.run(&["stream", "stop", "s"]).success();
        }
        let mut feed = Connection::at(&endpoint, ":").unwrap();
        (0..2).for_each(|it| feed.send(upd("trade", "F", [2 * number + it])));
    }
    node.run(&["stream", "start", "s"]).success();
    wait_until("the rows", || node.stream("s")["positions"]["durable"] == 120);
    assert_eq!(stored(&node), Vec::from_iter(0..120));
}

#[test]
fn a_stop_that_loses_an_update_names_its_feed_and_fails() {
    let mut node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    node.run(&["stream", "stop", "s"]).success();
    feed.send(upd("trade", "F", [1]));
    let line = format!("q:me@{} were read, and not stored", feed.socket.local_addr().unwrap());
    node.stop(Signal::SIGTERM).failure(1, &[&line]);
}
