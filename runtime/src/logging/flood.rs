//! Keeping a fault that repeats from flooding the log.
//!
//! Lines are alike if they come from one place in the code, about one stream and one subscriber.
//! Only a few that are alike are written in a minute, and the next to be written counts the rest.
//! Lines below the info level were asked for, and all pass. So do those that record a deletion.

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

/// Wraps a format.
pub(super) struct Damped<F> {
    inner: F,
    style: Format,
    damper: Mutex<Damper<(Identifier, Option<Id>)>>,
}

impl<F> Damped<F> {
    pub fn new(inner: F, style: Format) -> Self {
        Self {
            inner,
            style,
            damper: Mutex::new(Damper { kinds: HashMap::new(), swept: Instant::now() }),
        }
    }
}

impl<S, N, F> FormatEvent<S, N> for Damped<F>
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
            if field.name() == "subscriber" {
                subscriber = Some(format!("{value:?}"));
            }
        });
        let source = (event.metadata().callsite(), context.lookup_current().map(|span| span.id()));
        let mut damper = self.damper.lock().unwrap_or_else(PoisonError::into_inner);
        match damper.admit(source, subscriber, Instant::now()) {
            None => Ok(()),
            Some(0) => self.inner.format_event(context, out, event),
            Some(left_out) => {
                let mut line = String::new();
                self.inner.format_event(context, Writer::new(&mut line), event)?;
                match (self.style, line.trim_end().strip_suffix('}')) {
                    (Format::Json, Some(open)) => {
                        writeln!(out, "{open},\"suppressed\":{left_out}}}")
                    }
                    _ => writeln!(out, "{} suppressed={left_out}", line.trim_end()),
                }
            }
        }
    }
}

struct Damper<K> {
    /// When each kind's period began, and how many lines it has had in it.
    kinds: HashMap<(K, Option<String>), (Instant, u64)>,
    swept: Instant,
}

impl<K: Hash + Eq> Damper<K> {
    /// Gives `None` for a line that is to be left out, or else how many like it have been.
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
        let mut damper = Damper { kinds: HashMap::new(), swept: now };
        let mut admit = |source, name: &str, now| damper.admit(source, Some(name.to_owned()), now);
        assert_eq!((0..1000).filter_map(|_| admit(1, "a", now)).count(), 10);
        assert_eq!((admit(1, "b", now), admit(2, "a", now)), (Some(0), Some(0)));
        assert_eq!(admit(1, "a", now + PERIOD), Some(990));
        let churn = (0..100_000).filter_map(|name| admit(1, &name.to_string(), now + PERIOD));
        assert!(churn.count() <= MAX_DETAILED_KINDS + 10);
    }
}
