//! Decides whether JetStream has enough storage for a batch, so that publishers get backpressure.
//!
//! Publishers must stop short of a storage limit. Past it, no lease can be written, and nor can the
//! start of a new segment, without which retention cannot remove the old one. A server of a cluster
//! that is past its limit also drops out of Raft, so that not even a purge can be committed. So a
//! part of each limit is kept in reserve, for everything but publishers' batches.

use std::fmt;

use serde::Deserialize;
use tp_proto::stats::StorageStats;

use crate::varz::Varz;

const RESERVE_DIVISOR: u64 = 16;
const MAX_RESERVE_BYTES: u64 = 1 << 30;

/// Other streams use the same storage, so a worker takes only this part of the free space before
/// it measures again.
const SHARE_DIVISOR: u64 = 4;

pub const ADVICE: &str =
    "publishing resumes when retention has freed space, or the limit is raised";

/// One limit on what JetStream stores for a stream.
#[derive(Clone, Debug)]
pub struct Limit {
    /// Names the NATS setting that imposes it.
    name: String,
    pub stats: StorageStats,
}

/// JetStream's report on an account, or on one tier of it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Account {
    storage: u64,
    limits: AccountLimits,
    tiers: std::collections::BTreeMap<String, Account>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccountLimits {
    max_storage: i64,
}

impl Limit {
    fn new(name: String, used_bytes: u64, limit_bytes: i64) -> Option<Self> {
        let limit_bytes = u64::try_from(limit_bytes).ok().filter(|it| *it > 0)?;
        Some(Self { name, stats: StorageStats { used_bytes, limit_bytes } })
    }

    pub fn of_server(Varz { server_name, jetstream, .. }: &Varz) -> Option<Self> {
        let name = format!("max_file_store of NATS server {server_name}");
        Self::new(name, jetstream.stats.storage, jetstream.config.max_storage)
    }

    pub fn of_stream(stream: &str, used_bytes: u64, max_bytes: i64) -> Option<Self> {
        Self::new(format!("max_bytes of its stream {stream}"), used_bytes, max_bytes)
    }

    /// The result is for one replica. An account's usage counts all replicas, and so does its
    /// limit, unless that is a tier's.
    pub fn of_account(account: &Account, replicas: usize) -> Option<Self> {
        let name = "the account's limit for each replica".into();
        let copies = replicas.max(1) as u64;
        let Account { storage, limits, tiers } = account;
        match tiers.get(&format!("R{copies}")) {
            Some(tier) => Self::new(name, tier.storage / copies, tier.limits.max_storage),
            None => Self::new(name, storage / copies, limits.max_storage / copies as i64),
        }
    }

    /// What is left for publishers.
    pub fn room_bytes(&self) -> u64 {
        let StorageStats { used_bytes, limit_bytes } = self.stats;
        let reserve = (limit_bytes / RESERVE_DIVISOR).min(MAX_RESERVE_BYTES);
        (limit_bytes - reserve).saturating_sub(used_bytes)
    }

    pub fn is_passed(&self) -> bool {
        self.stats.used_bytes > self.stats.limit_bytes
    }

    /// Whether a newer measurement has neither this limit nor a tighter one.
    pub fn is_missed_by(&self, newer: &[Self]) -> bool {
        newer.iter().all(|it| it.name != self.name && it.room_bytes() > self.room_bytes())
    }

    /// `unmeasured` is the bytes already admitted that this measurement may not include.
    pub fn admit(&self, bytes: u64, unmeasured: u64) -> Admission {
        match self.room_bytes() {
            room if bytes > room => Admission::Full,
            room if unmeasured <= (room / SHARE_DIVISOR).min(room - bytes) => Admission::Fits,
            _ => Admission::MeasureAgain,
        }
    }
}

pub fn nearest(limits: Vec<Limit>) -> Option<Limit> {
    limits.into_iter().min_by_key(|it| (it.room_bytes(), !it.is_passed()))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Fits,
    MeasureAgain,
    Full,
}

/// The message for a limit that has been reached.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, StorageStats { used_bytes, limit_bytes }) = (&self.name, self.stats);
        write!(
            f,
            "JetStream's storage is full: it holds {used_bytes} bytes, and {name} is \
             {limit_bytes}; {ADVICE}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_leave_the_reserve_and_take_a_share_of_the_rest_between_measurements() {
        let limit = Limit::of_stream("s", 700, 1600).unwrap();
        assert_eq!(limit.admit(800, 0), Admission::Fits);
        assert_eq!(limit.admit(801, 0), Admission::Full);
        assert_eq!(limit.admit(100, 200), Admission::Fits);
        assert_eq!(limit.admit(100, 201), Admission::MeasureAgain);
        assert_eq!(limit.admit(800, 1), Admission::MeasureAgain);
        assert!(Limit::of_stream("s", 700, -1).is_none());
    }

    #[test]
    fn an_accounts_limit_is_shared_by_the_replicas_unless_it_is_a_tiers() {
        let room = |text: &str| {
            let stats = Limit::of_account(&serde_json::from_str(text).unwrap(), 3)?.stats;
            Some((stats.used_bytes, stats.limit_bytes))
        };
        let flat = r#"{"storage": 300, "limits": {"max_storage": 900}}"#;
        assert_eq!(room(flat), Some((100, 300)));
        assert_eq!(room(&format!(r#"{{"tiers": {{"R3": {flat}}}}}"#)), Some((100, 900)));
        assert_eq!(room(r#"{"storage": 300, "limits": {"max_storage": -1}}"#), None);
    }
}
