//! The log lines of a supervisor and its children, which share one standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// Sends this process's log lines to standard error, filtered by `RUST_LOG` or else by `default`.
pub fn init(default: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        // Otherwise a closed standard error is reported to standard error, which panics.
        .log_internal_errors(false)
        .init();
}
