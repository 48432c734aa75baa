//! The lease, which is one key that its holder keeps rewriting.
//!
//! A standby takes it once it has seen it stand still for long enough, by its own clock. Time in
//! which it could not see the key does not count, since the holder could not write then either.

use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ReplicationError;
use crate::jetstream::JetStream;

const RENEWALS_A_LEASE: u32 = 4;

/// The lease's value, as JSON. One that has been given up is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The host and the directory.
    pub node: String,
    /// Tells that directory from any other, though hosts have the same name.
    pub lock: String,
    pub epoch: u64,
    /// Until it has claimed: the segment and the offset of its log's last record.
    pub offer: Option<(u64, u32)>,
}

impl Holder {
    /// A value that makes no sense here may be a later version's, and so is somebody's.
    pub fn read(value: &[u8]) -> Option<Self> {
        (!value.is_empty()).then(|| serde_json::from_slice(value).unwrap_or_default())
    }
}

/// What a standby has seen of the lease.
#[derive(Default)]
pub struct Watch {
    /// A revision, and since when it has stood.
    still: Option<(u64, Instant)>,
    /// The revision that this worker first saw.
    first: Option<u64>,
}

impl Watch {
    pub fn handle_blindness(&mut self) {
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
    ) -> Result<Self, ReplicationError> {
        let mut lease = Self {
            jetstream,
            holder,
            revision,
            time,
            tried: Instant::now(),
            renewed: Instant::now(),
        };
        lease.renew().await.map(|()| lease)
    }

    /// Renews it until another has it. `report` hears how each try went, and whether a standby may
    /// have taken it by now.
    pub async fn keep(
        &mut self,
        mut report: impl FnMut(Option<ReplicationError>, bool),
    ) -> ReplicationError {
        loop {
            tokio::time::sleep_until((self.tried + self.time / RENEWALS_A_LEASE).into()).await;
            match self.renew().await {
                Err(lost @ ReplicationError::Lost(_)) => return lost,
                // It has just read the lease back as its own, and nobody else can write one either.
                Err(full @ ReplicationError::Full(_)) => report(Some(full), false),
                result => report(result.err(), self.renewed.elapsed() >= self.time),
            }
        }
    }

    pub async fn renew(&mut self) -> Result<(), ReplicationError> {
        self.tried = Instant::now();
        self.write(serde_json::to_vec(&self.holder).unwrap_or_default().into()).await?;
        self.renewed = self.tried;
        Ok(())
    }

    pub async fn give_up(&mut self) -> Result<(), ReplicationError> {
        self.write(Bytes::new()).await
    }

    async fn write(&mut self, value: Bytes) -> Result<(), ReplicationError> {
        if let Ok(revision) = self.jetstream.write_lease(self.revision, value.clone()).await {
            self.revision = revision;
            return Ok(());
        }
        // An earlier write may have been committed, and its answer lost.
        let (revision, found) = self.jetstream.read_lease().await?;
        match Holder::read(&found) {
            Some(other) if other.epoch != self.holder.epoch && revision != self.revision => {
                Err(ReplicationError::Lost(format!("{} has taken the lease", other.node)))
            }
            None if revision != self.revision => {
                Err(ReplicationError::Lost("the lease has been given up or wiped".into()))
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
        let (mut watch, began) = (Watch::default(), Instant::now());
        let (other, own) = (holder("a", 1, None), holder("b", 2, Some((9, 9))));
        let is_free = |watch: &mut Watch, revision, seconds| {
            let now = began + Duration::from_secs(seconds);
            watch.is_free((revision, Some(&other)), &own, true, (now, LEASE))
        };
        assert!(
            !is_free(&mut watch, 1, 0) && !is_free(&mut watch, 2, 3) && !is_free(&mut watch, 2, 6)
        );
        watch.handle_blindness();
        assert!(!is_free(&mut watch, 2, 20) && is_free(&mut watch, 2, 24));
    }

    #[test]
    fn it_is_free_at_once_to_its_own_node_and_to_a_longer_log() {
        let own = holder("b", 2, Some((3, 64)));
        let is_free = |other: Option<Holder>, is_ahead| {
            Watch::default().is_free((1, other.as_ref()), &own, is_ahead, (Instant::now(), LEASE))
        };
        assert!(is_free(None, false) && is_free(Some(holder("b", 1, None)), false));
        assert!(is_free(Holder::read(b""), false) && !is_free(Holder::read(b"[2]"), true));
        assert!(is_free(Some(holder("a", 1, Some((2, 999)))), true));
        assert!(!is_free(Some(holder("a", 1, Some((2, 999)))), false));
        assert!(!is_free(Some(holder("a", 1, Some((3, 64)))), true));
    }
}
