//! Opens and reads the file or pipe that `tpo import` imports, and tracks the progress through it.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{anyhow, bail};
use nix::poll::{PollFd, PollFlags, poll};
use tp_table::{Error, Options, TableFile};

use crate::failure::Usage;
use crate::progress::Progress;

const IDLE_MILLIS: u8 = 100;

#[derive(Clone)]
pub struct Input {
    /// Its name in error messages.
    pub name: String,
    file: Arc<File>,
    /// This is `None` for a pipe or standard input, which cannot be read twice.
    pub size: Option<u64>,
    read_bytes: Arc<AtomicU64>,
}

impl Input {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        if is_stdin && io::stdin().is_terminal() {
            bail!(Usage::new("name the file to import, or pipe a table in"));
        }
        let (name, file) = match is_stdin {
            true => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            false => (path.display().to_string(), File::open(path)),
        };
        let opened = file.and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) =
            opened.map_err(|error| Usage(format!("cannot open {name}: {error}")))?;
        if metadata.is_dir() {
            bail!(Usage(format!("{name} is a directory; import its files one at a time")));
        }
        let size = (metadata.is_file() && !is_stdin).then_some(metadata.len());
        Ok(Self { name, file: Arc::new(file), size, read_bytes: Arc::default() })
    }

    /// Opens the table, rewinding a file first. Tables opened earlier share the file offset, and
    /// must not be read any further.
    pub fn begin(
        &self,
        options: &Options,
        progress: Option<Progress>,
    ) -> anyhow::Result<TableFile> {
        self.rewind().map_err(|error| self.explain(Error::Read(error)))?;
        let reader = Reader { input: self.clone(), progress, was_idle: false, waits: false };
        TableFile::open(reader, options).map_err(|error| self.explain(error))
    }

    /// Its bytes as they are, rewinding a file first.
    pub fn bytes(&self) -> io::Result<impl Read + Send + use<>> {
        self.rewind()?;
        Ok(Reader { input: self.clone(), progress: None, was_idle: false, waits: true })
    }

    fn rewind(&self) -> io::Result<()> {
        self.read_bytes.store(0, Relaxed);
        self.size.map_or(Ok(()), |_| (&*self.file).rewind())
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Relaxed)
    }

    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let own = self.file.metadata().map(identity);
        own.is_ok_and(|own| path.metadata().is_ok_and(|other| identity(other) == own))
    }

    pub fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::Usage(_) => Usage(format!("{}: {error}", self.name)).into(),
            _ => anyhow!("{}: {error}", self.name),
        }
    }
}

struct Reader {
    input: Input,
    progress: Option<Progress>,
    was_idle: bool,
    waits: bool,
}

impl Read for Reader {
    /// Unless it `waits`, an empty pipe returns `WouldBlock` at once, so that the rows already read
    /// are not held back.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Input { file, size, read_bytes, .. } = &self.input;
        if size.is_none() && !self.waits {
            let wait = if self.was_idle { IDLE_MILLIS } else { 0 };
            self.was_idle = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], wait)? == 0;
            if self.was_idle {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
        let length = (&**file).read(out)?;
        let before = read_bytes.fetch_add(length as u64, Relaxed);
        if let Some(progress) = &self.progress {
            progress.update(before + length as u64, *size);
        }
        Ok(length)
    }
}
