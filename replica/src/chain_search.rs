//! Binary-searches the JetStream stream for the entry that matches a point in the log. Standbys use
//! it to resume, and retention uses it to trim the stream at the start of a segment.

use futures_util::StreamExt;
use tp_proto::record::Anchor;

use crate::chain::Chain;
use crate::error::ReplicationError::{Fatal, Transient};
use crate::error::Result;
use crate::jetstream::{JetStream, Span};

/// Returns a chain positioned at or shortly before the end of a log whose last record is `last`. If
/// JetStream begins later than that, it is positioned at the beginning.
pub async fn locate(jetstream: &JetStream, span: Span, last: Anchor) -> Result<Chain> {
    locate_last(jetstream, span, |anchor| std::future::ready(Ok(anchor <= last))).await
}

/// The same, for the last record that a log `holds`. It must hold all those before that too.
pub async fn locate_last<F: Future<Output = Result<bool>>>(
    jetstream: &JetStream,
    span: Span,
    holds: impl Fn(Anchor) -> F,
) -> Result<Chain> {
    if span.last < span.first {
        return Ok(Chain::empty(span.last));
    }
    // The entries' `committed` points nearly always rise. An exception only costs extra reading.
    let (mut low, mut high, mut probe, mut best) = (span.first, span.last, span.last, 0);
    while low <= high {
        let committed = jetstream.read(probe).await?.map(|it| it.header.committed);
        match committed {
            Some(it) if holds(it.log_end.last).await? => {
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
        Fatal(format!(
            "{} in JetStream does not begin with a tpo log: it has been purged, or is another \
             program's; delete it to have the longest local log uploaded, or choose another \
             jetstream.prefix",
            jetstream.name()
        ))
    })
}

/// Removes the entries before the one that begins `segment`.
pub async fn trim(jetstream: &JetStream, segment: u64) -> Result<()> {
    let span = jetstream.span().await?;
    let first = segment_start(jetstream, span, segment).await?;
    if first > span.first { jetstream.trim(first).await } else { Ok(()) }
}

/// Removes all but the entries that a node with a complete log needs to resume. No other node can
/// start from those, so a new segment must follow at once. It does nothing if JetStream has gone
/// past `last`, where this node's log ends.
pub async fn trim_to_end(jetstream: &JetStream, last: Anchor) -> Result<()> {
    let span = jetstream.span().await?;
    let newest = jetstream.read(span.last).await?.filter(|it| it.header.log_end.last <= last);
    let first = newest.map_or(0, |it| it.header.committed.sequence.saturating_sub(1));
    if first > span.first { jetstream.trim(first).await } else { Ok(()) }
}

/// The sequence of the entry that begins `segment`, or the oldest segment after that.
pub async fn segment_start(jetstream: &JetStream, span: Span, segment: u64) -> Result<u64> {
    let mut chain = locate(jetstream, span, Anchor { segment, ..Anchor::default() }).await?;
    let mut entries = jetstream.read_all(chain.seen + 1..=span.last);
    while let Some(entry) = entries.next().await {
        if let Some(unit) = chain.handle(entry?)?
            && unit.header.starts_segment
            && unit.header.log_end.last.segment >= segment
        {
            return Ok(unit.first_sequence);
        }
    }
    Err(Transient(format!("JetStream has yet to show segment {segment}")))
}
