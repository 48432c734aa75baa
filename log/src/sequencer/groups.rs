//! Implements the sequencer's side of `tpo dedup`, which lists and resets dedup groups.

use tp_proto::admin::Watermark;
use tp_proto::stats::GroupStats;
use tp_proto::wire::{Code, Refusal};

use super::Sequencer;
use crate::Now;
use crate::state::Change;

impl Sequencer {
    /// The groups, by name.
    pub fn groups(&self) -> impl Iterator<Item = GroupStats> {
        self.state.groups.stats()
    }

    /// A group's watermarks from the `start`th on, or `None` if there is no such group. They keep
    /// their places in this order for as long as [`Self::watermark_resets`] stays the same.
    pub fn watermarks(&self, group: &str, start: usize) -> Option<impl Iterator<Item = Watermark>> {
        self.state.groups.get(group).map(|group| group.watermarks(start))
    }

    /// How many times this run has cleared watermarks.
    pub fn watermark_resets(&self) -> u64 {
        self.watermark_resets
    }

    /// Clears a group's watermarks, or those of one origin, and returns their number.
    pub fn reset_group(
        &mut self,
        group: String,
        origin: Option<String>,
        now: Now,
    ) -> Result<u64, Refusal> {
        let found = self.state.groups.get(&group).ok_or_else(|| no_such_group(&group))?;
        let cleared = found.count(|its, _| origin.as_ref().is_none_or(|it| it.as_bytes() == its));
        if let (Some(origin), 0) = (&origin, cleared) {
            return Err(Code::NOT_FOUND.because(format!(
                "group {group:?} has no origin {origin:?}; `tpo dedup ls` lists them"
            )));
        }
        self.watermark_resets += 1;
        self.change(&Change::ResetGroup { group, origin }, now);
        Ok(cleared as u64)
    }
}

/// The refusal for a group that has no watermarks.
pub fn no_such_group(group: &str) -> Refusal {
    Code::NOT_FOUND.because(format!("there is no dedup group {group:?}; `tpo dedup ls` lists them"))
}
