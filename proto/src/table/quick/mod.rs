//! The quick ways to write and to check a usual row, which has short ASCII text in its topic.
//!
//! Both give up at anything else, and at any fault. [`RowWriter`](super::RowWriter) or the full check
//! then takes the row, and finds the words for what is wrong. They agree on all that these accept.

mod check;
mod write;

pub(super) use self::check::is_row_like;
pub use self::write::{CellSource, QuickRow, QuickWriter};
use super::schema::Role;
use super::{Column, ColumnType};
use crate::word;

/// The most columns in the topic of a usual row.
pub(super) const MAX_HOLES: usize = 4;

/// How a column's values are stored, worked out once for its table.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    form: Form,
    hole: Option<u8>,
    /// The greatest varint that it takes, as a word.
    limit: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    HeaderTime,
    Int,
    /// With its scale.
    Decimal(u8),
    Timespan,
    Float,
    Timestamp,
    Text,
    /// It takes the general way, a cell at a time.
    Other,
}

impl Layout {
    /// Gives `None` if the column is in the topic, and no row that has it is usual.
    pub fn of(column: &Column) -> Option<Self> {
        let (form, most) = match column.kind {
            _ if column.role == Role::Time => (Form::HeaderTime, 0),
            _ if column.is_narrow => (Form::Other, 0),
            ColumnType::Int8 => (Form::Int, u8::MAX.into()),
            ColumnType::Int16 => (Form::Int, u16::MAX.into()),
            ColumnType::Int32 => (Form::Int, u32::MAX.into()),
            ColumnType::Int64 => (Form::Int, u64::MAX),
            ColumnType::Timespan => (Form::Timespan, u64::MAX),
            ColumnType::Decimal(digits, scale) => {
                (Form::Decimal(scale), 2 * (10_u64.pow(digits.min(18).into()) - 1))
            }
            ColumnType::Float64 => (Form::Float, 0),
            ColumnType::Timestamp => (Form::Timestamp, 0),
            ColumnType::Text | ColumnType::Symbol => (Form::Text, 0),
            _ => (Form::Other, 0),
        };
        let hole = if let Role::Topic(hole) = column.role { Some(hole) } else { None };
        let limit = word::to_varint(most.min(word::VARINT_LIMIT - 1)).0;
        let is_usual = hole.is_none_or(|it| usize::from(it) < MAX_HOLES && form == Form::Text);
        is_usual.then_some(Self { form, hole, limit })
    }
}

#[cfg(test)]
mod tests;
