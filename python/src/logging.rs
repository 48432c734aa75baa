//! Forwards the client's warnings to Python's `logging`, under the name `tpo`.
//!
//! The runtime's threads never touch Python. So their warnings wait in a queue, which a caller's
//! thread empties whenever it has to wait.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::shutdown::in_python;

/// Later warnings are dropped until some have been taken.
const MAX_WAITING: usize = 64;

static WAITING: OnceLock<Mutex<Receiver<String>>> = OnceLock::new();

/// Each write is one whole line.
struct Queue(SyncSender<String>);

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() {
    WAITING.get_or_init(|| {
        let (sender, receiver) = sync_channel(MAX_WAITING);
        let lines = tracing_subscriber::fmt::layer().with_writer(move || Queue(sender.clone()));
        let lines = lines.without_time().with_level(false).with_target(false).with_ansi(false);
        let warnings = Targets::new().with_target("tp_client", LevelFilter::WARN);
        tracing_subscriber::registry().with(lines).with(warnings).init();
        Mutex::new(receiver)
    });
}

/// Logs the warnings that are waiting.
pub fn forward(py: Python<'_>) -> PyResult<()> {
    while let Some(line) = WAITING.get().and_then(|it| it.lock().ok()?.try_recv().ok()) {
        in_python(py, || {
            let logger = py.import("logging")?.call_method1("getLogger", ("tpo",))?;
            logger.call_method1("warning", ("%s", line))
        })?;
    }
    Ok(())
}
