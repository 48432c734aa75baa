//! Decides which type holds the values of two columns that have one name, and builds Arrow's fields.

use std::collections::HashMap;

use arrow_array::Array;
use arrow_schema::Field;
use tp_proto::decimal::Decimal;
use tp_proto::table::ColumnType::{self, *};

pub const UUID_EXTENSION: &str = "arrow.uuid";
pub const JSON_EXTENSION: &str = "arrow.json";

/// The narrowest type that holds the values of both.
pub fn widen(one: &ColumnType, other: &ColumnType) -> ColumnType {
    match (one, other) {
        _ if one == other => one.clone(),
        (Text | Symbol, Text | Symbol) => Text,
        (List(one), List(other))
            if let item = widen(one, other)
                && item != Any =>
        {
            List(item.into())
        }
        (&ColumnType::Decimal(digits, scale), &ColumnType::Decimal(other_digits, other_scale)) => {
            let (whole, scale) =
                ((digits - scale).max(other_digits - other_scale), scale.max(other_scale));
            let fits = whole + scale <= Decimal::MAX_DIGITS;
            if fits { ColumnType::Decimal(whole + scale, scale) } else { Any }
        }
        _ if let Some((one, other)) = one.range().zip(other.range()) => {
            let holds_both = |it: &ColumnType| {
                it.range()
                    .is_some_and(|it| it.0 <= one.0.min(other.0) && it.1 >= one.1.max(other.1))
            };
            let all = [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64];
            all.into_iter().find(holds_both).unwrap_or(ColumnType::Decimal(20, 0))
        }
        // Each value is checked as it comes.
        _ if is_number(one) && is_number(other) => Float64,
        _ => Any,
    }
}

/// The type to try next, for a value that this one does not hold.
pub fn wider(kind: &ColumnType) -> Option<ColumnType> {
    match kind {
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 | UInt64 => Some(Int64),
        Int64 | Float32 | ColumnType::Decimal(..) => Some(Float64),
        _ => None,
    }
}

fn is_number(kind: &ColumnType) -> bool {
    *kind == Float64 || wider(kind).is_some()
}

pub fn field(name: &str, array: &dyn Array, extension: Option<&str>) -> Field {
    let metadata = extension.into_iter().flat_map(|extension| {
        [("ARROW:extension:name", extension), ("ARROW:extension:metadata", "")]
    });
    let metadata: HashMap<_, _> =
        metadata.map(|(key, it)| (key.to_owned(), it.to_owned())).collect();
    Field::new(name, array.data_type().clone(), true).with_metadata(metadata)
}
