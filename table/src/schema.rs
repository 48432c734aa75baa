//! Infers a table's schema from the user's options and its rows: each column's type, the decimal
//! mark and the date order.

use std::fmt;

use encoding_rs::Encoding;
use tp_proto::table::{ColumnType, Table};

use crate::cell_type::GivenType;
use crate::error::quote;
use crate::export::HEADER_COLUMNS;
use crate::infer::{ColumnStats, Example};
use crate::rows::{RowReader, Step, Syntax};
use crate::table_file::FIRST_ROWS;
use crate::time::{TimeError, TimeParser};
use crate::{CellType, DateOrder, DecimalMark, Error, Options, TableFile};

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    /// This is `None` until the column has had a value.
    pub kind: Option<CellType>,
    /// Whether a flag or a table gave it its type.
    pub is_declared: bool,
    /// The type that each value must fit, if it was given one of a table's.
    pub exact: Option<ColumnType>,
    /// The type that would suit it in a table.
    pub suggested: ColumnType,
}

impl Column {
    pub fn new(name: &str, given: Option<GivenType>) -> Self {
        let (kind, is_declared) = (given.as_ref().map(|it| it.cells), given.is_some());
        let exact = given.and_then(|it| it.exact);
        Self { name: name.to_owned(), kind, is_declared, exact, suggested: ColumnType::Text }
    }
}

/// The index of the table's column that a file's column stands for. Case matters only between names
/// that are otherwise equal.
pub(crate) fn column_of(table: &Table, name: &str) -> Option<usize> {
    table.index_of(name).or_else(|| {
        let columns = table.columns().iter().enumerate();
        let mut alike = columns.filter(|it| it.1.name().to_lowercase() == name.to_lowercase());
        alike.next().filter(|_| alike.next().is_none()).map(|it| it.0)
    })
}

pub(crate) fn type_in(table: &Table, name: &str) -> Option<GivenType> {
    column_of(table, name).map(|index| table.columns()[index].kind().clone().into())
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
    syntax: String,
    encoding: &'static Encoding,
    notes: Vec<String>,
}

impl Schema {
    /// Infers the schema from the rows that `table` has buffered, without consuming them.
    pub fn from_first_rows(table: &TableFile, options: &Options) -> Result<Self, Error> {
        let (mut rows, mut inference) = (table.rows.preview(), Inference::new(table, options));
        inference.read(&mut rows, FIRST_ROWS)?;
        inference.finish(&rows)
    }

    /// Infers the schema from all the rows.
    pub fn scan(mut table: TableFile, options: &Options) -> Result<Self, Error> {
        let mut inference = Inference::new(&table, options);
        inference.read(&mut table.rows, usize::MAX)?;
        inference.finish(&table.rows)
    }

    /// Whether the options give every column's type.
    pub fn is_declared(&self) -> bool {
        self.columns.iter().all(|it| it.is_declared)
    }

    /// Warnings about inferences that the user might not expect.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "encoding: {}\n{}", self.encoding.name(), self.syntax)?;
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

/// Finds the column that `flag` names. Case matters only between names that are otherwise equal.
pub(crate) fn find(names: &[String], wanted: &str, flag: &str) -> Result<usize, Error> {
    let folded = wanted.trim().to_lowercase();
    let alike: Vec<_> = (0..names.len()).filter(|&it| names[it].to_lowercase() == folded).collect();
    let only = (alike.len() == 1).then(|| alike[0]);
    names.iter().position(|it| it == wanted.trim()).or(only).ok_or_else(|| {
        Error::Usage(format!("{flag} names {wanted:?}, which is not one column; {}", list(names)))
    })
}

pub(crate) fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(40).map(|it| quote(it)).collect();
    format!("the columns are {}{}", shown.join(", "), if names.len() > 40 { ", …" } else { "" })
}

/// Finds the column of `--time-field`, or its separate columns for the date and the time of day.
pub(crate) fn time_columns(
    names: &[String],
    wanted: &str,
) -> Result<(usize, Option<usize>), Error> {
    let find = |name| find(names, name, "--time-field");
    match (find(wanted), wanted.split_once('+')) {
        (Err(_), Some((date, time))) => Ok((find(date)?, Some(find(time)?))),
        (found, _) => Ok((found?, None)),
    }
}

struct Inference<'a> {
    options: &'a Options,
    time_parser: TimeParser,
    separator: Option<u8>,
    is_export: bool,
    other_column: Option<usize>,
    header_line: Option<u64>,
    notes: Vec<String>,
    stats: Vec<ColumnStats>,
    declared: Vec<Option<GivenType>>,
}

impl<'a> Inference<'a> {
    fn new(table: &TableFile, options: &'a Options) -> Self {
        let title = table.header_line.filter(|_| table.has_title).map(|line| {
            format!(
                "the header is on line {line}, and what is above it is left out; see --header-line"
            )
        });
        Self {
            options,
            time_parser: options.time_parser(),
            separator: table.separator(),
            is_export: table.is_export(),
            other_column: table.other_column(),
            header_line: table.header_line,
            notes: Vec::from_iter(title),
            stats: Vec::new(),
            declared: Vec::new(),
        }
    }

    fn read(&mut self, rows: &mut RowReader, limit: usize) -> Result<(), Error> {
        for _ in 0..limit {
            match rows.next()? {
                Step::Row(Ok(())) => {}
                Step::Row(Err(_)) => continue,
                Step::Idle | Step::End => break,
            }
            if self.stats.len() < rows.names.len() {
                // In JSON, a key that a flag names may first appear in a later row.
                self.declare(&rows.names)
                    .or_else(|error| self.separator.map_or(Ok(()), |_| Err(error)))?;
            }
            for cell in rows.row.cells() {
                let declared = self.declared[cell.column].as_ref().map(|it| it.cells);
                if self.options.suggests_table {
                    self.stats[cell.column].count_distinct(cell);
                }
                self.stats[cell.column].add(cell, rows.row.line, &self.time_parser, declared);
            }
        }
        Ok(())
    }

    /// Applies every flag that it can, and fails if there is one that it cannot.
    fn declare(&mut self, names: &[String]) -> Result<(), Error> {
        self.stats.resize_with(names.len(), ColumnStats::default);
        self.declared = vec![None; names.len()];
        let mut declarations = Vec::new();
        if self.is_export {
            let header = [CellType::Int, CellType::Time, CellType::Text];
            declarations.extend(header.into_iter().map(GivenType::from).enumerate().map(Ok));
            declarations
                .extend(self.other_column.map(|column| Ok((column, CellType::Json.into()))));
        }
        match self.options.time_field.as_ref().map(|it| time_columns(names, it)) {
            Some(Ok((_, Some(_)))) | None => {}
            Some(found) => {
                declarations.push(found.map(|(column, _)| (column, CellType::Time.into())))
            }
        }
        if let Some(table) = &self.options.table {
            let given = |(index, name): (_, &String)| Some(Ok((index, type_in(table, name)?)));
            declarations.extend(names.iter().enumerate().filter_map(given));
        }
        let types = &self.options.types.0;
        declarations.extend(types.iter().enumerate().map(|(index, (name, kind))| match name {
            Some(name) => Ok((find(names, name, "--types")?, kind.clone())),
            None if types.len() == names.len() => Ok((index, kind.clone())),
            None => {
                Err(Error::Usage(format!("--types has {} types; {}", types.len(), list(names))))
            }
        }));
        for (column, kind) in declarations.iter().flatten() {
            self.declared[*column] = Some(kind.clone());
        }
        declarations.into_iter().try_for_each(|declaration| declaration.map(drop))
    }

    fn finish(mut self, rows: &RowReader) -> Result<Schema, Error> {
        let names = &rows.names;
        if !names.is_empty() {
            self.declare(names)?;
        }
        let decimal =
            self.options.decimal.map_or_else(|| self.decimal(names), |it| Ok(Some(it)))?;
        self.time_parser.order =
            self.time_parser.order.map_or_else(|| self.date_order(names), |it| Ok(Some(it)))?;
        let mut columns = Vec::new();
        for ((name, stats), declared) in names.iter().zip(&self.stats).zip(&self.declared) {
            let guess = stats.kind(decimal.unwrap_or(DecimalMark::Point));
            if let (None, Some((_, Some((kind, mismatch))))) = (declared, guess) {
                self.notes.push(format!(
                    "column {} is text, since {mismatch} would not be kept whole as {kind}; if that \
                     is not what you want, see --types, --null and --rejects",
                    quote(name)
                ));
            }
            if let (None, None, Some((CellType::Text, None))) = (declared, decimal, guess)
                && stats.with_comma.is_whole_column()
            {
                self.notes.push(format!(
                    "column {} is text, and would be numbers with --decimal comma",
                    quote(name)
                ));
            }
            let column = Column::new(name, declared.clone());
            let kind = column.kind.or(guess.map(|(kind, _)| kind));
            let suggested = column.exact.clone().unwrap_or_else(|| stats.suggest(kind));
            columns.push(Column { kind, suggested, ..column });
        }
        if self.is_export {
            self.notes.push(HEADER_COLUMNS.join(", ") + " are an export's header, and not fields");
        }
        let (syntax, encoding) = (self.describe(rows), rows.encoding);
        let has_ambiguous_points = self.has_ambiguous_points();
        let Self { time_parser, notes, .. } = self;
        Ok(Schema { columns, decimal, has_ambiguous_points, syntax, encoding, time_parser, notes })
    }

    fn describe(&self, rows: &RowReader) -> String {
        let separator = match &rows.syntax {
            Syntax::Json(json) => return format!("format: {}", json.describe()),
            Syntax::Delimited(syntax) => match syntax.dialect.separator {
                b',' => "comma (,)".into(),
                b';' => "semicolon (;)".into(),
                b'\t' => "tab".into(),
                other => format!("{:?}", char::from(other)),
            },
        };
        let header = self.header_line.map_or("none".into(), |line| format!("line {line}"));
        format!("format: CSV\nseparator: {separator}\nheader: {header}")
    }

    /// The first example in a column that is declared as one of `kinds`, or that could be.
    fn example(
        &self,
        names: &[String],
        kinds: &[CellType],
        could_be: impl Fn(&ColumnStats) -> bool,
        pick: impl Fn(&ColumnStats) -> &Example,
    ) -> Option<String> {
        names.iter().zip(&self.stats).zip(&self.declared).find_map(|((name, stats), declared)| {
            let counts =
                declared.as_ref().map_or_else(|| could_be(stats), |it| kinds.contains(&it.cells));
            let example = pick(stats).0.as_ref().filter(|_| counts)?;
            Some(format!("{example}, in column {},", quote(name)))
        })
    }

    /// Semicolons are the separator of the countries that put a point between thousands.
    fn has_ambiguous_points(&self) -> bool {
        self.separator == Some(b';')
    }

    fn decimal(&self, names: &[String]) -> Result<Option<DecimalMark>, Error> {
        let kinds = [CellType::Int, CellType::Float];
        let has_points = |it: &ColumnStats| it.with_point.is_whole_column();
        let has_commas = |it: &ColumnStats| it.with_comma.is_whole_column();
        let point = self.example(names, &kinds, has_points, |it| &it.with_point.proof);
        let comma = self.example(names, &kinds, has_commas, |it| &it.with_comma.proof);
        let ambiguous_point = self.example(names, &kinds, has_points, |it| &it.ambiguous_point);
        let ambiguous_comma = self.example(names, &kinds, has_commas, |it| &it.ambiguous_comma);
        let ambiguous =
            ambiguous_comma.or(ambiguous_point.clone().filter(|_| self.has_ambiguous_points()));
        let question = match (point, comma, ambiguous) {
            (Some(point), Some(comma), _) => {
                format!("{point} has a decimal point, and {comma} has a decimal comma")
            }
            (Some(_), None, _) => return Ok(Some(DecimalMark::Point)),
            (None, Some(_), _) => return Ok(Some(DecimalMark::Comma)),
            (None, None, Some(ambiguous)) => {
                format!("{ambiguous} could have decimals or thousands")
            }
            (None, None, None) => return Ok(ambiguous_point.map(|_| DecimalMark::Point)),
        };
        Err(Error::Content(format!("{question}; pass --decimal point or --decimal comma")))
    }

    fn date_order(&self, names: &[String]) -> Result<Option<DateOrder>, Error> {
        let example = |pick: fn(&ColumnStats) -> &Example| {
            self.example(names, &[CellType::Time], ColumnStats::is_all_times, pick)
        };
        let (day, month) = (example(|it| &it.day_first), example(|it| &it.month_first));
        match (day, month, example(|it| &it.ambiguous_date)) {
            (Some(day), Some(month), _) => Err(Error::Content(format!(
                "{day} has the day first, and {month} has the month first; mend the file, or pass \
                 --date-order"
            ))),
            (Some(_), None, _) => Ok(Some(DateOrder::DayFirst)),
            (None, Some(_), _) => Ok(Some(DateOrder::MonthFirst)),
            (None, None, Some(ambiguous)) => {
                Err(Error::Content(format!("{ambiguous} {}", TimeError::NeedsOrder)))
            }
            (None, None, None) => Ok(None),
        }
    }
}
