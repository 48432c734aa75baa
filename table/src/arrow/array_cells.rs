//! Reads the cells of an Arrow array. Only lists and structs are copied on the way.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use tp_proto::calendar::{Date, NANOS_PER_DAY, Timespan};
use tp_proto::decimal::Decimal;
use tp_proto::fields::{Uuid, Value};
use tp_proto::table::Cell;
use tp_proto::time::Timestamp;

use super::types::{JSON_EXTENSION, UUID_EXTENSION};

pub struct ArrayCells {
    nulls: Option<NullBuffer>,
    values: Box<dyn Values>,
}

trait Values: Send + Sync {
    fn borrow(&self, row: usize) -> Option<Cell<'_>>;

    fn get<'a>(&'a self, row: usize, _copy: &'a mut Value) -> Option<Cell<'a>> {
        self.borrow(row)
    }
}

struct Borrowed<A, F>(A, F);

impl<A: Send + Sync, F: Fn(&A, usize) -> Option<Cell<'_>> + Send + Sync> Values for Borrowed<A, F> {
    fn borrow(&self, row: usize) -> Option<Cell<'_>> {
        self.1(&self.0, row)
    }
}

struct Copied<F>(F);

impl<F: Fn(usize) -> Option<Value> + Send + Sync> Values for Copied<F> {
    fn borrow(&self, _: usize) -> Option<Cell<'_>> {
        None
    }

    fn get<'a>(&'a self, row: usize, copy: &'a mut Value) -> Option<Cell<'a>> {
        *copy = self.0(row)?;
        Some((&*copy).into())
    }
}

struct Dictionary(Vec<usize>, ArrayCells);

impl Values for Dictionary {
    fn borrow(&self, row: usize) -> Option<Cell<'_>> {
        self.0.get(row).map_or(Some(Cell::Null), |key| self.1.borrow(*key))
    }

    fn get<'a>(&'a self, row: usize, copy: &'a mut Value) -> Option<Cell<'a>> {
        self.0.get(row).map_or(Some(Cell::Null), |key| self.1.get(*key, copy))
    }
}

impl ArrayCells {
    /// Fails with the name of a type that no field can hold.
    pub fn new(field: &Field, array: &ArrayRef) -> Result<Self, String> {
        let values = match (field.extension_type_name(), array.as_fixed_size_binary_opt()) {
            (Some(UUID_EXTENSION), Some(ids)) => {
                borrow(ids, |it, row| Uuid::from_slice(it.value(row)).ok().map(Cell::Uuid))
            }
            (None | Some(JSON_EXTENSION), _) => values(array)?,
            // Its storage would pass for something else, as a period's does for an integer.
            (Some(other), _) => return Err(other.into()),
        };
        Ok(Self { nulls: array.nulls().cloned(), values })
    }

    /// `None` is a value beyond the range of its kind of field.
    #[inline]
    pub fn get<'a>(&'a self, row: usize, copy: &'a mut Value) -> Option<Cell<'a>> {
        match &self.nulls {
            Some(nulls) if nulls.is_null(row) => Some(Cell::Null),
            _ => self.values.get(row, copy),
        }
    }

    /// As [`Self::get`], but a list or a struct is `None` too.
    #[inline]
    pub fn borrow(&self, row: usize) -> Option<Cell<'_>> {
        match &self.nulls {
            Some(nulls) if nulls.is_null(row) => Some(Cell::Null),
            _ => self.values.borrow(row),
        }
    }

    pub fn value(&self, row: usize) -> Option<Value> {
        self.get(row, &mut Value::Null).map(Cell::to_value)
    }
}

fn values(array: &ArrayRef) -> Result<Box<dyn Values>, String> {
    use TimeUnit::*;
    let time = |nanos| Some(Timestamp::from_nanos(nanos).into());
    let span = |nanos| Some(Timespan::from_nanos(nanos).into());
    Ok(match array.data_type() {
        DataType::Null => borrow(&(), |(), _| Some(Cell::Null)),
        DataType::Boolean => borrow(array.as_boolean(), |it, row| Some(it.value(row).into())),
        DataType::Int8 => numbers::<Int8Type>(array),
        DataType::Int16 => numbers::<Int16Type>(array),
        DataType::Int32 => numbers::<Int32Type>(array),
        DataType::Int64 => numbers::<Int64Type>(array),
        DataType::UInt8 => numbers::<UInt8Type>(array),
        DataType::UInt16 => numbers::<UInt16Type>(array),
        DataType::UInt32 => numbers::<UInt32Type>(array),
        DataType::UInt64 => numbers::<UInt64Type>(array),
        DataType::Float16 => map::<Float16Type>(array, |it| Some(it.to_f64().into())),
        DataType::Float32 => numbers::<Float32Type>(array),
        DataType::Float64 => numbers::<Float64Type>(array),
        &DataType::Decimal32(_, scale) => {
            map::<Decimal32Type>(array, move |it| decimal(it.into(), scale))
        }
        &DataType::Decimal64(_, scale) => {
            map::<Decimal64Type>(array, move |it| decimal(it.into(), scale))
        }
        &DataType::Decimal128(_, scale) => {
            map::<Decimal128Type>(array, move |it| decimal(it, scale))
        }
        &DataType::Decimal256(_, scale) => {
            map::<Decimal256Type>(array, move |it| decimal(it.to_i128()?, scale))
        }
        DataType::Utf8 => borrow(array.as_string::<i32>(), |it, row| Some(it.value(row).into())),
        DataType::LargeUtf8 => {
            borrow(array.as_string::<i64>(), |it, row| Some(it.value(row).into()))
        }
        DataType::Utf8View => borrow(array.as_string_view(), |it, row| Some(it.value(row).into())),
        DataType::Binary => borrow(array.as_binary::<i32>(), |it, row| Some(it.value(row).into())),
        DataType::LargeBinary => {
            borrow(array.as_binary::<i64>(), |it, row| Some(it.value(row).into()))
        }
        DataType::BinaryView => {
            borrow(array.as_binary_view(), |it, row| Some(it.value(row).into()))
        }
        DataType::FixedSizeBinary(_) => {
            borrow(array.as_fixed_size_binary(), |it, row| Some(it.value(row).into()))
        }
        DataType::Timestamp(Second, _) => nanos::<TimestampSecondType>(array, 1_000_000_000, time),
        DataType::Timestamp(Millisecond, _) => {
            nanos::<TimestampMillisecondType>(array, 1_000_000, time)
        }
        DataType::Timestamp(Microsecond, _) => nanos::<TimestampMicrosecondType>(array, 1000, time),
        DataType::Timestamp(Nanosecond, _) => nanos::<TimestampNanosecondType>(array, 1, time),
        DataType::Duration(Second) => nanos::<DurationSecondType>(array, 1_000_000_000, span),
        DataType::Duration(Millisecond) => nanos::<DurationMillisecondType>(array, 1_000_000, span),
        DataType::Duration(Microsecond) => nanos::<DurationMicrosecondType>(array, 1000, span),
        DataType::Duration(Nanosecond) => nanos::<DurationNanosecondType>(array, 1, span),
        DataType::Time32(Second) => nanos::<Time32SecondType>(array, 1_000_000_000, span),
        DataType::Time32(Millisecond) => nanos::<Time32MillisecondType>(array, 1_000_000, span),
        DataType::Time64(Microsecond) => nanos::<Time64MicrosecondType>(array, 1000, span),
        DataType::Time64(Nanosecond) => nanos::<Time64NanosecondType>(array, 1, span),
        // DuckDB's form of a duration. A month has no one length.
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            map::<IntervalMonthDayNanoType>(array, move |it| {
                let nanos =
                    i128::from(it.days) * i128::from(NANOS_PER_DAY) + i128::from(it.nanoseconds);
                span(nanos.try_into().ok().filter(|_| it.months == 0)?)
            })
        }
        DataType::Date32 => {
            map::<Date32Type>(array, |days| Date::from_days(days.into()).map(Cell::Date))
        }
        DataType::Date64 => map::<Date64Type>(array, |millis| {
            Date::from_days(millis / 86_400_000)
                .filter(|_| millis % 86_400_000 == 0)
                .map(Cell::Date)
        }),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            lists(item, list.values(), list.offsets().iter().map(|it| *it as usize).collect())?
        }
        DataType::LargeList(item) => {
            let list = array.as_list::<i64>();
            lists(item, list.values(), list.offsets().iter().map(|it| *it as usize).collect())?
        }
        DataType::FixedSizeList(item, size) => {
            let ends = (0..=array.len()).map(|it| it * *size as usize).collect();
            lists(item, array.as_fixed_size_list().values(), ends)?
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let members =
                members.map(|(field, it)| Ok((field.name().clone(), ArrayCells::new(field, it)?)));
            let members: Vec<_> = members.collect::<Result<_, String>>()?;
            Box::new(Copied(move |row| {
                let pairs = members.iter().map(|(name, it)| Some((name.clone(), it.value(row)?)));
                pairs.collect::<Option<_>>().map(Value::Fields)
            }))
        }
        DataType::Dictionary(_, kind) => {
            let dictionary = array.as_any_dictionary();
            let has_values = !dictionary.values().is_empty();
            let keys = if has_values { dictionary.normalized_keys() } else { Vec::new() };
            let field = Field::new("", (**kind).clone(), true);
            Box::new(Dictionary(keys, ArrayCells::new(&field, dictionary.values())?))
        }
        other => return Err(other.to_string()),
    })
}

fn borrow<A: Clone + Send + Sync + 'static>(
    array: &A,
    cell: impl Fn(&A, usize) -> Option<Cell<'_>> + Send + Sync + 'static,
) -> Box<dyn Values> {
    Box::new(Borrowed(array.clone(), cell))
}

fn map<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    cell: impl Fn(T::Native) -> Option<Cell<'static>> + Send + Sync + 'static,
) -> Box<dyn Values> {
    borrow(array.as_primitive::<T>(), move |it, row| cell(it.value(row)))
}

fn numbers<T: ArrowPrimitiveType<Native: Into<Cell<'static>>>>(
    array: &ArrayRef,
) -> Box<dyn Values> {
    map::<T>(array, |it| Some(it.into()))
}

fn nanos<T: ArrowPrimitiveType<Native: Into<i64>>>(
    array: &ArrayRef,
    each: i64,
    cell: fn(i64) -> Option<Cell<'static>>,
) -> Box<dyn Values> {
    map::<T>(array, move |it| cell(each.checked_mul(it.into())?))
}

fn decimal(units: i128, scale: i8) -> Option<Cell<'static>> {
    Decimal::scientific(units, -i64::from(scale)).ok().map(Cell::Decimal)
}

fn lists(item: &Field, items: &ArrayRef, ends: Vec<usize>) -> Result<Box<dyn Values>, String> {
    let items = ArrayCells::new(item, items)?;
    Ok(Box::new(Copied(move |row: usize| {
        (ends[row]..ends[row + 1]).map(|it| items.value(it)).collect::<Option<_>>().map(Value::List)
    })))
}
