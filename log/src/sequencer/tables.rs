//! Logs a stream's tables when a worker starts with others than the log has.

use tp_proto::table::Catalog;

use super::Sequencer;
use crate::Now;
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
    /// and its header has the version that rows need.
    pub(crate) fn declare_tables(&mut self, catalog: Catalog, mismatch: Option<String>, now: Now) {
        self.tables_mismatch = mismatch;
        if catalog != *self.tables() {
            let change = Change::Tables(catalog);
            self.state.change(&change, self.state.logged);
            self.other_state_bytes = self.state.max_bytes_without_groups();
            self.rotate(now);
            self.change(&change, now);
        }
    }
}
