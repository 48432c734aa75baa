//! Converts a cell to a value of its column's type, or explains why it does not fit.

use tp_proto::fields::{Value, Writer};
use tp_proto::time::Timestamp;

use crate::error::RowError;
use crate::infer::ColumnStats;
use crate::number::{DecimalMark, Number};
use crate::rows::{Cell, CellForm};
use crate::schema::{Column, Schema};
use crate::{ColumnType, cell};

/// A converted cell. Text is borrowed, to avoid a copy.
pub(crate) enum Typed<'a> {
    Text(&'a str),
    Other(Value),
}

impl Typed<'_> {
    #[inline]
    pub fn write(&self, out: &mut Writer<'_>) -> Result<(), RowError> {
        match self {
            Self::Text(text) => out.text(text),
            Self::Other(value) => out.value(value).map_err(RowError::new)?,
        }
        Ok(())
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
        if cell.form == CellForm::Null {
            return Ok(Typed::Other(Value::Null));
        }
        let Column { kind, is_declared, .. } = self.schema.columns[cell.column];
        let kind = kind.unwrap_or_else(|| self.infer_late(cell, line));
        // A cell that is marked as text is parsed as another type only if the user declared it.
        let may_parse = is_declared || matches!(cell.form, CellForm::Any | CellForm::Literal);
        let value = match kind {
            ColumnType::Text if is_declared || cell.form != CellForm::Nested => {
                return Ok(Typed::Text(cell.text));
            }
            ColumnType::Json if cell.form == CellForm::String => return Ok(Typed::Text(cell.text)),
            ColumnType::Json => {
                Some(cell::nested(cell.text, 1).map_err(|why| RowError::at(cell.column, why))?)
            }
            ColumnType::Time if may_parse || cell.form == CellForm::String => {
                Some(self.time(cell, is_declared)?.into())
            }
            ColumnType::Bool if may_parse => cell::boolean(cell.text).map(Value::Bool),
            ColumnType::Int if may_parse => {
                self.number(cell, is_declared)?.and_then(Number::whole).map(cell::integer)
            }
            ColumnType::Float if may_parse => {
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

    /// A column that was empty in the first rows takes the type of its first value.
    #[cold]
    fn infer_late(&mut self, cell: Cell<'_>, line: u64) -> ColumnType {
        let mut stats = ColumnStats::default();
        stats.add(cell, line, &self.schema.time_parser, None);
        let kind = stats.kind(self.schema.decimal.unwrap_or(DecimalMark::Point));
        *self.schema.columns[cell.column].kind.insert(kind.map_or(ColumnType::Text, |it| it.0))
    }

    #[inline]
    pub fn number(&self, cell: Cell<'_>, is_declared: bool) -> Result<Option<Number>, RowError> {
        let Schema { decimal, has_ambiguous_points, .. } = self.schema;
        let is_ambiguous = || {
            DecimalMark::Comma.is_in(cell.text)
                || (has_ambiguous_points
                    && DecimalMark::Point.is_in(cell.text)
                    && cell::number(cell, DecimalMark::Comma).is_some())
        };
        if decimal.is_none() && is_ambiguous() {
            let advice = "is the first number with a mark; pass --decimal point or --decimal comma";
            return Err(cell.error(advice));
        }
        let number = cell::number(cell, self.schema.decimal.unwrap_or(DecimalMark::Point));
        Ok(number.filter(|it| is_declared || !it.is_code))
    }

    #[inline]
    pub fn time(&self, cell: Cell<'_>, is_declared: bool) -> Result<Timestamp, RowError> {
        let reading = self.schema.time_parser.read(cell.text, is_declared);
        reading.map(|(time, _)| time).map_err(|error| cell.error(error))
    }
}

#[cold]
fn mismatch(cell: Cell<'_>, kind: ColumnType) -> RowError {
    let advice = "mend it, or see --types and --null";
    cell.error(format_args!("does not fit the column's type, {kind}; {advice}"))
}
