//! Values as C holds them, and their conversion to the client's cells and values.

use std::ffi::c_char;

use tp_client::{Cell, Date, Decimal, Fields, FieldsError, Timespan, Timestamp, Uuid, Value};
use tp_proto::fields::MAX_DEPTH;

use crate::input::{slice, utf8};
use crate::status::{Outcome, invalid};

/// Text or bytes, which someone else owns. No NUL follows them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_str {
    pub data: *const c_char,
    pub size: usize,
}

/// Says which member of a value's `as` it has.
pub type tpo_type = u32;

pub const TPO_NULL: tpo_type = 0;
/// `i64`, which is 0 or 1.
pub const TPO_BOOL: tpo_type = 1;
/// `i64`.
pub const TPO_INT: tpo_type = 2;
/// `u64`. A number that `TPO_INT` can hold is read as that, unless `tpo_get` asks for this type.
pub const TPO_UINT: tpo_type = 3;
/// `f64`.
pub const TPO_FLOAT: tpo_type = 4;
/// `str`, in UTF-8.
pub const TPO_TEXT: tpo_type = 5;
/// `str`.
pub const TPO_BYTES: tpo_type = 6;
/// `i64`, in nanoseconds since 1970 in UTC.
pub const TPO_TIMESTAMP: tpo_type = 7;
/// `i64`, in nanoseconds.
pub const TPO_TIMESPAN: tpo_type = 8;
/// `i64`, in days since 1970.
pub const TPO_DATE: tpo_type = 9;
/// `decimal`, divided by 10 to the power of the value's `scale`.
pub const TPO_DECIMAL: tpo_type = 10;
/// `uuid`.
pub const TPO_UUID: tpo_type = 11;
/// `list`.
pub const TPO_LIST: tpo_type = 12;
/// `fields`.
pub const TPO_FIELDS: tpo_type = 13;
/// Only for `tpo_get`, which then takes a value of any type.
pub const TPO_ANY: tpo_type = 255;

/// A signed number of 128 bits. Up to 18 digits, `(int64_t)low` is all of it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_int128 {
    pub low: u64,
    pub high: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_value_list {
    pub items: *const tpo_value,
    pub count: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_field_list {
    pub items: *const tpo_field,
    pub count: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union tpo_value_data {
    pub i64: i64,
    pub u64: u64,
    pub f64: f64,
    pub str: tpo_str,
    pub decimal: tpo_int128,
    pub uuid: [u8; 16],
    pub list: tpo_value_list,
    pub fields: tpo_field_list,
}

/// One value. It owns no memory. As a message's payload, it is text, bytes or fields.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_value {
    pub r#type: tpo_type,
    /// How many of a decimal's digits follow the point.
    pub scale: u32,
    pub r#as: tpo_value_data,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tpo_field {
    pub name: tpo_str,
    pub value: tpo_value,
}

const TYPE_NAMES: [&str; 14] = [
    "TPO_NULL",
    "TPO_BOOL",
    "TPO_INT",
    "TPO_UINT",
    "TPO_FLOAT",
    "TPO_TEXT",
    "TPO_BYTES",
    "TPO_TIMESTAMP",
    "TPO_TIMESPAN",
    "TPO_DATE",
    "TPO_DECIMAL",
    "TPO_UUID",
    "TPO_LIST",
    "TPO_FIELDS",
];

pub(crate) fn type_name(kind: tpo_type) -> Outcome<&'static str> {
    let name = TYPE_NAMES.get(kind as usize).copied();
    name.ok_or_else(|| invalid(format_args!("{kind} is no tpo_type")))
}

impl tpo_str {
    pub(crate) const EMPTY: Self = Self { data: c"".as_ptr(), size: 0 };

    #[inline]
    pub(crate) fn of(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { data: bytes.as_ref().as_ptr().cast(), size: bytes.as_ref().len() }
    }

    #[inline]
    pub(crate) unsafe fn bytes<'a>(self, name: &str) -> Outcome<&'a [u8]> {
        slice(self.data.cast(), self.size, name)
    }

    #[inline]
    pub(crate) unsafe fn text<'a>(self, name: &str) -> Outcome<&'a str> {
        utf8(self.bytes(name)?, name)
    }
}

impl tpo_value {
    /// Returns `None` for a list or fields, which only [`Self::to_value`] can read.
    #[inline]
    pub(crate) unsafe fn to_cell<'a>(self) -> Outcome<Option<Cell<'a>>> {
        let data = self.r#as;
        Ok(Some(match self.r#type {
            TPO_NULL => Cell::Null,
            TPO_BOOL => Cell::Bool(data.i64 != 0),
            TPO_INT => Cell::Int(data.i64),
            TPO_UINT => data.u64.into(),
            TPO_FLOAT => Cell::Float(data.f64),
            TPO_TEXT => Cell::Text(data.str.text("a text value")?),
            TPO_BYTES => Cell::Bytes(data.str.bytes("a bytes value")?),
            TPO_TIMESTAMP => Timestamp::from_nanos(data.i64).into(),
            TPO_TIMESPAN => Timespan::from_nanos(data.i64).into(),
            TPO_DATE => Date::from_days(data.i64)
                .ok_or_else(|| invalid(format_args!("day {} is out of a date's range", data.i64)))?
                .into(),
            TPO_DECIMAL => {
                let units = i128::from(data.decimal.high) << 64 | i128::from(data.decimal.low);
                Decimal::new(units, self.scale.try_into().unwrap_or(u8::MAX))
                    .map_err(invalid)?
                    .into()
            }
            TPO_UUID => Uuid::from_bytes(data.uuid).into(),
            other => return type_name(other).map(|_| None),
        }))
    }

    /// Copies it. It lies within `depth` lists or fields, which also ends one that contains itself.
    pub(crate) unsafe fn to_value(self, depth: usize) -> Outcome<Value> {
        match self.to_cell()? {
            Some(cell) => Ok(cell.to_value()),
            None if depth >= MAX_DEPTH => Err(invalid(FieldsError::TooDeep)),
            None if self.r#type == TPO_LIST => {
                let items = slice(self.r#as.list.items, self.r#as.list.count, "a list")?.iter();
                items.map(|it| it.to_value(depth + 1)).collect::<Outcome<_>>().map(Value::List)
            }
            None => {
                let pair = |it: &tpo_field| {
                    Ok((it.name.text("a field's name")?.to_owned(), it.value.to_value(depth + 1)?))
                };
                self.fields()?.iter().map(pair).collect::<Outcome<Fields>>().map(Value::Fields)
            }
        }
    }

    /// Its type must be `TPO_FIELDS`.
    #[inline]
    pub(crate) unsafe fn fields<'a>(self) -> Outcome<&'a [tpo_field]> {
        slice(self.r#as.fields.items, self.r#as.fields.count, "a list of fields")
    }
}
