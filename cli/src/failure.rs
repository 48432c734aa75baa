//! Turns a command's error into a message on standard error and an exit status.
//!
//! Commands write with `writeln!` and return its error, since `println!` panics on a closed pipe.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use tp_client::ErrorKind;
use tp_discovery::ResolveError;

/// Bad usage or configuration, which exits with 2 rather than 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Usage {
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }
}

/// Writes a line for the user to standard error, if that is still open.
pub fn note(message: impl Display) {
    let _ = tp_runtime::logging::Stderr.write_all(format!("{message}\n").as_bytes());
}

/// Prints the error, and returns the exit status.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if is_closed_output(error) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("tpo: {error:#}"));
    if is_usage(error) { ExitCode::from(2) } else { ExitCode::FAILURE }
}

/// Only a bare I/O error counts. A broken pipe inside another error is a lost connection, and
/// ignoring that would report success for messages that were never stored.
fn is_closed_output(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn is_usage(error: &anyhow::Error) -> bool {
    let is_bad_address = |cause: &(dyn Error + 'static)| {
        matches!(cause.downcast_ref(), Some(ResolveError::BadAddress { .. }))
    };
    error.is::<Usage>() || error.chain().any(is_bad_address)
}

/// Turns an invalid argument into a [`Usage`] error, which exits with 2.
pub fn classify(error: tp_client::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Invalid => Usage::new(error).into(),
        _ => error.into(),
    }
}

/// Fails a subscriber that has reported `losses`, even if its output closed, which is no error.
pub fn check_lossless(
    printed: anyhow::Result<()>,
    is_lossless: bool,
    losses: &str,
) -> anyhow::Result<()> {
    if !is_lossless && printed.as_ref().err().is_none_or(|error| error.is::<io::Error>()) {
        anyhow::bail!("messages may have been missed: see the {losses} above");
    }
    printed
}
