//! Writes the Prometheus metrics of the streams' archivers.

use std::fmt;

use super::{Metric, STATES, Writer, label};
use crate::status::{ArchiveStatus, NodeStatus};

#[rustfmt::skip]
const METRICS: &[Metric<ArchiveStatus>] = &[
    ("archive_restarts_total", "Archivers replaced.", |a| a.process.restarts.into()),
    ("archive_pending_days", "Days that have ended, and are not archived.", |a| a.stats.pending_days),
    ("archive_rows_total", "Messages archived.", |a| a.stats.archived_rows),
    ("archive_bytes_total", "Bytes of Parquet written.", |a| a.stats.archived_bytes),
    ("archive_failures_total", "Attempts that failed.", |a| a.stats.failures),
];

pub(super) fn write(out: &mut Writer, status: &NodeStatus) -> fmt::Result {
    let states = status.archives().flat_map(|(s, a)| {
        STATES.map(|it| ([label(s), ("state", it.as_str())], u64::from(a.process.state == it)))
    });
    out.family("archive_state", "1 for the state that the archiver is in.", states)?;
    METRICS.iter().try_for_each(|(name, help, read)| {
        out.family(name, help, status.archives().map(|(s, a)| ([label(s)], read(a))))
    })
}
