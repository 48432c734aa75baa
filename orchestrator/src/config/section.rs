//! Reads a mapping of known keys, and words the errors for keys that are not.

use super::yaml::{Node, NodeId, Value};

/// Something wrong with the file, and the node whose line to give.
#[derive(Debug)]
pub struct Problem {
    pub at: NodeId,
    pub message: String,
}

/// A mapping, with its merge keys applied.
pub struct Section<'a> {
    /// Where this is, for errors, as in `in stream "trades"`.
    pub place: String,
    entries: Vec<Entry<'a>>,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a str,
    /// The key's node.
    pub at: NodeId,
    pub node: &'a Node,
}

impl<'a> Section<'a> {
    /// An absent or empty node is a section with no keys.
    pub fn new(node: Option<&'a Node>, place: &str) -> Result<Self, Problem> {
        let mut section = Self { place: place.to_owned(), entries: Vec::new() };
        if let Some(node) = node {
            section.merge(node)?;
        }
        Ok(section)
    }

    /// Adds a mapping's own keys and then those that it merges in. The first of each name counts.
    fn merge(&mut self, node: &'a Node) -> Result<(), Problem> {
        let place = &self.place;
        let pairs = match &node.value {
            Value::Null => return Ok(()),
            Value::Map(pairs) => pairs,
            Value::Text(_) | Value::List(_) => {
                let message = format!("expected `key: value` lines {place}, not {}", what(node));
                return Err(Problem { at: node.id, message });
            }
        };
        let (mut seen, mut merged) = (std::collections::HashSet::new(), Vec::new());
        for (key, node) in pairs {
            let at = key.id;
            let Value::Text(key) = &key.value else {
                let message = format!("a key {place} must be a word, not {}", what(key));
                return Err(Problem { at, message });
            };
            match &node.value {
                Value::List(nodes) if key == "<<" => merged.extend(nodes),
                _ if key == "<<" => merged.push(node),
                _ if seen.insert(key) => self.entries.push(Entry { key, at, node }),
                _ => {
                    let message = format!("key {key:?} is given twice {place}; remove one");
                    return Err(Problem { at, message });
                }
            }
        }
        merged.into_iter().try_for_each(|node| self.merge(node))
    }

    /// Refuses any key but these.
    pub fn allow(&self, known: &[&str]) -> Result<(), Problem> {
        let Some(entry) = self.entries.iter().find(|entry| !known.contains(&entry.key)) else {
            return Ok(());
        };
        let advice = match nearest(entry.key, known) {
            Some(key) => format!("did you mean {key:?}?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        let message = format!("unknown key {:?} {}; {advice}", entry.key, self.place);
        Err(Problem { at: entry.at, message })
    }

    pub fn entry(&self, key: &str) -> Option<Entry<'a>> {
        self.entries.iter().find(|entry| entry.key == key).copied()
    }

    /// A key that is also merged in comes again later, with the value that does not count.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.iter().copied()
    }

    pub fn section(&self, key: &str) -> Result<Section<'a>, Problem> {
        Section::new(self.entry(key).map(|entry| entry.node), &format!("in {key:?}"))
    }

    /// Reads a key's single value, if the key is there. `parse` says what it expects instead.
    pub fn get<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let Some(Entry { at, node, .. }) = self.entry(key) else { return Ok(None) };
        let place = &self.place;
        let value = match &node.value {
            Value::Text(text) => parse(text.trim())
                .map_err(|advice| format!("bad value {text:?} for {key:?} {place}; {advice}")),
            Value::Null => Err(format!("{key:?} {place} has no value; give one or remove the key")),
            _ => Err(format!("{key:?} {place} takes a single value, not {}", what(node))),
        };
        value.map(Some).map_err(|message| Problem { at, message })
    }
}

pub fn what(node: &Node) -> String {
    match &node.value {
        Value::Null => "nothing".to_owned(),
        Value::Text(text) => format!("{:?}", text.chars().take(60).collect::<String>()),
        Value::List(_) => "a list".to_owned(),
        Value::Map(_) => "a mapping".to_owned(),
    }
}

/// The spelling that was probably meant, if any is close.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let fold = |word: &str| word.to_lowercase().replace(['_', '-'], "");
    let word = fold(word);
    let scored = known.iter().map(|key| (strsim::jaro_winkler(&word, &fold(key)), *key));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= 0.8).map(|best| best.1)
}
