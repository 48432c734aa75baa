//! Encodes the data of one `.u.upd` as rows of its table.
//!
//! The data is one row or a list of columns, by position. Or it is a table or a dictionary, by name.
//! If it lacks the column `time`, each row gets the time of its arrival there.

use std::fmt::Display;

use tp_proto::calendar::Timespan;
use tp_proto::packed::{Packed, RowMeta};
use tp_proto::subject::Subject;
use tp_proto::table::{Catalog, Cell, Column, ColumnType, Declared, Misfit, RowWriter, Table};

use super::shape::Shape;
use super::source::{Source, UsualRow};
use super::{Clock, scalar, text, untyped};
use crate::codec::{Kind, List, Value};

/// Why an update cannot be stored. It names the table, and any column and row at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UpdateError(String);

impl From<Misfit> for UpdateError {
    fn from(misfit: Misfit) -> Self {
        Self(misfit.to_string())
    }
}

#[inline]
pub fn find_table<'a>(catalog: &'a Catalog, name: &[u8]) -> Result<&'a Declared, UpdateError> {
    catalog.declared().iter().find(|it| it.table.name().as_bytes() == name).ok_or_else(|| {
        let known = Vec::from_iter(catalog.tables().take(20).map(Table::name)).join(", ");
        let name = name[..name.len().min(128)].escape_ascii();
        UpdateError(format!("there is no table \"{name}\"; declare it, or use one of: {known}"))
    })
}

/// The rows of an update that have yet to be encoded.
#[derive(Clone)]
pub struct Update<'a> {
    table: &'a Table,
    clock: &'a Clock,
    sources: Vec<Source<'a>>,
    /// The column `time`, if that is a time of day.
    time_of_day: Option<usize>,
    rows: usize,
    next: usize,
}

/// For each column of the table, what the update has for it.
type Given<'a> = Vec<Option<Value<'a>>>;

impl<'a> Update<'a> {
    #[inline]
    pub fn new(
        declared: &'a Declared,
        data: Value<'a>,
        clock: &'a Clock,
    ) -> Result<Self, UpdateError> {
        let (table, columns) = (&declared.table, declared.table.columns());
        let is_time = |it: &Column| {
            it.name() == "time" && matches!(it.kind(), ColumnType::Timespan | ColumnType::Timestamp)
        };
        let time = columns.iter().position(is_time);
        let time_of_day = time.filter(|it| *columns[*it].kind() == ColumnType::Timespan);
        let (sources, rows) = match data.list().and_then(|it| atoms(declared, time, it, clock)) {
            Some(sources) => (sources, 1),
            None => any_shape(declared, time, data, clock)?,
        };
        Ok(Self { table, clock, sources, time_of_day, rows, next: 0 })
    }

    pub fn table(&self) -> &'a Table {
        self.table
    }

    pub fn is_done(&self) -> bool {
        self.next == self.rows
    }

    /// Whether its rows have times of day, which need a date to give their headers a time.
    pub fn has_times_of_day(&self) -> bool {
        self.time_of_day.is_some()
    }

    /// Adds one row or more, until `out` is full. Each has at most `limit` bytes, and has `meta`,
    /// whose id counts up.
    pub fn encode(
        &mut self,
        out: &mut Packed,
        meta: &mut RowMeta,
        limit: usize,
    ) -> Result<(), UpdateError> {
        let (columns, mut writer) = (self.table.columns(), None);
        while !self.is_done() {
            let time = self.time_of_day.and_then(|it| self.sources[it].cell(&columns[it]));
            meta.time =
                if let Some(Cell::Timespan(time)) = time { self.clock.instant(time) } else { None };
            let mut row = UsualRow { sources: &self.sources, columns, cell: Cell::Null };
            if out.push_row(self.table, &mut row, *meta, limit).is_none() {
                let writer = writer.get_or_insert_default();
                self.write(writer, limit).map_err(|misfit| self.in_row(misfit))?;
                out.push(
                    &writer.topic,
                    &writer.bytes,
                    RowMeta { time: writer.time.or(meta.time), ..*meta },
                );
            }
            meta.id = meta.id.map(|it| it + 1);
            self.next += 1;
            if !self.is_done() {
                self.sources.iter_mut().for_each(Source::advance);
            }
            if out.is_full() {
                break;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&self, writer: &mut RowWriter, limit: usize) -> Result<(), Misfit> {
        let (table, mut room) = (self.table, untyped::MAX_ITEMS);
        writer.begin();
        for (source, column) in self.sources.iter().zip(table.columns()) {
            match source.cell(column).map_or_else(|| source.value(), Err) {
                Err(cell) => writer.push(table, &cell)?,
                Ok(value) => {
                    let stored = Shape::of(column).read(value, &mut room);
                    let stored =
                        stored.map_err(|why| Misfit::in_column(table, column.name(), why))?;
                    writer.push(table, &(&stored).into())?;
                }
            }
        }
        writer.finish_with(table, true)?;
        Subject::check(writer.topic.as_bytes()).map_err(|why| Misfit::new(table, why))?;
        match writer.bytes.len() {
            size if size > limit => Err(Misfit::new(
                table,
                format_args!(
                    "a row of {size} bytes is over the limit of {limit}; raise maxMessageSize"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn in_row(&self, misfit: Misfit) -> UpdateError {
        match self.rows {
            1 => misfit.into(),
            rows => UpdateError(format!("{misfit} (at index {} of {rows} rows)", self.next)),
        }
    }
}

/// The quick way for a feed's usual call: an atom for every column, or for all but `time`.
#[inline]
fn atoms<'a>(
    Declared { table, first_width, .. }: &Declared,
    time: Option<usize>,
    mut items: List<'a>,
    clock: &Clock,
) -> Option<Vec<Source<'a>>> {
    let columns = table.columns();
    let stamped = time.filter(|_| items.len() < *first_width);
    (items.len() + usize::from(stamped.is_some()) == columns.len()).then_some(())?;
    let mut sources = Vec::with_capacity(columns.len());
    for (index, column) in columns.iter().enumerate() {
        sources.push(match Some(index) == stamped {
            true => Source::Constant(arrival(column, clock)),
            false => Source::lone(&mut items, column)?,
        });
    }
    Some(sources)
}

/// Gives each column's source, and the number of rows.
fn any_shape<'a>(
    declared: &Declared,
    time: Option<usize>,
    data: Value<'a>,
    clock: &Clock,
) -> Result<(Vec<Source<'a>>, usize), UpdateError> {
    let (table, columns) = (&declared.table, declared.table.columns());
    let (given, is_table) = match data {
        Value::List(values) => (by_position(declared, time, values)?, false),
        Value::Atom(..) => (by_position(declared, time, [data].into_iter())?, false),
        _ => by_name(table, data)?,
    };
    let rows =
        if is_table || !is_one_row(columns, &given) { count_rows(table, &given)? } else { None };
    let source = |(index, (column, value)): (usize, (&Column, &Option<Value<'a>>))| match *value {
        Some(Value::List(items)) if rows.is_some() => Source::each(items, column),
        Some(value) => Source::repeating(value, column),
        None if Some(index) == time => Source::Constant(arrival(column, clock)),
        None => Source::Constant(Cell::Null),
    };
    Ok((columns.iter().zip(&given).enumerate().map(source).collect(), rows.unwrap_or(1)))
}

fn fault(table: &Table, fault: impl Display) -> UpdateError {
    Misfit::new(table, fault).into()
}

/// Columns that have been added since the table began may be left out, so that old feeds go on.
#[inline]
fn by_position<'a>(
    Declared { table, first_width, .. }: &Declared,
    time: Option<usize>,
    values: impl ExactSizeIterator<Item = Value<'a>>,
) -> Result<Given<'a>, UpdateError> {
    let (count, width) = (values.len(), table.columns().len());
    let fits = |count| (*first_width..=width).contains(&count);
    let time = time.filter(|it| fits(count + 1) && *it <= count);
    if !fits(count) && time.is_none() {
        let names = Vec::from_iter(table.columns().iter().take(20).map(Column::name)).join(", ");
        return Err(fault(
            table,
            format_args!("length: it has {width} columns, not {count}: {names}"),
        ));
    }
    let mut given = Vec::with_capacity(width);
    given.extend(values.map(Some));
    let has_time =
        |at: &usize| fits(count) && given.get(*at).copied().flatten().is_some_and(is_time);
    if let Some(at) = time.filter(|it| !has_time(it)) {
        given.insert(at, None);
    }
    given.resize(width, None);
    Ok(given)
}

fn is_time(value: Value<'_>) -> bool {
    matches!(value, Value::Atom(kind, _) | Value::List(List { kind: Some(kind), .. }) if kind.is_time())
}

/// Also says whether the data is a table.
fn by_name<'a>(table: &Table, data: Value<'a>) -> Result<(Given<'a>, bool), UpdateError> {
    let is_table = |it: &Value<'_>| matches!(it, Value::Table { .. });
    let parts = match data {
        Value::Dictionary { keys, values, .. } if is_table(&keys.value()) => {
            vec![keys.value(), values.value()]
        }
        _ => vec![data],
    };
    let mut given = vec![None; table.columns().len()];
    for part in &parts {
        let advice = "send a row, a list of columns, a table, or a dictionary from symbols";
        let (names, values) = part
            .named()
            .ok_or_else(|| fault(table, format_args!("the data is {part}; {advice}")))?;
        for (name, value) in names.filter_map(Value::text).map(text::from_q).zip(values) {
            let unknown = || Misfit::in_column(table, &name, "there is no such column; declare it");
            if given[table.index_of(&name).ok_or_else(unknown)?].replace(value).is_some() {
                return Err(Misfit::in_column(table, &name, "it is given twice; send one").into());
            }
        }
    }
    match given.iter().any(Option::is_some) {
        true => Ok((given, parts.iter().all(is_table))),
        false => Err(fault(table, "the data has no columns")),
    }
}

/// The first column whose cells are atoms decides, since a string is a list even in one row.
#[inline]
fn is_one_row(columns: &[Column], given: &Given<'_>) -> bool {
    let given =
        || columns.iter().zip(given).filter_map(|(column, value)| Some((column, (*value)?)));
    let is_atomic = |it: &Column| match it.kind() {
        ColumnType::Text => it.q_type().is_some(),
        kind => !matches!(kind, ColumnType::Any | ColumnType::Bytes | ColumnType::List(_)),
    };
    match given().find(|it| is_atomic(it.0)) {
        // Some clients have no symbols, and send a string.
        Some((column, value)) if *column.kind() == ColumnType::Symbol => {
            value.text().is_some() || value.list().is_none()
        }
        Some((_, value)) => value.list().is_none(),
        None => given().any(|it| it.1.list().is_none_or(|it| it.kind == Some(Kind::Char))),
    }
}

/// An atom among the columns stands for every row, as in q.
fn count_rows(table: &Table, given: &Given<'_>) -> Result<Option<usize>, UpdateError> {
    let mut rows = None;
    for (column, value) in table.columns().iter().zip(given) {
        let fault = match value {
            Some(Value::List(items)) if *rows.get_or_insert(items.len()) != items.len() => {
                format!(
                    "length: it has {} rows, and the columns before it have {}",
                    items.len(),
                    rows.unwrap_or(0)
                )
            }
            None | Some(Value::List(_) | Value::Atom(..)) => continue,
            Some(other) => format!("it is {other}; send a list, with an item for each row"),
        };
        return Err(Misfit::in_column(table, column.name(), fault).into());
    }
    Ok(rows)
}

/// The time of arrival, as this column holds it.
fn arrival(column: &Column, clock: &Clock) -> Cell<'static> {
    if *column.kind() == ColumnType::Timestamp {
        return clock.now().into();
    }
    let unit = column.q_type().and_then(Kind::from_letter).map_or(1, scalar::unit);
    Timespan::from_nanos(clock.time_of_day() / unit * unit).into()
}
