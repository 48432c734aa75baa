//! Tests that a subscriber gets the same bytes from a round as from filtering the batches itself,
//! and that a round stays within its bounds.

use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::position::{Cursor, Position};
use tp_proto::record::Envelope;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

use super::*;
use crate::fan_out::selection::RecordSelector;

fn body(topics: impl IntoIterator<Item = impl AsRef<str>>) -> (Vec<u8>, u16) {
    let mut builder = BatchBuilder::default();
    for (topic, id) in topics.into_iter().zip(1..) {
        let (topic, time) = (topic.as_ref().as_bytes(), Timestamp::from_nanos(id as i64));
        let entry = Entry { topic, origin: b"o", id, time, encoding: Encoding::RAW, payload: b"x" };
        builder.push(&entry).unwrap();
    }
    builder.finish()
}

fn record(position: u64, (body, count): (Vec<u8>, u16)) -> Record {
    let position = Position::new(position).unwrap();
    Record::new(Envelope { position, count, ..Envelope::new(Kind::Batch, &body) }, &body)
}

fn waiting(matcher: &mut Matcher<usize>, value: usize, filters: &[impl ToString]) -> MemberId {
    let id = matcher.add(value, &filters.iter().map(ToString::to_string).collect::<Vec<_>>());
    matcher.set_waiting(id, true);
    id
}

fn recipients(matcher: &mut Matcher<usize>) -> Vec<usize> {
    let mut woken = Vec::new();
    matcher.take_recipients(|&value| woken.push(value));
    woken.sort_unstable();
    woken
}

#[test]
fn a_round_gives_each_subscriber_just_what_its_own_scan_would_and_wakes_no_other() {
    let (mut matcher, mut random) = (Matcher::default(), fastrand::Rng::with_seed(7));
    let topics = ["A", "B", "A.B", "A.C", "B.C", "A.B.C", "_Z"];
    let filters = ["A", "A", "B", "A.B", "A.C", "Y", "X", "A.>", "*", "*.C", "*.>"];
    let mut parts = [0; 3];
    for round in 0..200 {
        // So many subscribers make the shares of one batch too many to list.
        let crowd = if round % 20 == 0 { 4000 } else { 8 };
        let members: Vec<_> = (0..crowd)
            .map(|value| {
                let some: Vec<_> = filters.into_iter().filter(|_| random.u8(..4) == 0).collect();
                (waiting(&mut matcher, value, &some), Filters::parse(some).unwrap())
            })
            .collect();
        let records = [1, 1001, 2001].map(|position| {
            let (count, kinds) = (random.usize(1..200), random.usize(1..=topics.len()));
            record(position, body((0..count).map(|_| topics[random.usize(..kinds)])))
        });
        let taken = records.iter().take_while(|it| matcher.push(it)).count();
        let (woken, mut selector) = (recipients(&mut matcher), RecordSelector::default());
        for (value, (id, filters)) in members.iter().enumerate().take(40) {
            let scanned = selector.select(Cursor::START, &records[..taken], filters, usize::MAX);
            assert_eq!(woken.contains(&value), scanned.bytes() > 0);
            let Some(shares) = matcher.shares(*id) else { continue };
            let (mut cursor, mut sent) = (Cursor::START, Vec::new());
            while cursor < scanned.cursor {
                let frame = selector.select_shares(cursor, shares, filters, random.usize(..2000));
                cursor = frame.cursor;
                sent.extend(frame.records.concat());
            }
            assert_eq!(sent, scanned.records.concat());
            for share in shares.shares {
                parts[usize::from(share.part == Part::Whole)
                    + 2 * usize::from(share.part == Part::Many)] += 1;
            }
        }
        matcher.clear();
        members.iter().for_each(|(id, _)| matcher.remove(*id));
        assert_eq!((matcher.trie.elements(), matcher.filters, matcher.waiting), (0, 0, 0));
    }
    assert!(parts.iter().all(|&count| count > 50), "{parts:?}");
}

#[test]
fn a_topic_that_is_spelled_twice_is_matched_both_times() {
    let (mut matcher, (half, _)) = (Matcher::default(), body(["A", "B"]));
    let id = waiting(&mut matcher, 0, &["A"]);
    assert!(matcher.push(&record(1, (half.repeat(2), 4))));
    let parts: Vec<_> = matcher.shares(id).unwrap().shares.iter().map(|it| it.part).collect();
    assert_eq!(parts, [Part::Message(0), Part::Message(2)]);
}

#[test]
fn a_roll_is_for_every_subscriber_that_is_waiting() {
    let mut matcher = Matcher::default();
    let [_, _, busy] =
        [(0, "A"), (1, ">"), (2, "B")].map(|it| waiting(&mut matcher, it.0, &[it.1]));
    matcher.set_waiting(busy, false);
    assert!(matcher.push(&Record::new(Envelope::new(Kind::Roll, b""), b"")));
    assert_eq!(recipients(&mut matcher), [0, 1]);
}

#[test]
fn a_round_and_the_trie_stay_within_their_bounds() {
    let mut matcher = Matcher::default();
    waiting(&mut matcher, 0, &["T.1"]);
    let largest = record(1, body((0..u16::MAX).map(|it| format!("T.{}", it % 9))));
    assert_eq!([(); 3].map(|()| matcher.push(&largest)), [true, false, false]);
    matcher.clear();

    (1..4000).for_each(|value| _ = waiting(&mut matcher, value, &[format!("T.{}", value % 9)]));
    let small = record(1, body((0..500).map(|it| format!("T.{}", it % 9))));
    while matcher.push(&small) {}
    assert!(matcher.shares <= 2 * MAX_SHARES && matcher.records.len() == 2);
    matcher.clear();

    let deep: Vec<_> = (0..2000).map(|it| format!("{it}{}", ".a".repeat(100))).collect();
    waiting(&mut matcher, 4000, &deep);
    assert!(matcher.trie.elements() < 20 && matcher.push(&record(1, body(["OTHER"]))));
    assert_eq!(recipients(&mut matcher), [4000]);
}
