//! Combines several nodes' responses about one stream into the stream's address, or into an error
//! if it is unknown, unreachable, or has different logs on two nodes. It does no I/O.

use std::path::PathBuf;

use crate::{NoAnswer, ResolveError, StreamEntry, StreamOwner};

/// Where a stream is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    /// The worker's `HOST:PORT`, or `None` while it is away.
    pub endpoint: Option<String>,
    /// The stream's directory, on the node's host.
    pub log_path: PathBuf,
    /// The id of the log, once a worker has opened it.
    pub stream_id: Option<String>,
    /// The state, as `tpo status` spells it.
    pub state: String,
    /// Why the worker last ended, could not start, or could not write.
    pub last_error: Option<String>,
}

impl From<StreamEntry> for Resolved {
    fn from(entry: StreamEntry) -> Self {
        let StreamEntry { endpoint, log_path, stream_id, state, last_error, .. } = entry;
        Self { endpoint, log_path: log_path.into(), stream_id, state, last_error }
    }
}

/// One node's response.
pub(crate) enum NodeReply {
    HasStream {
        address: String,
        entry: StreamEntry,
    },
    /// It runs only these other streams.
    OtherStreams(Vec<String>),
    Failed(NoAnswer),
}

/// Picks the node that runs the stream. Among equals, the earlier response in the list wins.
pub(crate) fn decide(stream: &str, replies: Vec<NodeReply>) -> Result<Resolved, ResolveError> {
    let (mut entries, mut owners, mut silent) = (Vec::new(), Vec::new(), Vec::new());
    let mut known: Option<Vec<String>> = None;
    for reply in replies {
        match reply {
            NodeReply::HasStream { address, entry } => {
                let id = entry.stream_id.clone();
                owners.extend(id.map(|stream_id| StreamOwner { address, stream_id }));
                entries.push(entry);
            }
            NodeReply::OtherStreams(names) => known.get_or_insert_default().extend(names),
            NodeReply::Failed(failure) => silent.push(failure),
        }
    }
    let stream = stream.to_owned();
    if let [first, rest @ ..] = &owners[..]
        && let Some(second) = rest.iter().find(|owner| owner.stream_id != first.stream_id)
    {
        let (first, second) = (first.clone(), second.clone());
        return Err(ResolveError::Conflict { stream, first, second });
    }
    // A worker cut off from JetStream still serves history, though another may have taken over.
    let rank = |it: &StreamEntry| (it.endpoint.is_none(), it.state != "running");
    match (entries.into_iter().min_by_key(rank), known) {
        (Some(entry), _) => Ok(entry.into()),
        (None, Some(mut known)) if !silent.iter().any(|node| node.is_refusal) => {
            known.sort();
            known.dedup();
            Err(ResolveError::UnknownStream { stream, known, unreachable: silent })
        }
        (None, _) => Err(ResolveError::unanswered(silent)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(address: &str, id: Option<&str>, endpoint: Option<&str>) -> NodeReply {
        let (stream_id, endpoint) = (id.map(String::from), endpoint.map(String::from));
        let entry = StreamEntry { stream_id, endpoint, ..StreamEntry::default() };
        NodeReply::HasStream { address: address.into(), entry }
    }

    fn failed(address: &str, reason: &str, is_refusal: bool) -> NodeReply {
        NodeReply::Failed(NoAnswer { address: address.into(), reason: reason.into(), is_refusal })
    }

    fn silent(address: &str) -> NodeReply {
        failed(address, "refused", false)
    }

    #[test]
    fn the_node_with_a_worker_is_preferred() {
        let replies = vec![
            silent("a:1"),
            runs("b:1", None, None),
            runs("c:1", Some("x"), None),
            runs("d:1", Some("x"), Some("d:2")),
        ];
        assert_eq!(decide("trades", replies).unwrap().endpoint.as_deref(), Some("d:2"));
    }

    #[test]
    fn two_ids_conflict_even_while_one_worker_is_away() {
        let replies = vec![runs("a:1", Some("x"), Some("a:2")), runs("b:1", Some("y"), None)];
        let message = decide("trades", replies).unwrap_err().to_string();
        assert!(message.contains("a:1 (stream id x) and b:1 (stream id y)"), "{message}");
    }

    #[test]
    fn an_unknown_stream_comes_with_the_known_ones_and_the_silent_nodes() {
        let replies =
            vec![NodeReply::OtherStreams(vec!["trades".into(), "quotes".into()]), silent("b:1")];
        let message = decide("trade", replies).unwrap_err().to_string();
        for part in ["did you mean \"trades\"?", "quotes, trades", "b:1 (refused)"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_refusal_counts_only_if_no_other_node_may_run_the_stream() {
        let refusal = || failed("a:1", "why", true);
        assert!(decide("trades", vec![refusal(), runs("b:1", None, None)]).is_ok());
        let error =
            decide("trades", vec![refusal(), NodeReply::OtherStreams(Vec::new())]).unwrap_err();
        assert_eq!(error.to_string(), "no access to the node at a:1 (why)");
        let error = decide("trades", vec![refusal(), silent("b:1")]).unwrap_err();
        assert!(matches!(error, ResolveError::Unreachable { nodes } if nodes.len() == 2));
    }

    #[test]
    fn silence_everywhere_is_unreachable() {
        let error = decide("trades", vec![silent("a:1"), silent("b:1")]).unwrap_err();
        assert!(matches!(error, ResolveError::Unreachable { nodes } if nodes.len() == 2));
    }
}
