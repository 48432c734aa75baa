//! Lists of filters and of names.

use std::fmt;

use tp_net::access::ANY;

use super::section::{Entry, Problem, Section};
use super::yaml::{Node, Value};

/// An absent key is an empty list, and [`ANY`] needs no check.
pub fn names<E: fmt::Display>(
    section: &Section,
    key: &str,
    check: impl Fn(&str) -> Result<(), E>,
) -> Result<Vec<String>, Problem> {
    let Some(entry) = section.entry(key) else { return Ok(Vec::new()) };
    read(section, entry, "[one, two], or [\"*\"] for all", |text| match text {
        ANY => Ok(()),
        _ => check(text).map_err(|error| error.to_string()),
    })
}

/// A single value is a list of one.
pub fn read(
    section: &Section,
    Entry { key, at, node }: Entry,
    example: &str,
    check: impl Fn(&str) -> Result<(), String>,
) -> Result<Vec<String>, Problem> {
    let place = &section.place;
    let nodes = match &node.value {
        Value::List(nodes) => nodes,
        _ => std::slice::from_ref(node),
    };
    let item = |node: &Node| match &node.value {
        Value::Text(text) => check(text).map(|()| text.clone()).map_err(|advice| Problem {
            at: node.id,
            message: format!("bad value for {key:?} {place}; {advice}"),
        }),
        _ => Err(Problem { at, message: format!("{key:?} {place} takes a list, as in {example}") }),
    };
    nodes.iter().map(item).collect()
}

pub fn at_most(
    most: usize,
    list: Vec<String>,
    section: &Section,
    Entry { key, at, .. }: Entry,
) -> Result<Vec<String>, Problem> {
    if list.len() <= most {
        return Ok(list);
    }
    let (place, count) = (&section.place, list.len());
    let message = format!("{key:?} {place} has {count} entries; keep to {most}, or use a wildcard");
    Err(Problem { at, message })
}
