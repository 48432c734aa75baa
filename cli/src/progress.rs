//! Draws a progress bar on standard error, once an operation has run for half a second.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);

/// Draws only on a terminal, and clears itself when the last clone is dropped.
#[derive(Clone)]
pub struct Progress {
    bar: ProgressBar,
    /// What is shown with a total, and without one.
    templates: [&'static str; 2],
    began: Arc<OnceLock<Instant>>,
    is_shown: Arc<OnceLock<()>>,
}

impl Progress {
    /// For work that is counted in bytes.
    pub fn new(doing: &'static str) -> Self {
        let templates = [
            "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
            "{msg} {bytes}, {bytes_per_sec}",
        ];
        let bar = ProgressBar::hidden().with_message(doing).with_finish(ProgressFinish::AndClear);
        Self { bar, templates, began: Arc::default(), is_shown: Arc::default() }
    }

    pub fn of_rows(doing: &'static str) -> Self {
        let templates = [
            "{msg} {wide_bar} {human_pos} of {human_len} rows, {per_sec:.0}, {eta} left",
            "{msg} {human_pos} rows, {per_sec:.0}",
        ];
        Self { templates, ..Self::new(doing) }
    }

    pub fn update(&self, done: u64, total: impl Into<Option<u64>>) {
        let total = total.into();
        let began = self.began.get_or_init(|| {
            self.bar.reset_elapsed();
            Instant::now()
        });
        if began.elapsed() < DELAY {
            return;
        }
        self.is_shown.get_or_init(|| {
            let style = ProgressStyle::with_template(self.templates[usize::from(total.is_none())]);
            self.bar.set_style(style.expect("the templates are valid"));
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        });
        self.bar.update(|state| {
            state.set_len(total.unwrap_or(0));
            state.set_pos(done);
        });
    }

    /// Writes a line to standard error, above the bar.
    pub fn note(&self, message: impl std::fmt::Display) {
        self.suspend(|| crate::failure::note(message));
    }

    /// Hides the bar while `print` runs.
    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
