//! What to conclude from several nodes' answers about one stream.

use std::path::PathBuf;

use crate::{Claimant, NoAnswer, ResolveError, StreamEntry};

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

/// What one node said.
pub(crate) enum Answer {
    Runs {
        address: String,
        entry: StreamEntry,
    },
    /// It runs only these other streams.
    Lacks(Vec<String>),
    Silent(NoAnswer),
}

/// Picks the node that runs the stream. Among equals, the earlier answer in the list wins.
pub(crate) fn decide(stream: &str, answers: Vec<Answer>) -> Result<Resolved, ResolveError> {
    let (mut entries, mut claims, mut silent) = (Vec::new(), Vec::new(), Vec::new());
    let mut known: Option<Vec<String>> = None;
    for answer in answers {
        match answer {
            Answer::Runs { address, entry } => {
                claims
                    .extend(entry.stream_id.clone().map(|id| Claimant { address, stream_id: id }));
                entries.push(entry);
            }
            Answer::Lacks(names) => known.get_or_insert_default().extend(names),
            Answer::Silent(silence) => silent.push(silence),
        }
    }
    let stream = stream.to_owned();
    if let [first, rest @ ..] = &claims[..]
        && let Some(second) = rest.iter().find(|claim| claim.stream_id != first.stream_id)
    {
        return Err(ResolveError::Conflict {
            stream,
            first: first.clone(),
            second: second.clone(),
        });
    }
    // A worker that is cut off from JetStream still serves history, though another may have taken over.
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

    fn runs(address: &str, id: Option<&str>, endpoint: Option<&str>) -> Answer {
        let (stream_id, endpoint) = (id.map(String::from), endpoint.map(String::from));
        let entry = StreamEntry { stream_id, endpoint, ..StreamEntry::default() };
        Answer::Runs { address: address.into(), entry }
    }

    fn silent(address: &str) -> Answer {
        Answer::Silent(NoAnswer {
            address: address.into(),
            reason: "refused".into(),
            is_refusal: false,
        })
    }

    #[test]
    fn the_node_with_a_worker_is_preferred() {
        let answers = vec![
            silent("a:1"),
            runs("b:1", None, None),
            runs("c:1", Some("x"), None),
            runs("d:1", Some("x"), Some("d:2")),
        ];
        assert_eq!(decide("trades", answers).unwrap().endpoint.as_deref(), Some("d:2"));
    }

    #[test]
    fn two_ids_conflict_even_while_one_worker_is_away() {
        let answers = vec![runs("a:1", Some("x"), Some("a:2")), runs("b:1", Some("y"), None)];
        let message = decide("trades", answers).unwrap_err().to_string();
        assert!(message.contains("a:1 (stream id x) and b:1 (stream id y)"), "{message}");
    }

    #[test]
    fn an_unknown_stream_comes_with_the_known_ones_and_the_silent_nodes() {
        let answers = vec![Answer::Lacks(vec!["trades".into(), "quotes".into()]), silent("b:1")];
        let message = decide("trade", answers).unwrap_err().to_string();
        for part in ["did you mean \"trades\"?", "quotes, trades", "b:1 (refused)"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_refusal_counts_only_if_no_other_node_may_run_the_stream() {
        let refusal = || {
            Answer::Silent(NoAnswer {
                address: "a:1".into(),
                reason: "why".into(),
                is_refusal: true,
            })
        };
        assert!(decide("trades", vec![refusal(), runs("b:1", None, None)]).is_ok());
        let error = decide("trades", vec![refusal(), Answer::Lacks(Vec::new())]).unwrap_err();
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
