//! Splits JSON Lines or a JSON array into rows, one for each object. Numbers stay as written, so
//! that their types are inferred as in CSV.

use std::borrow::Cow;
use std::fmt;

use encoding_rs::Encoding;
use foldhash::HashMap;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{CellForm, MAX_COLUMNS, Row, Span, Split};
use crate::Options;
use crate::decode::check_row;
use crate::error::{RowError, quote};

/// The limit on the total length of all distinct keys.
const MAX_NAME_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Json {
    state: State,
    nulls: Vec<String>,
    /// Each key's column, and the last row that had it.
    columns: HashMap<String, (usize, u64)>,
    name_bytes: usize,
    rows: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Each line is one row, so a broken one harms no other.
    Lines,
    /// Objects follow one another, over any number of lines.
    Objects,
    BeforeArray,
    BeforeItem,
    AfterItem,
}

impl Json {
    /// Whether `head` is the start of JSON, and not a title in brackets.
    pub fn begins(head: &[u8]) -> bool {
        let mut marks = head.iter().filter(|it| !it.is_ascii_whitespace());
        matches!(
            (marks.next(), marks.next()),
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b'[' | b']'))
        )
    }

    pub fn new(head: &[u8], options: &Options) -> Self {
        let first_line = head.trim_ascii_start().split(|&it| it == b'\n').next();
        let state = match first_line.unwrap_or_default().trim_ascii_end() {
            [b'[', ..] => State::BeforeArray,
            [b'{'] => State::Objects,
            _ => State::Lines,
        };
        let nulls = options.nulls.clone();
        Self { state, nulls, columns: HashMap::default(), name_bytes: 0, rows: 0 }
    }

    pub fn describe(&self) -> &'static str {
        match self.state {
            State::Lines | State::Objects => "JSON Lines",
            _ => "a JSON array",
        }
    }

    /// An error ends the table, because the start of the next row cannot be found.
    pub fn split(
        &mut self,
        input: &[u8],
        is_eof: bool,
        encoding: &'static Encoding,
        names: &mut Vec<String>,
        row: &mut Row,
    ) -> Result<Split, String> {
        let blanks = input.len() - input.trim_ascii_start().len();
        let is_in_array = matches!(self.state, State::BeforeItem | State::AfterItem);
        let length = match (self.state, input.first()) {
            _ if blanks > 0 => return Ok(Split::Skip(blanks)),
            (_, None) if is_eof && is_in_array => {
                return Err("the array has no closing ]; the file may be cut short".into());
            }
            (_, None) => return Ok(Split::More),
            (State::BeforeArray, Some(b'[')) | (State::AfterItem, Some(b',')) => {
                self.state = State::BeforeItem;
                return Ok(Split::Skip(1));
            }
            (_, Some(b']')) if is_in_array => {
                self.state = State::BeforeArray;
                return Ok(Split::Skip(1));
            }
            (State::BeforeArray, _) => return Err("more follows the end of the array".into()),
            (State::AfterItem, _) => return Err("a comma is missing between two items".into()),
            (State::Lines, _) => {
                memchr::memchr2(b'\n', b'\r', input).or(is_eof.then_some(input.len()))
            }
            _ => value_length(input, is_eof)?,
        };
        let Some(length) = length else { return Ok(Split::More) };
        if is_in_array {
            self.state = State::AfterItem;
        }
        let result =
            check_row(&input[..length], encoding).and_then(|text| self.read(text, names, row));
        Ok(Split::Row(length, result))
    }

    fn read(&mut self, text: &str, names: &mut Vec<String>, row: &mut Row) -> Result<(), RowError> {
        row.text.clear();
        row.spans.clear();
        self.rows += 1;
        for (name, value) in members(text).map_err(RowError::new)? {
            let (column, start) = (self.column(&name, names)?, row.text.len());
            let (text, form) = match value.as_bytes().first() {
                Some(b'"') => {
                    (string(value).map_err(|why| RowError::at(column, why))?, CellForm::String)
                }
                Some(b'n') => ("".into(), CellForm::Null),
                Some(b'[' | b'{') => (value.into(), CellForm::Nested),
                _ => (value.into(), CellForm::Literal),
            };
            row.text.push_str(&text);
            let form = if self.nulls.iter().any(|it| *it == text) { CellForm::Null } else { form };
            row.spans.push(Span { column, text: start..row.text.len(), form });
        }
        Ok(())
    }

    fn column(&mut self, name: &str, names: &mut Vec<String>) -> Result<usize, RowError> {
        if let Some((column, last_row)) = self.columns.get_mut(name) {
            return match std::mem::replace(last_row, self.rows) == self.rows {
                true => Err(RowError::at(*column, "the object has this key twice; keep one")),
                false => Ok(*column),
            };
        }
        if names.len() == MAX_COLUMNS || self.name_bytes + name.len() > MAX_NAME_BYTES {
            let limit = format!("a table has at most {MAX_COLUMNS} keys, of 4 MiB in all");
            return Err(RowError::new(format!("the key {} is too much: {limit}", quote(name))));
        }
        self.name_bytes += name.len();
        self.columns.insert(name.into(), (names.len(), self.rows));
        names.push(name.into());
        Ok(names.len() - 1)
    }
}

fn value_length(input: &[u8], is_eof: bool) -> Result<Option<usize>, String> {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Err(error)) if !error.is_eof() || is_eof => Err(malformed(error)),
        Some(Ok(_)) if is_eof || values.byte_offset() < input.len() || input.ends_with(b"}") => {
            Ok(Some(values.byte_offset()))
        }
        _ => Ok(None),
    }
}

fn malformed(error: serde_json::Error) -> String {
    format!("it is not valid JSON: {error} of this value")
}

/// The text that a JSON string stands for.
pub(crate) fn string(json: &str) -> Result<Cow<'_, str>, String> {
    serde_json::from_str::<Text<'_>>(json).map(|it| it.0).map_err(malformed)
}

/// An array's values, each as it was written.
pub(crate) fn items(json: &str) -> Result<Vec<&str>, String> {
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
    Ok(items.into_iter().map(RawValue::get).collect())
}

/// An object's keys in order, and each value as it was written.
pub(crate) fn members(json: &str) -> Result<Vec<(Cow<'_, str>, &str)>, String> {
    if !json.starts_with('{') {
        return Err(format!(r#"{} is not a JSON object, such as {{"sym": "IBM"}}"#, quote(json)));
    }
    serde_json::from_str::<Members<'_>>(json).map(|it| it.0).map_err(malformed)
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, value)) = map.next_entry::<Text<'a>, &RawValue>()? {
            self.0.push((name.0, value.get()));
        }
        Ok(self)
    }
}
