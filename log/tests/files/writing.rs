//! Tests writing and reading a log across restarts: resends, bookmarks, timestamps and locking.

use tp_proto::position::{Bookmark, Position};
use tp_proto::wire::{Code, Start};

use super::*;

#[test]
fn a_read_from_any_position_crosses_segments_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    Log::open(dir.path()).write(50);
    let mut log = Log::open(dir.path());
    log.write(50);
    assert!(segments(dir.path()).len() > 2);
    for from in 1..=300 {
        let ids = log.try_read(Cursor::at(Position::new(from).unwrap())).unwrap();
        assert_eq!(ids, (from..=300).collect::<Vec<_>>());
    }
}

#[test]
fn a_resend_is_recognised_after_a_restart_and_nothing_overtakes() {
    let dir = tempfile::tempdir().unwrap();
    Log::open(dir.path()).write(2);
    let mut log = Log::open(dir.path());
    let tally = log.opened.sequencer.open_publisher(None, FEED, true, None, at(0)).unwrap().tally;
    assert_eq!((tally.batch, tally.stored, tally.position), (2, 6, Position::new(6)));
    assert_eq!(log.publish(batch(FEED, 2, 4..=6)).unwrap().tally, tally);
    assert_eq!(log.publish(batch(FEED, 4, [8])).unwrap_err().code, Code::INVALID);
    log.publish(batch(FEED, 3, [7])).unwrap();
    assert_eq!(log.read(), upto(7));
}

#[test]
fn a_publisher_is_forgotten_when_it_closes_or_has_been_away_for_a_week() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    let sequencer = &mut log.opened.sequencer;
    let [closed, away, idle] = [1, 2, 3].map(PublisherId);
    for id in [closed, away, idle] {
        sequencer.open_publisher(None, id, false, None, at(0)).unwrap();
    }
    sequencer.close_publisher(closed, at(0));
    sequencer.detach_publisher(away);
    sequencer.tick(at(6 * 86_400));
    assert!(sequencer.tally(away).is_some());
    sequencer.tick(at(7 * 86_400));
    log.commit();
    let sequencer = &mut Log::open(dir.path()).opened.sequencer;
    for id in [closed, away] {
        let refusal = sequencer.open_publisher(None, id, true, None, at(0)).unwrap_err();
        assert_eq!(refusal.code, Code::UNKNOWN_PUBLISHER);
    }
    assert!(sequencer.open_publisher(None, idle, true, None, at(0)).is_ok());
}

#[test]
fn logged_time_does_not_follow_the_clock_backwards() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    log.opened.sequencer.open_publisher(None, FEED, false, None, at(100)).unwrap();
    log.commit();
    assert_eq!(Log::open(dir.path()).opened.sequencer.logged(at(5)), at(100).wall);
}

#[test]
fn an_idle_log_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    log.opened.sequencer.tick(at(10));
    assert!(log.opened.sequencer.poll_commit().is_none());
    log.write(1);
    log.opened.sequencer.tick(at(20));
    log.commit();
    log.opened.sequencer.tick(at(9000));
    assert!(log.opened.sequencer.poll_commit().is_none());
}

#[test]
fn a_bookmark_outlives_restarts_but_not_a_log_that_went_another_way() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = Log::open(dir.path());
    log.write(2);
    let sequencer = &log.opened.sequencer;
    let good =
        Bookmark { stream: sequencer.stream(), epoch: sequencer.epoch(), cursor: sequencer.head() };
    let mut log = Log::open(dir.path());
    log.write(5);
    let locate = |bookmark| {
        let sequencer = &log.opened.sequencer;
        let (cursor, reset) =
            sequencer.locate(Start::Bookmark(bookmark), None, sequencer.head()).unwrap();
        (cursor.next.get(), reset.is_some())
    };
    assert_eq!(locate(good), (7, false));
    assert_eq!(locate(Bookmark { cursor: Cursor::at(good.next().plus(3)), ..good }), (7, true));
    assert_eq!(locate(Bookmark { epoch: Epoch(1), ..good }), (1, true));
    assert_eq!(locate(Bookmark { stream: StreamId(1), ..good }), (1, true));
}

#[test]
fn the_lock_keeps_a_second_writer_out() {
    let dir = tempfile::tempdir().unwrap();
    let mut first = Directory::new(dir.path());
    let lock = first.lock().unwrap();
    assert!(matches!(Directory::new(dir.path()).lock(), Err(LogError::Locked(_))));
    drop((first, lock));
    assert!(Directory::new(dir.path()).lock().is_ok());
}
