//! Checks that the NATS servers which hold the stream are configured to fsync each write.
//!
//! Any of them may be in the majority that commits an entry, so every one that is up must pass.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_nats::jetstream::stream::ClusterInfo;

use crate::varz::{Reports, Varz};

/// How long a report stays valid. It is longer than JetStream takes to notice a dead server.
const REPORT_LIFETIME: Duration = Duration::from_secs(10);

/// A leader hears from each of its followers every second.
const SILENCE_TIME: Duration = Duration::from_secs(3);

/// The first release in which `sync_interval` applies to a cluster's Raft logs.
const SYNCS_RAFT: [u64; 3] = [2, 10, 23];

const WAIVER: &str = "or set `allowUnsynced: true` in \"jetstream\" to accept that a power cut of \
                      NATS can undo what was acknowledged";

/// A server that keeps a copy of the stream.
#[derive(Clone, Debug)]
pub struct Peer {
    pub name: String,
    pub is_up: bool,
}

/// A stream outside any cluster is on the server that the client is `connected` to.
pub fn peers(cluster: Option<&ClusterInfo>, connected: &str) -> Vec<Peer> {
    let leader = cluster.and_then(|it| it.leader.as_deref()).unwrap_or(connected);
    let followers = cluster.iter().flat_map(|it| &it.replicas).map(|it| {
        let is_unheard = it.active.is_zero() && !it.current;
        let is_down = it.offline || is_unheard || it.active >= SILENCE_TIME;
        Peer { name: it.name.clone(), is_up: !is_down }
    });
    [Peer { name: leader.into(), is_up: true }].into_iter().chain(followers).collect()
}

/// The last report of each of the stream's servers, and when it came.
#[derive(Default)]
pub struct SyncEvidence(BTreeMap<String, (Instant, Varz)>);

impl SyncEvidence {
    /// `connected` is the name and the id of the server that the client is connected to. A report
    /// with another id is from before its restart, or from another server of that name.
    pub fn update(&mut self, peers: &[Peer], new: &[Varz], connected: (&str, &str), now: Instant) {
        self.0.extend(new.iter().map(|it| (it.server_name.clone(), (now, it.clone()))));
        self.0.retain(|name, (came, Varz { server_id, .. })| {
            let is_replaced =
                name == connected.0 && !server_id.is_empty() && server_id != connected.1;
            !is_replaced && now - *came < REPORT_LIFETIME && peers.iter().any(|it| it.name == *name)
        });
    }

    /// The error says which server falls short, and what to do.
    pub fn check(&self, peers: &[Peer], reports: &Reports) -> Result<(), String> {
        for Peer { name, is_up } in peers {
            // One that answers is about to take part, though JetStream has yet to hear from it.
            if !is_up && reports.servers.iter().all(|it| it.server_name != *name) {
                continue;
            }
            let Some((_, report)) = self.0.get(name) else {
                let failures = reports.failures.iter().map(|it| format!(" ({it})"));
                return Err(format!(
                    "nothing shows that NATS server {name} syncs each write{}; give it \
                     `sync_interval: always`, and list its monitoring port in jetstream.monitors, \
                     {WAIVER}",
                    String::from_iter(failures)
                ));
            };
            if !report.jetstream.config.sync_always {
                return Err(format!(
                    "NATS server {name} does not sync each write; restart it with `sync_interval: \
                     always` in its jetstream block, {WAIVER}"
                ));
            }
            let version = report.version.split(['.', '-']).map_while(|it| it.parse::<u64>().ok());
            if peers.len() > 1 && version.lt(SYNCS_RAFT) {
                return Err(format!(
                    "NATS server {name} is version {}, in which `sync_interval` does not cover a \
                     cluster's Raft logs; upgrade it to 2.10.23 or later, {WAIVER}",
                    report.version
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(name: &str, version: &str, sync_always: bool) -> Varz {
        let (server_name, server_id) = (name.into(), "first run".into());
        let mut report =
            Varz { server_name, server_id, version: version.into(), ..Varz::default() };
        report.jetstream.config.sync_always = sync_always;
        report
    }

    /// Server a is up, and is the one that the client is connected to.
    fn judge(
        evidence: &mut SyncEvidence,
        servers: &[Varz],
        (is_b_up, run_of_a): (bool, &str),
        now: Instant,
    ) -> Result<(), String> {
        let peers = [("a", true), ("b", is_b_up)].map(|it| Peer { name: it.0.into(), is_up: it.1 });
        evidence.update(&peers, servers, ("a", run_of_a), now);
        evidence.check(&peers, &Reports { servers: servers.into(), failures: Vec::new() })
    }

    #[test]
    fn every_server_that_is_up_or_answers_must_sync_its_raft_log() {
        let judge = |b: Option<Varz>, is_b_up| {
            let servers = Vec::from_iter([report("a", "2.11.0", true)].into_iter().chain(b));
            judge(&mut SyncEvidence::default(), &servers, (is_b_up, "first run"), Instant::now())
        };
        assert_eq!(judge(Some(report("b", "2.10.23", true)), true), Ok(()));
        assert_eq!(judge(Some(report("b", "2.15.0-dev", true)), true), Ok(()));
        assert_eq!(judge(None, false), Ok(()));
        assert!(judge(None, true).unwrap_err().contains("nothing shows that NATS server b"));
        assert!(
            judge(Some(report("b", "2.11.0", false)), false).unwrap_err().contains("b does not")
        );
        assert!(judge(Some(report("b", "2.10.22", true)), true).unwrap_err().contains("upgrade"));
    }

    #[test]
    fn a_report_holds_for_a_while_but_not_across_a_restart() {
        let both = [report("a", "2.11.0", true), report("b", "2.11.0", true)];
        for (run, later, holds) in [
            ("first run", REPORT_LIFETIME / 2, true),
            ("first run", REPORT_LIFETIME, false),
            ("second run", Duration::ZERO, false),
        ] {
            let (mut evidence, now) = (SyncEvidence::default(), Instant::now());
            assert_eq!(judge(&mut evidence, &both, (true, "first run"), now), Ok(()));
            assert_eq!(judge(&mut evidence, &[], (true, run), now + later).is_ok(), holds);
        }
    }
}
