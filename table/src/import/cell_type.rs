//! The types that the cells of a file's column can be read as, and their names in `--types`.

use std::fmt;
use std::str::FromStr;

use tp_proto::table::ColumnType;

/// What a column's cells look like. These are the types that can be inferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Text,
    Int,
    Float,
    Bool,
    Time,
    /// Lists, nested fields, or any other JSON value.
    Json,
}

impl fmt::Display for CellType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A type that a flag or a table gives to a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GivenType {
    pub cells: CellType,
    /// The type that each value must fit with nothing lost, if it is one of a table's.
    pub exact: Option<ColumnType>,
}

impl From<CellType> for GivenType {
    fn from(cells: CellType) -> Self {
        Self { cells, exact: None }
    }
}

impl From<ColumnType> for GivenType {
    fn from(exact: ColumnType) -> Self {
        let cells = match exact {
            ColumnType::Bool => CellType::Bool,
            ColumnType::Float32 | ColumnType::Float64 | ColumnType::Decimal(..) => CellType::Float,
            ColumnType::Date | ColumnType::Timestamp => CellType::Time,
            ColumnType::List(_) | ColumnType::Any => CellType::Json,
            _ if exact.range().is_some() => CellType::Int,
            _ => CellType::Text,
        };
        Self { cells, exact: Some(exact) }
    }
}

impl FromStr for GivenType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self::from(match &*text.to_ascii_lowercase() {
            "text" | "string" | "str" => CellType::Text,
            "int" | "integer" => CellType::Int,
            "float" | "double" => CellType::Float,
            "bool" | "boolean" => CellType::Bool,
            "time" | "datetime" => CellType::Time,
            "json" => CellType::Json,
            _ => {
                let unknown = |advice| {
                    format!(
                        "{text:?} is no type; write text, int, float, bool, time or json, or {advice}"
                    )
                };
                return text.parse::<ColumnType>().map(Self::from).map_err(unknown);
            }
        }))
    }
}
