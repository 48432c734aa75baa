//! Describes a Parquet file's columns to Spark, which otherwise refuses a whole file that has a
//! timestamp in nanoseconds or a UUID. Spark trusts this entry of the footer in place of Parquet's
//! own types, and other readers ignore it.

use arrow_schema::{DataType, Fields, Schema};
use parquet::file::metadata::KeyValue;
use serde_json::{Value, json};

const KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

pub(crate) fn footer_entry(schema: &Schema) -> KeyValue {
    KeyValue::new(KEY.to_owned(), struct_type(schema.fields()).to_string())
}

fn struct_type(fields: &Fields) -> Value {
    let fields = fields.iter().map(|it| {
        json!({"name": it.name(), "type": type_of(it.data_type()), "nullable": true, "metadata": {}})
    });
    json!({"type": "struct", "fields": Value::from_iter(fields)})
}

fn type_of(kind: &DataType) -> Value {
    use DataType::*;
    match kind {
        Null => "void".into(),
        Boolean => "boolean".into(),
        Int8 => "byte".into(),
        Int16 | UInt8 => "short".into(),
        Int32 | UInt16 => "integer".into(),
        // Spark's own times have only microseconds, so it gets these as counts of nanoseconds.
        Int64 | UInt32 | Timestamp(..) | Duration(_) => "long".into(),
        UInt64 => "decimal(20,0)".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Decimal128(digits, scale) => format!("decimal({digits},{scale})").into(),
        Date32 => "date".into(),
        Utf8 | LargeUtf8 => "string".into(),
        Dictionary(_, values) => type_of(values),
        List(item) | LargeList(item) => {
            json!({"type": "array", "elementType": type_of(item.data_type()), "containsNull": true})
        }
        Struct(fields) => struct_type(fields),
        // Bytes and UUIDs are all the other columns that a collector makes.
        _ => "binary".into(),
    }
}
