//! Defines the errors for a stream or a bus that cannot be found, with advice on what to do.

use std::fmt;

use crate::{ADDRESS_VARIABLE, DEFAULT_ADDRESS};

const MAX_NAMES_SHOWN: usize = 10;

/// A user that may not see the bus gets the same answer as if there were none.
pub(crate) const NO_BUS_ADVICE: &str = "add `bus: {}` to the node's ems.yaml and run `tpo reload`; \
                                        if the file has `users`, this user needs a `bus` grant too";

/// Why a stream or a bus could not be resolved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResolveError {
    /// An address is not `HOST:PORT`. Trying again cannot help.
    #[error(
        "bad discovery address {address:?}: {reason}; write HOST:PORT, such as {DEFAULT_ADDRESS}, \
         with commas between several"
    )]
    BadAddress { address: String, reason: String },

    /// No node answered. One may yet start.
    #[error(
        "no tpo node answers at {}; start one with `tpo start`, or give its address with \
         --discovery or {ADDRESS_VARIABLE}",
        list(nodes)
    )]
    Unreachable { nodes: Vec<NoAnswer> },

    /// These nodes refused the client, or cannot be trusted, and no other runs the stream. Trying
    /// again cannot help.
    #[error("no access to the node at {}", list(nodes))]
    Denied { nodes: Vec<NoAnswer> },

    /// No node that answered runs the stream. If `unreachable` is not empty, one of those may.
    #[error("{}", unknown_stream(stream, known, unreachable))]
    UnknownStream { stream: String, known: Vec<String>, unreachable: Vec<NoAnswer> },

    /// None of `nodes`, which answered, has a bus. If `unreachable` is not empty, one of those may.
    #[error("no bus at {}; {NO_BUS_ADVICE}{}", list(nodes), elsewhere(unreachable))]
    NoBus { nodes: Vec<String>, unreachable: Vec<NoAnswer> },

    /// Two nodes keep different logs under this name.
    #[error(
        "two nodes claim stream {stream:?} with different logs: {first} and {second}; rename the \
         stream in one node's ems.yaml, or give only one of the two addresses"
    )]
    Conflict { stream: String, first: StreamOwner, second: StreamOwner },
}

impl ResolveError {
    pub(crate) fn bad_address(address: &str, reason: &str) -> Self {
        Self::BadAddress { address: address.to_owned(), reason: reason.to_owned() }
    }

    /// The error for nodes that gave no usable answer. A node that is only silent may be the one
    /// that runs the stream, so while there is one, another's refusal is not final.
    pub fn unanswered(nodes: Vec<NoAnswer>) -> Self {
        let is_final = nodes.iter().all(|node| node.is_refusal);
        if is_final { Self::Denied { nodes } } else { Self::Unreachable { nodes } }
    }
}

/// A node that gave no usable answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoAnswer {
    pub address: String,
    pub reason: String,
    /// Whether the node is there, but it or the client does not trust the other.
    pub is_refusal: bool,
}

impl NoAnswer {
    /// What to tell the user when other nodes have answered.
    pub fn warning(&self) -> String {
        format!("{} {self}", if self.is_refusal { "no access to" } else { "no answer from" })
    }
}

/// A node that runs a stream, and the id of the log that it keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamOwner {
    pub address: String,
    pub stream_id: String,
}

impl fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.address, self.reason)
    }
}

impl fmt::Display for StreamOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (stream id {})", self.address, self.stream_id)
    }
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub(crate) fn unknown_stream(stream: &str, known: &[String], unreachable: &[NoAnswer]) -> String {
    let mut text = format!("unknown stream {stream:?}; ");
    if let Some(name) = nearest(stream, known) {
        text += &format!("did you mean {name:?}? Otherwise ");
    }
    text += "add it to the node's ems.yaml";
    let (shown, rest) = known.split_at(known.len().min(MAX_NAMES_SHOWN));
    text += &match (shown.len(), rest.len()) {
        (0, _) => " (there are no streams)".to_owned(),
        (_, 0) => format!(" (the streams are: {})", list(shown)),
        (_, more) => format!(" (the streams are: {}, and {more} more)", list(shown)),
    };
    text + &elsewhere(unreachable)
}

fn elsewhere(unreachable: &[NoAnswer]) -> String {
    match unreachable {
        [] => String::new(),
        _ => format!(". It may be on a node that did not answer: {}", list(unreachable)),
    }
}

fn nearest<'a>(stream: &str, known: &'a [String]) -> Option<&'a String> {
    // The comparison is quadratic, and the name comes from outside.
    let stream = stream.chars().take(256).collect::<String>().to_lowercase();
    let distance = |name: &String| strsim::osa_distance(&stream, &name.to_lowercase());
    known.iter().min_by_key(|name| distance(name)).filter(|name| distance(name) * 3 <= name.len())
}
