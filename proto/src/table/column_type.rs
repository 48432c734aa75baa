//! The types that a table's columns can have, and their names.

use std::fmt;
use std::str::FromStr;

use crate::decimal::Decimal;

/// How many lists may lie one within another.
const MAX_LIST_DEPTH: usize = 8;

/// The type of a column. Any column may also hold nulls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ColumnType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    /// The most digits, and how many of them follow the point.
    Decimal(u8, u8),
    Text,
    /// Text that has few distinct values.
    Symbol,
    Bytes,
    Uuid,
    Date,
    Timespan,
    Timestamp,
    List(Box<ColumnType>),
    /// Whatever a field can hold.
    Any,
}

use ColumnType::*;

const NAMES: [(&str, ColumnType); 19] = [
    ("bool", Bool),
    ("int8", Int8),
    ("int16", Int16),
    ("int32", Int32),
    ("int64", Int64),
    ("uint8", UInt8),
    ("uint16", UInt16),
    ("uint32", UInt32),
    ("uint64", UInt64),
    ("float32", Float32),
    ("float64", Float64),
    ("text", Text),
    ("symbol", Symbol),
    ("bytes", Bytes),
    ("uuid", Uuid),
    ("date", Date),
    ("timespan", Timespan),
    ("timestamp", Timestamp),
    ("any", Any),
];

impl ColumnType {
    /// The least and the greatest value of an integer type.
    #[inline]
    pub fn range(&self) -> Option<(i64, u64)> {
        Some(match self {
            Int8 => (i8::MIN.into(), i8::MAX as u64),
            Int16 => (i16::MIN.into(), i16::MAX as u64),
            Int32 => (i32::MIN.into(), i32::MAX as u64),
            Int64 => (i64::MIN, i64::MAX as u64),
            UInt8 => (0, u8::MAX.into()),
            UInt16 => (0, u16::MAX.into()),
            UInt32 => (0, u32::MAX.into()),
            UInt64 => (0, u64::MAX),
            _ => return None,
        })
    }

    fn parse(text: &str, depth: usize) -> Result<Self, String> {
        let text = text.trim();
        if let Some((_, kind)) = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Ok(kind.clone());
        }
        let (name, rest) = text.split_once('(').unwrap_or((text, ""));
        match (&*name.trim().to_ascii_lowercase(), rest.strip_suffix(')')) {
            ("list", Some(_)) if depth == MAX_LIST_DEPTH => {
                Err(format!("lists are nested at most {MAX_LIST_DEPTH} deep"))
            }
            ("list", Some(item)) => match Self::parse(item, depth + 1)? {
                Any => Err("write any, which holds lists too".into()),
                item => Ok(List(item.into())),
            },
            ("decimal", arguments) => arguments.and_then(decimal).ok_or_else(|| {
                "write \"decimal(P,S)\", in quotes, for P digits of which S follow the point; P is \
                 at most 38"
                    .into()
            }),
            _ => {
                Err("write bool, int8 to int64, uint8 to uint64, float32, float64, decimal(P,S), \
                      text, symbol, bytes, uuid, date, timespan, timestamp, list(TYPE) or any"
                    .into())
            }
        }
    }
}

fn decimal(arguments: &str) -> Option<ColumnType> {
    let (digits, scale) = arguments.split_once(',')?;
    let (digits, scale) = (digits.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=Decimal::MAX_DIGITS).contains(&digits) && scale <= digits)
        .then_some(ColumnType::Decimal(digits, scale))
}

/// The error says what to write instead.
impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, 0)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(digits, scale) => write!(f, "decimal({digits},{scale})"),
            List(item) => write!(f, "list({item})"),
            _ => f.write_str(NAMES.iter().find(|it| it.1 == *self).map_or("", |it| it.0)),
        }
    }
}
