//! Elects the leader with a lease: one key in a JetStream bucket, which its holder keeps rewriting.
//!
//! A standby takes the lease once it has seen the key unchanged for the lease time, by its own
//! clock. Time in which it could not read the key does not count, since the holder could not write
//! then either.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::ReplicationError::{self, Full, Lost};
use crate::error::Result;
use crate::jetstream::JetStream;

const RENEWALS_PER_LEASE: u32 = 4;

/// The lease's value, as JSON. One that has been given up is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The host and the directory.
    pub node: String,
    /// Identifies that directory, even among hosts with the same name.
    pub lock: String,
    pub epoch: u64,
    /// Until it has claimed: the segment and the offset of its log's last record.
    pub offer: Option<(u64, u32)>,
}

impl Holder {
    /// A value that cannot be parsed may be from a later version, so it counts as held.
    pub fn read(value: &[u8]) -> Option<Self> {
        (!value.is_empty()).then(|| serde_json::from_slice(value).unwrap_or_default())
    }
}

/// What a standby has seen of the lease.
#[derive(Default)]
pub struct Observer {
    /// The latest revision, and when it was first seen.
    still: Option<(u64, Instant)>,
    /// The revision that this worker first saw.
    first: Option<u64>,
}

impl Observer {
    pub fn restart_timer(&mut self) {
        self.still = None;
    }

    /// Whether `own` should take it. Its log `is_ahead` if it has records that JetStream lacks.
    pub fn is_free(
        &mut self,
        (revision, holder): (u64, Option<&Holder>),
        own: &Holder,
        is_ahead: bool,
        (now, lease): (Instant, Duration),
    ) -> bool {
        let (_, since) =
            *self.still.insert(self.still.filter(|it| it.0 == revision).unwrap_or((revision, now)));
        let is_unchanged = *self.first.get_or_insert(revision) == revision;
        holder.is_none_or(|holder| {
            // This worker has its directory's lock, so an earlier one there has ended.
            let is_own = holder.epoch == own.epoch || (holder.lock == own.lock && is_unchanged);
            let is_outbid = is_ahead && holder.offer.is_some() && holder.offer < own.offer;
            is_own || is_outbid || now - since >= lease
        })
    }
}

/// A lease that is held.
pub struct Lease {
    jetstream: JetStream,
    pub holder: Holder,
    revision: u64,
    time: Duration,
    tried: Instant,
    renewed: Instant,
}

impl Lease {
    pub async fn take(
        jetstream: JetStream,
        holder: Holder,
        revision: u64,
        time: Duration,
    ) -> Result<Self> {
        let now = Instant::now();
        let mut lease = Self { jetstream, holder, revision, time, tried: now, renewed: now };
        lease.renew().await.map(|()| lease)
    }

    /// Renews the lease until it is lost. `report` gets each attempt's error, and whether a standby
    /// may have taken the lease by now.
    pub async fn keep(
        &mut self,
        mut report: impl FnMut(Option<ReplicationError>, bool),
    ) -> ReplicationError {
        loop {
            tokio::time::sleep_until((self.tried + self.time / RENEWALS_PER_LEASE).into()).await;
            match self.renew().await {
                Err(lost @ Lost(_)) => return lost,
                // It has just read the lease back as its own, and nobody else can write one either.
                Err(full @ Full(_)) => report(Some(full), false),
                result => report(result.err(), self.renewed.elapsed() >= self.time),
            }
        }
    }

    pub async fn renew(&mut self) -> Result<()> {
        self.tried = Instant::now();
        self.write(serde_json::to_vec(&self.holder).unwrap_or_default().into()).await?;
        self.renewed = self.tried;
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        self.write(Bytes::new()).await
    }

    async fn write(&mut self, value: Bytes) -> Result<()> {
        if let Ok(revision) = self.jetstream.write_lease(self.revision, value.clone()).await {
            self.revision = revision;
            return Ok(());
        }
        // An earlier write may have been committed, and its ack lost.
        let (revision, found) = self.jetstream.read_lease().await?;
        match Holder::read(&found) {
            Some(other) if other.epoch != self.holder.epoch && revision != self.revision => {
                Err(Lost(format!("{} has taken the lease", other.node)))
            }
            None if revision != self.revision => {
                Err(Lost("the lease has been given up or wiped".into()))
            }
            _ => self.jetstream.write_lease(revision, value).await.map(|it| self.revision = it),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(4);

    fn holder(lock: &str, epoch: u64, offer: Option<(u64, u32)>) -> Holder {
        Holder { node: "the same name".into(), lock: lock.into(), epoch, offer }
    }

    #[test]
    fn it_is_free_once_it_has_been_seen_to_stand_still() {
        let (mut watch, began) = (Observer::default(), Instant::now());
        let (other, own) = (holder("a", 1, None), holder("b", 2, Some((9, 9))));
        let is_free = |watch: &mut Observer, revision, seconds| {
            let now = began + Duration::from_secs(seconds);
            watch.is_free((revision, Some(&other)), &own, true, (now, LEASE))
        };
        assert!(
            !is_free(&mut watch, 1, 0) && !is_free(&mut watch, 2, 3) && !is_free(&mut watch, 2, 6)
        );
        watch.restart_timer();
        assert!(!is_free(&mut watch, 2, 20) && is_free(&mut watch, 2, 24));
    }

    #[test]
    fn it_is_free_at_once_to_its_own_node_and_to_a_longer_log() {
        let own = holder("b", 2, Some((3, 64)));
        let is_free = |other: Option<Holder>, is_ahead| {
            Observer::default().is_free(
                (1, other.as_ref()),
                &own,
                is_ahead,
                (Instant::now(), LEASE),
            )
        };
        assert!(is_free(None, false) && is_free(Some(holder("b", 1, None)), false));
        assert!(is_free(Holder::read(b""), false) && !is_free(Holder::read(b"[2]"), true));
        assert!(is_free(Some(holder("a", 1, Some((2, 999)))), true));
        assert!(!is_free(Some(holder("a", 1, Some((2, 999)))), false));
        assert!(!is_free(Some(holder("a", 1, Some((3, 64)))), true));
    }
}
