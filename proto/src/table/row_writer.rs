//! Encodes a row from its cells in order or from named fields, and makes its topic.

use super::misfit::Shown;
use super::row::GROUP;
use super::schema::{MAX_TOPIC_COLUMNS, Role};
use super::{Cell, ColumnType, Misfit, Table, encode};
use crate::batch::Encoding;
use crate::fields::{Fields, Reader, Value};
use crate::template::{NULL_ELEMENT, push_cell, unescape};
use crate::time::Timestamp;

/// Holds the last row that it encoded, and reuses its memory for the next.
#[derive(Debug, Default)]
pub struct RowWriter {
    pub topic: String,
    pub bytes: Vec<u8>,
    /// The value of the column that is the header's time.
    pub time: Option<Timestamp>,
    columns: usize,
    /// Where the present group's byte is, and where the last value ends.
    group: usize,
    end: usize,
    /// Where the value for each hole of the topic begins, or 0 while it has none.
    holes: [usize; MAX_TOPIC_COLUMNS],
    /// For each column, the index of its field.
    order: Vec<Option<usize>>,
}

impl RowWriter {
    /// Begins a row. Push its cells in order, and then call [`Self::finish`].
    #[inline]
    pub fn begin(&mut self) {
        self.bytes.clear();
        (self.time, self.columns, self.end, self.holes) = (None, 0, 0, [0; _]);
    }

    /// Adds the next column's cell. After an error, the row must be begun again.
    #[inline(always)]
    pub fn push(&mut self, table: &Table, cell: &Cell<'_>) -> Result<(), Misfit> {
        let Some(column) = table.columns().get(self.columns) else {
            return Err(too_many(table, *cell));
        };
        let bit = self.columns % GROUP;
        if bit == 0 {
            self.group = self.bytes.len();
            self.bytes.push(0);
        }
        self.columns += 1;
        let fits = match (column.role, cell) {
            (_, Cell::Null) => return Ok(()),
            (Role::Time, Cell::Timestamp(time)) => {
                self.time = Some(*time);
                Some(())
            }
            (Role::Time, _) => {
                self.time = column.kind.convert(*cell).and_then(Cell::as_timestamp);
                self.time.map(drop)
            }
            (role, _) => {
                if let Role::Topic(hole) = role {
                    self.holes[usize::from(hole) % MAX_TOPIC_COLUMNS] = self.bytes.len();
                }
                encode::put(&mut self.bytes, &column.kind, cell).filter(|()| column.admits(*cell))
            }
        };
        fits.ok_or_else(|| Misfit::of_value(table, column, *cell))?;
        self.bytes[self.group] |= 1 << bit;
        self.end = self.bytes.len();
        Ok(())
    }

    /// Ends the row, in which the columns that have no cell are null, and makes its topic. A null
    /// there is taken for a mistake, unless the column is from q.
    #[inline]
    pub fn finish(&mut self, table: &Table) -> Result<(), Misfit> {
        self.finish_with(table, false)
    }

    /// The same, where any column of the topic may be null.
    #[inline]
    pub fn finish_with(&mut self, table: &Table, allows_null: bool) -> Result<(), Misfit> {
        self.bytes.truncate(self.end);
        self.topic.clear();
        for ((before, index), start) in table.0.holes.iter().zip(self.holes) {
            let column = &table.columns()[*index];
            let cell = self.bytes.get(start..).filter(|_| start > 0);
            let cell = cell.and_then(|mut it| Cell::take(&column.kind, &mut it));
            self.topic.push_str(before);
            if cell.is_none() && (allows_null || column.q_type().is_some()) {
                self.topic.push_str(NULL_ELEMENT);
            } else if !cell.is_some_and(|it| push_cell(&mut self.topic, it)) {
                let (value, topic) = (Shown(cell.unwrap_or(Cell::Null)), table.topic());
                let fault = format_args!("it is {value}, and the topic {topic} needs a value");
                return Err(Misfit::in_column(table, column.name(), fault));
            }
        }
        if !table.0.tail.is_empty() {
            self.topic.push_str(&table.0.tail);
        }
        Ok(())
    }

    /// Encodes a row from its first cells.
    #[inline]
    pub fn write(&mut self, table: &Table, cells: &[Cell<'_>]) -> Result<(), Misfit> {
        self.begin();
        for cell in cells {
            self.push(table, cell)?;
        }
        self.finish(table)
    }

    /// Encodes fields that are published to `topic`, which the table owns.
    pub fn write_fields(
        &mut self,
        table: &Table,
        topic: &str,
        fields: &Fields,
    ) -> Result<(), Misfit> {
        let field = |index| {
            let (name, value) = fields.at(index);
            (name, value.into())
        };
        self.write_named(table, topic, fields.len(), &field)
    }

    /// The same for a payload, which must be encoded fields.
    pub fn write_payload(
        &mut self,
        table: &Table,
        topic: &str,
        encoding: Encoding,
        payload: &[u8],
    ) -> Result<(), Misfit> {
        if encoding != Encoding::FIELDS {
            let shown = Shown(str::from_utf8(payload).map_or(payload.into(), Cell::from));
            let advice = "publish fields, such as a dict or `tpo pub --json`, or use another topic";
            let fault = format_args!("it owns {topic}, and {shown} is not fields; {advice}");
            return Err(Misfit::new(table, fault));
        }
        let unreadable = |error| Misfit::new(table, error);
        let mut reader = Reader::new(payload).map_err(unreadable)?;
        let mut fields = Vec::with_capacity(table.columns().len() + 1);
        // One field more than there are columns is enough to find the fault.
        while fields.len() <= table.columns().len()
            && let Some(field) = reader.read().map_err(unreadable)?
        {
            fields.push(field);
        }
        let field = |index: usize| (&*fields[index].0, (&fields[index].1).into());
        self.write_named(table, topic, fields.len(), &field)
    }

    fn write_named<'a>(
        &mut self,
        table: &Table,
        topic: &str,
        count: usize,
        field: &impl Fn(usize) -> (&'a str, Cell<'a>),
    ) -> Result<(), Misfit> {
        let columns = table.columns();
        self.order.clear();
        self.order.resize(columns.len(), None);
        for index in 0..count {
            let (name, cell) = field(index);
            let in_place = columns.get(index).is_some_and(|it| it.name() == name).then_some(index);
            let column = in_place.or_else(|| table.index_of(name));
            let column = column.ok_or_else(|| Misfit::unknown_column(table, name, cell))?;
            if self.order[column].replace(index).is_some() {
                let fault = format_args!("it has a second value, {}; send one", Shown(cell));
                return Err(Misfit::in_column(table, name, fault));
            }
        }
        self.begin();
        for index in 0..columns.len() {
            match self.order[index] {
                Some(index) => self.push(table, &field(index).1)?,
                None => self.push_missing(table, topic)?,
            }
        }
        self.finish_on(table, topic)
    }

    /// Adds the next column, which was not given. It is null, unless `topic` holds its value.
    pub fn push_missing(&mut self, table: &Table, topic: &str) -> Result<(), Misfit> {
        match table.columns().get(self.columns).map(|it| (it.role, &it.kind)) {
            Some((Role::Topic(hole), kind)) => {
                let element = elements(table, topic).nth(hole.into()).unwrap_or_default();
                self.push(table, &(&parse(kind, element)).into())
            }
            _ => self.push(table, &Cell::Null),
        }
    }

    /// As [`Self::finish`], for a row that must have this topic.
    pub fn finish_on(&mut self, table: &Table, topic: &str) -> Result<(), Misfit> {
        self.finish_with(table, true)?;
        if self.topic == topic { Ok(()) } else { Err(wrong_topic(table, &self.topic, topic)) }
    }
}

/// The elements of a topic that fill the holes of its table's template.
fn elements<'a>(table: &'a Table, topic: &'a str) -> impl Iterator<Item = &'a str> {
    table.filter().split('.').zip(topic.split('.')).filter(|it| it.0 == "*").map(|it| it.1)
}

/// An element as a value of its column's type, or else as text, which will not fit.
fn parse(kind: &ColumnType, element: &str) -> Value {
    let parsed = match kind {
        _ if element == NULL_ELEMENT => Some(Value::Null),
        ColumnType::Text | ColumnType::Symbol => unescape(element).map(Value::Text),
        ColumnType::Bool => element.parse().ok().map(Value::Bool),
        ColumnType::Date => element.parse().ok().map(Value::Date),
        ColumnType::Uuid => element.parse().ok().map(Value::Uuid),
        _ => element.parse().map(Value::Int).or(element.parse().map(Value::UInt)).ok(),
    };
    parsed.unwrap_or_else(|| element.into())
}

#[cold]
pub(super) fn wrong_topic(table: &Table, made: &str, given: &str) -> Misfit {
    let differs = elements(table, made).zip(elements(table, given)).position(|it| it.0 != it.1);
    let column =
        table.0.holes.get(differs.unwrap_or(0)).map_or("", |it| table.columns()[it.1].name());
    let fault =
        format_args!("its value makes the topic {made:.255}, not {given}; publish it there");
    Misfit::in_column(table, column, fault)
}

#[cold]
fn too_many(table: &Table, cell: Cell<'_>) -> Misfit {
    let (count, value) = (table.columns().len(), Shown(cell));
    Misfit::new(table, format_args!("it has {count} columns, so none is left for {value}"))
}
