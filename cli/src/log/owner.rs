//! Switches the process to the user who owns a log directory, so that the files which a command
//! writes there stay usable by that user.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, bail};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, User, geteuid, setgid, setgroups, setuid};

/// Switches to the log's owner permanently. Only root can do that, so any other user is told to run
/// `tpo COMMAND` as the owner.
pub fn become_owner(path: &Path, command: &str) -> anyhow::Result<()> {
    let shown = path.display();
    let directory = fs::metadata(path).with_context(|| format!("cannot open {shown}"))?;
    // New files get the directory's permissions, so that its group can still replay from them.
    umask(Mode::from_bits_truncate(!directory.mode() & 0o077));

    // The node may write to a root-owned directory through its group, so check the files too.
    let files = super::entries(path).filter_map(|file| fs::symlink_metadata(file).ok());
    let owned = std::iter::once(directory.clone()).chain(files).find(|it| it.uid() != 0);
    let owned = owned.unwrap_or(directory);
    let (uid, gid) = (Uid::from_raw(owned.uid()), Gid::from_raw(owned.gid()));
    if uid == geteuid() {
        return Ok(());
    }
    let user = User::from_uid(uid).ok().flatten();
    let name = user.as_ref().map_or_else(|| format!("'#{uid}'"), |user| user.name.clone());
    let advice = format!("{shown} belongs to {name}; run `sudo -u {name} tpo {command} {shown}`");
    if !geteuid().is_root() {
        bail!(advice);
    }
    let groups = [gid, user.map_or(gid, |user| user.gid)];
    setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(uid)).context(advice)
}
