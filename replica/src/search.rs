//! Finding a place on the chain, without reading all that comes before it.

use futures_util::StreamExt;
use tp_proto::record::Anchor;

use crate::ReplicationError;
use crate::chain::Chain;
use crate::jetstream::{JetStream, Span};

/// A chain that stands at or shortly before the end of a log whose last record is `last`. If
/// JetStream begins later than that, it stands at the beginning.
pub async fn locate(
    jetstream: &JetStream,
    span: Span,
    last: Anchor,
) -> Result<Chain, ReplicationError> {
    locate_last(jetstream, span, |anchor| std::future::ready(Ok(anchor <= last))).await
}

/// The same, for the last record that a log `holds`. It must hold all those before that too.
pub async fn locate_last<F: Future<Output = Result<bool, ReplicationError>>>(
    jetstream: &JetStream,
    span: Span,
    holds: impl Fn(Anchor) -> F,
) -> Result<Chain, ReplicationError> {
    if span.last < span.first {
        return Ok(Chain::empty(span.last));
    }
    // The entries' settled places nearly always rise. One that does not only costs some reading.
    let (mut low, mut high, mut probe, mut best) = (span.first, span.last, span.last, 0);
    while low <= high {
        let settled = jetstream.read(probe).await?.map(|it| it.heading.settled);
        match settled {
            Some(it) if holds(it.reach.last).await? => {
                (low, best) = (probe + 1, best.max(it.sequence));
            }
            _ => high = probe - 1,
        }
        probe = low.midpoint(high);
    }
    let entry = jetstream.read(best.max(span.first)).await?;
    let chain = entry.and_then(|it| {
        if best > span.first { Some(Chain::after(&it)) } else { Chain::before(&it) }
    });
    chain.ok_or_else(|| {
        ReplicationError::Fatal(format!(
            "{} in JetStream does not begin with a tpo log: it has been purged, or is another \
             program's; delete it to have the longest local log uploaded, or choose another \
             jetstream.prefix",
            jetstream.name()
        ))
    })
}

/// Removes the entries before the one that begins `segment`.
pub async fn trim(jetstream: &JetStream, segment: u64) -> Result<(), ReplicationError> {
    let span = jetstream.span().await?;
    let first = opening(jetstream, span, segment).await?;
    if first > span.first { jetstream.trim(first).await } else { Ok(()) }
}

/// Removes all but the entries that a node with a whole log needs to find its place. No other can
/// begin from those, so a new segment must follow at once. It does nothing if JetStream has gone past
/// `last`, where this node's log ends.
pub async fn trim_to_end(jetstream: &JetStream, last: Anchor) -> Result<(), ReplicationError> {
    let span = jetstream.span().await?;
    let newest = jetstream.read(span.last).await?.filter(|it| it.heading.reach.last <= last);
    let first = newest.map_or(0, |it| it.heading.settled.sequence.saturating_sub(1));
    if first > span.first { jetstream.trim(first).await } else { Ok(()) }
}

/// The sequence of the entry that begins `segment`, or the oldest segment after that.
pub async fn opening(
    jetstream: &JetStream,
    span: Span,
    segment: u64,
) -> Result<u64, ReplicationError> {
    let mut chain = locate(jetstream, span, Anchor { segment, ..Anchor::default() }).await?;
    let mut entries = jetstream.read_all(chain.seen + 1..=span.last);
    while let Some(entry) = entries.next().await {
        if let Some(unit) = chain.handle(entry?)?
            && unit.heading.opens
            && unit.heading.reach.last.segment >= segment
        {
            return Ok(unit.first_sequence);
        }
    }
    Err(ReplicationError::Transient(format!("JetStream has yet to show segment {segment}")))
}
