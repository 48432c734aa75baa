//! Reads `capture` and `republish`, the stream keys that connect a stream to the bus.
//!
//! The bus daemon applies them, so they are kept apart from the worker's settings.

use tp_proto::bus::Scope;
use tp_proto::bus::republished::is_trailer;
use tp_proto::subject::MAX_FILTERS;

use super::section::{Error, Section};
use super::serde_keys::{keys, list, scalar};
use super::values;
use super::yaml::Value;

pub const KEYS: [&str; 2] = ["capture", "republish"];
const EXAMPLE: &str = "[\"STOCK.>\"], or [] for nothing";

/// What the bus daemon does for one stream. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bridging {
    pub capture: Vec<String>,
    pub republish: bool,
}

keys! {
    mod bridging_keys for Bridging {
        capture: Vec<String> = list(EXAMPLE, MAX_FILTERS, check_filter);
        republish: bool = scalar(values::flag);
    }
}

impl Bridging {
    /// The keys whose values differ.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let differ = [self.capture != other.capture, self.republish != other.republish];
        KEYS.into_iter().zip(differ).filter(|it| it.1).map(|it| it.0).collect()
    }
}

pub fn read(
    section: &Section,
    others: &[&str],
    base: Bridging,
    has_bus: bool,
) -> Result<Bridging, Error> {
    // Other keys of a stream take `true` and `off`, which here would be subjects.
    if let Some(entry) = section.entry("capture")
        && matches!(&entry.node.value, Value::Text(text) if values::flag(text).is_ok())
    {
        return Err(entry.error(format!("takes filters, as in {EXAMPLE}")));
    }
    let read = bridging_keys::read(section, others, base)?;
    let complaint = "needs the bus; add `bus: {}` at the top level, or remove the key";
    let in_use = section.first_of(&read.differences(&Bridging::default()));
    in_use.filter(|_| !has_bus).map_or(Ok(read), |entry| Err(entry.error(complaint)))
}

fn check_filter(text: &str) -> Result<(), String> {
    if is_trailer(text.as_bytes()) {
        return Err("what a stream has republished is never captured".to_owned());
    }
    Scope::listen_to(text).map(drop).map_err(|error| error.to_string())
}
