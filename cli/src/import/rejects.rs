//! Writes the `--rejects` file. It holds the header and the bad rows as they were written, so that
//! they can be fixed and imported.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};

use super::input::Input;
use crate::failure::Usage;

/// All the files of an import share one.
#[derive(Clone)]
pub struct Rejects {
    pub path: Arc<Path>,
    state: Arc<Mutex<State>>,
}

struct State {
    file: File,
    /// The file is UTF-8. A byte-order mark keeps it so if it is imported with the same `--encoding`.
    needs_bom: bool,
    /// The header that was written last.
    header: Vec<u8>,
}

impl Rejects {
    pub fn create<'a>(
        path: &Path,
        mut inputs: impl Iterator<Item = &'a Input>,
        needs_bom: bool,
    ) -> anyhow::Result<Self> {
        if path.metadata().is_ok_and(|metadata| inputs.any(|it| it.is(&metadata))) {
            bail!(Usage::new("--rejects names a file that is imported; name another"));
        }
        let file = File::create(path)
            .map_err(|error| Usage(format!("cannot create {}: {error}", path.display())))?;
        let state = State { file, needs_bom, header: Vec::new() };
        Ok(Self { path: path.into(), state: Arc::new(Mutex::new(state)) })
    }

    pub fn write(&self, header: &[u8], row: &[u8]) -> anyhow::Result<()> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text =
            Vec::from(if std::mem::take(&mut state.needs_bom) { "\u{feff}" } else { "" });
        if !header.is_empty() && state.header != header {
            state.header = header.into();
            text.extend([header, b"\n"].concat());
        }
        text.extend([row, b"\n"].concat());
        // A bare I/O error would be mistaken for a closed standard output.
        let written = state.file.write_all(&text).map_err(anyhow::Error::msg);
        written.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}
