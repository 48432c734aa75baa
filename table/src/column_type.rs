//! The types that a column can have, and their names in `--types`.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Int,
    Float,
    Bool,
    Time,
    /// Lists, nested fields, or any other JSON value.
    Json,
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "text" | "string" | "str" => Ok(Self::Text),
            "int" | "integer" => Ok(Self::Int),
            "float" | "double" => Ok(Self::Float),
            "bool" | "boolean" => Ok(Self::Bool),
            "time" | "timestamp" | "datetime" | "date" => Ok(Self::Time),
            "json" => Ok(Self::Json),
            _ => Err(format!("{text:?} is no type; write text, int, float, bool, time or json")),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
