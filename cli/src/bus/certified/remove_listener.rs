//! `tpo bus ledger --remove-listener` removes a listener from a stopped sender's ledger.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tp_client::Timestamp;
use tp_client::bus::StateMachine;
use tp_client::bus::certified::{Ledger, SenderState};
use tp_log::ledger::Owner;
use tp_log::{Directory, LogError, Now};
use tp_proto::bus::participant::{Participant, Role};

use super::reporter::list;
use crate::failure::{Usage, note};
use crate::log::owner::become_owner;
use crate::render::counted;

/// Runs the sender's state machine without a daemon, so that it also deletes the segments that no
/// other listener needs.
pub fn remove_listener(path: &Path, owner: Owner, listener: &str) -> anyhow::Result<()> {
    let shown = path.display();
    if !owner.is_sender {
        bail!(Usage(format!("{shown} is the ledger of {owner}; give the sender's ledger")));
    }
    let mut directory = Directory::new(path);
    let _lock = directory.lock().map_err(|error| match error {
        LogError::Locked(_) => anyhow!("{shown} is in use by {owner}; stop that, and try again"),
        error => error.into(),
    })?;
    become_owner(path, &format!("bus ledger --remove-listener {listener}"))?;

    let participant = Participant::new(Role::Sender, &owner.name)?;
    let now = Now { wall: Timestamp::now(), uptime: Duration::ZERO };
    let ids = [fastrand::u64(..), fastrand::u64(..)];
    let (ledger, mut disk) = Ledger::open(directory, owner, u64::MAX, ids, now)?;
    let mut sending = SenderState::new(participant, ledger, fastrand::u64(..), now);
    // The sender's next run reports these expiries again.
    while let Some(Ok(_)) = sending.poll_notice() {}

    let debts = sending.debts();
    let Some(debt) = debts.iter().find(|debt| debt.listener == listener) else {
        let known = list(debts.into_iter().map(|debt| debt.listener));
        let known = if known.is_empty() { "none" } else { &known };
        bail!("{shown} has no listener named {listener:?}; it has {known}");
    };
    sending.remove_listener(listener)?;
    let ticket = sending.begin_flush();
    sending.close();
    while let Some(job) = sending.poll_job(now) {
        sending.handle_outcome(disk.run(job), now);
    }
    sending.poll_flush(ticket).context("the removal was not synced; try again")??;
    note(format_args!("removed {listener}, which was owed {}", counted(debt.messages, "message")));
    Ok(())
}
