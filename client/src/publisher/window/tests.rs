//! Tests of the send window against scripted replies, with no task or socket.

use tp_proto::admin;
use tp_proto::batch::BatchDecoder;
use tp_proto::position::{Epoch, StreamId};
use tp_proto::table::Declared;
use tp_proto::wire::{Code, Reply};

use super::*;
use crate::{Column, ColumnType, Encoding, Table, Timestamp};

fn entry(id: u64, payload: &[u8]) -> Entry<'_> {
    let (time, encoding) = (Timestamp::default(), Encoding::RAW);
    Entry { topic: b"A.B", origin: b"test", id, time, encoding, payload }
}

fn welcome(stream: u64, acknowledges: bool) -> Reply {
    let (stream, epoch) = (StreamId(stream), Epoch(1));
    Reply::Welcome(Welcome {
        stream,
        epoch,
        acknowledges,
        max_message_size: 1 << 20,
        resets_groups: true,
        tables: Default::default(),
    })
}

/// The tally after `batch` batches of one message each.
fn tally(batch: u64) -> Tally {
    Tally { batch, stored: batch, position: Position::new(batch), ..Tally::default() }
}

fn connect(window: &mut Window, acknowledges: bool, batch: u64) {
    assert_eq!(window.handle_reply(welcome(1, acknowledges)), Next::Continue);
    assert_eq!(window.handle_reply(Reply::Opened(tally(batch))), Next::Continue);
}

/// An open window that has sent `batches` batches of one message each.
fn sending(acknowledges: bool, batches: u64) -> Window {
    let mut window = Window::new(PublisherId(1), 1 << 20);
    connect(&mut window, acknowledges, 0);
    for number in 1..=batches {
        assert_eq!(window.push(&entry(number, b"x")), Ok(Pushed::Began));
        assert_eq!(window.poll_batch().unwrap().number, number);
    }
    window
}

fn numbers(window: &mut Window) -> Vec<u64> {
    std::iter::from_fn(|| window.poll_batch()).map(|batch| batch.number).collect()
}

/// The kind, and how many messages are unknown and not written.
fn verdict(window: &mut Window) -> (ErrorKind, u64, u64) {
    let error = window.poll_outcome(window.totals().published).unwrap().unwrap_err();
    (error.kind(), error.unknown(), error.not_written())
}

fn refusal(code: Code) -> Reply {
    Reply::Refused(code.because("why"))
}

#[test]
fn a_part_filled_batch_waits_only_while_the_worker_is_busy() {
    let mut window = sending(true, BUSY_BATCHES as u64);
    assert_eq!(window.push(&entry(0, b"x")), Ok(Pushed::Began));
    assert_eq!(window.push(&entry(0, b"x")), Ok(Pushed::Joined));
    assert!(window.poll_batch().is_none());
    window.handle_reply(Reply::Ack(tally(1)));
    assert_eq!(window.poll_batch().unwrap().envelope().count, 2);
}

#[test]
fn the_limit_holds_but_one_larger_message_passes_alone() {
    let mut window = Window::new(PublisherId(1), 100);
    assert_eq!(window.push(&entry(1, &[0; 500])), Ok(Pushed::Began));
    assert_eq!(window.push(&entry(2, b"x")), Ok(Pushed::NoRoom));
    connect(&mut window, true, 0);
    assert_eq!(numbers(&mut window), [1]);
    assert_eq!(window.push(&entry(2, b"x")), Ok(Pushed::NoRoom));
    window.handle_reply(Reply::Ack(tally(1)));
    assert_eq!(window.push(&entry(2, b"x")), Ok(Pushed::Began));
}

#[test]
fn a_bad_message_is_refused_alone() {
    let mut window = sending(true, 0);
    let too_large = window.push(&entry(1, &vec![0; (1 << 20) + 1])).unwrap_err();
    assert_eq!((too_large.kind(), too_large.not_written()), (ErrorKind::TooLarge, 1));
    let bad_subject = window.push(&Entry { topic: b"A..B", ..entry(1, b"") }).unwrap_err();
    assert_eq!(bad_subject.kind(), ErrorKind::Invalid);
    assert_eq!(window.push(&entry(1, b"x")), Ok(Pushed::Began));
    assert_eq!(window.totals().published, 1);
}

#[test]
fn a_reconnection_resends_only_what_the_log_lacks() {
    let mut window = sending(true, 4);
    window.handle_reply(Reply::Ack(tally(1)));
    window.handle_disconnect("cut");
    let request = window.open_request();
    assert!(matches!(request, Request::OpenPublisher { id: PublisherId(1), resume: true, .. }));
    assert!(window.poll_batch().is_none());
    connect(&mut window, true, 2);
    assert_eq!(numbers(&mut window), [3, 4]);
    assert_eq!((window.totals().acknowledged, window.totals().stored), (2, 2));
}

#[test]
fn a_final_refusal_leaves_no_doubt_but_giving_up_does() {
    let mut window = sending(true, 3);
    window.handle_reply(Reply::Ack(tally(1)));
    window.handle_reply(refusal(Code::LIMIT));
    assert_eq!(verdict(&mut window), (ErrorKind::Refused, 0, 2));
    assert!(window.poll_outcome(1).unwrap().is_ok());
    assert_eq!(window.push(&entry(4, b"x")).unwrap_err().not_written(), 3);

    let mut window = sending(true, 3);
    window.handle_disconnect("cut");
    window.push(&entry(4, b"x")).unwrap();
    window.fail(ErrorKind::TimedOut.because("away"));
    assert_eq!(verdict(&mut window), (ErrorKind::TimedOut, 3, 1));
}

#[test]
fn a_forgotten_publisher_goes_on_only_if_nothing_is_in_doubt() {
    for acknowledged in [1, 2] {
        let mut window = sending(true, 2);
        window.handle_reply(Reply::Ack(tally(acknowledged)));
        window.handle_disconnect("cut");
        window.push(&entry(3, b"x")).unwrap();
        window.handle_reply(welcome(1, true));
        assert_ne!(window.handle_reply(refusal(Code::UNKNOWN_PUBLISHER)), Next::Continue);
        if acknowledged == 1 {
            assert_eq!(verdict(&mut window), (ErrorKind::Refused, 1, 1));
        } else {
            connect(&mut window, true, 0);
            assert_eq!(numbers(&mut window), [1]);
        }
    }
}

#[test]
fn a_wiped_or_restored_log_gets_the_rest_under_a_new_id() {
    for stream in [1, 2] {
        let mut window = sending(true, 4);
        window.handle_reply(Reply::Ack(tally(2)));
        window.handle_disconnect("cut");
        if window.handle_reply(welcome(stream, true)) == Next::Continue {
            assert_ne!(window.handle_reply(Reply::Opened(tally(1))), Next::Continue);
        }
        let request = window.open_request();
        assert!(matches!(request, Request::OpenPublisher { id, resume: false, .. } if id.0 != 1));
        window.handle_reply(welcome(stream, true));
        window.handle_reply(Reply::Opened(tally(0)));
        assert_eq!(numbers(&mut window), [1, 2]);
        window.handle_reply(Reply::Ack(tally(2)));
        assert_eq!(window.poll_outcome(4).unwrap().unwrap_err().kind(), ErrorKind::LogReplaced);
        assert_eq!(window.poll_outcome(4).unwrap().unwrap().stored, 4);
    }
}

#[test]
fn an_acknowledgement_of_what_was_never_sent_is_an_error() {
    let mut window = sending(true, 1);
    window.handle_reply(Reply::Ack(tally(u64::MAX)));
    assert_eq!(verdict(&mut window), (ErrorKind::Protocol, 1, 0));
}

#[test]
fn without_acknowledgements_a_break_is_reported_once_and_nothing_is_buffered() {
    let mut window = sending(false, 2);
    assert!(window.handle_written() && window.is_empty());
    window.push(&entry(3, b"x")).unwrap();
    window.handle_disconnect("cut");
    assert_eq!(verdict(&mut window), (ErrorKind::Disconnected, 2, 1));
    let error = window.push(&entry(4, b"x")).unwrap_err();
    assert_eq!((error.kind(), error.unknown()), (ErrorKind::Disconnected, 0));
    connect(&mut window, false, 0);
    window.push(&entry(5, b"x")).unwrap();
    assert_eq!(numbers(&mut window), [1]);
}

#[test]
fn without_acknowledgements_only_the_answer_to_a_close_removes_the_doubt() {
    for is_answered in [true, false] {
        let mut window = sending(false, 2);
        window.close();
        assert_eq!(window.poll_close_request(), None);
        window.handle_written();
        assert_eq!(window.poll_close_request(), Some(Request::ClosePublisher));
        if is_answered {
            window.handle_reply(Reply::Closed);
        }
        window.handle_disconnect("gone");
        assert!(window.is_done());
        assert_eq!(window.poll_outcome(2).unwrap().is_ok(), is_answered);
    }
}

#[test]
fn across_random_breaks_the_log_holds_each_message_once_in_order() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut window, mut logged) = (sending(true, 0), Tally::default());
        let mut in_flight = VecDeque::new();
        while window.totals().acknowledged < 100 {
            match random.u8(..12) {
                0..4 => {
                    let payload = vec![0; random.choice([0, 9, 150_000]).unwrap()];
                    window.push(&entry(window.totals().published + 1, &payload)).unwrap();
                }
                4..7 => in_flight.extend(window.poll_batch()),
                7..10 => in_flight.pop_front().into_iter().for_each(|it| store(&mut logged, &it)),
                10 => assert_eq!(window.handle_reply(Reply::Ack(logged)), Next::Continue),
                _ => {
                    in_flight.clear();
                    window.handle_disconnect("cut");
                    window.handle_reply(welcome(1, true));
                    window.handle_reply(Reply::Opened(logged));
                }
            }
            assert!(window.totals().acknowledged <= logged.stored, "seed {seed}");
        }
        assert_eq!(window.totals().duplicates, 0, "seed {seed}");
    }
}

fn store(logged: &mut Tally, batch: &Outgoing) {
    logged.batch += 1;
    assert_eq!(batch.number, logged.batch);
    let mut decoder = BatchDecoder::default();
    while let Some(slot) = decoder.next(&batch.body).unwrap() {
        logged.stored += 1;
        assert_eq!(slot.id, logged.stored);
    }
}

fn member(per_topic: bool) -> Window {
    Window::new(PublisherId(1), 1 << 20).in_group(GroupSpec {
        name: "g".into(),
        per_topic,
        ..GroupSpec::default()
    })
}

#[test]
fn an_id_must_rise_within_its_own_source_only() {
    for per_topic in [false, true] {
        let mut window = member(per_topic);
        let mut push = |origin: &str, topic: &str, id| {
            let (origin, topic) = (origin.as_bytes(), topic.as_bytes());
            window.push(&Entry { origin, topic, ..entry(id, b"x") })
        };
        assert!(push("a", "X", 7).is_ok() && push("b", "X", 0).is_ok());
        let error = push("a", "X", 5).unwrap_err();
        assert!(error.to_string().contains("id 5 does not rise above id 7"), "{error}");
        assert!(push("a", "X", 7).is_err() && push("b", "X", 0).is_err());
        assert_eq!(push("a", "Y", 7).is_ok(), per_topic);
        assert!(push("a", "X..", 9).is_err(), "a refused message uses up no id");
        assert!(push("a", "X", 8).is_ok());
    }
}

#[test]
fn ids_may_be_published_again_after_a_loss() {
    let mut window = member(false);
    connect(&mut window, false, 0);
    window.push(&entry(1, b"x")).unwrap();
    window.handle_disconnect("cut");
    assert_eq!(verdict(&mut window), (ErrorKind::Disconnected, 0, 1));
    connect(&mut window, false, 0);
    assert_eq!(window.push(&entry(1, b"x")), Ok(Pushed::Began));
}

#[test]
fn watermarks_are_asked_for_until_one_connection_has_given_them_all() {
    let (mut window, updated) = (member(false), Timestamp::default());
    let some = |id| vec![admin::Watermark { origin: "a".into(), topic: None, id, updated }];
    let asks = |window: &Window| {
        matches!(window.open_request(), Request::OpenPublisher { watermarks: true, .. })
    };
    for id in [1, 2] {
        window.handle_disconnect("cut");
        assert!(asks(&window) && window.watermarks().is_none());
        window.handle_reply(welcome(1, true));
        window.handle_reply(Reply::Watermarks(some(id)));
    }
    window.handle_reply(Reply::Opened(tally(0)));
    window.handle_disconnect("cut");
    assert!(!asks(&window));
    connect(&mut window, true, 0);
    assert_eq!(window.watermarks().unwrap().iter().map(|it| it.id).collect::<Vec<_>>(), [2]);
}

#[test]
fn totals_keep_unverifiable_drops_apart_and_give_the_last_acknowledged_id() {
    let mut window = member(false);
    connect(&mut window, true, 0);
    for ids in [11..=16, 17..=17] {
        ids.for_each(|id| assert!(window.push(&entry(id, b"x")).is_ok()));
        window.poll_batch().unwrap();
    }
    let counts = Tally { stored: 3, late: 1, duplicates: 2, unverifiable: 1, ..tally(1) };
    window.handle_reply(Reply::Ack(counts));
    let Totals { stored, late, duplicates, unverifiable, acknowledged_id, .. } = window.totals();
    assert_eq!((stored, late, duplicates, unverifiable, acknowledged_id), (3, 1, 2, 1, Some(16)));
}

#[test]
fn misfits_that_were_buffered_are_dropped_in_their_place_and_reported_once() {
    let table =
        Table::new("t", Some("A.B"), vec![Column::new("a", ColumnType::Int8, None)]).unwrap();
    let tables = Catalog::new(vec![Declared::new(table, Position::FIRST)]).unwrap();
    let mut window = sending(true, 1);
    // The fields {"a": 1}, {"a": true} and {"a": 2}.
    for (id, payload) in (2..).zip([b"\xa1\x61a\x01", b"\xa1\x61a\xf5", b"\xa1\x61a\x02"]) {
        window.push(&Entry { encoding: Encoding::FIELDS, ..entry(id, payload) }).unwrap();
    }
    window.handle_disconnect("reloaded");
    let Reply::Welcome(plain) = welcome(1, true) else { unreachable!() };
    window.handle_reply(Reply::Welcome(Welcome { tables, ..plain }));
    // The first message is in the log, from before the table.
    window.handle_reply(Reply::Opened(tally(1)));
    let row = |batch: Outgoing| {
        let slot = BatchDecoder::default().next(&batch.body).unwrap().unwrap();
        (batch.number, slot.id, slot.encoding, slot.payload.of(&batch.body).to_vec())
    };
    let rows = Vec::from_iter(std::iter::from_fn(|| window.poll_batch()).map(row));
    assert_eq!(rows, [(2, 2, Encoding::ROW, vec![1, 2]), (3, 4, Encoding::ROW, vec![1, 4])]);
    assert!(window.poll_outcome(2).is_none());
    window.handle_reply(Reply::Ack(tally(2)));
    assert!(window.poll_outcome(4).is_none());
    window.handle_reply(Reply::Ack(tally(3)));
    assert_eq!(verdict(&mut window), (ErrorKind::Dropped, 0, 0));
    let totals = window.poll_outcome(4).unwrap().unwrap();
    assert_eq!((totals.published, totals.acknowledged, totals.dropped), (4, 3, 1));
}
