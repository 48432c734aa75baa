//! Creates, extends and removes the files of the days' kdb+ logs, on a blocking thread.
//!
//! Their folder may hold a database, and the logs of the tickerplant that tpo has replaced. So each
//! log has a hidden sidecar file, and nothing without one is replaced or removed. Between
//! writes, the sidecar holds the log's length. A log that has outgrown that has another's records in it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown,
};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::libc::O_NOFOLLOW;
use tp_client::{Date, Timestamp};

const SIDECAR: &str = ".tpo";
const UNFINISHED: &str = ".tpo-new";

/// As kdb+tick names it, `sym2026.01.15`. An RDB takes all but the date for its database's path.
pub(super) fn path(prefix: &Path, day: Date) -> PathBuf {
    format!("{}{}", prefix.display(), day.to_string().replace('-', ".")).into()
}

fn hidden(log: &Path, suffix: &str) -> PathBuf {
    log.with_file_name(format!(".{}{suffix}", log.file_name().unwrap_or_default().display()))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Whatever changes a file changes this.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity([u64; 5]);

impl Identity {
    fn of(file: &File) -> io::Result<Self> {
        let it = file.metadata()?;
        let [seconds, nanos] = [it.ctime(), it.ctime_nsec()].map(i64::cast_unsigned);
        Ok(Self([it.dev(), it.ino(), it.len(), seconds, nanos]))
    }
}

/// An open log.
pub(super) struct Appender {
    /// It is away while a write is.
    file: Option<File>,
    path: PathBuf,
    is_new: bool,
}

impl Appender {
    /// Begins a log that takes its name once it is finished. Only its owner and `group` can read it.
    pub async fn begin(path: PathBuf, group: Option<u32>) -> Result<Self> {
        blocking(move || {
            if path.symlink_metadata().is_ok() && !hidden(&path, SIDECAR).exists() {
                bail!(
                    "{} is not tpo's; import it with `tpo import --format kdb` and move it away, or \
                     set another kdb.log",
                    path.display()
                );
            }
            set_aside_if_grown(&path).with_context(|| cannot_write(&path))?;
            let file = create(&path, group).with_context(|| cannot_write(&path))?;
            Ok(Self { file: Some(file), path, is_new: true })
        })
        .await
    }

    /// Opens a log to extend it, if it is just as it was left.
    pub async fn resume(path: PathBuf, identity: Identity) -> Option<Self> {
        let open = move || {
            let file = OpenOptions::new().append(true).open(&path)?;
            let is_same = Identity::of(&file)? == identity;
            ensure!(is_same);
            write_sidecar(&path, "")?;
            Ok(Self { file: Some(file), path, is_new: false })
        };
        blocking(open).await.ok()
    }

    /// Empties `bytes`.
    pub async fn append(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let (mut file, given) =
            (self.file.take().context("a write has failed")?, std::mem::take(bytes));
        let written = blocking(move || Ok(file.write_all(&given).map(|()| (file, given))?)).await;
        (file, *bytes) = written.with_context(|| cannot_write(&self.path))?;
        self.file = Some(file);
        bytes.clear();
        Ok(())
    }

    /// Closes it, which lets other hosts see what has been written.
    pub async fn finish(self) -> Result<Identity> {
        blocking(move || {
            if self.is_new {
                write_sidecar(&self.path, "")?;
                let renamed = fs::rename(hidden(&self.path, UNFINISHED), &self.path);
                renamed.with_context(|| cannot_write(&self.path))?;
            }
            let file = self.file.context("a write has failed")?;
            write_sidecar(&self.path, &file.metadata()?.len().to_string())?;
            Ok(Identity::of(&file)?)
        })
        .await
    }
}

fn write_sidecar(log: &Path, text: &str) -> Result<()> {
    let mut options = OpenOptions::new();
    let sidecar =
        options.write(true).truncate(true).custom_flags(O_NOFOLLOW).open(hidden(log, SIDECAR));
    sidecar.and_then(|mut it| it.write_all(text.as_bytes())).with_context(|| cannot_write(log))
}

fn has_grown(log: &Path) -> bool {
    let length =
        fs::read_to_string(hidden(log, SIDECAR)).ok().and_then(|it| it.parse::<u64>().ok());
    length.zip(log.metadata().ok()).is_some_and(|(length, file)| file.len() > length)
}

fn set_aside_if_grown(log: &Path) -> io::Result<()> {
    if has_grown(log) {
        let aside = format!("{}.found-{}", log.display(), Timestamp::now().as_nanos());
        tracing::warn!("another program has added to {}, so it is kept as {aside}", log.display());
        fs::rename(log, aside)?;
    }
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; see kdb.log in ems.yaml", path.display())
}

fn create(log: &Path, group: Option<u32>) -> io::Result<File> {
    let shared = |mode: u32| if group.is_some() { mode } else { mode & 0o700 };
    let missing = Vec::from_iter(log.ancestors().skip(1).take_while(|it| !it.exists()));
    for (depth, folder) in missing.into_iter().enumerate().rev() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        group.map_or(Ok(()), |_| chown(folder, None, group))?;
        // An RDB makes its database in the last, and the sticky bit keeps the logs from it.
        let mode = if depth == 0 { 0o1770 } else { 0o750 };
        fs::set_permissions(folder, Permissions::from_mode(shared(mode)))?;
    }
    let create = |suffix| {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(hidden(log, suffix))
    };
    if !hidden(log, SIDECAR).exists() {
        // A log that outlasted its sidecar in a power cut would be taken for a stranger's.
        create(SIDECAR)?.sync_all()?;
    }
    remove_if_there(&hidden(log, UNFINISHED))?;
    let file = create(UNFINISHED)?;
    group.map_or(Ok(()), |_| fchown(&file, None, group))?;
    file.set_permissions(Permissions::from_mode(shared(0o640))).map(|()| file)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) })
}

/// The days that have a sidecar.
pub(super) async fn list(prefix: PathBuf) -> Result<Vec<Date>> {
    blocking(move || {
        let Some(Ok(entries)) = prefix.parent().map(fs::read_dir) else { return Ok(Vec::new()) };
        let start = format!(".{}", prefix.file_name().unwrap_or_default().display());
        let day = |name: &str| {
            name.strip_prefix(&start)?.strip_suffix(SIDECAR)?.replace('.', "-").parse().ok()
        };
        Ok(entries.flatten().filter_map(|it| day(it.file_name().to_str()?)).collect())
    })
    .await
}

/// Given an identity, it leaves a log that has another.
pub(super) async fn remove(log: PathBuf, identity: Option<Identity>) -> Result<()> {
    blocking(move || {
        if identity.is_some() && identity != File::open(&log).and_then(|it| Identity::of(&it)).ok()
        {
            return Ok(());
        }
        let own = (!has_grown(&log)).then(|| log.clone());
        [Some(hidden(&log, UNFINISHED)), own, Some(hidden(&log, SIDECAR))]
            .iter()
            .flatten()
            .try_for_each(|it| remove_if_there(it).with_context(|| it.display().to_string()))
    })
    .await
}
