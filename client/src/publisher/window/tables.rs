//! Keeps the messages in a publisher's window fit for the stream's tables.
//!
//! Tables change only when a worker starts, so a publisher learns of that as it connects. What it
//! still holds then is not in the log, and is encoded again. A message that no longer fits is
//! dropped and reported, so that it costs no other.

use std::mem::take;

use tp_proto::batch::{BatchDecoder, BatchError, Entry};
use tp_proto::table::{Catalog, RowWriter};

use super::{Totals, Window};
use crate::{Encoding, ErrorKind, Fields, PublishError, Row, Table, Value};

impl Window {
    /// The stream's tables, as of the last opening.
    #[inline]
    pub fn tables(&self) -> &Catalog {
        &self.tables
    }

    /// Whether the stream takes a row that was encoded for `table` as it is.
    #[inline]
    pub fn takes(&self, table: &Table) -> bool {
        self.tables.declared().iter().any(|it| it.table.extends(table))
    }

    /// Has every message checked at the next opening, even if the tables are then the same.
    pub fn recheck(&mut self) {
        self.has_unchecked = true;
    }

    /// No batch may be in doubt.
    pub(super) fn adopt_tables(&mut self) {
        let new = self.welcome.as_ref().map(|it| it.tables.clone()).unwrap_or_default();
        if !take(&mut self.has_unchecked) && new == self.tables {
            return;
        }
        let mut refit = Refit { old: std::mem::replace(&mut self.tables, new), ..Refit::default() };
        self.seal_any();
        self.sealed_bytes = 0;
        let mut decoder = BatchDecoder::default();
        for batch in take(&mut self.sealed) {
            decoder.restart();
            while let Ok(Some(slot)) = decoder.next(&batch.body) {
                if let Err(reason) = self.push_again(&mut refit, slot.entry(&batch.body)) {
                    self.drop_misfit(reason);
                }
            }
            // Ids need not rise from one batch to the next, so batches are not joined.
            self.seal_any();
            self.settle_with_last(batch.dropped);
        }
    }

    fn push_again(&mut self, refit: &mut Refit, entry: Entry<'_>) -> Result<(), String> {
        let entry = refit.apply(&self.tables, entry)?;
        let (size, limit) = (entry.payload.len() as u64, self.max_message_size());
        if size > limit {
            return Err(BatchError::TooLarge { size, limit }.to_string());
        }
        if !self.open.has_room(entry.payload.len()) {
            self.seal();
        }
        self.last_id = entry.id;
        self.open.push(&entry).map_err(|error| error.to_string())
    }

    fn drop_misfit(&mut self, reason: String) {
        if self.misfits.is_none() {
            tracing::warn!("a message that was buffered with no connection is dropped: {reason}");
        }
        self.misfits.get_or_insert((0, reason)).0 += 1;
        self.totals.dropped += 1;
        self.member.iter_mut().for_each(|member| member.forget_ids());
        self.seal_any();
        self.settle_with_last(1);
    }

    fn seal_any(&mut self) {
        if !self.open.is_empty() {
            self.seal();
        }
    }

    fn settle_with_last(&mut self, dropped: u64) {
        *self.sealed.back_mut().map_or(&mut self.settled, |batch| &mut batch.dropped) += dropped;
    }

    /// The outcome of a flush that has waited for all that it covers.
    pub(super) fn report_misfits(&mut self) -> Result<Totals, PublishError> {
        let Some((count, first)) = self.misfits.take() else { return Ok(self.totals) };
        let cause = ErrorKind::Dropped.because(format_args!(
            "{count} of the messages that were buffered with no connection did not fit the \
             stream's tables, and only those were dropped. The first: {first}"
        ));
        Err(PublishError { cause, unknown: 0, not_written: 0 })
    }
}

#[derive(Default)]
struct Refit {
    old: Catalog,
    fields: Vec<u8>,
    rows: RowWriter,
}

impl Refit {
    fn apply<'a>(&'a mut self, new: &Catalog, mut entry: Entry<'a>) -> Result<Entry<'a>, String> {
        let owner = new.owner(entry.topic);
        if let Some(old) = self.old.owner(entry.topic).filter(|_| entry.encoding == Encoding::ROW) {
            if owner.is_some_and(|it| it.extends(old)) {
                return Ok(entry);
            }
            // A null is no reason to need a column that has gone.
            let fields = Row::new(old, entry.payload, entry.time).to_fields();
            let given = fields.iter().filter(|it| owner.is_none() || *it.1 != Value::Null);
            let given: Fields = given.map(|it| (it.0.to_owned(), it.1.clone())).collect();
            self.fields.clear();
            given.encode_into(&mut self.fields).map_err(|error| error.to_string())?;
            entry = Entry { encoding: Encoding::FIELDS, payload: &self.fields, ..entry };
        }
        let Some(table) = owner else { return Ok(entry) };
        let topic = str::from_utf8(entry.topic).unwrap_or_default();
        let written = self.rows.write_payload(table, topic, entry.encoding, entry.payload);
        written.map_err(|misfit| misfit.to_string())?;
        let time = self.rows.time.unwrap_or(entry.time);
        Ok(Entry { encoding: Encoding::ROW, payload: &self.rows.bytes, time, ..entry })
    }
}
