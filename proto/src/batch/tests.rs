//! Tests that batches survive encoding, filtering and repacking, and that bad ones are refused.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::subject::Filters;

fn entry<'a>(topic: &'a str, id: u64, time: i64, payload: &'a [u8]) -> Entry<'a> {
    let time = Timestamp::from_nanos(time);
    Entry { topic: topic.as_bytes(), origin: b"feed", id, time, encoding: Encoding::TEXT, payload }
}

fn pack(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for entry in entries {
        builder.push(entry).unwrap();
    }
    builder.finish().0
}

fn select(batch: &[u8], filter: &str) -> Vec<Slot> {
    let (mut selector, filters) = (Selector::default(), Filters::parse([filter]).unwrap());
    std::iter::from_fn(|| selector.next(batch, &filters).unwrap()).collect()
}

fn repack(repacker: &mut Repacker, batch: &[u8], filter: &str) -> Vec<u8> {
    let mut part = Vec::new();
    repacker.repack(batch, &select(batch, filter), &mut part);
    part
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn messages_come_back_whole_and_keep_their_positions_when_filtered(
        messages in prop::collection::vec(
            ("[AB]\\.[a-cé]", "[xy]", any::<u64>(), any::<i64>(), 0..4u8, any::<Vec<u8>>()), 1..40)
    ) {
        let entries: Vec<_> = messages.iter().map(|(topic, origin, id, time, tag, payload)| Entry {
            origin: origin.as_bytes(), encoding: Encoding(*tag), ..entry(topic, *id, *time, payload)
        }).collect();
        let batch = pack(&entries);
        validate(&mut BatchDecoder::default(), &batch, entries.len() as u16, 1000).unwrap();
        let all: Vec<_> = select(&batch, ">").iter().map(|slot| slot.entry(&batch)).collect();
        prop_assert_eq!(&all, &entries);

        let mut repacker = Repacker::default();
        prop_assert_eq!(&repack(&mut repacker, &batch, ">"), &batch);
        let part = repack(&mut repacker, &batch, "A.*");
        let got: Vec<_> =
            select(&part, ">").iter().map(|slot| (slot.offset.into(), slot.entry(&part))).collect();
        let wanted: Vec<(usize, _)> =
            entries.iter().copied().enumerate().filter(|(_, e)| e.topic[0] == b'A').collect();
        prop_assert_eq!(got, wanted);
    }

    #[test]
    fn a_changed_batch_is_refused_or_holds_only_valid_subjects(at in 0..40usize, byte: u8) {
        let mut batch = pack(&[entry("A.B", 1, 5, b"one"), entry("A.B", 9, 6, b"two")]);
        let at = at % batch.len();
        batch[at] = byte;
        if validate(&mut BatchDecoder::default(), &batch, 2, 1000).is_ok() {
            for slot in select(&batch, ">") {
                prop_assert!(crate::subject::Subject::check(slot.topic.of(&batch)).is_ok());
            }
        }
    }
}

#[test]
fn a_full_batch_costs_at_most_thirteen_bytes_a_message_even_with_scattered_times() {
    for (topics, payload_bytes) in [(1, 0), (1000, 100), (u64::MAX, 100), (u64::MAX, 1024)] {
        let (mut builder, mut useful) = (BatchBuilder::default(), 0);
        let payload = vec![7; payload_bytes];
        while builder.has_room(payload.len()) {
            let id = u64::from(builder.count()) + 1;
            let topic = format!("T.{}", id % topics);
            let time = (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 8) as i64;
            builder.push(&entry(&topic, id, time, &payload)).unwrap();
            useful += topic.len() + payload.len();
        }
        let (bytes, count) = builder.finish();
        let stored = bytes.len() + crate::record::ENVELOPE_BYTES;
        assert!(stored <= useful + 13 * usize::from(count), "{stored} for {useful} in {count}");
    }
}

#[test]
fn a_refused_message_leaves_the_batch_as_it_was() {
    let mut builder = BatchBuilder::default();
    builder.push(&entry("A", 1, 1, b"x")).unwrap();
    assert!(builder.push(&entry("A B", 2, 1, b"y")).is_err());
    assert!(builder.push(&Entry { origin: b"", ..entry("B", 2, 1, b"y") }).is_err());
    assert_eq!(builder.finish(), (pack(&[entry("A", 1, 1, b"x")]), 1));
}

#[test]
fn validation_refuses_cuts_skips_wrong_counts_and_large_messages() {
    let batch = pack(&[entry("A", 1, 1, b"one"), entry("B", 2, 1, b"three")]);
    let check = |batch: &[u8], count, limit| validate(&mut Default::default(), batch, count, limit);
    assert_eq!(check(&batch, 2, 5), Ok(()));
    assert_eq!(check(&batch, 2, 4), Err(BatchError::TooLarge { size: 5, limit: 4 }));
    assert!(check(&batch, 1, 5).is_err());
    for cut in 0..batch.len() {
        assert!(check(&batch[..cut], 2, 5).is_err());
    }
    let skipping = repack(&mut Repacker::default(), &batch, "B");
    assert!(check(&skipping, 1, 5).is_err());
}
