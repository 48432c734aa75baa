//! Sets up logging, as text or JSON, to the standard error that a node's processes share.

mod queue;
mod rate_limit;
mod stderr;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{IsTerminal, Write};
use std::str::FromStr;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format;

use self::rate_limit::RateLimited;
pub(crate) use self::stderr::count_dropped_by_child;
pub use self::stderr::{Stderr, dropped_lines, flush};

/// The environment variable that holds the [`Format`].
pub const FORMAT_VARIABLE: &str = "TPO_LOG_FORMAT";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    /// One object a line.
    Json,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |it: &Self| text.eq_ignore_ascii_case(&it.to_string());
        [Self::Text, Self::Json].into_iter().find(is_named).ok_or("write text or json")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Text { "text" } else { "json" })
    }
}

/// As [`init`], for a process that must never wait for standard error. Lines that it does not take
/// in time are dropped and counted. Call [`flush`] before the process ends.
pub fn init_server(style: Format) {
    init("info", style);
    if let Err(error) = stderr::start_thread() {
        tracing::warn!("cannot start a thread for the log, so a full pipe would block: {error}");
    }
    // The standard hook would block on a full pipe, and so turn a crash into a hang.
    std::panic::set_hook(Box::new(|panic| {
        let (thread, trace) = (std::thread::current(), Backtrace::capture());
        let mut report = format!("thread '{}' {panic}\n", thread.name().unwrap_or("<unnamed>"));
        if trace.status() == BacktraceStatus::Captured {
            report += &trace.to_string();
        }
        let _ = Stderr.write_all(report.as_bytes());
        flush();
    }));
}

/// Sends this process's log lines to standard error, filtered by `RUST_LOG` or else by `default`.
pub fn init(default: &str, style: Format) {
    // The NATS client's log is off, since the same facts come back in errors that are logged here.
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("{default},async_nats=off")));
    // The spans that say whose line it is must pass, whichever modules are asked for. A rule by
    // field in place of these names would also silence every line that has that field.
    let spans = ["supervisor", "worker", "bus"].map(|name| format!("[{name}]=error").parse());
    let filter = match filter.to_string().as_str() {
        "off" => filter,
        _ => spans.into_iter().flatten().fold(filter, EnvFilter::add_directive),
    };
    let builder = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| Stderr)
        .with_ansi(style == Format::Text && std::io::stderr().is_terminal())
        // Otherwise a closed standard error is reported to standard error, which panics.
        .log_internal_errors(false);
    let line = format().with_target(false);
    match style {
        Format::Text => builder.event_format(RateLimited::new(line, style)).init(),
        Format::Json => {
            let line = line.json().flatten_event(true).with_span_list(false);
            builder.json().event_format(RateLimited::new(line, style)).init();
        }
    }
}
