//! Decides which type holds the values of two columns that have one name, and builds Arrow's fields.

use std::collections::HashMap;

use arrow_array::Array;
use arrow_schema::Field;
use tp_proto::decimal::Decimal;
use tp_proto::table::ColumnType::{self, *};

pub const UUID_EXTENSION: &str = "arrow.uuid";
pub const JSON_EXTENSION: &str = "arrow.json";

/// The narrowest type of their kind that holds every value of both.
pub fn widen(one: &ColumnType, other: &ColumnType) -> Option<ColumnType> {
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Any, _) | (_, Any) => Any,
        (Text | Symbol, Text | Symbol) => Text,
        (Float32 | Float64, Float32 | Float64) => Float64,
        (List(one), List(other)) => List(widen(one, other).filter(|it| *it != Any)?.into()),
        (&ColumnType::Decimal(digits, scale), &ColumnType::Decimal(other_digits, other_scale)) => {
            let (whole, scale) =
                ((digits - scale).max(other_digits - other_scale), scale.max(other_scale));
            (whole + scale <= Decimal::MAX_DIGITS)
                .then_some(ColumnType::Decimal(whole + scale, scale))?
        }
        _ => {
            let (one, other) = (one.range()?, other.range()?);
            let holds_both = |it: &ColumnType| {
                it.range()
                    .is_some_and(|it| it.0 <= one.0.min(other.0) && it.1 >= one.1.max(other.1))
            };
            let all = [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64];
            all.into_iter().find(holds_both).unwrap_or(ColumnType::Decimal(20, 0))
        }
    })
}

pub fn field(name: &str, array: &dyn Array, extension: Option<&str>) -> Field {
    let metadata = extension.into_iter().flat_map(|extension| {
        [("ARROW:extension:name", extension), ("ARROW:extension:metadata", "")]
    });
    let metadata: HashMap<_, _> =
        metadata.map(|(key, it)| (key.to_owned(), it.to_owned())).collect();
    Field::new(name, array.data_type().clone(), true).with_metadata(metadata)
}
