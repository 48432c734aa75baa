//! Tests of the tracker and the event reader together, without a task or a socket.

use std::ops::RangeInclusive;

use tp_proto::batch::{BatchBuilder, BatchDecoder, Entry, Repacker};
use tp_proto::position::{Cursor, Epoch, StreamId};
use tp_proto::record::{Envelope, Kind, Record, Roll};
use tp_proto::wire::{self, Code, Reply, Request, Subscribed, Subscription, Welcome};

use super::event_reader::EventReader;
use super::tracker::{Action, Item, Resubscribe, Tracker, Until};
use crate::dialer::ConnectError;
use crate::{Bookmark, Encoding, ErrorKind, Event, Position, Start, Timestamp};

fn at(next: u64) -> Cursor {
    Cursor::at(Position::new(next).unwrap())
}

/// A batch whose topics are `odd` and `even`, by position, cut down to those that are `kept`.
fn filtered(positions: RangeInclusive<u64>, kept: impl Fn(u64) -> bool) -> Record {
    let mut builder = BatchBuilder::default();
    for id in positions.clone() {
        let topic = if id % 2 == 0 { "even" } else { "odd" }.as_bytes();
        let (time, encoding) = (Timestamp::default(), Encoding::RAW);
        builder.push(&Entry { topic, origin: b"test", id, time, encoding, payload: b"" }).unwrap();
    }
    let (whole, mut decoder) = (builder.finish().0, BatchDecoder::default());
    let slots = std::iter::from_fn(|| decoder.next(&whole).unwrap()).filter(|it| kept(it.id));
    let (mut body, position) = (Vec::new(), at(*positions.start()).next);
    Repacker::default().repack(&whole, &slots.collect::<Vec<_>>(), &mut body);
    let count = positions.count() as u16;
    Record::new(Envelope { count, position, ..Envelope::new(Kind::Batch, &body) }, &body)
}

fn batch(positions: RangeInclusive<u64>) -> Record {
    filtered(positions, |_| true)
}

fn roll(next: u64, number: u64) -> Record {
    let mut body = Vec::new();
    wire::encode_into(&Roll::default(), &mut body);
    let position = at(next).next;
    Record::new(Envelope { number, position, ..Envelope::new(Kind::Roll, &body) }, &body)
}

fn logged_at(nanos: i64, record: Record) -> Record {
    let logged = Timestamp::from_nanos(nanos);
    Record::new(Envelope { logged, ..*record.envelope() }, record.body())
}

fn opening(start: Start, reset: Option<&str>) -> EventReader {
    let bookmark = Bookmark { stream: StreamId(0), epoch: Epoch(0), cursor: Cursor::START };
    let (filters, reset) = (Default::default(), reset.map(String::from));
    EventReader::new(
        start,
        bookmark,
        Item::Subscribed { bookmark, filters, tables: Default::default(), reset, end: None },
        Default::default(),
    )
}

struct Pair {
    tracker: Tracker,
    reader: EventReader,
    filter: &'static str,
    seen: Vec<String>,
}

impl Pair {
    fn new(filter: &'static str, end: bool) -> Self {
        Self::until(filter, Until { end, ..Until::default() })
    }

    fn until(filter: &'static str, until: Until) -> Self {
        let (start, filters) = (Start::Latest, vec![">".to_owned()]);
        let subscription = Subscription {
            id: 7,
            start,
            filters,
            direct: true,
            name: None,
            paused: false,
            on_bus: false,
            conflates: false,
            snapshot: None,
            between: None,
            disconnects: 0,
        };
        let (tracker, reader) = (Tracker::new(subscription, until), opening(start, None));
        Self { tracker, reader, filter, seen: Vec::new() }
    }

    fn subscribe(&mut self, epoch: u64, cursor: u64, end: u64, reset: Option<&str>) {
        let (stream, epoch) = (StreamId(1), Epoch(epoch));
        let welcome = Welcome {
            stream,
            epoch,
            acknowledges: true,
            max_message_size: 100,
            resets_groups: true,
            tables: Default::default(),
        };
        let (filters, reset) = (vec![self.filter.to_owned()], reset.map(String::from));
        let subscribed = Subscribed { cursor: at(cursor), end: at(end), filters, reset };
        let item = self.tracker.handle_subscribed(&welcome, subscribed).unwrap();
        self.pass(item);
    }

    fn records(&mut self, records: impl Into<Vec<Record>>) {
        if let Some(item) = self.tracker.handle_records(records.into()).unwrap() {
            self.pass(item);
        }
    }

    fn reply(&mut self, reply: Reply) {
        if let Action::Deliver(item) = self.tracker.handle_reply(reply).unwrap() {
            self.pass(item);
        }
    }

    fn pass(&mut self, item: Item) {
        self.seen.extend(self.reader.handle_item(item).map(|event| match event {
            Event::Gap(gap) => format!("gap:{}-{}", gap.first, gap.last),
            Event::Reset(reset) => format!("reset:{}", reset.next),
            other => format!("{other:?}"),
        }));
        while let Some(event) = self.reader.poll_event().unwrap() {
            let message = match event {
                Event::Message(message) => message,
                Event::Roll(roll) => {
                    self.seen.push(format!("roll:{}", roll.number));
                    continue;
                }
                other => panic!("{other:?}"),
            };
            assert_eq!(message.id(), message.position().get());
            assert_eq!(self.reader.bookmark().next(), message.position().plus(1));
            self.seen.push(message.position().to_string());
        }
    }

    fn seen(&self) -> String {
        self.seen.join(" ")
    }

    fn start(&self) -> Start {
        let Request::Subscribe(subscription) = self.tracker.request(false) else { panic!() };
        assert_eq!(subscription.id, 7);
        subscription.start
    }
}

#[test]
fn overlapping_batches_give_each_message_once_from_the_start() {
    let mut pair = Pair::new(">", false);
    pair.subscribe(1, 3, 5, None);
    pair.records([batch(1..=4)]);
    pair.records([batch(1..=4), batch(5..=6)]);
    pair.reply(Reply::CaughtUp(at(7)));
    pair.reply(Reply::Overtaken);
    pair.records([batch(5..=6)]);
    pair.records([batch(7..=7)]);
    assert_eq!(pair.seen(), "3 4 5 6 CaughtUp 7");
}

#[test]
fn the_filters_in_effect_apply_to_whole_batches_and_repacked_ones_keep_their_positions() {
    let mut pair = Pair::new("even", false);
    pair.subscribe(1, 1, 1, None);
    pair.records([batch(1..=5), filtered(11..=15, |position| position % 2 == 0)]);
    assert_eq!(pair.seen(), "2 4 12 14");
    assert_eq!(pair.reader.bookmark().cursor, at(16));
}

#[test]
fn a_reconnection_asks_for_what_follows_the_last_progress() {
    let mut pair = Pair::new("even", false);
    assert_eq!(pair.start(), Start::Latest);
    pair.subscribe(4, 10, 10, None);
    pair.reply(Reply::Progress { cursor: at(900), logged: None });
    pair.reply(Reply::Progress { cursor: at(20), logged: None });
    let bookmark = Bookmark { stream: StreamId(1), epoch: Epoch(4), cursor: at(900) };
    assert_eq!((pair.start(), pair.reader.bookmark()), (Start::Bookmark(bookmark), bookmark));
}

#[test]
fn a_gap_names_only_what_was_not_seen() {
    let mut pair = Pair::new(">", false);
    pair.subscribe(1, 1, 1, None);
    pair.records([batch(1..=2)]);
    pair.reply(Reply::Gap { from: Position::FIRST, until: at(3) });
    pair.reply(Reply::Gap { from: Position::FIRST, until: at(8) });
    pair.records([batch(8..=8)]);
    assert_eq!(pair.seen(), "1 2 gap:3-7 8");
}

#[test]
fn a_reset_moves_the_cursor_back_and_a_restart_does_not() {
    let mut pair = Pair::new(">", false);
    pair.subscribe(1, 1, 1, None);
    pair.records([batch(1..=2)]);
    pair.subscribe(2, 3, 3, None);
    pair.records([batch(3..=3)]);
    pair.subscribe(3, 1, 2, Some("wiped"));
    pair.records([batch(1..=1)]);
    assert_eq!(pair.seen(), "1 2 3 reset:1 1");
}

#[test]
fn until_end_stops_at_the_first_end_given_even_within_a_batch() {
    let mut pair = Pair::new(">", true);
    pair.subscribe(1, 1, 4, None);
    pair.records([batch(1..=2)]);
    pair.subscribe(2, 3, 50, None);
    assert!(!pair.tracker.is_finished() && !pair.reader.is_finished());
    pair.records([batch(3..=9)]);
    assert!(pair.tracker.is_finished() && pair.reader.is_finished());
    assert_eq!((pair.seen().as_str(), pair.reader.bookmark().cursor), ("1 2 3", at(4)));
}

#[test]
fn an_unfiltered_subscriber_does_not_pass_over_a_jump() {
    let mut pair = Pair::new(">", false);
    pair.subscribe(1, 1, 1, None);
    let result = pair.tracker.handle_records(vec![batch(2..=3)]);
    assert!(
        matches!(result, Err(ConnectError::Fatal(error)) if error.kind() == ErrorKind::Protocol)
    );
}

#[test]
fn each_roll_comes_once_whatever_the_filters_and_not_beyond_the_end() {
    let mut pair = Pair::until("even", Until { position: Position::new(4), ..Until::default() });
    pair.subscribe(1, 1, 1, None);
    pair.records([batch(1..=2), roll(3, 1)]);
    assert_eq!(pair.reader.bookmark().cursor, Cursor { roll: 1, ..at(3) });
    pair.records([roll(3, 1), roll(3, 2), batch(3..=3)]);
    pair.records([roll(5, 3)]);
    assert_eq!(pair.seen(), "2 roll:1 roll:2");
    assert!(pair.reader.is_finished() && pair.reader.bookmark().cursor == at(5));
}

#[test]
fn until_a_time_ends_at_a_later_record_or_when_the_clock_has_passed() {
    let until = Until { time: Some(Timestamp::from_nanos(10)), ..Until::default() };
    let (mut busy, mut idle) = (Pair::until(">", until), Pair::until(">", until));
    busy.subscribe(1, 1, 1, None);
    busy.records([logged_at(10, batch(1..=2)), logged_at(11, batch(3..=3))]);
    assert!(busy.tracker.is_finished() && busy.seen() == "1 2");
    idle.subscribe(1, 1, 1, None);
    for nanos in [10, 11] {
        idle.reply(Reply::Progress { cursor: at(1), logged: Some(Timestamp::from_nanos(nanos)) });
        assert_eq!(idle.tracker.is_finished(), nanos == 11);
    }
}

#[test]
fn resubscribing_asks_again_from_before_an_unseen_gap_and_keeps_the_count_of_disconnects() {
    let mut pair = Pair::new(">", false);
    pair.subscribe(1, 1, 1, None);
    pair.reply(Reply::Overtaken);
    pair.tracker.handle_reply(Reply::Gap { from: Position::FIRST, until: at(8) }).unwrap();
    let (bookmark, end) = pair.reader.rewind(true);
    pair.tracker.handle_resubscribe(Resubscribe {
        bookmark,
        end,
        filters: Vec::new(),
        is_paused: true,
        snapshot: pair.reader.snapshot.clone(),
    });
    let Request::Subscribe(asked) = pair.tracker.request(false) else { panic!() };
    assert_eq!(
        (asked.start, asked.paused, asked.disconnects),
        (Start::Bookmark(bookmark), true, 1)
    );
    assert_eq!(bookmark.cursor, at(1));
}

#[test]
fn a_reset_at_the_start_outlasts_a_pause_and_is_not_committed_unseen() {
    let mut reader = opening(Start::Committed, Some("restored"));
    reader.rewind(true);
    assert!(reader.poll_event().unwrap().is_none() && reader.bookmark_to_commit().is_none());
    reader.rewind(false);
    assert!(matches!(reader.poll_event(), Ok(Some(Event::Reset(_)))));
    assert!(reader.poll_event().unwrap().is_none() && reader.bookmark_to_commit().is_some());
}

#[test]
fn only_try_again_is_tried_again() {
    let mut tracker = Pair::new(">", false).tracker;
    let mut refuse = |code: Code| tracker.handle_reply(Reply::Refused(code.because("why")));
    assert_eq!(refuse(Code::TRY_AGAIN).unwrap_err(), ConnectError::Retryable("why".into()));
    let damaged = ConnectError::Fatal(ErrorKind::Damaged.because("why"));
    assert_eq!(refuse(Code::DAMAGED).unwrap_err(), damaged);
}

#[test]
fn nothing_is_given_out_after_a_batch_that_cannot_be_decoded() {
    let mut reader = opening(Start::Earliest, None);
    let broken = Record::new(batch(1..=1).envelope().around(b"\xff"), b"\xff");
    reader.handle_item(Item::Records(vec![broken, roll(2, 1), batch(2..=2)]));
    assert_eq!(reader.poll_event().unwrap_err().kind(), ErrorKind::Protocol);
    assert!(reader.poll_message().is_none());
    assert_eq!(reader.next_position(), Position::FIRST);
}
