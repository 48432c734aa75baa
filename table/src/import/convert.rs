//! Converts a cell to a value of its column's type, or explains why it does not fit.

use tp_proto::fields::Value;
use tp_proto::table::{self, ColumnType};
use tp_proto::time::Timestamp;

use super::CellType;
use super::error::RowError;
use super::rows::{Cell, CellForm};
use super::schema::{Column, Schema};
use super::stats::ColumnStats;
use crate::number::{DecimalMark, Number};
use crate::{any_json, cell, json_fields};

/// A converted cell. Text is borrowed, to avoid a copy.
pub(crate) enum Typed<'a> {
    Text(&'a str),
    Other(Value),
}

impl Typed<'_> {
    #[inline]
    pub fn cell(&self) -> table::Cell<'_> {
        match self {
            Self::Text(text) => table::Cell::Text(text),
            Self::Other(value) => value.into(),
        }
    }
}

pub(crate) struct Converter {
    pub schema: Schema,
    /// How many numbers have lost digits by being declared as floats, and the line of the first.
    pub rounded: Option<(u64, u64)>,
}

impl Converter {
    #[inline]
    pub fn convert<'a>(&mut self, cell: Cell<'a>, line: u64) -> Result<Typed<'a>, RowError> {
        let column = &self.schema.columns[cell.column];
        if cell.form == CellForm::Null || (cell.is_q_null() && !column.may_be_text()) {
            return Ok(Typed::Other(Value::Null));
        }
        if let Some(value) = cell.value {
            match (self.fit(cell.column, value.into()), &column.exact, value) {
                (Some(list), Some(kind @ ColumnType::List(_)), _) => {
                    return fit_items(kind, list)
                        .map(Typed::Other)
                        .ok_or_else(|| misfit(cell, kind));
                }
                (Some(own), ..) => return Ok(Typed::Other(own.to_value())),
                // Some writers of Parquet do not mark their strings as text.
                (None, _, Value::Bytes(bytes)) if column.kind == Some(CellType::Text) => {
                    return str::from_utf8(bytes)
                        .map(Typed::Text)
                        .map_err(|_| mismatch(cell, CellType::Text));
                }
                _ => {}
            }
        }
        if let Some(exact) = &column.exact {
            return self.convert_exactly(cell, exact);
        }
        let Column { kind, is_declared, .. } = self.schema.columns[cell.column];
        let kind = kind.unwrap_or_else(|| self.infer_late(cell, line));
        // A cell that is marked as text is parsed as another type only if the user declared it.
        let may_parse = is_declared || matches!(cell.form, CellForm::Any | CellForm::Literal);
        let value = match kind {
            CellType::Text if is_declared || cell.form != CellForm::Nested => {
                return Ok(Typed::Text(cell.text));
            }
            CellType::Json if cell.form == CellForm::String => return Ok(Typed::Text(cell.text)),
            CellType::Json => {
                Some(cell::nested(cell.text, 1).map_err(|why| RowError::at(cell.column, why))?)
            }
            CellType::Time if may_parse || cell.form == CellForm::String => {
                Some(self.time(cell, is_declared)?.into())
            }
            CellType::Bool if may_parse => cell::boolean(cell.text).map(Value::Bool),
            CellType::Int if may_parse => {
                self.number(cell, is_declared)?.and_then(Number::whole).map(cell::integer)
            }
            CellType::Float if may_parse => {
                let number =
                    self.number(cell, is_declared)?.filter(|it| it.is_exact || is_declared);
                if number.is_some_and(|it| !it.is_exact) {
                    self.rounded.get_or_insert((0, line)).0 += 1;
                }
                number.map(|it| it.float.into())
            }
            _ => None,
        };
        value.map(Typed::Other).ok_or_else(|| mismatch(cell, kind))
    }

    /// A value that has a type of its own, in its column's type. `None` means that it must be read
    /// from its text.
    #[inline(always)]
    pub fn fit<'a>(&self, column: usize, cell: table::Cell<'a>) -> Option<table::Cell<'a>> {
        let cell = self.adopt(column, cell)?;
        self.schema.columns[column].exact.as_ref().map_or(Some(cell), |kind| kind.convert(cell))
    }

    /// The same, but leaves it to a table's own encoder to make the value fit.
    #[inline(always)]
    pub fn adopt<'a>(&self, column: usize, cell: table::Cell<'a>) -> Option<table::Cell<'a>> {
        use table::Cell::*;
        let Column { kind, exact, .. } = &self.schema.columns[column];
        match (exact, (*kind)?, cell) {
            (None | Some(ColumnType::Timestamp), CellType::Time, Int(count)) => {
                self.schema.time_parser.read(&count.to_string(), true).ok().map(|it| it.0.into())
            }
            // Its midnight depends on the zone.
            (Some(ColumnType::Timestamp), _, Date(_)) => None,
            (Some(_), ..)
            | (None, _, Null)
            | (None, CellType::Json, List(_) | Any(_))
            | (None, CellType::Text, Text(_))
            | (None, CellType::Int, Int(_) | UInt(_))
            | (None, CellType::Float, Float(_))
            | (None, CellType::Bool, Bool(_))
            | (None, CellType::Time, Timestamp(_)) => Some(cell),
            _ => None,
        }
    }

    fn convert_exactly<'a>(
        &self,
        cell: Cell<'a>,
        kind: &ColumnType,
    ) -> Result<Typed<'a>, RowError> {
        let unreadable = |why| RowError::at(cell.column, why);
        let times = &self.schema.time_parser;
        let value = match kind {
            ColumnType::Text | ColumnType::Symbol => return Ok(Typed::Text(cell.text)),
            ColumnType::Any if cell.form == CellForm::String => return Ok(Typed::Text(cell.text)),
            ColumnType::Any => Some(any_json::parse(cell.text).map_err(unreadable)?),
            ColumnType::List(_) => {
                let list = json_fields::typed_value(kind, cell.text, times).map_err(unreadable)?;
                fit_items(kind, (&list).into())
            }
            ColumnType::Bool => cell::boolean(cell.text).map(Value::Bool),
            ColumnType::Timestamp => Some(self.time(cell, true)?.into()),
            ColumnType::Date if let Some(date) = cell::parse_exported(kind, cell.text) => {
                Some(date)
            }
            ColumnType::Date => {
                let time = times.read_date(cell.text).map_err(|it| cell.time_error(times, it))?;
                kind.convert(time.into()).map(table::Cell::to_value)
            }
            ColumnType::Bytes | ColumnType::Uuid | ColumnType::Timespan => {
                cell::parse_exported(kind, cell.text)
            }
            _ => self.number(cell, true)?.and_then(|it| cell::exact_number(kind, it)),
        };
        value.map(Typed::Other).ok_or_else(|| misfit(cell, kind))
    }

    /// A column that was empty in the first rows takes the type of its first value.
    #[cold]
    fn infer_late(&mut self, cell: Cell<'_>, line: u64) -> CellType {
        let mut stats = ColumnStats::default();
        stats.is_in_topic = self.schema.columns[cell.column].is_in_topic;
        stats.add(cell, line, &self.schema.time_parser);
        let kind = stats.kind(self.schema.decimal);
        *self.schema.columns[cell.column].kind.insert(kind.map_or(CellType::Text, |it| it.0))
    }

    #[inline]
    pub fn number(&self, cell: Cell<'_>, is_declared: bool) -> Result<Option<Number>, RowError> {
        let Schema { decimal, has_ambiguous_points, .. } = self.schema;
        let is_ambiguous = || {
            DecimalMark::Comma.is_in(cell.text)
                || (has_ambiguous_points
                    && DecimalMark::Point.is_in(cell.text)
                    && cell.number(DecimalMark::Comma).is_some())
        };
        if decimal.is_none() && is_ambiguous() {
            let advice = "is the first number with a mark; pass --decimal point or --decimal comma";
            return Err(cell.error(advice));
        }
        let number = cell.number(decimal.unwrap_or(DecimalMark::Point));
        if let Some(sign) = number.and_then(|it| it.currency) {
            let first = &self.schema.columns[cell.column].currency;
            if let Some(other) = first.get().filter(|it| *it != sign) {
                return Err(
                    cell.error(format_args!("is in another currency than the {other} above it"))
                );
            }
            first.set(Some(sign));
        }
        Ok(number.filter(|it| is_declared || !it.is_code))
    }

    #[inline]
    fn time(&self, cell: Cell<'_>, is_declared: bool) -> Result<Timestamp, RowError> {
        let parser = &self.schema.time_parser;
        parser.read(cell.text, is_declared).map(|it| it.0).map_err(|it| cell.time_error(parser, it))
    }
}

/// As [`ColumnType::convert`], down to the items of lists.
fn fit_items(kind: &ColumnType, cell: table::Cell<'_>) -> Option<Value> {
    match (kind, kind.convert(cell)?) {
        (ColumnType::List(item), table::Cell::List(items)) => {
            items.map(|it| fit_items(item, it)).collect::<Option<_>>().map(Value::List)
        }
        (_, cell) => Some(cell.to_value()),
    }
}

#[cold]
fn mismatch(cell: Cell<'_>, kind: CellType) -> RowError {
    let advice = "mend it, or see --types and --null";
    cell.error(format_args!("does not fit the column's type, {kind}; {advice}"))
}

#[cold]
fn misfit(cell: Cell<'_>, kind: &ColumnType) -> RowError {
    let form = match kind {
        ColumnType::Bytes => ", which is written in base64",
        ColumnType::Timespan => ", which is written as 09:30:00.25",
        ColumnType::List(_) => ", which is written as a JSON array",
        _ => "",
    };
    cell.error(format_args!("does not fit the column's type, {kind}{form}; mend it, or see --null"))
}
