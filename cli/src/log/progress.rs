//! A progress bar on standard error, for work that turns out to be long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);

/// Draws only on a terminal, and clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    began: Instant,
}

impl Progress {
    pub fn new(doing: &'static str) -> Self {
        let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::hidden().with_style(style).with_message(doing);
        Self { bar: bar.with_finish(ProgressFinish::AndClear), began: Instant::now() }
    }

    pub fn update(&self, done_bytes: u64, total_bytes: u64) {
        if self.began.elapsed() < DELAY {
            return;
        }
        if self.bar.length().is_none() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.update(|state| {
            state.set_len(total_bytes);
            state.set_pos(done_bytes);
        });
    }

    /// Writes a line to standard error, above the bar.
    pub fn note(&self, message: impl std::fmt::Display) {
        self.bar.suspend(|| crate::failure::note(message));
    }
}
