//! Defines [`Schema`]: how each column of a file is read.

use std::fmt;

use tp_proto::table::ColumnType;

use super::cell_type::GivenType;
use super::infer::Inference;
use super::rows::Rows;
use super::table_file::FIRST_ROWS;
use super::{CellType, DateOrder, DecimalMark, Error, Options, TableFile};
use crate::time::TimeParser;

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    /// This is `None` until the column has had a value.
    pub kind: Option<CellType>,
    /// Whether a flag, a table or the file's own schema gave it its type.
    pub is_declared: bool,
    pub is_in_topic: bool,
    /// False if it only gives a part of the header.
    pub is_field: bool,
    /// The type that each value must fit, if it was given one of a table's.
    pub exact: Option<ColumnType>,
    /// The type that would suit it in a table.
    pub suggested: ColumnType,
    /// The sign of its first amount of money, which any other must have too.
    pub currency: std::cell::Cell<Option<char>>,
}

impl Column {
    pub fn new(name: &str, given: Option<GivenType>) -> Self {
        Self {
            name: name.to_owned(),
            kind: given.as_ref().map(|it| it.cells),
            is_declared: given.is_some(),
            is_in_topic: false,
            is_field: true,
            exact: given.and_then(|it| it.exact),
            suggested: ColumnType::Text,
            currency: None.into(),
        }
    }

    pub fn may_be_text(&self) -> bool {
        match &self.exact {
            Some(exact) => matches!(exact, ColumnType::Text | ColumnType::Symbol | ColumnType::Any),
            None => self.kind == Some(CellType::Text) || (self.kind.is_none() && self.is_in_topic),
        }
    }

    /// Whether it was named as text. A symbol is a name, whose spaces are only padding.
    pub fn is_given_text(&self) -> bool {
        self.is_declared
            && self.kind == Some(CellType::Text)
            && matches!(self.exact, None | Some(ColumnType::Text))
    }
}

/// Everything that must be decided before the first row is converted.
#[derive(Clone, Debug)]
pub struct Schema {
    pub(crate) columns: Vec<Column>,
    /// This is `None` if no number has had a decimal mark.
    pub(crate) decimal: Option<DecimalMark>,
    /// Whether a point could as well be a thousands separator, as in a semicolon-separated file.
    pub(crate) has_ambiguous_points: bool,
    pub(crate) time_parser: TimeParser,
    pub(crate) is_given: bool,
    /// The encoding and the syntax, as a dry run prints them.
    pub(crate) syntax: String,
    pub(crate) notes: Vec<String>,
}

impl Schema {
    /// Infers the schema from the rows that `table` has buffered, without consuming them.
    pub fn from_first_rows(table: &TableFile, options: &Options) -> Result<Self, Error> {
        let mut inference = Inference::new(table, options);
        let Rows::Text(rows) = &table.rows else { return inference.finish(&table.rows) };
        let mut rows = Rows::Text(rows.preview().into());
        inference.read(&mut rows, FIRST_ROWS)?;
        inference.finish(&rows)
    }

    /// Infers the schema from all the rows.
    pub fn scan(mut table: TableFile, options: &Options) -> Result<Self, Error> {
        let mut inference = Inference::new(&table, options);
        if let Rows::Text(_) = table.rows {
            inference.read(&mut table.rows, usize::MAX)?;
        }
        inference.finish(&table.rows)
    }

    /// Whether the options or the file's own schema give every type, so that a scan would add nothing.
    pub fn is_given(&self) -> bool {
        self.is_given
    }

    /// Warnings about inferences that the user might not expect.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The name and the type of each column that has had a value.
    pub fn types(&self) -> impl Iterator<Item = (&str, CellType)> {
        self.columns.iter().filter_map(|it| Some((&*it.name, it.kind?)))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.syntax)?;
        if let Some(decimal) = self.decimal {
            let mark = if decimal == DecimalMark::Point { "point" } else { "comma" };
            writeln!(f, "decimal mark: {mark}")?;
        }
        if let Some(order) = self.time_parser.order {
            let order = if order == DateOrder::DayFirst { "dmy" } else { "mdy" };
            writeln!(f, "date order: {order}")?;
        }
        write!(f, "columns:")?;
        self.columns.iter().try_for_each(|Column { name, kind, exact, .. }| match (kind, exact) {
            (_, Some(kind)) => write!(f, "\n  {}: {kind}", name.escape_debug()),
            (Some(kind), _) => write!(f, "\n  {}: {kind}", name.escape_debug()),
            _ => write!(f, "\n  {}: empty", name.escape_debug()),
        })
    }
}
