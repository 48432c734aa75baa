//! Reads the cells of an Arrow column as field values, for publishing a table.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_schema::{DataType, TimeUnit};
use tp_client::{Timestamp, Value};

/// Returns a row's value, or nothing for a time that is out of range.
pub type Cells = Box<dyn Fn(usize) -> Option<Value> + Send + Sync>;

/// Fails with a type that no field can hold.
pub fn cells(array: &ArrayRef) -> Result<Cells, DataType> {
    let values = match array.data_type() {
        DataType::Null => of((), |(), _| Value::Null),
        DataType::Boolean => of(array.as_boolean().clone(), |it, row| it.value(row).into()),
        DataType::Int8 => numbers::<Int8Type, i64>(array),
        DataType::Int16 => numbers::<Int16Type, i64>(array),
        DataType::Int32 => numbers::<Int32Type, i64>(array),
        DataType::Int64 => numbers::<Int64Type, i64>(array),
        DataType::UInt8 => numbers::<UInt8Type, u64>(array),
        DataType::UInt16 => numbers::<UInt16Type, u64>(array),
        DataType::UInt32 => numbers::<UInt32Type, u64>(array),
        DataType::UInt64 => numbers::<UInt64Type, u64>(array),
        DataType::Float16 => numbers::<Float16Type, f64>(array),
        DataType::Float32 => numbers::<Float32Type, f64>(array),
        DataType::Float64 => numbers::<Float64Type, f64>(array),
        DataType::Utf8 => of(array.as_string::<i32>().clone(), |it, row| it.value(row).into()),
        DataType::LargeUtf8 => of(array.as_string::<i64>().clone(), |it, row| it.value(row).into()),
        DataType::Utf8View => of(array.as_string_view().clone(), |it, row| it.value(row).into()),
        DataType::Binary => of(array.as_binary::<i32>().clone(), |it, row| it.value(row).into()),
        DataType::LargeBinary => {
            of(array.as_binary::<i64>().clone(), |it, row| it.value(row).into())
        }
        DataType::BinaryView => of(array.as_binary_view().clone(), |it, row| it.value(row).into()),
        DataType::FixedSizeBinary(_) => {
            of(array.as_fixed_size_binary().clone(), |it, row| it.value(row).into())
        }
        DataType::Timestamp(TimeUnit::Second, _) => {
            times::<TimestampSecondType>(array, 1_000_000_000)
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            times::<TimestampMillisecondType>(array, 1_000_000)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            times::<TimestampMicrosecondType>(array, 1000)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => times::<TimestampNanosecondType>(array, 1),
        DataType::Date32 => times::<Date32Type>(array, 86_400_000_000_000),
        DataType::Date64 => times::<Date64Type>(array, 1_000_000),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            lists(list.values(), list.offsets().iter().map(|it| *it as usize).collect())?
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            lists(list.values(), list.offsets().iter().map(|it| *it as usize).collect())?
        }
        DataType::FixedSizeList(_, size) => {
            let ends = (0..=array.len()).map(|it| it * *size as usize).collect();
            lists(array.as_fixed_size_list().values(), ends)?
        }
        DataType::Struct(fields) => {
            let names: Vec<_> = fields.iter().map(|it| it.name().clone()).collect();
            let members: Vec<_> =
                array.as_struct().columns().iter().map(cells).collect::<Result<_, _>>()?;
            Box::new(move |row| {
                let pairs =
                    names.iter().zip(&members).map(|(name, it)| Some((name.clone(), it(row)?)));
                pairs.collect::<Option<_>>().map(Value::Fields)
            })
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let values = cells(dictionary.values())?;
            let keys = if dictionary.values().is_empty() {
                Vec::new()
            } else {
                dictionary.normalized_keys()
            };
            Box::new(move |row| keys.get(row).map_or(Some(Value::Null), |key| values(*key)))
        }
        other => return Err(other.clone()),
    };
    Ok(match array.nulls().cloned() {
        Some(nulls) => {
            Box::new(move |row| if nulls.is_null(row) { Some(Value::Null) } else { values(row) })
        }
        None => values,
    })
}

fn of<A: Send + Sync + 'static>(array: A, value: fn(&A, usize) -> Value) -> Cells {
    Box::new(move |row| Some(value(&array, row)))
}

fn numbers<T: ArrowPrimitiveType, Wide: From<T::Native> + Into<Value>>(array: &ArrayRef) -> Cells {
    of(array.as_primitive::<T>().clone(), |it, row| Wide::from(it.value(row)).into())
}

fn times<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef, nanos_each: i64) -> Cells {
    let array = array.as_primitive::<T>().clone();
    Box::new(move |row| {
        Some(Timestamp::from_nanos(nanos_each.checked_mul(array.value(row).into())?).into())
    })
}

fn lists(items: &ArrayRef, ends: Vec<usize>) -> Result<Cells, DataType> {
    let items = cells(items)?;
    Ok(Box::new(move |row| {
        (ends[row]..ends[row + 1]).map(&items).collect::<Option<_>>().map(Value::List)
    }))
}
