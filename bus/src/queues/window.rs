//! Works out how many messages a member may be sent ahead, from how quickly it takes them.

use std::time::Duration;

/// A member is sent about this much work ahead. That is also all that it can strand by leaving.
const AHEAD: Duration = Duration::from_millis(25);

pub(super) const MAX_WINDOW: u64 = 16_384;

pub(super) struct Window {
    pub size: u64,
    /// When the member began on the messages that it has not yet finished.
    began: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: 1, began: Duration::ZERO }
    }
}

impl Window {
    /// A member that had nothing to do has been sent something.
    pub fn handle_busy(&mut self, now: Duration) {
        self.began = now;
    }

    /// The window shrinks at once, but only doubles, in case these messages were unusually easy.
    pub fn handle_finished(&mut self, count: u64, now: Duration) {
        let spent = now.saturating_sub(std::mem::replace(&mut self.began, now));
        let fits = u128::from(count) * AHEAD.as_micros() / spent.as_micros().max(1);
        self.size = (fits.min(MAX_WINDOW.into()) as u64).clamp(1, 2 * self.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_at_the_work_of_a_moment_and_shuts_after_one_long_job() {
        let (mut window, mut now) = (Window::default(), Duration::ZERO);
        let mut work = |each: Duration| {
            now += each * window.size as u32;
            window.handle_finished(window.size, now);
            window.size
        };
        assert_eq!([(); 6].map(|()| work(Duration::from_millis(1))), [2, 4, 8, 16, 25, 25]);
        assert_eq!(work(Duration::from_secs(1)), 1);
        assert_eq!((0..20).map(|_| work(Duration::ZERO)).last(), Some(MAX_WINDOW));
    }
}
