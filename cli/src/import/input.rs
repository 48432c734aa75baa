//! Opens and reads the file or pipe that `tpo import` imports, and tracks the progress through it.

use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, IsTerminal, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{anyhow, bail};
use nix::poll::{PollFd, PollFlags, poll};
use tp_table::import::{Decompressed, Error, Options, TableFile};

use super::growing::{self, LastLine};
use crate::failure::{Usage, note};
use crate::progress::Progress;

const IDLE_MILLIS: u8 = 100;

#[derive(Clone)]
pub struct Input {
    /// Its name in error messages.
    pub name: String,
    path: PathBuf,
    file: Arc<File>,
    metadata: Metadata,
    /// What it had when it was opened, which is all that is read. This is `None` for a pipe or
    /// standard input, which cannot be read twice.
    pub size: Option<u64>,
}

impl Input {
    pub fn open_all<'a>(paths: impl Iterator<Item = &'a Path>) -> anyhow::Result<Vec<Self>> {
        let mut inputs = Vec::<Self>::new();
        for path in paths {
            let input = Self::open(path)?;
            if let Some(other) = inputs.iter().find(|it| it.is(&input.metadata)) {
                bail!(Usage(format!(
                    "{} and {} are the same file; name it once",
                    other.name, input.name
                )));
            }
            inputs.push(input);
        }
        Ok(inputs)
    }

    fn open(path: &Path) -> anyhow::Result<Self> {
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
            bail!(Usage(format!("{name} is a directory; name the files in it")));
        }
        let size = (metadata.is_file() && !is_stdin).then_some(metadata.len());
        Ok(Self { name, path: path.into(), file: Arc::new(file), metadata, size })
    }

    /// Its name, without its folder.
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// A file that cannot be read is reported when it is.
    pub fn last_line(&self) -> LastLine {
        self.size
            .and_then(|size| growing::last_line(&self.file, size).ok())
            .unwrap_or(LastLine::Terminated)
    }

    /// Opens the table, rewinding a file first. Tables opened earlier share the file offset, and
    /// must not be read any further.
    pub fn begin(
        &self,
        options: &Options,
        progress: Option<Progress>,
    ) -> anyhow::Result<TableFile> {
        let table = self
            .rewind(progress, false)
            .and_then(|(reader, file)| TableFile::open_file(reader, file, options));
        table.map_err(|error| self.explain(error))
    }

    /// Its bytes, rewinding a file first.
    pub fn decompress(&self) -> anyhow::Result<Decompressed> {
        let bytes = self
            .rewind(None, true)
            .and_then(|(reader, file)| Decompressed::open(Box::new(reader), file));
        bytes.map_err(|error| self.explain(error))
    }

    /// Also returns the file, if it can be read in any order.
    fn rewind(
        &self,
        progress: Option<Progress>,
        waits: bool,
    ) -> Result<(Reader, Option<File>), Error> {
        self.size.map_or(Ok(()), |_| (&*self.file).rewind()).map_err(Error::Read)?;
        let file = self
            .metadata
            .is_file()
            .then(|| self.file.try_clone())
            .transpose()
            .map_err(Error::Read)?;
        Ok((Reader { input: self.clone(), read_bytes: 0, progress, was_idle: false, waits }, file))
    }

    /// How much of a file has been read, from 0 to 1.
    pub fn share_read(&self) -> Option<f64> {
        let size = self.size? as f64;
        Some(((&*self.file).stream_position().ok()? as f64 / size).min(1.0))
    }

    pub fn is(&self, other: &Metadata) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (other.dev(), other.ino())
    }

    pub fn warn(&self, text: impl Display) {
        note(format_args!("tpo: note: {}: {text}", self.name));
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
    read_bytes: u64,
    progress: Option<Progress>,
    was_idle: bool,
    waits: bool,
}

impl Read for Reader {
    /// Unless it `waits`, an empty pipe returns `WouldBlock` at once, so that the rows already read
    /// are not held back.
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Input { file, size, .. } = &self.input;
        if size.is_none() && !self.waits {
            let wait = if self.was_idle { IDLE_MILLIS } else { 0 };
            self.was_idle = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], wait)? == 0;
            if self.was_idle {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
        let length = (&**file).take(size.map_or(u64::MAX, |it| it - self.read_bytes)).read(out)?;
        self.read_bytes += length as u64;
        if let Some(progress) = &self.progress {
            progress.update(self.read_bytes, *size);
        }
        Ok(length)
    }
}
