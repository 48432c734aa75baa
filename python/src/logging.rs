//! Forwards the client's warnings to Python's `logging`, under the name `tpo`.
//!
//! The runtime's threads never touch Python. So their warnings wait in a queue, which a caller's
//! thread empties whenever it has to wait.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, OnceLock};

use pyo3::prelude::*;
use tp_client::blocking::send_warnings_to;

use crate::shutdown::in_python;

/// Later warnings are dropped until some have been taken.
const MAX_WAITING: usize = 64;

static WAITING: OnceLock<Mutex<Receiver<String>>> = OnceLock::new();

pub fn start() {
    WAITING.get_or_init(|| {
        let (sender, receiver) = sync_channel(MAX_WAITING);
        send_warnings_to(move |line| _ = sender.try_send(line.into()));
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
