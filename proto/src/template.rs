//! Parses topic templates such as `TRADE.{sym}`, and escapes the column values that fill them.
//!
//! A value fills one element. Each byte of a character that an element cannot hold, or of `%`
//! itself, becomes `%` and two hex digits, as in a URL.

use std::fmt::Write;
use std::str::FromStr;

use crate::fields::{Fields, Value};
use crate::subject::{Filter, Subject};
use crate::table::Cell;

/// The element for a null in a table's topic. No text is escaped as this.
pub const NULL_ELEMENT: &str = "%";

/// A subject with the names of columns in braces, such as `TRADE.{sym}`.
#[derive(Clone, Debug)]
pub struct Template {
    /// Each name, and the text before it.
    pub holes: Vec<(String, String)>,
    /// The text after the last.
    pub tail: String,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let unpaired = || "each { needs a column's name and a }, as in 'TRADE.{sym}'".to_owned();
        let (mut holes, mut example) = (Vec::new(), String::new());
        while let Some((before, rest)) = text.split_once('{') {
            let (name, rest) = rest.split_once('}').ok_or_else(unpaired)?;
            if name.trim().is_empty() || name.contains('{') {
                return Err(unpaired());
            }
            holes.push((before.to_owned(), name.trim().to_owned()));
            (example, text) = (example + before + "x", rest);
        }
        example += text;
        if example.contains('}') {
            return Err(unpaired());
        }
        Subject::check(example.as_bytes()).map_err(|error| error.to_string())?;
        Ok(Self { holes, tail: text.to_owned() })
    }
}

impl Template {
    /// The topic that these fields make.
    pub fn topic(&self, values: &Fields) -> Result<String, String> {
        let topic = self.fill(values, None)?;
        Subject::check(topic.as_bytes()).map(|()| topic).map_err(|error| error.to_string())
    }

    /// The filter for all topics that have these values, whatever their others.
    pub fn filter(&self, values: &Fields) -> Result<String, String> {
        let is_unknown = |name: &&str| self.holes.iter().all(|(_, known)| known != name);
        if let Some(name) = values.iter().map(|(name, _)| name).find(is_unknown) {
            return Err(format!("the template has no {{{name}}}"));
        }
        let filter = self.fill(values, Some('*'))?;
        filter.parse::<Filter>().map(|_| filter).map_err(|error| error.to_string())
    }

    fn fill(&self, values: &Fields, otherwise: Option<char>) -> Result<String, String> {
        let mut text = String::new();
        for (before, name) in &self.holes {
            text.push_str(before);
            match (values.get(name), otherwise) {
                (Some(value), _) if push_value(&mut text, value) => {}
                (None, Some(wildcard)) => text.push(wildcard),
                _ => return Err(format!("{{{name}}} has no value that a topic can hold")),
            }
        }
        Ok(text + &self.tail)
    }
}

/// Adds a value in its one spelling, and returns whether a topic can hold it.
pub fn push_value(topic: &mut String, value: &Value) -> bool {
    push_cell(topic, value.into())
}

/// The same, for a borrowed value.
#[inline]
pub fn push_cell(topic: &mut String, cell: Cell<'_>) -> bool {
    match cell {
        Cell::Text(text) if !text.is_empty() => push_text(topic, text),
        Cell::Int(value) => _ = write!(topic, "{value}"),
        Cell::UInt(value) => _ = write!(topic, "{value}"),
        Cell::Bool(value) => _ = write!(topic, "{value}"),
        Cell::Date(value) => _ = write!(topic, "{value}"),
        Cell::Uuid(value) => _ = write!(topic, "{value}"),
        Cell::Float(value) => push_text(topic, &value.to_string()),
        Cell::Decimal(value) => push_text(topic, &value.to_string()),
        Cell::Timestamp(value) => push_text(topic, &value.to_string()),
        Cell::Timespan(value) => push_text(topic, &value.to_string()),
        _ => return false,
    }
    true
}

/// The text that fills an element, if every `%` in it begins an escape.
pub(crate) fn unescape(element: &str) -> Option<String> {
    let mut parts = element.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Adds a value that is text.
#[inline]
pub fn push_text(topic: &mut String, value: &str) {
    for c in value.chars() {
        if c.is_ascii_alphanumeric() {
            topic.push(c);
        } else if matches!(c, '.' | '*' | '>' | '%') || c.is_whitespace() || c.is_control() {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let digit = |it: u8| char::from(b"0123456789ABCDEF"[usize::from(it)]);
                topic.extend(['%', digit(byte >> 4), digit(byte & 15)]);
            }
        } else {
            topic.push(c);
        }
    }
}
