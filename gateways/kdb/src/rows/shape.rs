//! Says which q value stands for the cells of each column, and converts any one cell either way.

use tp_proto::fields;
use tp_proto::table::{Cell, Column, ColumnType};

use super::{scalar, text, untyped};
use crate::codec::{Kind, Value, write};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Atom(Kind),
    String,
    Bytes,
    List(Box<Shape>),
    Untyped,
}

impl Shape {
    pub fn of(column: &Column) -> Self {
        let declared = column.q_type().and_then(Kind::from_letter);
        declared.map_or_else(|| Self::of_type(column.kind()), Self::Atom)
    }

    fn of_type(kind: &ColumnType) -> Self {
        use ColumnType::*;
        Self::Atom(match kind {
            Bool => Kind::Boolean,
            UInt8 => Kind::Byte,
            Int8 | Int16 => Kind::Short,
            UInt16 | Int32 => Kind::Int,
            UInt32 | Int64 | UInt64 => Kind::Long,
            Float32 => Kind::Real,
            Float64 | Decimal(..) => Kind::Float,
            Symbol => Kind::Symbol,
            Uuid => Kind::Guid,
            Date => Kind::Date,
            Timespan => Kind::Timespan,
            Timestamp => Kind::Timestamp,
            Text => return Self::String,
            Bytes => return Self::Bytes,
            List(item) => return Self::List(Self::of_type(item).into()),
            _ => return Self::Untyped,
        })
    }

    /// The type of a list of these. It is `None` for a general list.
    pub fn kind(&self) -> Option<Kind> {
        if let Self::Atom(kind) = self { Some(*kind) } else { None }
    }

    /// Appends a cell as an item of such a list.
    #[inline(always)]
    pub fn put(&self, out: &mut Vec<u8>, cell: Cell<'_>) {
        match self {
            Self::Atom(kind) => scalar::put(out, *kind, cell),
            _ => self.put_whole(out, cell),
        }
    }

    fn put_whole(&self, out: &mut Vec<u8>, cell: Cell<'_>) {
        match (self, cell) {
            (Self::Untyped, _) => untyped::put(out, &cell.to_value()),
            (Self::List(item), Cell::List(items)) => {
                let start = out.len();
                write::list(out, item.kind(), items.count());
                items.for_each(|it| item.put(out, it));
                write::collapse(out, start);
            }
            (Self::List(item), _) => write::list(out, item.kind(), 0),
            (_, Cell::Bytes(bytes)) => write::vector(out, Kind::Byte, bytes),
            (Self::Bytes, _) => write::vector(out, Kind::Byte, &[]),
            _ => write::vector(out, Kind::Char, &text::to_q(cell.as_str().unwrap_or_default())),
        }
    }

    /// What to store for a q value, if its column will take that. `room` counts down the items.
    pub fn read(&self, value: Value<'_>, room: &mut usize) -> Result<fields::Value, String> {
        Ok(match (self, value) {
            (Self::Untyped, _) => untyped::read(value, room),
            (Self::Atom(Kind::Symbol), _) if value.text() == Some(b"") => fields::Value::Null,
            (Self::String | Self::Atom(Kind::Symbol), Value::Atom(Kind::Char, bytes)) => {
                text::from_q(bytes).into_owned().into()
            }
            (Self::Bytes, Value::Atom(Kind::Byte, bytes)) => bytes.into(),
            (Self::Bytes, _) if let Some(bytes) = value.text() => bytes.into(),
            (Self::List(item), Value::List(items)) => {
                let too_many =
                    || format!("a row's lists hold at most {} items", untyped::MAX_ITEMS);
                *room = room.checked_sub(items.len()).ok_or_else(too_many)?;
                items.map(|it| item.read(it, room)).collect::<Result<Vec<_>, _>>()?.into()
            }
            (_, Value::List(items)) if items.kind.is_none() && items.len() == 0 => {
                fields::Value::Null
            }
            _ => untyped::plain(value, room, 0).ok_or_else(|| match value {
                Value::Atom(Kind::Date | Kind::Month, _) => {
                    format!("its {value:#} is outside the years 1 to 9999")
                }
                Value::Atom(..) => format!("its {value:#} is past 2262, or too far off to store"),
                _ => format!("{value} does not fit its type"),
            })?,
        })
    }
}
