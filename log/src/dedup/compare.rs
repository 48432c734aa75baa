//! Checks that a message about to be dropped as a duplicate has the same contents as the one that
//! was stored under its id.
//!
//! A source that restarts its ids, or a twin feed that formats its ticks differently, mismatches on
//! nearly every id, and its batch is refused. An occasional mismatch is only counted, since
//! disconnecting that twin would cost the feed its redundancy.

use tp_proto::batch::Slot;
use tp_proto::table::Catalog;
use tp_proto::wire::{Code, GroupSpec, Refusal};

use super::fingerprint::Fingerprint;
use super::{DedupOutcome, Groups};

/// A publisher is refused once this many of the ids that could be compared have differed in a row.
const MAX_STREAK: u64 = 8;

/// How one publisher's duplicates have compared so far, on its present connection.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Agreement {
    same: u64,
    pub different: u64,
    streak: u64,
    /// The id at which the streak began, which may have been in an earlier batch.
    streak_from: u64,
}

impl Groups {
    /// For when a table is declared. The twin that is behind then sends as rows what the other has
    /// just stored as fields, and must not be taken for a source that reuses its ids.
    pub fn forget_newest_fingerprints(&mut self) {
        self.recent = Default::default();
        self.by_name.values_mut().for_each(|group| group.forget_last_fingerprints());
    }

    /// Compares a valid batch with what is stored. A publisher `is_starting` until it has stored an
    /// id above a watermark, which shows that it numbers its messages as the group does.
    pub fn compare(
        &mut self,
        spec: &GroupSpec,
        batch: &[u8],
        tables: &Catalog,
        so_far: Agreement,
        is_starting: bool,
        scratch: &mut DedupOutcome,
    ) -> Result<Agreement, Refusal> {
        let Some(group) = self.by_name.get_mut(&spec.name) else { return Ok(so_far) };
        let (mut agreement, mut first_different) = (so_far, None);
        scratch.clear();
        while let Ok(Some(slot)) = scratch.decoder.next(batch) {
            let Some(source) = scratch.find(group, spec, &slot, batch) else { continue };
            let (lowest, highest) = group.ids(source.index);
            if slot.id > highest {
                continue;
            }
            let recent = self.recent.get(source.hash, slot.id);
            let Some(stored) = recent.or_else(|| group.fingerprint(source.index, slot.id)) else {
                continue;
            };
            if stored == Fingerprint::of_message(&slot, batch, tables) {
                (agreement.same, agreement.streak) = (agreement.same + 1, 0);
                continue;
            }
            agreement.different += 1;
            agreement.streak += 1;
            if agreement.streak == 1 {
                agreement.streak_from = slot.id;
            }
            let first = *first_different.get_or_insert(slot);
            if slot.id == lowest || agreement.streak >= MAX_STREAK {
                let id =
                    if spec.per_topic { first.id } else { first.id.min(agreement.streak_from) };
                return Err(reused(spec, &Slot { id, ..first }, batch));
            }
        }
        if let Some(slot) = first_different {
            if is_starting && agreement.different >= agreement.same {
                return Err(reused(spec, &slot, batch));
            }
            group.disagreements += agreement.different - so_far.different;
            let what = describe(spec, &slot, batch);
            tracing::warn!("twins disagree: {what}, and has been dropped as its duplicate");
        }
        Ok(agreement)
    }
}

fn describe(spec: &GroupSpec, slot: &Slot, batch: &[u8]) -> String {
    let [origin, topic] = [slot.origin, slot.topic].map(|it| String::from_utf8_lossy(it.of(batch)));
    format!(
        "id {} from origin {origin:?}, on {topic}, differs from the message that dedup group {:?} \
         stored under that id",
        slot.id, spec.name
    )
}

fn reused(spec: &GroupSpec, slot: &Slot, batch: &[u8]) -> Refusal {
    Code::INVALID.because(format_args!(
        "{}, so it is no duplicate. If the source has numbered afresh, give it a new origin, such \
         as one with the date, or clear the old ids with `tpo dedup reset`; reset_at_roll \
         (--reset-at-roll) does that at each roll. If twins' payloads differ by design, set \
         trust_ids (--trust-ids) on each",
        describe(spec, slot, batch)
    ))
}
