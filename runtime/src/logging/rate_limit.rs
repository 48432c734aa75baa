//! Rate-limits repeated log lines, so that a recurring fault does not flood the log.
//!
//! Lines are of one kind if they come from one place in the code, about one stream and one
//! client. Only a few of a kind are written each minute, and the next one written counts those
//! suppressed. Debug and trace lines were asked for, so all of them pass, as do lines that record a
//! deletion.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tp_log::AUDIT_EVENT;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Id, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use super::Format;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u64 = 10;

/// Past this many kinds of line, subscribers are no longer told apart, and past the second limit,
/// kinds that are not recent are forgotten along with their counts.
const MAX_DETAILED_KINDS: usize = 256;
const MAX_KINDS: usize = 16_384;

/// A log format that applies the rate limit before it calls another format.
pub(super) struct RateLimited<F> {
    inner: F,
    style: Format,
    limiter: Mutex<RateLimiter<(Identifier, Option<Id>)>>,
}

impl<F> RateLimited<F> {
    pub fn new(inner: F, style: Format) -> Self {
        let limiter = Mutex::new(RateLimiter { kinds: HashMap::new(), swept: Instant::now() });
        Self { inner, style, limiter }
    }
}

impl<S, N, F> FormatEvent<S, N> for RateLimited<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
    F: FormatEvent<S, N>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if *event.metadata().level() > Level::INFO || event.metadata().name() == AUDIT_EVENT {
            return self.inner.format_event(context, out, event);
        }
        let mut subscriber = None;
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            match field.name() {
                "subscriber" => subscriber = Some(format!("{value:?}")),
                // Without any `[PID]`, since a script can start any number of clients.
                "client" => subscriber = format!("{value:?}").split('[').next().map(str::to_owned),
                _ => {}
            }
        });
        let source = (event.metadata().callsite(), context.lookup_current().map(|span| span.id()));
        let mut limiter = self.limiter.lock().unwrap_or_else(PoisonError::into_inner);
        match limiter.admit(source, subscriber, Instant::now()) {
            None => Ok(()),
            Some(0) => self.inner.format_event(context, out, event),
            Some(suppressed) => {
                let mut line = String::new();
                self.inner.format_event(context, Writer::new(&mut line), event)?;
                match (self.style, line.trim_end().strip_suffix('}')) {
                    (Format::Json, Some(open)) => {
                        writeln!(out, "{open},\"suppressed\":{suppressed}}}")
                    }
                    _ => writeln!(out, "{} suppressed={suppressed}", line.trim_end()),
                }
            }
        }
    }
}

struct RateLimiter<K> {
    /// When each kind's period began, and how many lines it has had in it.
    kinds: HashMap<(K, Option<String>), (Instant, u64)>,
    swept: Instant,
}

impl<K: Hash + Eq> RateLimiter<K> {
    /// Returns `None` to suppress a line, or else how many like it have been suppressed.
    fn admit(&mut self, source: K, detail: Option<String>, now: Instant) -> Option<u64> {
        if self.kinds.len() >= MAX_DETAILED_KINDS && now - self.swept >= PERIOD {
            self.swept = now;
            let is_full = self.kinds.len() >= MAX_KINDS;
            self.kinds.retain(|(_, detail), (began, _)| {
                now - *began < 2 * PERIOD || (detail.is_none() && !is_full)
            });
        }
        let mut kind = (source, detail);
        if self.kinds.len() >= MAX_DETAILED_KINDS && !self.kinds.contains_key(&kind) {
            kind.1 = None;
        }
        let (began, lines) = self.kinds.entry(kind).or_insert((now, 0));
        if now - *began >= PERIOD {
            *began = now;
            return Some(std::mem::replace(lines, 1).saturating_sub(LINES_PER_PERIOD));
        }
        *lines += 1;
        (*lines <= LINES_PER_PERIOD).then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_counted_and_does_not_hide_another_subscriber_or_another_fault() {
        let now = Instant::now();
        let mut limiter = RateLimiter { kinds: HashMap::new(), swept: now };
        let mut admit = |source, name: &str, now| limiter.admit(source, Some(name.to_owned()), now);
        assert_eq!((0..1000).filter_map(|_| admit(1, "a", now)).count(), 10);
        assert_eq!((admit(1, "b", now), admit(2, "a", now)), (Some(0), Some(0)));
        assert_eq!(admit(1, "a", now + PERIOD), Some(990));
        let churn = (0..100_000).filter_map(|name| admit(1, &name.to_string(), now + PERIOD));
        assert!(churn.count() <= MAX_DETAILED_KINDS + 10);
    }
}
