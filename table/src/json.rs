//! Takes JSON text apart, and leaves each value as it was written.
//!
//! It also accepts `NaN`, `Infinity` and `-Infinity`, which Python writes. serde_json does not, so
//! it is given a copy in which each is masked by an empty array of the same length.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use memchr::memmem;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::cell::quote;

/// An object's keys in order, each with its value.
pub(crate) type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// The text that a JSON string stands for.
pub(crate) fn string(json: &str) -> Result<Cow<'_, str>, String> {
    #[derive(serde::Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    serde_json::from_str::<Text<'_>>(json).map(|it| it.0).map_err(malformed)
}

pub(crate) fn is_valid(json: &str) -> bool {
    parts(json, |it| serde_json::from_str(it).map(|value| vec![value])).is_ok()
}

pub(crate) fn items(json: &str) -> Result<Vec<&str>, String> {
    parts(json, |it| serde_json::from_str(it))
}

pub(crate) fn members(json: &str) -> Result<Members<'_>, String> {
    if !json.starts_with('{') {
        return Err(format!(r#"{} is not a JSON object, such as {{"sym": "IBM"}}"#, quote(json)));
    }
    let parts = parts(json, |it| serde_json::from_str::<KeysAndValues<'_>>(it).map(|it| it.0))?;
    let mut members = Vec::with_capacity(parts.len() / 2);
    for &[key, value] in parts.as_chunks().0 {
        let is_plain = !key.contains('\\');
        members.push((if is_plain { key[1..key.len() - 1].into() } else { string(key)? }, value));
    }
    Ok(members)
}

/// The value at a path of keys and indexes, such as `data.0.price`.
pub(crate) fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if !json.starts_with('[') {
        return find_in(&members(json).ok()?, path);
    }
    let (index, rest) = path.split_once('.').unzip();
    let item = *items(json).ok()?.get(index.unwrap_or(path).parse::<usize>().ok()?)?;
    rest.map_or(Some(item), |rest| find(item, rest))
}

/// A key may have dots of its own. Case matters, since feeds have keys such as both `b` and `B`.
pub(crate) fn find_in<'a>(members: &Members<'a>, path: &str) -> Option<&'a str> {
    let member = |key: &str| members.iter().find(|it| it.0 == key).map(|it| it.1);
    let below = |(at, _)| find(member(&path[..at])?, &path[at + 1..]);
    member(path).or_else(|| path.match_indices('.').find_map(below))
}

/// The length of the value that begins `input`, if it is complete.
pub(crate) fn value_length(input: &[u8], is_eof: bool) -> Result<Option<usize>, String> {
    let measure = |part: &[u8], is_all: bool| {
        let mut values = serde_json::Deserializer::from_slice(part).into_iter::<IgnoredAny>();
        match values.next() {
            Some(Err(error)) if !error.is_eof() || is_all => Err(malformed(error)),
            Some(Ok(_)) if is_all || values.byte_offset() < part.len() || part.ends_with(b"}") => {
                Ok(Some(values.byte_offset()))
            }
            _ => Ok(None),
        }
    };
    // The input has many values, so only about as much as the first one is masked.
    let mut size = 256;
    measure(input, is_eof).or_else(|_| {
        loop {
            let (part, is_all) = (&input[..size.min(input.len())], is_eof && size >= input.len());
            let word = part.iter().rev().take_while(|it| !is_all && it.is_ascii_alphabetic());
            match measure(&mask(&part[..part.len() - word.count()]), is_all)? {
                None if size < input.len() => size *= 2,
                length => return Ok(length),
            }
        }
    })
}

/// Where a slice of `whole` lies in it.
pub(crate) fn range_in(whole: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

fn parts(
    json: &str,
    parse: fn(&str) -> serde_json::Result<Vec<&RawValue>>,
) -> Result<Vec<&str>, String> {
    if let Ok(parts) = parse(json) {
        return Ok(parts.into_iter().map(RawValue::get).collect());
    }
    let masked = String::from_utf8(mask(json.as_bytes())).unwrap_or_default();
    let parts = parse(&masked).map_err(malformed)?;
    Ok(parts.into_iter().map(|it| &json[range_in(&masked, it.get())]).collect())
}

/// The words within strings are masked too, which does not change where a value ends.
fn mask(json: &[u8]) -> Vec<u8> {
    let mut masked = json.to_vec();
    for word in ["-Infinity", "Infinity", "NaN"] {
        for at in Vec::from_iter(memmem::find_iter(&masked, word)) {
            masked[at..at + word.len()].fill(b' ');
            masked[at] = b'[';
            masked[at + word.len() - 1] = b']';
        }
    }
    masked
}

fn malformed(error: serde_json::Error) -> String {
    format!("it is not valid JSON: {error} of this value")
}

struct KeysAndValues<'a>(Vec<&'a RawValue>);

impl<'a> Deserialize<'a> for KeysAndValues<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(32)))
    }
}

impl<'a> Visitor<'a> for KeysAndValues<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.extend([key, value] as [&RawValue; 2]);
        }
        Ok(self)
    }
}
