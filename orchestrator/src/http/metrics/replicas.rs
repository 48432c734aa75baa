//! Writes the Prometheus metrics of replicated streams.

use std::fmt;

use super::{Writer, label};
use crate::status::StreamStatus;

pub(super) fn write(out: &mut Writer, streams: &[StreamStatus]) -> fmt::Result {
    let replicas = || streams.iter().filter_map(|s| Some((s, s.stats.replica?)));
    let roles = replicas().map(|(s, it)| ([label(s), ("role", it.role.as_str())], 1));
    out.family("replica_role", "1 for this worker's part in a replicated stream.", roles)?;
    let lags = replicas().map(|(s, it)| ([label(s)], it.lag));
    out.family("replica_lag_messages", "Messages that it has yet to copy, or to commit.", lags)?;
    let storages = || replicas().filter_map(|(s, it)| Some(([label(s)], it.storage?)));
    let used = storages().map(|(labels, it)| (labels, it.used_bytes));
    out.family("replica_storage_used_bytes", "What counts against the storage limit.", used)?;
    let limits = storages().map(|(labels, it)| (labels, it.limit_bytes));
    out.family("replica_storage_limit_bytes", "JetStream's nearest storage limit.", limits)
}
