//! Builds Arrow columns from messages' fields. A column takes the type of its first value, and
//! changes only to a type that holds every value exactly.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, LargeBinaryArray, LargeListArray,
    LargeStringArray, NullArray, StructArray, TimestampNanosecondArray, UInt64Array,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field, Fields};
use indexmap::IndexMap;
use tp_client::Value;
use tp_proto::fields::{Name, Plain, Reader};

const MAX_COLUMNS: usize = 16_384;

/// Why a value cannot join its column.
pub type ColumnError = String;

enum Data {
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    UInt(Vec<u64>),
    Float(Vec<f64>),
    Time(Vec<i64>),
    /// Each value ends at the offset after its own.
    Text(Vec<i64>, Vec<u8>),
    Bytes(Vec<i64>, Vec<u8>),
    List(Vec<i64>, Box<Column>),
    Struct(Columns),
}

pub struct Column {
    data: Data,
    valid: NullBufferBuilder,
}

impl Default for Column {
    fn default() -> Self {
        Self { data: Data::Null, valid: NullBufferBuilder::new(0) }
    }
}

impl Column {
    #[inline]
    pub fn push_text(&mut self, text: &str) -> Result<(), ColumnError> {
        let Data::Text(ends, bytes) = &mut self.data else { return self.push(&text.into()) };
        bytes.extend_from_slice(text.as_bytes());
        ends.push(bytes.len() as i64);
        self.valid.append_non_null();
        Ok(())
    }

    #[inline]
    fn push_plain(&mut self, value: Plain<'_>) -> Result<(), ColumnError> {
        match (&mut self.data, value) {
            (Data::Int(all), Plain::Int(value)) => all.push(value),
            (Data::Float(all), Plain::Float(value)) => all.push(value),
            (Data::Time(all), Plain::Time(value)) => all.push(value.as_nanos()),
            (Data::Text(ends, bytes), Plain::Ascii(text)) => {
                bytes.extend_from_slice(text);
                ends.push(bytes.len() as i64);
            }
            _ => return self.push(&value.into()),
        }
        self.valid.append_non_null();
        Ok(())
    }

    pub fn push(&mut self, value: &Value) -> Result<(), ColumnError> {
        match (&mut self.data, value) {
            (_, Value::Null) => {
                self.pad(self.valid.len() + 1);
                return Ok(());
            }
            (Data::Text(..), Value::Text(text)) => return self.push_text(text),
            (Data::Bool(all), Value::Bool(value)) => all.push(*value),
            (Data::Int(all), Value::Int(value)) => all.push(*value),
            (Data::UInt(all), Value::UInt(value)) => all.push(*value),
            (Data::UInt(all), Value::Int(value)) => all.push(unsigned(*value)?),
            (Data::Float(all), Value::Float(value)) => all.push(*value),
            (Data::Float(all), Value::Int(value)) => all.push(float(*value)?),
            (Data::Float(all), Value::UInt(value)) => all.push(float(*value)?),
            (Data::Time(all), Value::Timestamp(value)) => all.push(value.as_nanos()),
            (Data::Bytes(ends, bytes), Value::Bytes(value)) => {
                bytes.extend_from_slice(value);
                ends.push(bytes.len() as i64);
            }
            (Data::List(ends, items), Value::List(values)) => {
                values.iter().try_for_each(|it| items.push(it))?;
                ends.push(items.valid.len() as i64);
            }
            (Data::Struct(columns), Value::Fields(fields)) => {
                for (name, value) in fields.iter() {
                    columns.at(name, self.valid.len())?.push(value)?;
                }
            }
            _ => return self.retype(value),
        }
        self.valid.append_non_null();
        Ok(())
    }

    #[cold]
    fn retype(&mut self, value: &Value) -> Result<(), ColumnError> {
        self.data = match (&self.data, value) {
            (Data::Null, Value::Bool(_)) => Data::Bool(Vec::new()),
            (Data::Null, Value::Int(_)) => Data::Int(Vec::new()),
            (Data::Null, Value::UInt(_)) => Data::UInt(Vec::new()),
            (Data::Null, Value::Float(_)) => Data::Float(Vec::new()),
            (Data::Null, Value::Timestamp(_)) => Data::Time(Vec::new()),
            (Data::Null, Value::Text(_)) => Data::Text(vec![0], Vec::new()),
            (Data::Null, Value::Bytes(_)) => Data::Bytes(vec![0], Vec::new()),
            (Data::Null, Value::List(_)) => Data::List(vec![0], Box::default()),
            (Data::Null, Value::Fields(_)) => Data::Struct(Columns::default()),
            (Data::Int(all), Value::UInt(_)) => {
                Data::UInt(all.iter().map(|it| unsigned(*it)).collect::<Result<_, _>>()?)
            }
            (Data::Int(all), Value::Float(_)) => {
                Data::Float(all.iter().map(|it| float(*it)).collect::<Result<_, _>>()?)
            }
            (Data::UInt(all), Value::Float(_)) => {
                Data::Float(all.iter().map(|it| float(*it)).collect::<Result<_, _>>()?)
            }
            _ => return Err("its type is not that of the earlier ones".into()),
        };
        self.pad(self.valid.len());
        self.push(value)
    }

    /// Adds nulls until it has `length` values.
    fn pad(&mut self, length: usize) {
        if length > self.valid.len() {
            self.valid.append_n_nulls(length - self.valid.len());
        }
        match &mut self.data {
            Data::Null | Data::Struct(_) => {}
            Data::Bool(all) => all.resize(length, false),
            Data::Int(all) | Data::Time(all) => all.resize(length, 0),
            Data::UInt(all) => all.resize(length, 0),
            Data::Float(all) => all.resize(length, 0.0),
            Data::Text(ends, _) | Data::Bytes(ends, _) | Data::List(ends, _) => {
                ends.resize(length + 1, ends.last().copied().unwrap_or(0));
            }
        }
    }

    fn finish(mut self, length: usize) -> Result<ArrayRef, ArrowError> {
        self.pad(length);
        let (nulls, offsets) =
            (self.valid.finish(), |ends: Vec<i64>| OffsetBuffer::new(ends.into()));
        Ok(match self.data {
            Data::Null => Arc::new(NullArray::new(length)),
            Data::Bool(all) => Arc::new(BooleanArray::new(all.into(), nulls)),
            Data::Int(all) => Arc::new(Int64Array::try_new(all.into(), nulls)?),
            Data::UInt(all) => Arc::new(UInt64Array::try_new(all.into(), nulls)?),
            Data::Float(all) => Arc::new(Float64Array::try_new(all.into(), nulls)?),
            Data::Time(all) => {
                Arc::new(TimestampNanosecondArray::try_new(all.into(), nulls)?.with_timezone("UTC"))
            }
            Data::Text(ends, bytes) => {
                Arc::new(LargeStringArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            Data::Bytes(ends, bytes) => {
                Arc::new(LargeBinaryArray::try_new(offsets(ends), bytes.into(), nulls)?)
            }
            Data::List(ends, items) => {
                let count = items.valid.len();
                let items = items.finish(count)?;
                let field = Field::new_list_field(items.data_type().clone(), true);
                Arc::new(LargeListArray::try_new(field.into(), offsets(ends), items, nulls)?)
            }
            Data::Struct(columns) => {
                let (fields, arrays) = columns.finish(length)?;
                Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, length)?)
            }
        })
    }
}

pub fn in_field(name: &str, cause: &str) -> ColumnError {
    format!("in field '{name}', {cause}")
}

fn unsigned(value: i64) -> Result<u64, ColumnError> {
    value
        .try_into()
        .map_err(|_| format!("no one type holds both {value} and an int of 2^63 or more"))
}

fn float(value: impl Into<i128>) -> Result<f64, ColumnError> {
    let value = value.into();
    Some(value as f64)
        .filter(|it| *it as i128 == value)
        .ok_or_else(|| format!("it has floats, and one would round {value}"))
}

#[derive(Default)]
pub struct Columns {
    all: IndexMap<String, Column>,
    /// Messages mostly have the same fields in the same order, so this one is tried first.
    next: usize,
    names: Vec<Name>,
}

impl Columns {
    /// The column, ready for its value in `row`.
    #[inline]
    pub fn at(&mut self, name: &str, row: usize) -> Result<&mut Column, ColumnError> {
        let index = match self.all.get_index(self.next) {
            Some((expected, _)) if expected == name => self.next,
            _ => self.find(name)?,
        };
        self.next = if index + 1 == self.all.len() { 0 } else { index + 1 };
        let column = &mut self.all[index];
        match column.valid.len().cmp(&row) {
            std::cmp::Ordering::Less => column.pad(row),
            std::cmp::Ordering::Equal => {}
            std::cmp::Ordering::Greater => {
                return Err("the row has a column of this name already".into());
            }
        }
        Ok(column)
    }

    /// Takes fields for as long as they are plain, and in the order of the columns.
    #[inline]
    pub fn take_plain(&mut self, fields: &mut Reader<'_>, row: usize) -> Result<(), ColumnError> {
        let count = self.all.len();
        while let Some((name, column)) = self.all.get_index_mut(self.next)
            && column.valid.len() == row
            && let Some(value) = fields.read_plain(&self.names[self.next])
        {
            column.push_plain(value).map_err(|cause| in_field(name, &cause))?;
            self.next = if self.next + 1 == count { 0 } else { self.next + 1 };
        }
        Ok(())
    }

    pub fn find(&mut self, name: &str) -> Result<usize, ColumnError> {
        match self.all.get_index_of(name) {
            Some(index) => Ok(index),
            None if self.all.len() == MAX_COLUMNS => {
                Err(format!("a table has at most {MAX_COLUMNS} columns"))
            }
            None => {
                self.names.push(Name::new(name));
                Ok(self.all.insert_full(name.into(), Column::default()).0)
            }
        }
    }

    /// Adds an empty column of the type of `example`, which it keeps if it gets no value.
    pub fn declare(&mut self, name: &str, example: &Value) -> Result<(), ColumnError> {
        let data = match example {
            Value::Timestamp(_) => Data::Time(Vec::new()),
            Value::Text(_) => Data::Text(vec![0], Vec::new()),
            _ => Data::Int(Vec::new()),
        };
        self.find(name).map(|index| self.all[index].data = data)
    }

    pub fn finish(self, length: usize) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (name, column) in self.all {
            let array = column.finish(length)?;
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        Ok((fields.into(), arrays))
    }
}
