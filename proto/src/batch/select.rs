//! Finds the messages of a batch that match a subscriber's filters, and repacks just those.

use super::{BatchBuilder, BatchDecoder, BatchError, Slot};
use crate::subject::Filters;

/// Walks a batch and gives the messages that match, running the filters once for each topic.
#[derive(Default)]
pub struct Selector {
    decoder: BatchDecoder,
    /// By topic number.
    wanted: Vec<bool>,
}

impl Selector {
    /// Gets ready for another batch, keeping its memory.
    #[inline]
    pub fn restart(&mut self) {
        self.decoder.restart();
        self.wanted.clear();
    }

    /// Returns the next match. Each call until a restart must be given the same arguments.
    #[inline]
    pub fn next(&mut self, batch: &[u8], filters: &Filters) -> Result<Option<Slot>, BatchError> {
        while let Some(slot) = self.decoder.next(batch)? {
            if filters.match_everything() {
                return Ok(Some(slot));
            }
            let number = usize::from(slot.topic_number);
            if number == self.wanted.len() {
                self.wanted.push(filters.matches(slot.topic.of(batch)));
            }
            if self.wanted.get(number) == Some(&true) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }
}

/// Packs `slots` of `batch`, which must be in order, into a batch in which each keeps its position.
pub fn repack(
    builder: &mut BatchBuilder,
    batch: &[u8],
    slots: impl IntoIterator<Item = Slot>,
) -> Result<Vec<u8>, BatchError> {
    let mut next = 0;
    let pushed = slots.into_iter().try_for_each(|slot| {
        let skip = slot.offset.saturating_sub(next);
        next = slot.offset.saturating_add(1);
        builder.push_after(skip, &slot.entry(batch))
    });
    let (bytes, _) = builder.finish();
    pushed.map(|()| bytes)
}
