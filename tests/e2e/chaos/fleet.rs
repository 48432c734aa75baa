//! Starts, signals and ends the client processes, and hands their journals to the checker.

use std::io::{PipeWriter, pipe};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::runtime::Runtime;
use tp_client::Client;

use super::checker::{Log, Violation};
use super::clients::{CAST, Job, REFERENCE, ROLE, Route, now_in_millis};
use super::feed::END;
use super::journal;
use super::{STREAM, this_test};
use crate::harness::{PATIENCE, Process, is_alive, signal, wait_until};

struct Member {
    process: Process,
    input: Option<PipeWriter>,
}

/// A client is known by its index in [`CAST`].
pub struct Fleet {
    directory: PathBuf,
    /// One for each [`Route`], or for all but the gateway.
    addresses: Vec<String>,
    epoch: u64,
    last_source: u64,
    members: Vec<Member>,
}

pub fn publishers() -> impl Iterator<Item = usize> {
    (0..CAST.len()).filter(|index| CAST[*index].2.is_publisher())
}

pub fn subscribers() -> impl Iterator<Item = usize> {
    (0..CAST.len()).filter(|index| !CAST[*index].2.is_publisher())
}

impl Fleet {
    pub fn start(directory: &Path, addresses: &[&str]) -> Self {
        let mut fleet = Self {
            directory: directory.to_owned(),
            addresses: addresses.iter().map(|it| it.to_string()).collect(),
            epoch: now_in_millis(),
            last_source: END.source,
            members: Vec::new(),
        };
        let count = CAST.iter().filter(|(_, route, _)| (*route as usize) < addresses.len()).count();
        fleet.members = (0..count).map(|index| fleet.spawn(index)).collect();
        fleet.wait_for_service();
        fleet
    }

    pub fn has(&self, index: usize) -> bool {
        index < self.members.len()
    }

    fn journal(&self, index: usize) -> PathBuf {
        self.directory.join(CAST[index].0)
    }

    fn spawn(&mut self, index: usize) -> Member {
        self.last_source += 1;
        let (address, path) = (&self.addresses[CAST[index].1 as usize], self.journal(index));
        let (source, epoch) = (self.last_source, self.epoch);
        let role = format!("{index} {address} {source} {epoch} {}", path.display());
        let (stdin, input) = pipe().unwrap();
        // This path holds even if a build replaces the binary meanwhile.
        let mut command = Command::new("/proc/self/exe");
        let process = Process::spawn_with(command.args(this_test()).env(ROLE, role), stdin.into());
        Member { process, input: Some(input) }
    }

    pub fn assert_alive(&self) {
        for (Member { process, .. }, (name, ..)) in self.members.iter().zip(CAST) {
            let pid = process.pid();
            assert!(is_alive(pid), "{name} has died, {}:\n{}", ending(pid), process.stderr());
        }
    }

    pub fn signal(&self, index: usize, with: Signal) {
        signal(self.members[index].process.pid(), with);
    }

    pub fn kill_and_restart(&mut self, index: usize) {
        self.assert_alive();
        self.signal(index, Signal::SIGKILL);
        self.members[index].process.finish();
        self.members[index] = self.spawn(index);
    }

    /// Waits until each client has recorded something new.
    fn wait_for_service(&self) {
        for (index, (name, ..)) in CAST.iter().enumerate().take(self.members.len()) {
            let before = journal::last(&self.journal(index));
            wait_until(&format!("{name} to be served"), || {
                self.assert_alive();
                journal::last(&self.journal(index)) != before
            });
        }
    }

    /// Sees that service has returned, closes the publishers, and lets the subscribers read all.
    pub fn finish(&mut self) {
        self.wait_for_service();
        let members = self.members.iter_mut().zip(CAST);
        let (publishers, subscribers): (Vec<_>, Vec<_>) =
            members.partition(|(_, (.., job))| job.is_publisher());
        for (publisher, _) in publishers {
            publisher.input = None;
            publisher.process.finish().success();
        }
        Runtime::new().unwrap().block_on(async {
            let client = Client::new(&self.addresses[Route::Discovery as usize]).unwrap();
            let builder = client.publisher(STREAM).origin(&END.source.to_string());
            let publisher = builder.timeout(PATIENCE).connect().await.unwrap();
            publisher.publish(END.topic(), &END.payload()).await.unwrap();
            publisher.close().await.unwrap();
        });
        for (subscriber, (.., job)) in subscribers {
            if let Job::QSubscriber = job {
                // The last message is no row, so it cannot know the end.
                signal(subscriber.process.pid(), Signal::SIGKILL);
                subscriber.process.finish();
            } else {
                subscriber.process.finish().success();
            }
        }
    }

    /// Checks every journal, and prints what each held. Returns the stream's history.
    pub fn check(&self) -> Result<Log, Violation> {
        let log = Log::from_reference(journal::read(&self.journal(REFERENCE)))?;
        for (index, (name, _, job)) in CAST.into_iter().enumerate().take(self.members.len()) {
            let entries = journal::read(&self.journal(index));
            let acknowledged = |count| format!("{count:>9}  acknowledged to {name}");
            let summary = match job {
                Job::Plain | Job::QFeed => log.check_publisher(entries, None).map(acknowledged),
                Job::Twin(twin) => log.check_publisher(entries, Some(twin)).map(acknowledged),
                Job::Snapshots => log.check_snapshots(entries).map(|it| format!("{it:>9}  {name}")),
                Job::QSubscriber => {
                    log.check_rows(entries).map(|it| format!("{it:>9}  seen by {name}"))
                }
                Job::Subscriber { filtered, .. } => log
                    .check_subscriber(entries, filtered)
                    .map(|(seen, gaps)| format!("{seen:>9}  seen by {name}, with {gaps} gaps")),
            };
            println!("{}", summary.map_err(|violation| format!("{name}: {violation}"))?);
        }
        Ok(log)
    }
}

/// How a child that has not been reaped ended.
fn ending(pid: u32) -> String {
    format!("{:?}", waitpid(Pid::from_raw(pid as i32), Some(WaitPidFlag::WNOHANG)))
}
