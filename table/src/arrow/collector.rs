//! Gathers a stream's messages into Arrow record batches, with a column for each field.

use std::str::FromStr;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;
use tp_proto::batch::Encoding;
use tp_proto::fields::Reader;
use tp_proto::table::{Cell, ColumnType, Row, RowRun, Table};
use tp_proto::time::Timestamp;

use super::column::{Column, ColumnError, Columns, in_field};
use super::run_decoder::{RunDecoder, decode_column};
use crate::print::Content;

const RUNS_BEFORE_THREAD: usize = 3;

/// A part of a message's header, which can be a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum HeaderPart {
    Position,
    Time,
    Topic,
    Origin,
    Id,
    Logged,
}

impl HeaderPart {
    pub(crate) const ALL: [Self; 6] =
        [Self::Position, Self::Time, Self::Topic, Self::Origin, Self::Id, Self::Logged];

    /// The parts that a row has in the archive, and in an exported file.
    pub const IN_FILES: [Self; 5] =
        [Self::Position, Self::Time, Self::Topic, Self::Origin, Self::Id];

    /// The name of its column.
    pub fn column(self) -> &'static str {
        ["_position", "_time", "_topic", "_origin", "_id", "_logged"][self as usize]
    }
}

/// Takes a column's name, with or without its underscore.
impl FromStr for HeaderPart {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.map(|it| &it.column()[1..]);
        let index = known.iter().position(|it| *it == name.trim_start_matches('_'));
        let why = || format!("a header has no {name:?}; choose from {}", known.join(", "));
        index.map(|it| Self::ALL[it]).ok_or_else(why)
    }
}

/// A message of a stream. Only the parts that have columns are asked for.
pub trait StoredMessage {
    fn position(&self) -> u64;
    fn time(&self) -> Timestamp;
    fn topic(&self) -> &str;
    fn origin(&self) -> &str;
    fn id(&self) -> u64;
    fn logged(&self) -> Option<Timestamp>;
    fn content(&self) -> Content<'_>;
}

pub struct BatchCollector {
    header: Vec<HeaderPart>,
    /// Whether the columns that it has are all that are wanted.
    is_chosen: bool,
    columns: Columns,
    plans: Vec<Plan>,
    /// The latest rows, which have yet to join the columns, and the index of their plan.
    run: RowRun,
    run_plan: usize,
    /// How many runs of that plan have been full, one after another.
    full_runs: usize,
    decoder: Option<RunDecoder>,
    rows: usize,
    payload_bytes: usize,
}

struct Plan {
    table: Table,
    /// For each of its columns that is wanted, the batch's.
    targets: Vec<Option<usize>>,
}

impl BatchCollector {
    /// With no `fields`, it takes them all.
    pub fn new(header: &[HeaderPart], fields: Option<&[String]>) -> Result<Self, String> {
        let mut columns = Columns::default();
        for (index, part) in header.iter().enumerate() {
            let kind = match part {
                HeaderPart::Position | HeaderPart::Id => ColumnType::Int64,
                HeaderPart::Time | HeaderPart::Logged => ColumnType::Timestamp,
                HeaderPart::Topic | HeaderPart::Origin => ColumnType::Text,
            };
            if columns.find(part.column())? < index {
                return Err(format!("the header has {} twice; remove one", part.column()));
            }
            columns.all[index] = Column::beginning_as(&kind);
        }
        fields.into_iter().flatten().try_for_each(|name| columns.find(name).map(drop))?;
        let (header, is_chosen) = (header.to_vec(), fields.is_some());
        let (plans, run, run_plan, full_runs, decoder, rows, payload_bytes) = Default::default();
        Ok(Self {
            header,
            is_chosen,
            columns,
            plans,
            run,
            run_plan,
            full_runs,
            decoder,
            rows,
            payload_bytes,
        })
    }

    /// Gives `_id` the one type that holds every id, for batches that must all have the same types.
    #[must_use]
    pub fn with_unsigned_ids(mut self) -> Self {
        if let Some(index) = self.header.iter().position(|it| *it == HeaderPart::Id) {
            self.columns.all[index] = Column::beginning_as(&ColumnType::UInt64);
        }
        self
    }

    /// How many messages it holds.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Roughly how much memory the batch will take, at most.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.payload_bytes + self.rows * self.columns.all.len() * 16
    }

    /// Gives the batch a table's columns, as its first row would. Returns the index of its plan.
    pub fn declare(&mut self, table: &Table) -> Result<usize, String> {
        self.end_run(self.rows)?;
        let target = |column: &tp_proto::table::Column| {
            if !self.is_wanted(column.name()) {
                return Ok(None);
            }
            let index = self.columns.find(column.name())?;
            let declared = self.columns.all[index].declare(column.kind());
            declared.map(|()| Some(index)).map_err(|cause| in_field(column.name(), &cause))
        };
        let targets = table.columns().iter().map(target).collect::<Result<Vec<_>, String>>()?;
        self.plans.retain(|plan| plan.table.name() != table.name());
        self.plans.push(Plan { table: table.clone(), targets });
        Ok(self.plans.len() - 1)
    }

    /// After an error, the batch is not to be used.
    #[inline]
    pub fn add(&mut self, message: &impl StoredMessage) -> Result<(), String> {
        let filled = self.add_header(message).and_then(|()| match message.content() {
            Content::Row(row) => self.add_row(&row),
            Content::Payload(encoding, bytes) => self.add_payload(encoding, bytes),
        });
        self.end_message(message, filled)
    }

    /// Adds a message whose content is given as named cells.
    pub fn add_cells<'a>(
        &mut self,
        message: &impl StoredMessage,
        cells: impl IntoIterator<Item = (&'a str, Cell<'a>)>,
    ) -> Result<(), String> {
        let filled = self.add_header(message).and_then(|()| {
            self.end_run(self.rows)?;
            cells.into_iter().try_for_each(|(name, cell)| self.put(name, cell))
        });
        self.end_message(message, filled)
    }

    #[inline]
    fn end_message(
        &mut self,
        message: &impl StoredMessage,
        filled: Result<(), ColumnError>,
    ) -> Result<(), String> {
        self.rows += 1;
        filled.map_err(|cause| {
            let advice = "leave it out with `fields`, or with a filter";
            format!("position {} does not fit in the table: {cause}; {advice}", message.position())
        })
    }

    /// Takes the batch. The next one begins with the same columns.
    pub fn finish(&mut self) -> Result<RecordBatch, String> {
        let rows = std::mem::take(&mut self.rows);
        self.end_run(rows)?;
        self.payload_bytes = 0;
        let batch = self.columns.finish(rows).and_then(|(fields, arrays)| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
        });
        batch.map_err(|error| error.to_string())
    }

    #[inline]
    fn add_header(&mut self, message: &impl StoredMessage) -> Result<(), ColumnError> {
        for (part, column) in self.header.iter().zip(self.columns.all.values_mut()) {
            column.push_fitting(match part {
                HeaderPart::Position => message.position().into(),
                HeaderPart::Time => message.time().into(),
                HeaderPart::Topic => message.topic().into(),
                HeaderPart::Origin => message.origin().into(),
                HeaderPart::Id => message.id().into(),
                HeaderPart::Logged => message.logged().into(),
            })?;
        }
        Ok(())
    }

    #[inline]
    fn add_row(&mut self, row: &Row<'_>) -> Result<(), ColumnError> {
        let known = self.plans.iter().position(|plan| plan.table.extends(row.table()));
        let plan = known.map_or_else(|| self.declare(row.table()), Ok)?;
        self.payload_bytes += row.bytes().len();
        if plan != self.run_plan {
            self.end_run(self.rows)?;
            self.run_plan = plan;
        } else if self.run.is_full() {
            self.pass_full_run()?;
        }
        self.run.push(row.bytes(), row.time());
        Ok(())
    }

    /// After a few runs of one table, the rest go to a second thread.
    #[inline(never)]
    fn pass_full_run(&mut self) -> Result<(), ColumnError> {
        let (streak, Plan { table, targets }) = (self.full_runs + 1, &self.plans[self.run_plan]);
        if streak == RUNS_BEFORE_THREAD {
            let take = |it: &Option<usize>| it.map(|it| std::mem::take(&mut self.columns.all[it]));
            self.decoder =
                Some(RunDecoder::start(table.clone(), targets.iter().map(take).collect())?);
        }
        match &self.decoder {
            Some(decoder) => decoder.take(&mut self.run, self.rows),
            None => self.end_run(self.rows)?,
        }
        self.full_runs = streak;
        Ok(())
    }

    /// Adds the run, which ends before the batch's row `end`, to the columns, and has them all back.
    fn end_run(&mut self, end: usize) -> Result<(), ColumnError> {
        self.full_runs = 0;
        let Some(plan) = self.plans.get(self.run_plan) else { return Ok(()) };
        if let Some(decoder) = self.decoder.take() {
            for (index, column) in plan.targets.iter().zip(decoder.finish()?) {
                index.zip(column).into_iter().for_each(|it| self.columns.all[it.0] = it.1);
            }
        }
        if !self.run.is_empty() {
            for (source, target) in plan.table.columns().iter().zip(&plan.targets) {
                decode_column(
                    source,
                    (&mut self.run, end),
                    target.map(|it| &mut self.columns.all[it]),
                )?;
            }
            self.run.clear();
        }
        Ok(())
    }

    fn add_payload(&mut self, encoding: Encoding, bytes: &[u8]) -> Result<(), ColumnError> {
        self.end_run(self.rows)?;
        self.payload_bytes += bytes.len();
        if encoding != Encoding::FIELDS {
            let content = Content::Payload(encoding, bytes);
            return self.put("payload", content.text().map_or(Cell::Bytes(bytes), Cell::Text));
        }
        let mut fields = Reader::new(bytes).map_err(|it| it.to_string())?;
        loop {
            self.columns.take_plain(&mut fields, self.header.len(), self.rows)?;
            match fields.read().map_err(|it| it.to_string())? {
                Some((name, field)) => self.put(&name, (&field).into())?,
                None => return Ok(()),
            }
        }
    }

    fn is_wanted(&self, name: &str) -> bool {
        !self.is_chosen || self.columns.all.get_index_of(name) >= Some(self.header.len())
    }

    fn put(&mut self, name: &str, cell: Cell<'_>) -> Result<(), ColumnError> {
        if !self.is_wanted(name) {
            return Ok(());
        }
        let pushed = self.columns.at(name, self.rows).and_then(|column| column.push(cell));
        pushed.map_err(|cause| in_field(name, &cause))
    }
}
