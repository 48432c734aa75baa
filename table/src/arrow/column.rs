//! Builds Arrow columns from cells. A column that a table declares begins with that type, and any
//! other with that of its first value. It changes only to a type that holds every value exactly.

use std::mem::take;
use std::sync::Arc;

use arrow_array::types::*;
use arrow_array::*;
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, Field, Fields};
use indexmap::IndexMap;
use tp_proto::decimal::Decimal;
use tp_proto::fields::{Name, Reader, Value};
use tp_proto::table::{self, Cell, ColumnType, RowRun};

use super::array_cells::ArrayCells;
use super::symbols::Symbols;
use super::types::{JSON_EXTENSION, UUID_EXTENSION, field, widen, wider};
use crate::any_json;

const MAX_COLUMNS: usize = 16_384;

/// Why a value cannot join its column.
pub type ColumnError = String;

#[derive(Default)]
enum Data {
    #[default]
    Null,
    Bool(Vec<bool>),
    Int(Vec<i64>),
    UInt(Vec<u64>),
    Float(Vec<f64>),
    /// Units, and their scale.
    Decimal(Vec<i128>, u8),
    Date(Vec<i32>),
    Span(Vec<i64>),
    Time(Vec<i64>),
    Uuid(Vec<u8>),
    /// Each value is the index of its text.
    Symbol(Vec<i32>, Symbols),
    /// Each value ends at the offset after its own.
    Text(Vec<i64>, Vec<u8>),
    Json(Vec<i64>, Vec<u8>),
    Bytes(Vec<i64>, Vec<u8>),
    List(Vec<i64>, Box<Column>),
    Struct(Columns),
}

pub struct Column {
    data: Data,
    declared: Option<ColumnType>,
    valid: NullBufferBuilder,
}

impl Default for Column {
    fn default() -> Self {
        Self { data: Data::Null, declared: None, valid: NullBufferBuilder::new(0) }
    }
}

impl Column {
    fn of_type(kind: &ColumnType) -> Self {
        let data = match kind {
            ColumnType::Bool => Data::Bool(Vec::new()),
            ColumnType::UInt64 => Data::UInt(Vec::new()),
            ColumnType::Float32 | ColumnType::Float64 => Data::Float(Vec::new()),
            ColumnType::Decimal(_, scale) => Data::Decimal(Vec::new(), *scale),
            ColumnType::Date => Data::Date(Vec::new()),
            ColumnType::Timespan => Data::Span(Vec::new()),
            ColumnType::Timestamp => Data::Time(Vec::new()),
            ColumnType::Uuid => Data::Uuid(Vec::new()),
            ColumnType::Symbol => Data::Symbol(Vec::new(), Symbols::default()),
            ColumnType::Text => Data::Text(vec![0], Vec::new()),
            ColumnType::Any => Data::Json(vec![0], Vec::new()),
            ColumnType::Bytes => Data::Bytes(vec![0], Vec::new()),
            ColumnType::List(item) => Data::List(vec![0], Self::of_type(item).into()),
            _ => Data::Int(Vec::new()),
        };
        Self { data, declared: Some(kind.clone()), ..Self::default() }
    }

    /// An empty column of this type, which may yet change as an undeclared one does.
    pub fn beginning_as(kind: &ColumnType) -> Self {
        Self { declared: None, ..Self::of_type(kind) }
    }

    /// Gives it a type that holds a table's column, and the values that it has. Every cell of that
    /// column can then be added with [`Self::push_fitting`].
    pub fn declare(&mut self, kind: &ColumnType) -> Result<(), ColumnError> {
        let wide = self.declared.as_ref().map_or_else(|| kind.clone(), |old| widen(old, kind));
        if self.declared.as_ref() == Some(&wide) { Ok(()) } else { self.convert(wide, None) }
    }

    /// Takes the first type, from `kind` on, that holds its values and then `next`.
    #[cold]
    fn convert(&mut self, kind: ColumnType, next: Option<Cell<'_>>) -> Result<(), ColumnError> {
        let length = self.valid.len();
        let (field, array) = self.finish("", length).map_err(|it| it.to_string())?;
        let cells = ArrayCells::new(&field, &array)?;
        let holds = |kind: &ColumnType| {
            let fits = |cell| kind.convert(cell).is_some();
            next.is_none_or(fits)
                && (0..length).all(|row| {
                    cells.get(row, &mut Value::Null).is_none_or(|it| kind.convert(it).is_some())
                })
        };
        let kind = std::iter::successors(Some(kind), wider).find(holds);
        *self = Self::of_type(&kind.unwrap_or(ColumnType::Any));
        (0..length).try_for_each(|row| {
            self.push(cells.get(row, &mut Value::Null).unwrap_or(Cell::Null))
        })?;
        next.map_or(Ok(()), |cell| self.push(cell))
    }

    pub fn push(&mut self, cell: Cell<'_>) -> Result<(), ColumnError> {
        match &self.declared {
            None => self.push_fitting(cell),
            Some(kind) => match kind.convert(cell) {
                Some(cell) => self.push_fitting(cell),
                None => self.convert(kind.clone(), Some(cell)),
            },
        }
    }

    /// Adds a cell that is within the range of any declared type.
    #[inline(always)]
    pub fn push_fitting(&mut self, cell: Cell<'_>) -> Result<(), ColumnError> {
        match (&mut self.data, cell) {
            (Data::Int(all), Cell::Int(value)) => all.push(value),
            (Data::Float(all), Cell::Float(value)) => all.push(value),
            (Data::Time(all), Cell::Timestamp(value)) => all.push(value.as_nanos()),
            (Data::Decimal(all, scale), Cell::Decimal(value)) if value.scale() == *scale => {
                all.push(value.units())
            }
            (Data::Text(ends, bytes), Cell::Text(text)) => push_bytes(ends, bytes, text.as_bytes()),
            (Data::Symbol(keys, known), Cell::Text(text)) => {
                keys.push(known.number(text.as_bytes()))
            }
            _ => return self.push_rare(cell),
        }
        self.valid.append_non_null();
        Ok(())
    }

    /// Adds the next column of a run, whose cells are within the range of any declared type.
    pub fn extend(&mut self, run: &mut RowRun, column: &table::Column) -> Result<(), ColumnError> {
        use ColumnType as Type;
        match (&mut self.data, column.kind()) {
            (Data::Int(all), Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64) => {
                run.read(column, &Type::Int64, |it| all.push(it.as_i64().unwrap_or(0)))
            }
            (Data::Float(all), Type::Float64) => {
                run.read(column, &Type::Float64, |it| all.push(it.as_f64().unwrap_or(0.0)))
            }
            (Data::Time(all), Type::Timestamp) => run.read(column, &Type::Timestamp, |it| {
                all.push(it.as_timestamp().unwrap_or_default().as_nanos())
            }),
            (Data::Span(all), Type::Timespan) => {
                run.read(column, &Type::Int64, |it| all.push(it.as_i64().unwrap_or(0)))
            }
            (Data::Decimal(all, scale), Type::Decimal(..=18, own)) if scale == own => {
                run.read(column, &Type::Int64, |it| all.push(it.as_i64().unwrap_or(0).into()))
            }
            (Data::Text(ends, bytes), Type::Text | Type::Symbol) => {
                run.read(column, &Type::Bytes, |it| {
                    push_bytes(ends, bytes, if let Cell::Bytes(text) = it { text } else { &[] })
                })
            }
            (Data::Symbol(keys, known), Type::Symbol) => run.read(column, &Type::Bytes, |it| {
                keys.push(if let Cell::Bytes(text) = it { known.number(text) } else { 0 })
            }),
            _ => {
                let mut outcome = Ok(());
                run.read(column, column.kind(), |it| {
                    _ = self.push_fitting(it).map_err(|it| outcome = Err(it))
                });
                return outcome;
            }
        }
        match run.presence() {
            Some(presence) => presence.for_each(|it| self.valid.append(it)),
            None => self.valid.append_n_non_nulls(run.len()),
        }
        Ok(())
    }

    fn push_rare(&mut self, cell: Cell<'_>) -> Result<(), ColumnError> {
        let exact = |kind: ColumnType| kind.convert(cell);
        match (&mut self.data, cell) {
            (_, Cell::Null) => {
                self.pad(self.valid.len() + 1);
                return Ok(());
            }
            (Data::Json(ends, bytes), _) => {
                push_bytes(ends, bytes, any_json::to_text(&cell.to_value()).as_bytes())
            }
            (Data::Float(_), _) if self.declared.is_some() => return self.push(cell),
            (Data::Bool(all), Cell::Bool(value)) => all.push(value),
            (Data::UInt(all), Cell::UInt(value)) => all.push(value),
            (Data::UInt(all), Cell::Int(value)) => all.push(unsigned(value)?),
            (Data::Float(all), Cell::Int(value)) => all.push(float(value)?),
            (Data::Float(all), Cell::UInt(value)) => all.push(float(value)?),
            (Data::Decimal(all, scale), Cell::Int(_) | Cell::UInt(_) | Cell::Decimal(_))
                if let Some(Cell::Decimal(value)) =
                    exact(ColumnType::Decimal(Decimal::MAX_DIGITS, *scale)) =>
            {
                all.push(value.units())
            }
            (Data::Date(all), Cell::Date(value)) => all.push(value.finite().as_days()),
            (Data::Span(all), Cell::Timespan(value)) => all.push(value.as_nanos()),
            (Data::Uuid(all), Cell::Uuid(value)) => all.extend_from_slice(value.as_bytes()),
            (Data::Bytes(ends, bytes), Cell::Bytes(value)) => push_bytes(ends, bytes, value),
            (Data::List(ends, items), Cell::List(mut values)) => {
                values.try_for_each(|it| items.push(it))?;
                ends.push(items.valid.len() as i64);
            }
            (Data::Struct(columns), Cell::Any(_))
                if let Value::Fields(fields) = cell.to_value() =>
            {
                for (name, value) in fields.iter() {
                    columns.at(name, self.valid.len())?.push(value.into())?;
                }
            }
            _ if self.declared.is_some() => return self.push(cell),
            _ => return self.retype(cell),
        }
        self.valid.append_non_null();
        Ok(())
    }

    #[cold]
    fn retype(&mut self, cell: Cell<'_>) -> Result<(), ColumnError> {
        let empty = |kind| Self::of_type(&kind).data;
        self.data = match (&self.data, cell) {
            (Data::Null, Cell::Bool(_)) => empty(ColumnType::Bool),
            (Data::Null, Cell::Int(_)) => empty(ColumnType::Int64),
            (Data::Null, Cell::UInt(_)) => empty(ColumnType::UInt64),
            (Data::Null, Cell::Float(_)) => empty(ColumnType::Float64),
            (Data::Null, Cell::Decimal(value)) => Data::Decimal(Vec::new(), value.scale()),
            (Data::Null, Cell::Date(_)) => empty(ColumnType::Date),
            (Data::Null, Cell::Timespan(_)) => empty(ColumnType::Timespan),
            (Data::Null, Cell::Timestamp(_)) => empty(ColumnType::Timestamp),
            (Data::Null, Cell::Uuid(_)) => empty(ColumnType::Uuid),
            (Data::Null, Cell::Text(_)) => empty(ColumnType::Text),
            (Data::Null, Cell::Bytes(_)) => empty(ColumnType::Bytes),
            (Data::Null, Cell::List(_)) => Data::List(vec![0], Box::default()),
            (Data::Null, Cell::Any(_)) if let Value::Fields(_) = cell.to_value() => {
                Data::Struct(Columns::default())
            }
            (Data::Int(all), Cell::UInt(_)) => Data::UInt(convert_all(all, unsigned)?),
            (Data::Int(all), Cell::Float(_)) => Data::Float(convert_all(all, float)?),
            (Data::UInt(all), Cell::Float(_)) => Data::Float(convert_all(all, float)?),
            (Data::Int(all), Cell::Decimal(_)) => {
                Data::Decimal(convert_all(all, |it| Ok(it.into()))?, 0)
            }
            (Data::Decimal(all, old), Cell::Decimal(value)) if value.scale() > *old => {
                let rescale = |units| {
                    Some(Decimal::new(units, *old).ok()?.with_scale(value.scale())?.units())
                };
                let too_long =
                    || format!("38 digits do not hold the earlier ones with the places of {value}");
                Data::Decimal(
                    convert_all(all, |it| rescale(it).ok_or_else(too_long))?,
                    value.scale(),
                )
            }
            _ => return Err("its type is not that of the earlier ones".into()),
        };
        self.pad(self.valid.len());
        self.push_fitting(cell)
    }

    /// Adds nulls until it has `length` values.
    #[inline]
    pub fn pad_to(&mut self, length: usize) {
        if self.valid.len() < length {
            self.pad(length);
        }
    }

    fn pad(&mut self, length: usize) {
        if length > self.valid.len() {
            self.valid.append_n_nulls(length - self.valid.len());
        }
        match &mut self.data {
            Data::Null | Data::Struct(_) => {}
            Data::Bool(all) => all.resize(length, false),
            Data::Int(all) | Data::Span(all) | Data::Time(all) => all.resize(length, 0),
            Data::UInt(all) => all.resize(length, 0),
            Data::Float(all) => all.resize(length, 0.0),
            Data::Decimal(all, _) => all.resize(length, 0),
            Data::Date(all) | Data::Symbol(all, _) => all.resize(length, 0),
            Data::Uuid(all) => all.resize(16 * length, 0),
            Data::Text(ends, _)
            | Data::Json(ends, _)
            | Data::Bytes(ends, _)
            | Data::List(ends, _) => {
                ends.resize(length + 1, ends.last().copied().unwrap_or(0));
            }
        }
    }

    /// Takes its values, and keeps its type for the next batch.
    fn finish(&mut self, name: &str, length: usize) -> Result<(Field, ArrayRef), ArrowError> {
        self.pad(length);
        let nulls = std::mem::replace(&mut self.valid, NullBufferBuilder::new(0)).finish();
        let offsets =
            |ends: &mut Vec<i64>| OffsetBuffer::new(std::mem::replace(ends, vec![0]).into());
        let array: ArrayRef = match (&mut self.data, &self.declared) {
            (Data::Null, _) => Arc::new(NullArray::new(length)),
            (Data::Bool(all), _) => Arc::new(BooleanArray::new(take(all).into(), nulls)),
            (Data::Int(all), Some(ColumnType::Int8)) => {
                narrow::<Int8Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), Some(ColumnType::Int16)) => {
                narrow::<Int16Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), Some(ColumnType::Int32)) => {
                narrow::<Int32Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), Some(ColumnType::UInt8)) => {
                narrow::<UInt8Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), Some(ColumnType::UInt16)) => {
                narrow::<UInt16Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), Some(ColumnType::UInt32)) => {
                narrow::<UInt32Type, _>(all, nulls, |it| it as _)
            }
            (Data::Int(all), _) => Arc::new(Int64Array::try_new(take(all).into(), nulls)?),
            (Data::UInt(all), _) => Arc::new(UInt64Array::try_new(take(all).into(), nulls)?),
            (Data::Float(all), Some(ColumnType::Float32)) => {
                narrow::<Float32Type, _>(all, nulls, |it| it as _)
            }
            (Data::Float(all), _) => Arc::new(Float64Array::try_new(take(all).into(), nulls)?),
            (Data::Decimal(all, scale), declared) => {
                let digits = if let Some(ColumnType::Decimal(it, _)) = declared {
                    *it
                } else {
                    Decimal::MAX_DIGITS
                };
                let array = Decimal128Array::try_new(take(all).into(), nulls)?;
                Arc::new(array.with_precision_and_scale(digits, scale.cast_signed())?)
            }
            (Data::Date(all), _) => Arc::new(Date32Array::try_new(take(all).into(), nulls)?),
            (Data::Span(all), _) => {
                Arc::new(DurationNanosecondArray::try_new(take(all).into(), nulls)?)
            }
            (Data::Time(all), _) => Arc::new(
                TimestampNanosecondArray::try_new(take(all).into(), nulls)?.with_timezone("UTC"),
            ),
            (Data::Uuid(all), _) => {
                Arc::new(FixedSizeBinaryArray::try_new(16, take(all).into(), nulls)?)
            }
            (Data::Symbol(keys, known), _) => {
                let texts = LargeBinaryArray::from_iter_values(take(known).texts());
                let texts = Arc::new(LargeStringArray::try_from_binary(texts)?);
                Arc::new(DictionaryArray::try_new(
                    Int32Array::try_new(take(keys).into(), nulls)?,
                    texts,
                )?)
            }
            (Data::Text(ends, bytes) | Data::Json(ends, bytes), _) => {
                Arc::new(LargeStringArray::try_new(offsets(ends), take(bytes).into(), nulls)?)
            }
            (Data::Bytes(ends, bytes), _) => {
                Arc::new(LargeBinaryArray::try_new(offsets(ends), take(bytes).into(), nulls)?)
            }
            (Data::List(ends, items), _) => {
                let (field, items) =
                    items.finish(Field::LIST_FIELD_DEFAULT_NAME, items.valid.len())?;
                Arc::new(LargeListArray::try_new(field.into(), offsets(ends), items, nulls)?)
            }
            (Data::Struct(columns), _) => {
                let (fields, arrays) = columns.finish(length)?;
                Arc::new(StructArray::try_new_with_length(fields, arrays, nulls, length)?)
            }
        };
        let extension = match self.data {
            Data::Uuid(_) => Some(UUID_EXTENSION),
            Data::Json(..) => Some(JSON_EXTENSION),
            _ => None,
        };
        Ok((field(name, &array, extension), array))
    }
}

#[inline(always)]
fn push_bytes(ends: &mut Vec<i64>, bytes: &mut Vec<u8>, value: &[u8]) {
    bytes.extend_from_slice(value);
    ends.push(bytes.len() as i64);
}

fn narrow<T: ArrowPrimitiveType, W>(
    all: &mut Vec<W>,
    nulls: Option<NullBuffer>,
    cast: impl Fn(W) -> T::Native,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(all).into_iter().map(cast).collect(), nulls))
}

fn convert_all<A: Copy, B>(
    all: &[A],
    convert: impl Fn(A) -> Result<B, ColumnError>,
) -> Result<Vec<B>, ColumnError> {
    all.iter().copied().map(convert).collect()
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

/// The columns of a batch or of a struct, by name.
#[derive(Default)]
pub struct Columns {
    pub all: IndexMap<String, Column>,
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
        if column.valid.len() > row {
            return Err("the row has a column of this name already".into());
        }
        column.pad_to(row);
        Ok(column)
    }

    /// Takes fields for as long as they are plain, and in the order of the columns. Those before
    /// `first` are not fields.
    #[inline]
    pub fn take_plain(
        &mut self,
        fields: &mut Reader<'_>,
        first: usize,
        row: usize,
    ) -> Result<(), ColumnError> {
        let count = self.all.len();
        self.next = self.next.max(first);
        while let Some((name, column)) = self.all.get_index_mut(self.next)
            && column.valid.len() == row
            && column.declared.is_none()
            && let Some(value) = fields.read_plain(&self.names[self.next])
        {
            column.push_fitting(value.into()).map_err(|cause| in_field(name, &cause))?;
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

    pub fn finish(&mut self, length: usize) -> Result<(Fields, Vec<ArrayRef>), ArrowError> {
        let columns = self.all.iter_mut().map(|(name, column)| column.finish(name, length));
        let (fields, arrays): (Vec<_>, _) = columns.collect::<Result<_, _>>()?;
        Ok((fields.into(), arrays))
    }
}
