//! Logs a stream's tables when a worker starts with others than the log has.

use tp_proto::table::Catalog;

use super::Sequencer;
use crate::Now;
use crate::segment::TABLES_VERSION;
use crate::state::Change;

impl Sequencer {
    /// The tables that the log has.
    pub fn tables(&self) -> &Catalog {
        &self.state.tables.catalog
    }

    /// Why those are not the tables of the settings, if they are not.
    pub fn tables_mismatch(&self) -> Option<&str> {
        self.tables_mismatch.as_deref()
    }

    /// A declaration begins a segment. So each segment's snapshot has the tables of all its rows,
    /// and its header has the version that rows need. A change record follows, from which a repair
    /// can take the tables if that snapshot is lost.
    pub(crate) fn declare_tables(&mut self, catalog: Catalog, mismatch: Option<String>, now: Now) {
        self.tables_mismatch = mismatch;
        let (is_changed, change) = (catalog != *self.tables(), Change::Tables(catalog));
        if is_changed {
            self.state.change(&change, self.state.logged);
            self.other_state_bytes = self.state.max_bytes_without_groups();
            self.rotate(now);
        }
        // An earlier start may have crashed between its new segment and this record. If so, that
        // segment has no message.
        let header = self.segments.tail.header;
        if header.version >= TABLES_VERSION && header.start.next == self.state.head.next {
            self.change(&change, now);
        }
    }
}
