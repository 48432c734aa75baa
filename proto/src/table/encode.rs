//! Encodes a cell as a value of its column's type. A cell of another type is converted only if the
//! column can give the same value back.

use super::{Cell, ColumnType as Type};
use crate::calendar::Date;
use crate::decimal::Decimal;
use crate::fields::{Uuid, Writer};
use crate::varint;

impl Type {
    /// The cell as a column of this type would hold it, unless that would lose something. Lists are
    /// checked only as their items are taken.
    #[doc(hidden)]
    pub fn convert<'a>(&self, cell: Cell<'a>) -> Option<Cell<'a>> {
        Some(match (self, cell) {
            (_, Cell::Null)
            | (Self::Any, _)
            | (Self::Bool, Cell::Bool(_))
            | (Self::Text | Self::Symbol, Cell::Text(_))
            | (Self::Bytes, Cell::Bytes(_))
            | (Self::Uuid, Cell::Uuid(_))
            | (Self::Date, Cell::Date(_))
            | (Self::Timespan, Cell::Timespan(_))
            | (Self::Timestamp, Cell::Timestamp(_))
            | (Self::List(_), Cell::List(_)) => cell,
            (Self::Date, Cell::Timestamp(time)) => Date::beginning_at(time)?.into(),
            (Self::Timestamp, Cell::Date(date)) => date.midnight()?.into(),
            // Libraries that have no such type give a UUID in one of these forms.
            (Self::Uuid, Cell::Bytes(bytes)) => Uuid::from_slice(bytes).ok()?.into(),
            (Self::Uuid, Cell::Text(text)) => Uuid::try_parse(text).ok()?.into(),
            (Self::Float64, _) => float(cell)?.into(),
            (Self::Float32, _) => {
                float(cell).filter(|it| f64::from(*it as f32) == *it || it.is_nan())?.into()
            }
            (Self::Decimal(digits, scale), _) => {
                decimal(cell)?.with_scale(*scale).filter(|it| it.has_at_most(*digits))?.into()
            }
            _ => {
                let (least, most) = self.range()?;
                let value = integer(cell).filter(|it| (least.into()..=most.into()).contains(it))?;
                i64::try_from(value).map_or(Cell::UInt(value as u64), Cell::Int)
            }
        })
    }
}

fn integer(cell: Cell<'_>) -> Option<i128> {
    match cell {
        Cell::Int(value) => Some(value.into()),
        Cell::UInt(value) => Some(value.into()),
        Cell::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        Cell::Decimal(value) => value.with_scale(0).map(Decimal::units),
        _ => None,
    }
}

fn float(cell: Cell<'_>) -> Option<f64> {
    match cell {
        Cell::Float(value) => Some(value),
        Cell::Decimal(value) => {
            Some(value.to_f64()).filter(|it| Decimal::from_f64(*it) == Some(value))
        }
        _ => integer(cell).filter(|it| *it as f64 as i128 == *it).map(|it| it as f64),
    }
}

fn decimal(cell: Cell<'_>) -> Option<Decimal> {
    match cell {
        Cell::Decimal(value) => Some(value),
        Cell::Float(value) => Decimal::from_f64(value),
        _ => Decimal::new(integer(cell)?, 0).ok(),
    }
}

/// Appends a cell that is not null. If it does not fit, some of it may have been appended.
#[inline(always)]
pub fn put(out: &mut Vec<u8>, kind: &Type, cell: &Cell<'_>) -> Option<()> {
    match (kind, *cell) {
        (Type::Int64, Cell::Int(value)) => varint::put_signed(out, value),
        (Type::Int32, Cell::Int(value)) => {
            varint::put_signed(out, i32::try_from(value).ok()?.into())
        }
        (Type::Float64, Cell::Float(value)) => out.extend_from_slice(&value.to_le_bytes()),
        (Type::Text | Type::Symbol, Cell::Text(text)) => put_bytes(out, text.as_bytes()),
        (Type::Decimal(digits, scale), Cell::Decimal(value)) => varint::put_wide(
            out,
            value.with_scale(*scale).filter(|it| it.has_at_most(*digits))?.units(),
        ),
        _ => return put_converted(out, kind, cell),
    }
    Some(())
}

fn put_converted(out: &mut Vec<u8>, kind: &Type, cell: &Cell<'_>) -> Option<()> {
    match (kind, *cell) {
        (Type::Any, _) => return put_any(out, *cell),
        (_, Cell::Any(nested)) if nested.stored().is_some() => {
            return put(out, kind, &(&cell.to_value()).into());
        }
        _ => {}
    }
    match (kind, kind.convert(*cell)?) {
        (Type::UInt8 | Type::UInt16 | Type::UInt32 | Type::UInt64, cell) => {
            varint::put(out, cell.as_u64()?)
        }
        (Type::Float32, Cell::Float(value)) => out.extend_from_slice(&(value as f32).to_le_bytes()),
        (_, Cell::Float(value)) => out.extend_from_slice(&value.to_le_bytes()),
        (_, Cell::Bool(value)) => out.push(value.into()),
        (_, Cell::Int(value)) => varint::put_signed(out, value),
        (_, Cell::Decimal(value)) => varint::put_wide(out, value.units()),
        (_, Cell::Bytes(bytes)) => put_bytes(out, bytes),
        (_, Cell::Uuid(id)) => out.extend_from_slice(id.as_bytes()),
        (_, Cell::Date(date)) => varint::put_signed(out, date.as_days().into()),
        (_, Cell::Timespan(span)) => varint::put_signed(out, span.as_nanos()),
        (_, Cell::Timestamp(time)) => out.extend_from_slice(&time.as_nanos().to_le_bytes()),
        (Type::List(kind), Cell::List(items)) => {
            varint::put(out, items.count() as u64);
            for item in items {
                let is_present = !matches!(item, Cell::Null);
                out.push(is_present.into());
                if is_present {
                    put(out, kind, &item)?;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

fn put_any(out: &mut Vec<u8>, cell: Cell<'_>) -> Option<()> {
    let start = out.len();
    cell.write(&mut Writer::bare(out)).ok()?;
    // The length is known only now, and belongs in front.
    let length = out.len() - start;
    varint::put(out, length as u64);
    out[start..].rotate_left(length);
    Some(())
}

#[inline(always)]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    varint::put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}
