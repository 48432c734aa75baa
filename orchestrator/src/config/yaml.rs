//! Parses YAML text into a tree that keeps each scalar's spelling and can give each node's line.
//!
//! `serde_yaml` gives a line only with an error, and a scalar's spelling only when asked for a
//! string. So nodes are numbered in the order visited, and the text is read again for each need:
//! to take numbers and booleans as they were written, and to fail on purpose at the node whose
//! line is wanted.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// Aliases can make a small file expand without end.
const MAX_NODES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(usize);

#[derive(Debug)]
pub struct Node {
    pub id: NodeId,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Null,
    /// Any other scalar, as it was written.
    Text(String),
    List(Vec<Node>),
    /// In the file's order. Repeated keys and merge keys are left as they are.
    Map(Vec<(Node, Node)>),
}

/// Describes the node for an error message.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::Null => f.write_str("nothing"),
            Value::Text(text) => write!(f, "{:?}", text.chars().take(60).collect::<String>()),
            Value::List(_) => f.write_str("a list"),
            Value::Map(_) => f.write_str("a mapping"),
        }
    }
}

pub fn parse(text: &str) -> Result<Node, serde_yaml::Error> {
    let mut reader = Reader::default();
    reader.read(text).and_then(|_| reader.read(text))
}

/// Adds quotes where YAML would read the bare text as something else.
pub fn quote(value: impl fmt::Display) -> String {
    let text = value.to_string();
    match parse(&text).map(|node| node.value) {
        Ok(Value::Text(read)) if read == text && !text.starts_with(':') => text,
        _ => serde_json::Value::String(text).to_string(),
    }
}

/// The line, from 1, of a node that [`parse`] found in the same text.
pub fn line_of(text: &str, id: NodeId) -> Option<usize> {
    let error = Reader { fail_at: Some(id), ..Reader::default() }.read(text).err()?;
    Some(error.location()?.line())
}

#[derive(Default)]
struct Reader {
    visited: usize,
    text_bytes: usize,
    /// The scalars that an earlier reading found to be numbers or booleans.
    typed: HashSet<NodeId>,
    fail_at: Option<NodeId>,
}

impl Reader {
    fn read(&mut self, text: &str) -> Result<Node, serde_yaml::Error> {
        (self.visited, self.text_bytes) = (0, 0);
        self.deserialize(serde_yaml::Deserializer::from_str(text))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Node, D::Error> {
        let id = NodeId(self.visited);
        self.visited += 1;
        if self.visited > MAX_NODES || self.text_bytes > MAX_TEXT_BYTES {
            return Err(de::Error::custom("it expands to too many values"));
        }
        let value = if self.fail_at == Some(id) {
            input.deserialize_any(Refusal)
        } else if self.typed.contains(&id) {
            input.deserialize_str(Builder { reader: self, id })
        } else {
            input.deserialize_any(Builder { reader: self, id })
        };
        Ok(Node { id, value: value? })
    }
}

/// Fails on any value, so that `serde_yaml` reports its line.
struct Refusal;

impl Visitor<'_> for Refusal {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }
}

struct Builder<'a> {
    reader: &'a mut Reader,
    id: NodeId,
}

macro_rules! leave_for_next_reading {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, _: $scalar) -> Result<Value, E> {
            self.reader.typed.insert(self.id);
            Ok(Value::Null)
        }
    )*};
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with no !tag")
    }

    leave_for_next_reading!(visit_bool(bool), visit_f64(f64), visit_i64(i64), visit_u64(u64));
    leave_for_next_reading!(visit_i128(i128), visit_u128(u128));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        self.reader.text_bytes += text.len();
        Ok(Value::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self.reader)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut input: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = input.next_key_seed(&mut *self.reader)? {
            entries.push((key, input.next_value_seed(&mut *self.reader)?));
        }
        Ok(Value::Map(entries))
    }
}
