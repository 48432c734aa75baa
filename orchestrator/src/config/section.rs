//! Looks up keys in a YAML mapping, and builds errors that name the key, its place and its line.

use std::collections::HashSet;
use std::fmt::Display;

use super::values::nearest;
use super::yaml::{Node, NodeId, Value};

/// A mistake in the file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The node whose line to report. An error from serde has none until its key is known.
    pub at: Option<NodeId>,
    pub message: String,
}

impl Error {
    pub fn new(at: NodeId, message: impl Display) -> Self {
        Self { at: Some(at), message: message.to_string() }
    }
}

/// A mapping, with its merge keys applied.
pub struct Section<'a> {
    /// Where this is, for errors, as in `in stream "trades"`.
    pub place: String,
    entries: Vec<(&'a str, NodeId, &'a Node)>,
}

/// One key of a [`Section`], and its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a str,
    /// The key's node.
    pub at: NodeId,
    pub node: &'a Node,
    pub place: &'a str,
}

impl<'a> Section<'a> {
    /// An absent or empty node is a section with no keys.
    pub fn new(node: Option<&'a Node>, place: impl Display) -> Result<Self, Error> {
        let mut section = Self { place: place.to_string(), entries: Vec::new() };
        node.map_or(Ok(()), |node| section.merge(node))?;
        Ok(section)
    }

    /// As [`Self::new`], but anything other than a mapping gives `error`.
    pub fn mapping(node: &'a Node, place: impl Display, error: Error) -> Result<Self, Error> {
        if matches!(node.value, Value::Map(_)) { Self::new(Some(node), place) } else { Err(error) }
    }

    /// Adds a mapping's own keys and then those that it merges in. The first of each name counts.
    fn merge(&mut self, node: &'a Node) -> Result<(), Error> {
        let place = &self.place;
        let pairs = match &node.value {
            Value::Null => return Ok(()),
            Value::Map(pairs) => pairs,
            Value::Text(_) | Value::List(_) => {
                let message = format!("expected `key: value` lines {place}, not {node}");
                return Err(Error::new(node.id, message));
            }
        };
        let (mut seen, mut merged) = (HashSet::new(), Vec::new());
        for (key, node) in pairs {
            let at = key.id;
            let Value::Text(key) = &key.value else {
                return Err(Error::new(at, format!("a key {place} must be a word, not {key}")));
            };
            match &node.value {
                Value::List(nodes) if key == "<<" => merged.extend(nodes),
                _ if key == "<<" => merged.push(node),
                _ if seen.insert(key) => self.entries.push((key, at, node)),
                _ => {
                    Err(Error::new(at, format!("key {key:?} is given twice {place}; remove one")))?
                }
            }
        }
        merged.into_iter().try_for_each(|node| self.merge(node))
    }

    /// Refuses any key but these.
    pub fn allow(&self, known: &[&str]) -> Result<(), Error> {
        let Some(entry) = self.entries().find(|it| !known.contains(&it.key)) else { return Ok(()) };
        let advice = match nearest(entry.key, known) {
            Some(key) => format!("did you mean {key:?}?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Err(Error::new(entry.at, format!("unknown key {:?} {}; {advice}", entry.key, self.place)))
    }

    /// A key that is also merged in comes again later, with the value that does not count.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries.iter().map(|&(key, at, node)| Entry { key, at, node, place: &self.place })
    }

    /// Each key once, with the value that counts.
    pub fn distinct_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut seen = HashSet::new();
        self.entries().filter(move |entry| seen.insert(entry.key))
    }

    pub fn entry(&self, key: &str) -> Option<Entry<'_>> {
        self.entries().find(|entry| entry.key == key)
    }

    /// The entry of the first of these keys that the section has.
    pub fn first_of(&self, keys: &[&str]) -> Option<Entry<'_>> {
        keys.iter().find_map(|key| self.entry(key))
    }

    pub fn section(&self, key: &str) -> Result<Section<'_>, Error> {
        Section::new(self.entry(key).map(|entry| entry.node), format!("in {key:?}"))
    }

    /// Parses a key's single value, if the key is there.
    pub fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        self.entry(key).map(|entry| entry.parse(parse)).transpose()
    }

    /// Refuses a key's value, if the key is there, because it conflicts with another setting.
    pub fn refuse(&self, key: &str, advice: &str) -> Result<(), Error> {
        self.get(key, |_| Err::<(), _>(advice.to_owned())).map(drop)
    }
}

impl Entry<'_> {
    /// An error that reads `"KEY" PLACE COMPLAINT`.
    pub fn error(self, complaint: impl Display) -> Error {
        Error::new(self.at, format!("{:?} {} {complaint}", self.key, self.place))
    }

    /// Parses a single value. An error from `parse` says what to write instead.
    pub fn parse<T>(self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Error> {
        let Self { key, at, node, place } = self;
        match &node.value {
            Value::Text(text) => parse(text.trim()).map_err(|advice| {
                Error::new(at, format!("bad value {text:?} for {key:?} {place}; {advice}"))
            }),
            Value::Null => Err(self.error("has no value; give one or remove the key")),
            _ => Err(self.error(format!("takes a single value, not {node}"))),
        }
    }
}
