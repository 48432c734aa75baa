//! Encodes the rows of a file as rows of a table, whose columns may be in another order.

use tp_proto::table::{Cell, Misfit, RowWriter, Table};

use crate::convert::Converter;
use crate::error::{RowError, quote};
use crate::fast_path::FastPath;
use crate::rows::{CellForm, Row};
use crate::schema::{column_of, list};

pub(crate) struct RowBuilder {
    pub table: Table,
    /// For each column of the table, the file's.
    pub sources: Vec<Option<usize>>,
    /// For each column of the file, why it cannot be stored, if it cannot.
    faults: Vec<Option<String>>,
    /// The file's columns that need be in no table, since they give the header.
    header: Vec<usize>,
    pub writer: RowWriter,
}

impl RowBuilder {
    pub fn new(table: Table, header: Vec<usize>) -> Self {
        let sources = vec![None; table.columns().len()];
        Self { table, sources, faults: Vec::new(), header, writer: RowWriter::default() }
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
                    "table {:?} has no column {}; add it to the table, or rename the file's with \
                     --columns and --header-line. In the table, {}",
                    table.name(),
                    quote(name),
                    list(&Vec::from_iter(table.columns().iter().map(|it| it.name().to_owned())))
                )),
            };
            self.faults.push(fault);
        }
        self.faults[known..].iter().find_map(Clone::clone)
    }

    /// The names of the table's columns that the file lacks.
    pub fn absent(&self) -> impl Iterator<Item = &str> {
        self.table
            .columns()
            .iter()
            .zip(&self.sources)
            .filter(|it| it.1.is_none())
            .map(|it| it.0.name())
    }

    /// `None` means that the row needs [`Self::write`].
    #[inline]
    pub fn write_fast(&mut self, fast_path: &FastPath, input: &[u8]) -> Option<()> {
        self.writer.begin();
        for source in &self.sources {
            let cell = source.map_or(Some(Cell::Null), |it| fast_path.cell(it, input))?;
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
        let given = row.cells().filter(|it| it.form != CellForm::Null);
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
        self.writer.begin();
        for source in &self.sources {
            let typed = source.map(|it| converter.convert(row.cell(it), row.line)).transpose();
            let typed = typed.map_err(in_table)?;
            let cell = typed.as_ref().map_or(Cell::Null, |it| it.cell());
            self.writer.push(&self.table, &cell).map_err(|it| misfit(*source, it))?;
        }
        self.writer.finish(&self.table).map_err(|it| misfit(None, it))
    }
}
