//! Parses topic templates such as `TRADE.{sym}`, and escapes the column values that fill them.
//!
//! A value fills one element. Each byte of a character that an element cannot hold, or of `%`
//! itself, becomes `%` and two hex digits, as in a URL.

use std::fmt::Write;
use std::str::FromStr;

use crate::fields::Value;
use crate::subject::Subject;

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

/// Adds a value in its one spelling, and returns whether a topic can hold it.
pub fn push_value(topic: &mut String, value: &Value) -> bool {
    match value {
        Value::Text(text) if !text.is_empty() => push_text(topic, text),
        Value::Int(value) => _ = write!(topic, "{value}"),
        Value::UInt(value) => _ = write!(topic, "{value}"),
        Value::Bool(value) => _ = write!(topic, "{value}"),
        Value::Float(value) => push_text(topic, &value.to_string()),
        Value::Timestamp(value) => push_text(topic, &value.to_string()),
        _ => return false,
    }
    true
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
