//! Gives the values of an update's rows, one row after another, whatever shape they came in.

use tp_proto::table::{Cell, CellSource, Column, ColumnType};
use tp_proto::utf8;

use super::scalar;
use crate::codec::{Kind, List, Value};

/// Where one column's values come from.
#[derive(Clone)]
pub(super) enum Source<'a> {
    /// The update does not have the column.
    Constant(Cell<'static>),
    /// Atoms of a fixed width, from the present one on. With a stride of 0, there is one for all rows.
    Fixed { kind: Kind, bytes: &'a [u8], stride: usize },
    /// The same for symbols, with the length of the present one, once there is one.
    Symbols { rest: List<'a>, bytes: &'a [u8], length: usize },
    /// The present value, and those after it. With none, there is one for all rows.
    Values(Value<'a>, Option<List<'a>>),
}

impl<'a> Source<'a> {
    /// One value for every row.
    #[inline]
    pub fn repeating(value: Value<'a>, column: &Column) -> Self {
        match value {
            Value::Atom(kind, bytes) if is_plain(kind, column) && kind != Kind::Symbol => {
                Self::Fixed { kind, bytes, stride: 0 }
            }
            _ => Self::Values(value, None),
        }
    }

    /// Takes the next item as the value of a lone row, if it is an atom that needs no conversion.
    #[inline(always)]
    pub fn lone(items: &mut List<'a>, column: &Column) -> Option<Self> {
        let (kind, bytes, length) = items.next_atom().filter(|it| is_plain(it.0, column))?;
        Some(match kind {
            Kind::Symbol => Self::Symbols { rest: *items, bytes, length },
            _ => Self::Fixed { kind, bytes, stride: 0 },
        })
    }

    /// One item for each row.
    pub fn each(mut items: List<'a>, column: &Column) -> Self {
        match items.kind.filter(|it| is_plain(*it, column)) {
            Some(Kind::Symbol) => {
                let bytes = items.bytes();
                let length = items.next().and_then(Value::text).map_or(0, <[u8]>::len);
                Self::Symbols { rest: items, bytes, length }
            }
            Some(kind) => Self::Fixed { kind, bytes: items.bytes(), stride: kind.width() },
            None => Self::Values(items.next().unwrap_or(Value::Nil), Some(items)),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        match self {
            Self::Fixed { bytes, stride, .. } => *bytes = bytes.get(*stride..).unwrap_or_default(),
            Self::Symbols { rest, bytes, length } => {
                *bytes = rest.bytes();
                *length = rest.next().and_then(Value::text).map_or(0, <[u8]>::len);
            }
            Self::Values(value, Some(rest)) => *value = rest.next().unwrap_or(Value::Nil),
            _ => {}
        }
    }

    /// The present value, or the cell that stands in for one.
    pub fn value(&self) -> Result<Value<'a>, Cell<'static>> {
        match *self {
            Self::Constant(cell) => Err(cell),
            Self::Fixed { kind, bytes, .. } => Ok(Value::Atom(kind, &bytes[..kind.width()])),
            Self::Symbols { bytes, length, .. } => Ok(Value::Atom(Kind::Symbol, &bytes[..length])),
            Self::Values(value, _) => Ok(value),
        }
    }

    /// The present cell, if it needs no memory of its own, and no more than a look at its column.
    #[inline(always)]
    pub fn cell(&self, column: &Column) -> Option<Cell<'a>> {
        let ascii = |bytes: &'a [u8]| utf8::text(bytes).filter(|it| it.is_ascii()).map(Cell::Text);
        let symbol =
            |bytes: &'a [u8]| if bytes.is_empty() { Some(Cell::Null) } else { ascii(bytes) };
        match *self {
            Self::Constant(cell) => Some(cell),
            Self::Fixed { kind, bytes, .. } => scalar::to_cell(kind, bytes),
            Self::Symbols { bytes, length, .. } => symbol(bytes.get(..length)?),
            Self::Values(Value::Atom(kind, bytes), _) if is_plain(kind, column) => {
                if kind == Kind::Symbol { symbol(bytes) } else { scalar::to_cell(kind, bytes) }
            }
            Self::Values(Value::List(string), _) => {
                let takes_it = matches!(column.kind(), ColumnType::Text | ColumnType::Any);
                let is_string = string.kind == Some(Kind::Char) && string.attribute == 0;
                ascii(string.bytes()).filter(|_| takes_it && is_string)
            }
            Self::Values(..) => None,
        }
    }
}

/// Whether atoms of this type are the same cells in this column as in any other.
#[inline]
fn is_plain(kind: Kind, column: &Column) -> bool {
    match column.kind() {
        ColumnType::Any | ColumnType::Bytes => false,
        _ => kind != Kind::Char || column.q_type() == Some('c'),
    }
}

/// The present row, for the quick way of encoding it.
pub(super) struct UsualRow<'a> {
    pub sources: &'a [Source<'a>],
    pub columns: &'a [Column],
    /// That of the column which was last asked about, unless it is of symbols.
    pub cell: Cell<'a>,
}

impl CellSource for UsualRow<'_> {
    #[inline(always)]
    fn is_null(&mut self, column: usize) -> Option<bool> {
        let source = self.sources.get(column)?;
        if let Source::Symbols { length, .. } = source {
            self.cell = Cell::Null;
            return Some(*length == 0);
        }
        self.cell = source.cell(self.columns.get(column)?)?;
        Some(matches!(self.cell, Cell::Null))
    }

    #[inline(always)]
    fn cell(&mut self, _: usize) -> Option<Cell<'_>> {
        Some(self.cell)
    }

    #[inline(always)]
    fn text(&mut self, column: usize) -> Option<(&[u8], usize)> {
        match self.sources.get(column)? {
            Source::Symbols { bytes, length, .. } => Some((bytes, *length)),
            _ => self.cell.as_str().map(|it| (it.as_bytes(), it.len())),
        }
    }
}
