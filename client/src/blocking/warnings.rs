//! Hands the client's warnings to a program that does not use `tracing`.

use std::io::{self, Write};
use std::sync::Arc;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Each write is one whole line.
struct Lines<F>(F);

impl<F: Fn(&str)> Write for &Lines<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0(String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Has `sink` called with each warning, on whichever thread makes it. Only the first call counts.
pub fn send_warnings_to(sink: impl Fn(&str) + Send + Sync + 'static) {
    let lines = tracing_subscriber::fmt::layer().with_writer(Arc::new(Lines(sink)));
    let lines = lines.without_time().with_level(false).with_target(false).with_ansi(false);
    let warnings = Targets::new().with_target("tp_client", LevelFilter::WARN);
    let _ = tracing_subscriber::registry().with(lines).with(warnings).try_init();
}
