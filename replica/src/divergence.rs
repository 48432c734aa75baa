//! Finds where a local log diverges from JetStream's history, and explains that to the operator.

use std::path::Path;

use futures_util::StreamExt;
use tp_proto::record::Anchor;
use tp_proto::stats::Positions;

use crate::chain_search;
use crate::error::Result;
use crate::jetstream::JetStream;

/// Counts the positions that the two share, if JetStream still has the last of them. `holds` says
/// whether the local log has a record.
pub async fn shared_positions<F: Future<Output = Result<bool>>>(
    jetstream: &JetStream,
    holds: impl Fn(Anchor) -> F,
) -> Result<Option<u64>> {
    let span = jetstream.span().await?;
    let mut chain = chain_search::locate_last(jetstream, span, &holds).await?;
    if !holds(chain.last_record()).await? {
        return Ok(None);
    }
    let mut shared = chain.committed.log_end.positions;
    let mut entries = jetstream.read_all(chain.seen + 1..=span.last);
    while let Some(entry) = entries.next().await {
        if let Some(unit) = chain.handle(entry?)? {
            if !holds(unit.header.log_end.last).await? {
                break;
            }
            shared = unit.header.log_end.positions;
        }
    }
    Ok(Some(shared))
}

pub fn describe(directory: &Path, stream: &str, own: Positions, shared: Option<u64>) -> String {
    let (directory, last) = (directory.display(), own.current);
    let first = shared.map_or(own.min, |it| own.min.max(it + 1));
    let certainty = if shared.is_some() { "are" } else { "may be" };
    let at_stake = match first <= last {
        true => format!(
            "Positions {first} to {last} {certainty} only in this log, so first save them with \
             `tpo log dump {directory} --from {first} --format json > saved.jsonl`"
        ),
        false => "It has no message that JetStream lacks".into(),
    };
    format!(
        "the log in {directory} has another history than {stream} in JetStream, and has been left \
         alone. {at_stake}. To follow JetStream, move the directory away. To keep this log \
         instead, stop the other nodes, move their directories away, and delete that stream in \
         JetStream"
    )
}
