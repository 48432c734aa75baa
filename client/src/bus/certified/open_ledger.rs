//! Creates, locks and opens a certified ledger on a blocking thread, either in a directory or in
//! memory.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use tp_log::ledger::Owner;
use tp_log::{Directory, Memory, Now, Storage};
use tp_proto::bus::participant::{Participant, Role};

use super::Ledger;
use super::ledger::ledger_error;
use crate::bus::driver::DiskFn;
use crate::error::{random_id, runtime_gone};
use crate::{Error, Timestamp};

/// The ledger's uptime begins now.
pub(super) async fn open(
    path: Option<PathBuf>,
    participant: &Participant,
    limit_bytes: u64,
) -> Result<(Ledger, DiskFn), Error> {
    let owner =
        Owner { name: participant.name.clone(), is_sender: participant.role == Role::Sender };
    let opening = tokio::task::spawn_blocking(move || {
        let Some(path) = path else { return open_in(Memory::default(), (), owner, limit_bytes) };
        // It is made private. If that fails, the next call says why.
        let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let mut directory = Directory::new(path);
        directory.create().map_err(ledger_error)?;
        let lock = directory.lock().map_err(ledger_error)?;
        open_in(directory, lock, owner, limit_bytes)
    });
    opening.await.map_err(|_| runtime_gone())?
}

fn open_in<S: Storage<File: Send + Sync> + Clone + Send + 'static>(
    storage: S,
    lock: impl Send + 'static,
    owner: Owner,
    limit_bytes: u64,
) -> Result<(Ledger, DiskFn), Error> {
    let (ids, now) =
        ([random_id()?, random_id()?], Now { wall: Timestamp::now(), ..Now::default() });
    let (ledger, mut disk) = Ledger::open(storage, owner, limit_bytes, ids, now)?;
    let run = move |job| {
        let _held = &lock;
        disk.run(job)
    };
    Ok((ledger, Box::new(run)))
}
