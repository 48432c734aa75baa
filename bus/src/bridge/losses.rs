//! Counts and reports the messages that a capture has missed. Each cause is reported at most once a
//! second, since a stream may capture those very reports.

use std::collections::BTreeMap;

use tp_proto::fields::Fields;

use crate::advisory::Advisory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Downtime,
    Network,
    Overflow,
    TooLarge,
    Misfit,
    Unconverted,
    Stream,
    Takeover,
}

impl Cause {
    /// The `cause` field of an advisory, and the phrase for the log.
    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::Downtime => ("downtime", "the daemon was down"),
            Self::Network => ("network", "the bus lost them"),
            Self::Overflow => ("overflow", "the stream did not take them in time"),
            Self::TooLarge => ("tooLarge", "they are over the stream's maxMessageSize"),
            Self::Misfit => ("misfit", "they do not fit their tables"),
            Self::Unconverted => ("unconverted", "they have no form as typed fields"),
            Self::Stream => ("stream", "the stream refused them, or did not acknowledge them"),
            Self::Takeover => ("takeover", "this node has only now taken over the stream"),
        }
    }
}

#[derive(Default)]
pub(super) struct Losses {
    pub places: u64,
    pub messages: u64,
    unreported: BTreeMap<Cause, Option<u64>>,
    /// Why the first misfit since the last report did not fit.
    pub misfit: Option<String>,
}

impl Losses {
    pub fn add(&mut self, cause: Cause, count: Option<u64>) {
        if count != Some(0) {
            self.places += 1;
            self.messages = self.messages.saturating_add(count.unwrap_or(0));
            let sum = self.unreported.entry(cause).or_insert(Some(0));
            *sum = sum.zip(count).and_then(|(sum, count)| sum.checked_add(count));
        }
    }

    /// Logs the losses that have not been reported yet, and returns their advisories.
    pub fn report(&mut self, stream: &str) -> Vec<Advisory> {
        if let Some(misfit) = self.misfit.take() {
            tracing::warn!(stream, "a captured message was refused: {misfit}");
        }
        let report = |(cause, lost): (Cause, Option<u64>)| {
            let (key, phrase) = cause.texts();
            match lost {
                Some(count) => {
                    tracing::warn!(stream, "capture has missed up to {count} messages: {phrase}");
                }
                None => tracing::warn!(stream, "capture may have missed messages: {phrase}"),
            }
            let fields = Fields::new().with("stream", stream).with("cause", key).with("lost", lost);
            Advisory::new(format!("ERROR.SYSTEM.DATALOSS.CAPTURE.{stream}"), fields)
        };
        std::mem::take(&mut self.unreported).into_iter().map(report).collect()
    }
}
