//! Tests the index over a log in memory. The simulator holds it to a model through faults.

use std::time::Duration;

use bytes::Bytes;
use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::position::{Epoch, PublisherId};
use tp_proto::record::Envelope;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;
use tp_proto::wire::GroupSpec;

use super::*;
use crate::settings::{Retention, StreamSettings};
use crate::{Memory, Now, Opened, Sequencer, Writer, commit_now};

const PLAIN: PublisherId = PublisherId(1);
const TWIN: PublisherId = PublisherId(2);
const DAILY: PublisherId = PublisherId(3);

struct Log {
    memory: Memory,
    sequencer: Sequencer,
    writer: Writer<Memory>,
    index: Index<Memory>,
    now: Now,
}

impl Log {
    fn new(settings: StreamSettings) -> Self {
        let (memory, now) =
            (Memory::default(), Now { wall: Timestamp::default(), uptime: Duration::ZERO });
        let index = Index::new(memory.clone(), settings.max_topics);
        let opened =
            crate::open(memory.clone(), settings, (StreamId(1), Epoch(1)), now, &mut |_, _| {});
        let Opened { mut sequencer, writer, .. } = opened.unwrap();
        let group = |name: &str, reset_at_roll| GroupSpec {
            name: name.into(),
            reset_at_roll,
            trust_ids: true,
            per_topic: false,
        };
        for (id, group) in
            [(PLAIN, None), (TWIN, Some(group("g", false))), (DAILY, Some(group("d", true)))]
        {
            sequencer.open_publisher(None, id, false, group, now).unwrap();
        }
        Self { memory, sequencer, writer, index, now }
    }

    /// Publishes a batch of these topics and ids. A message's time is its id.
    fn publish(&mut self, publisher: PublisherId, messages: &[(&str, u64)], payload: &[u8]) {
        let mut builder = BatchBuilder::default();
        for &(topic, id) in messages {
            let (topic, time) = (topic.as_bytes(), Timestamp::from_nanos(id as i64));
            builder
                .push(&Entry { topic, origin: b"o", id, time, encoding: Encoding::RAW, payload })
                .unwrap();
        }
        let ((body, count), number) =
            (builder.finish(), self.sequencer.tally(publisher).unwrap().batch + 1);
        let envelope = Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &body) };
        self.sequencer
            .publish(None, publisher, Record::new(envelope, &body).bytes().to_vec(), self.now)
            .unwrap();
    }

    fn roll(&mut self) {
        self.sequencer.roll(self.now);
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            let second = Duration::from_secs(1);
            self.now = Now { wall: self.now.wall.plus(second), uptime: self.now.uptime + second };
            commit_now(&mut self.sequencer, &mut self.writer).unwrap();
            self.sequencer.tick(self.now);
        }
        commit_now(&mut self.sequencer, &mut self.writer).unwrap();
    }

    fn advance(&mut self) -> Result<(), Refusal> {
        commit_now(&mut self.sequencer, &mut self.writer).unwrap();
        let extent = Extent {
            oldest: self.sequencer.oldest_segment(),
            last: self.sequencer.durable().anchor,
        };
        while !self.index.advance(extent, &mut RecentRecords::new())? {}
        Ok(())
    }

    fn restart_index(&mut self) {
        self.index = Index::new(self.memory.clone(), self.sequencer.settings().max_topics);
    }

    fn index_files(&self) -> Vec<String> {
        self.memory.files().into_keys().filter(|it| it.ends_with(".index")).collect()
    }

    fn list(&mut self) -> LastValues {
        self.advance().unwrap();
        let cursor = self.sequencer.oldest();
        let wanted = Wanted { cursor, backfill: cursor.next, is_onward: true, has_markers: false };
        self.index.last_values(wanted, |_, _| true)
    }

    /// Each value's topic and id. Every page must come out the same when it is made again.
    fn read(&mut self, list: &LastValues) -> Vec<(String, u64)> {
        let (mut from, mut values) = (list.start, Vec::new());
        loop {
            let page = self.index.page(list, from, None).unwrap();
            assert!(self.index.page(list, from, Some(page.end)).unwrap().records == page.records);
            let mut bytes = Bytes::from(page.records);
            while !bytes.is_empty() {
                let (record, mut decoder) =
                    (Record::split_from(&mut bytes).unwrap(), BatchDecoder::default());
                while let Some(slot) = decoder.next(record.body()).unwrap() {
                    values.push((
                        String::from_utf8(slot.topic.of(record.body()).into()).unwrap(),
                        slot.id,
                    ));
                }
            }
            if page.is_last {
                return values;
            }
            from = page.end;
        }
    }

    /// Checks the index as it is, as it is loaded from its files, and as it is made with none.
    #[track_caller]
    fn expect(&mut self, expected: &[(&str, u64)]) {
        let expected = Vec::from_iter(expected.iter().map(|&(topic, id)| (topic.to_owned(), id)));
        for way in ["running", "loaded", "made again"] {
            if way == "made again" {
                self.index_files().iter().for_each(|it| self.memory.remove(it).unwrap());
            }
            if way != "running" {
                self.restart_index();
            }
            let list = self.list();
            assert_eq!(self.read(&list), expected, "{way}");
        }
    }
}

fn plain() -> Log {
    Log::new(StreamSettings::default())
}

#[test]
fn a_late_message_displaces_only_a_value_that_came_before_it_at_the_source() {
    let mut log = plain();
    log.publish(TWIN, &[("A", 1), ("B", 2), ("A", 9)], b"");
    log.roll();
    log.publish(TWIN, &[("A", 3), ("B", 5), ("B", 4), ("C", 6)], b"");
    log.expect(&[("A", 9), ("B", 5), ("C", 6)]);
    log.roll();
    log.publish(TWIN, &[("A", 7)], b"");
    log.expect(&[("A", 9), ("B", 5), ("C", 6)]);
    // Outside a group, ids say nothing.
    log.publish(PLAIN, &[("B", 2), ("B", 1)], b"");
    log.expect(&[("A", 9), ("C", 6), ("B", 1)]);
}

#[test]
fn ids_that_start_again_displace_the_higher_ones_from_before() {
    type Clearing = fn(&mut Log);
    let ways: [(PublisherId, Clearing); 4] = [
        (DAILY, Log::roll),
        (TWIN, |log| _ = log.sequencer.reset_group("g".into(), None, log.now).unwrap()),
        (TWIN, |log| _ = log.sequencer.reset_group("g".into(), Some("o".into()), log.now).unwrap()),
        (TWIN, |log| log.pass(40)),
    ];
    for (publisher, clear) in ways {
        let dedup_expiry = Some(Duration::from_secs(16));
        let mut log = Log::new(StreamSettings { dedup_expiry, ..StreamSettings::default() });
        log.publish(publisher, &[("A", 100), ("B", 101)], b"");
        log.roll();
        clear(&mut log);
        log.publish(PLAIN, &[("C", 1)], b"");
        log.roll();
        log.expect(&[("A", 100), ("B", 101), ("C", 1)]);
        log.publish(publisher, &[("A", 3), ("B", 2), ("A", 1)], b"");
        log.expect(&[("C", 1), ("A", 3), ("B", 2)]);
    }
}

#[test]
fn clearing_one_group_leaves_the_order_of_another() {
    let mut log = plain();
    log.publish(TWIN, &[("A", 9)], b"");
    log.publish(DAILY, &[("B", 9)], b"");
    log.sequencer.reset_group("d".into(), None, log.now).unwrap();
    log.roll();
    log.publish(TWIN, &[("A", 1)], b"");
    log.expect(&[("A", 9), ("B", 9)]);
}

#[test]
fn retention_removes_topics_and_index_files_and_can_leave_a_late_message_as_the_last() {
    let retention = Retention { age: Some(Duration::from_secs(40)), ..Retention::default() };
    let mut log = Log::new(StreamSettings { retention, ..StreamSettings::default() });
    log.publish(TWIN, &[("gone", 1), ("A", 9)], b"");
    log.pass(30);
    log.publish(TWIN, &[("A", 5), ("A", 3)], b"");
    log.pass(12);
    let list = log.list();
    assert_eq!(log.read(&list), [("A".to_owned(), 5)]);
    log.expect(&[("A", 5)]);
    log.pass(60);
    log.expect(&[]);
    assert_eq!(log.index_files(), [""; 0]);
}

#[test]
fn a_segment_whose_removal_a_crash_has_undone_has_its_last_values_again() {
    let mut log = plain();
    for id in [9, 5] {
        log.publish(TWIN, &[("A", id)], b"");
        log.roll();
    }
    log.pass(1);
    let extent = Extent { oldest: 2, last: log.sequencer.durable().anchor };
    while !log.index.advance(extent, &mut RecentRecords::new()).unwrap() {}
    assert_eq!(log.index_files().len(), 1);
    log.restart_index();
    log.expect(&[("A", 9)]);
}

#[test]
fn a_message_that_a_repair_has_lost_no_longer_affects_the_last_values() {
    let mut log = plain();
    for (publisher, id) in [(TWIN, 9), (PLAIN, 1), (TWIN, 5)] {
        log.publish(publisher, &[("A", id)], b"");
        log.roll();
    }
    log.expect(&[("A", 5)]);
    log.memory.remove(&segment::list(&log.memory).unwrap()[1].file()).unwrap();
    crate::repair(&log.memory, &mut |_, _| {}).unwrap();
    log.restart_index();
    log.expect(&[("A", 9)]);
}

#[test]
fn a_list_gives_the_values_of_its_moment_whatever_their_size_and_whatever_comes_after() {
    for size in [0, 600, 40_000] {
        let (mut log, payload) = (plain(), vec![7; size]);
        let names = Vec::from_iter((0..300).map(|it| format!("T.{it}")));
        let publish = |log: &mut Log, first| {
            let all = Vec::from_iter(names.iter().map(String::as_str).zip(first..));
            all.chunks(7).for_each(|batch| log.publish(PLAIN, batch, &payload));
        };
        publish(&mut log, 1);
        let list = log.list();
        log.roll();
        publish(&mut log, 1000);
        log.advance().unwrap();
        assert_eq!(log.read(&list), Vec::from_iter(names.iter().cloned().zip(1..)));
    }
}

#[test]
fn an_index_file_has_the_header_times_of_each_stretch_and_spares_the_reading_of_its_segment() {
    let mut log = plain();
    for ids in [[5, 3], [9, 4], [20, 30], [2, 25], [7, 8]] {
        log.publish(PLAIN, &[("big", ids[0]), ("big", ids[1])], &[0; 300 << 10]);
    }
    log.publish(PLAIN, &[("big", 6)], b"small");
    log.roll();
    log.advance().unwrap();
    let stretches = log.index.read_file(0).unwrap().heading.stretches;
    let stretches =
        stretches.iter().map(|it| (it.first.get(), it.earliest.as_nanos(), it.latest.as_nanos()));
    assert_eq!(Vec::from_iter(stretches), [(1, 3, 9), (5, 2, 30), (9, 6, 8)]);

    let mut files = log.memory.files();
    files.iter_mut().find(|it| it.0.ends_with(".log")).unwrap().1[2000] ^= 1;
    log.index = Index::new(Memory::holding(&files), 10);
    let list = log.list();
    assert_eq!(log.read(&list), [("big".to_owned(), 6)]);

    files.retain(|name, _| !name.ends_with(".index"));
    log.index = Index::new(Memory::holding(&files), 10);
    let refusal = log.advance().unwrap_err();
    assert!(
        refusal.code == Code::DAMAGED && refusal.reason.contains("tpo log repair"),
        "{refusal}"
    );
}

#[test]
fn past_the_limit_on_topics_there_is_no_answer_until_retention_has_removed_them() {
    let retention = Retention { age: Some(Duration::from_secs(8)), ..Retention::default() };
    let mut log =
        Log::new(StreamSettings { max_topics: 2, retention, ..StreamSettings::default() });
    log.publish(PLAIN, &[("A", 1), ("B", 2)], b"");
    log.expect(&[("A", 1), ("B", 2)]);
    log.publish(PLAIN, &[("C", 3)], b"");
    assert_eq!(log.advance().unwrap_err().code, Code::LIMIT);
    assert_eq!(
        log.index.route((&Filters::parse(["C"]).unwrap(), None), Cursor::START, true),
        ReplayStep::Unknown
    );
    log.pass(20);
    log.publish(PLAIN, &[("D", 4)], b"");
    log.expect(&[("D", 4)]);
}

#[test]
fn the_limit_on_topics_may_be_passed_within_a_batch_and_ends_with_the_older_topics() {
    let retention = Retention { age: Some(Duration::from_secs(40)), ..Retention::default() };
    let mut log =
        Log::new(StreamSettings { max_topics: 2, retention, ..StreamSettings::default() });
    log.publish(PLAIN, &[("A", 1)], b"");
    log.pass(30);
    log.publish(PLAIN, &[("B", 2), ("C", 3)], b"");
    assert_eq!(log.advance().unwrap_err().code, Code::LIMIT);
    log.pass(12);
    log.expect(&[("B", 2), ("C", 3)]);
}

#[test]
fn a_replay_is_sent_only_to_the_segments_that_have_its_topics() {
    let mut log = plain();
    for topic in ["A", "B", "B", "A", "B"] {
        log.publish(PLAIN, &[(topic, 1), (topic, 2)], b"");
        log.roll();
    }
    log.advance().unwrap();
    let mut routes = |filter| {
        let (filters, mut from, mut taken) =
            (Filters::parse([filter]).unwrap(), Cursor::START, Vec::new());
        loop {
            let (until, rolls) = match log.index.route((&filters, None), from, taken.is_empty()) {
                ReplayStep::Unknown => return taken,
                ReplayStep::Read(until) => (until, None),
                ReplayStep::Pass(until, rolls) => (until, Some(rolls.len())),
            };
            taken.push((until.next.get(), rolls));
            from = until;
        }
    };
    assert_eq!(routes("A"), [(3, None), (7, Some(2)), (9, None), (11, Some(2))]);
    assert_eq!(routes("C"), [(11, Some(5))]);
}
