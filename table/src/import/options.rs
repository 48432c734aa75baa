//! The user's options for reading a table. Most override something that is otherwise inferred.

use std::str::FromStr;

use encoding_rs::Encoding;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use tp_proto::table::Table;

use super::cell_type::GivenType;
use super::{ClockChange, DateOrder, DecimalMark, Template, TimeFormat};
use crate::time::TimeParser;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub separator: Option<u8>,
    /// Quotes are ordinary characters.
    pub no_quotes: bool,
    /// An apostrophe before a formula is part of the text.
    pub no_escape: bool,
    /// The last lines are rows, whatever they look like.
    pub no_trailer: bool,
    pub header_line: Option<u64>,
    /// The names of the columns. Without `header_line`, a CSV file has no header. For JSON, each is a
    /// path or `NAME=PATH`, and other keys are left out.
    pub columns: Vec<String>,
    /// In JSON, the path of the object that is the row, or of an array of them.
    pub row: Option<String>,
    /// The file is still being written, so a last line with no line end is incomplete.
    pub is_growing: bool,
    pub types: Types,
    /// Cells that mean null, besides the empty one.
    pub nulls: Vec<String>,
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    pub time_format: Option<TimeFormat>,
    /// The date of times of day.
    pub date: Option<Date>,
    pub zone: Option<TimeZone>,
    pub clock_change: Option<ClockChange>,
    pub topic: Option<Template>,
    /// Gives the types and the topic, and makes each payload a row.
    pub table: Option<Table>,
    /// Whether to count each column's distinct values, for [`Schema::suggest`](super::Schema::suggest).
    pub suggests_table: bool,
    pub time_field: Option<String>,
    pub id_field: Option<String>,
    /// Ids must rise, as a dedup group needs.
    pub dedup: bool,
    /// They must do so only within each topic.
    pub per_topic: bool,
}

impl Options {
    pub(crate) fn time_parser(&self) -> TimeParser {
        let (format, zone) = (self.time_format.clone(), self.zone.clone());
        TimeParser {
            order: self.date_order,
            format,
            zone,
            change: self.clock_change,
            date: self.date,
            dates_any_clock: self.time_field.is_none(),
        }
    }

    /// The names of the columns in the topic. A suggested table's topic has `sym`.
    pub(crate) fn topic_columns(&self) -> Vec<&str> {
        match &self.topic {
            Some(topic) => topic.holes.iter().map(|it| &*it.1).collect(),
            None => Vec::from_iter(self.suggests_table.then_some("sym")),
        }
    }

    /// Whether the user has said anything of the columns' types.
    pub(crate) fn has_types(&self) -> bool {
        self.table.is_some() || !self.types.0.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Cells between separators of any kind.
    Csv,
    /// Objects, in an array or one after another.
    Json,
    Parquet,
    /// Arrow's file, which is also called Feather, or its stream.
    Arrow,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "csv" | "tsv" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            "arrow" | "feather" => Ok(Self::Arrow),
            _ => Err("write csv for any separator, json for JSON Lines too, parquet, arrow or kdb"),
        }
    }
}

/// Types for some columns by name, or for all of them in order.
#[derive(Clone, Debug, Default)]
pub struct Types(pub(crate) Vec<(Option<String>, GivenType)>);

impl FromStr for Types {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |item: &str| match item.rsplit_once(['=', ':']) {
            Some((name, kind)) => Ok((Some(name.trim().to_owned()), kind.trim().parse()?)),
            None => Ok((None, item.trim().parse()?)),
        };
        // The comma of decimal(18,4) separates nothing.
        let mut items = Vec::<String>::new();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            match items.last_mut().filter(|it| {
                it.to_ascii_lowercase()
                    .rsplit_once("decimal(")
                    .is_some_and(|it| !it.1.contains(')'))
            }) {
                Some(open) => *open = format!("{open},{part}"),
                None => items.push(part.to_owned()),
            }
        }
        let entries: Vec<_> = items.iter().map(|it| entry(it)).collect::<Result<_, String>>()?;
        if entries.iter().any(|it| it.0.is_some()) && entries.iter().any(|it| it.0.is_none()) {
            return Err("give every type its column, as in sym=text,price=float, or none".into());
        }
        Ok(Self(entries))
    }
}
