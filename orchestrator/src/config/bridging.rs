//! The stream keys that join a stream to the bus: `capture` and `republish`.
//!
//! They are the bus daemon's business, so they are kept apart from a worker's settings.

use std::fmt;

use serde_json::json;
use tp_log::settings::{Deliver, StreamSettings};
use tp_proto::bus::Scope;
use tp_proto::bus::republished::is_trailer;
use tp_proto::subject::MAX_FILTERS;

use super::section::{Entry, Problem, Section};
use super::yaml::{NodeId, Value};
use super::{lists, values};

pub const KEYS: [&str; 2] = ["capture", "republish"];

/// What the bus daemon does for one stream. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bridging {
    pub capture: Vec<String>,
    pub republish: bool,
}

impl Bridging {
    /// The keys whose values differ.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let differ = [self.capture != other.capture, self.republish != other.republish];
        KEYS.into_iter().zip(differ).filter(|it| it.1).map(|it| it.0).collect()
    }

    /// Reads a stream's keys, or those of `defaults`, over these.
    pub(super) fn read_over(&self, section: &Section, has_bus: bool) -> Result<Self, Problem> {
        let capture = section.entry("capture").map(|it| filters(section, it)).transpose()?;
        let read = Self {
            capture: capture.unwrap_or_else(|| self.capture.clone()),
            republish: section.get("republish", values::flag)?.unwrap_or(self.republish),
        };
        let in_use = read.differences(&Self::default());
        match in_use.into_iter().find_map(|key| section.entry(key)).filter(|_| !has_bus) {
            None => Ok(read),
            Some(Entry { key, at, .. }) => {
                let advice = "add `bus: {}` at the top level, or remove the key";
                let message = format!("{key:?} {} needs the bus; {advice}", section.place);
                Err(Problem { at, message })
            }
        }
    }

    /// Refuses a stream whose other settings would break what these promise. Either of two such
    /// keys may come from `defaults`, so the error is at one that the stream has, or else `at`.
    pub(super) fn check(
        &self,
        settings: &StreamSettings,
        stream: &Section,
        at: NodeId,
    ) -> Result<(), Problem> {
        let (keys, advice) = if self.republish && settings.deliver == Deliver::Written {
            let advice = "`deliver: written`, since it sends only durable messages; \
                          set `deliver: durable` or `republish: false`";
            (["republish", "deliver"], advice)
        } else if !self.capture.is_empty() && !settings.tp_pub_ack {
            let advice = "`tpPubAck: false`, since it could not tell what was stored; \
                          set `tpPubAck: true` or `capture: []`";
            (["capture", "tpPubAck"], advice)
        } else {
            return Ok(());
        };
        let at = keys.into_iter().find_map(|key| stream.entry(key)).map_or(at, |it| it.at);
        let message = format!("{:?} {} cannot go with {advice}", keys[0], stream.place);
        Err(Problem { at, message })
    }

    pub(super) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "    capture: {}\n    republish: {}", json!(self.capture), self.republish)
    }
}

fn filters(section: &Section, entry: Entry) -> Result<Vec<String>, Problem> {
    const EXAMPLE: &str = "[\"STOCK.>\"], or [] for nothing";
    // Other keys of a stream take `true` and `off`, which here would be subjects.
    if matches!(&entry.node.value, Value::Text(text) if values::flag(text).is_ok()) {
        let message = format!("\"capture\" {} takes filters, as in {EXAMPLE}", section.place);
        return Err(Problem { at: entry.at, message });
    }
    let filters = lists::read(section, entry, EXAMPLE, |text| {
        if is_trailer(text.as_bytes()) {
            return Err("what a stream has republished is never captured".to_owned());
        }
        Scope::listen_to(text).map(drop).map_err(|error| error.to_string())
    })?;
    lists::at_most(MAX_FILTERS, filters, section, entry)
}
