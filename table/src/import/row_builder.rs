//! Encodes the rows of a file as rows of a table, whose columns may be in another order.

use tp_proto::table::{Cell, ColumnType, Misfit, RowWriter, Table};
use tp_proto::time::Timestamp;

use super::convert::Converter;
use super::error::RowError;
use super::header::TimeColumns;
use super::names::{column_of, list};
use super::rows::{CellForm, Row};
use crate::cell::quote;

pub(crate) struct RowBuilder {
    pub table: Table,
    /// For each column of the table, the file's.
    pub sources: Vec<Option<usize>>,
    /// For each column of the file, why it cannot be stored, if it cannot.
    faults: Vec<Option<String>>,
    /// The file's columns that need be in no table, since they give the header.
    header: Vec<usize>,
    /// The columns that give the header's time, if any.
    time: Option<TimeColumns>,
    /// The table's column that is the header's time.
    pub time_column: Option<usize>,
    /// How to give the file's columns other names.
    renaming: String,
    pub writer: RowWriter,
}

impl RowBuilder {
    pub fn new(
        table: Table,
        header: Vec<usize>,
        time: Option<TimeColumns>,
        renaming: String,
    ) -> Self {
        let sources = vec![None; table.columns().len()];
        let time_column = table
            .index_of("time")
            .filter(|it| *table.columns()[*it].kind() == ColumnType::Timestamp);
        let (faults, writer) = Default::default();
        Self { table, sources, faults, header, time, time_column, renaming, writer }
    }

    /// The table's `time` column, if the header's time fills it. That is so when the file has no such
    /// column, or has the date in another.
    #[inline]
    fn filled_column(&self) -> Option<usize> {
        let (column, time) = self.time_column.zip(self.time)?;
        let is_half = |source| time.of_day.is_some() && time.all().any(|it| it == source);
        self.sources[column].is_none_or(is_half).then_some(column)
    }

    /// Finds the table's columns for any names that are new. Returns the fault of the first that has
    /// none.
    pub fn add_columns(&mut self, names: &[String]) -> Option<String> {
        let (known, table) = (self.faults.len(), &self.table);
        for (index, name) in names.iter().enumerate().skip(known) {
            let fault = match column_of(table, name).map(|it| &mut self.sources[it]) {
                Some(Some(other)) => Some(format!(
                    "{} and {} are one column of table {:?}; remove one",
                    quote(&names[*other]),
                    quote(name),
                    table.name()
                )),
                Some(source) => {
                    *source = Some(index);
                    None
                }
                None if self.header.contains(&index) => None,
                None => Some(format!(
                    "table {:?} has no column {}; add it to the table, or {}. In the table, {}",
                    table.name(),
                    quote(name),
                    self.renaming,
                    list(&Vec::from_iter(table.columns().iter().map(|it| it.name().to_owned())))
                )),
            };
            self.faults.push(fault);
        }
        self.faults[known..].iter().find_map(Clone::clone)
    }

    /// The names of the table's columns that the file lacks.
    pub fn absent(&self) -> impl Iterator<Item = &str> {
        let is_absent =
            |it: &usize| self.sources[*it].is_none() && self.filled_column() != Some(*it);
        (0..self.sources.len()).filter(is_absent).map(|it| self.table.columns()[it].name())
    }

    /// `None` means that the row needs [`Self::write`].
    #[inline]
    pub fn write_fast<'a>(
        &mut self,
        cell: &impl Fn(usize) -> Option<Cell<'a>>,
        time: Option<Timestamp>,
    ) -> Option<()> {
        let filled = self.filled_column();
        self.writer.begin();
        for (column, source) in self.sources.iter().enumerate() {
            let cell = if filled == Some(column) {
                time?.into()
            } else {
                source.map_or(Some(Cell::Null), cell)?
            };
            self.writer.push(&self.table, &cell).ok()?;
        }
        self.writer.finish(&self.table).ok()
    }

    pub fn write(
        &mut self,
        converter: &mut Converter,
        row: &Row,
        names: &[String],
    ) -> Result<(), RowError> {
        self.add_columns(names);
        let given = row.fields().filter(|it| it.form != CellForm::Null);
        if let Some(error) = given.into_iter().find_map(|it| {
            Some(it.error(format_args!("has no place: {}", self.faults[it.column].as_ref()?)))
        }) {
            return Err(error);
        }
        let misfit = |column, misfit: Misfit| RowError { column, cause: misfit.to_string() };
        let in_table = |error: RowError| RowError {
            cause: format!("in table {:?}, {}", self.table.name(), error.cause),
            ..error
        };
        let filled = self.filled_column();
        self.writer.begin();
        for (column, source) in self.sources.iter().enumerate() {
            if let Some(time) = self.time.filter(|_| filled == Some(column)) {
                let time = time.read(row, &converter.schema.time_parser)?;
                self.writer.push(&self.table, &time.into()).map_err(|it| misfit(*source, it))?;
                continue;
            }
            let typed = source.map(|it| converter.convert(row.cell(it), row.line)).transpose();
            let typed = typed.map_err(in_table)?;
            let cell = typed.as_ref().map_or(Cell::Null, |it| it.cell());
            self.writer.push(&self.table, &cell).map_err(|it| misfit(*source, it))?;
        }
        self.writer.finish(&self.table).map_err(|it| misfit(None, it))
    }
}
