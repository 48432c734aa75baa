//! The day's kdb+ log, as an RDB uses it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::*;
use crate::harness::signal;

#[test]
fn the_log_and_the_updates_meet_exactly_in_mid_flow() {
    let node = Node::start(&yaml(""));
    let mut feed = Connection::to(&node);
    let mut rdbs = Vec::new();
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let feeding = std::thread::spawn(move || {
        let mut next = 0;
        while stopped.try_recv().is_err() {
            feed.publish(["trade", "quote"][next as usize / 7 % 2], "F", next..next + 7);
            next += 7;
        }
        next - 1
    });
    for _ in 0..8 {
        let mut rdb = Connection::to(&node);
        rdbs.push((rdb.recover(), rdb));
    }
    // A connection that asks again has by then been sent just what the log holds.
    let (first, rdb) = &mut rdbs[0];
    assert_eq!(rdb.log().replay(), [first.replay(), rdb.seen.clone()].concat());
    stop.send(()).unwrap();
    let last = feeding.join().unwrap() + 1;
    Connection::to(&node).publish("trade", "F", [last]);
    for (log, mut rdb) in rdbs {
        assert_eq!([log.replay(), rdb.take_through(last)].concat(), Vec::from_iter(0..=last));
    }
}

#[test]
fn the_log_is_made_only_when_asked_for_and_again_if_it_is_not_as_it_was_left() {
    let mut node = Node::start(&yaml(""));
    let mut q = Connection::to(&node);
    q.run(".u.sub[`;`]");
    q.publish("trade", "F", [1]);
    assert!(!node.log_root().join("s.kdb").exists());
    let path = q.log().path;
    assert_eq!(path.parent(), Some(&*node.log_root().join("s.kdb")));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let harms: [&dyn Fn(&mut Node); 5] = [
        &|_| fs::remove_file(&path).unwrap(),
        &|_| fs::write(&path, vec![7; fs::read(&path).unwrap().len()]).unwrap(),
        &|_| fs::write(&path, [fs::read(&path).unwrap(), vec![0; 3]].concat()).unwrap(),
        &|node| {
            signal(gateway(node)["pid"].as_u64().unwrap() as u32, Signal::SIGKILL);
            wait_until("another gateway", || gateway(node)["restarts"] == 1);
        },
        &|node| node.restart(Signal::SIGTERM),
    ];
    for (number, harm) in (2..).zip(harms) {
        harm(&mut node);
        let mut q = Connection::to(&node);
        q.publish("quote", "F", [number]);
        assert_eq!(q.log().replay(), Vec::from_iter(1..=number));
        assert_eq!(replay(&path, None).0.len() as i64, number);
    }
    // Only what another program added is kept once the node has stopped.
    node.stop(Signal::SIGTERM).success();
    let left =
        Vec::from_iter(fs::read_dir(path.parent().unwrap()).unwrap().map(|it| it.unwrap().path()));
    assert!(
        matches!(&left[..], [found] if fs::read(found).unwrap().ends_with(&[0; 3])),
        "{left:?}"
    );
}

#[test]
fn an_old_days_log_is_removed_and_nothing_else_in_its_folder_is_touched() {
    let folder = tempfile::tempdir().unwrap();
    let prefix = folder.path().join("sym");
    let node = Node::start(&yaml("").replace("listen: 0", &format!("listen: 0, log: {prefix:?}")));
    let mut q = Connection::to(&node);
    let name = |day: i64| {
        let date = jiff::civil::date(2000, 1, 1) + jiff::Span::new().days(day);
        folder.path().join(date.strftime("sym%Y.%m.%d").to_string())
    };
    let day = q.day();
    let strangers = [name(day - 1), name(day), prefix.join("sym")];
    fs::create_dir(&prefix).unwrap();
    strangers.iter().for_each(|it| fs::write(it, "theirs").unwrap());
    assert!(q.ask(string(".u.L")).unwrap_err().contains("is not tpo's"));

    q.run(".u.endofday[]");
    q.publish("trade", "F", [1]);
    assert_eq!(q.log(), Log { count: 1, path: name(day + 1) });
    q.run(".u.endofday[]");
    assert_eq!(q.log(), Log { count: 0, path: name(day + 2) });
    wait_until("the old log to go", || !name(day + 1).exists());
    assert!(
        strangers.iter().all(|it| fs::read(it).unwrap() == b"theirs") && name(day + 2).exists()
    );
}

#[test]
fn a_day_that_retention_has_cut_short_has_no_log() {
    let node = Node::start(&yaml("segmentSize: 1MiB, retention: {size: 2MiB}"));
    let mut q = Connection::to(&node);
    (0..6).for_each(|_| q.publish("trade", "F", 0..60_000));
    wait_until("retention", || node.stream("s")["positions"]["min"] != 1);
    assert!(q.ask(string(".u.i")).unwrap_err().contains("let `retention` keep more than a day"));
    q.run(".u.endofday[]");
    assert_eq!(q.log().count, 0);
}
