//! The public types that report on certified delivery (registrations, expired messages and each
//! listener's backlog), and the bounded queue of a sender's notices.

use std::collections::VecDeque;
use std::fmt;

/// Past this many, an expiry is merged into an earlier one, and any other notice is only logged.
const MAX_NOTICES: usize = 4096;

/// Something that has happened to a [`Sender`](super::Sender).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// This listener has seen a message and registered.
    #[non_exhaustive]
    Registered {
        /// Its certified name.
        listener: String,
    },
    /// A listener did not confirm some messages in time. It may have had them all the same.
    Expired(Expired),
    /// Publishing waits for this listener, since the ledger is at its limit.
    #[non_exhaustive]
    HeldUp {
        /// Its certified name.
        listener: String,
    },
    /// Another sender that is running has the same name.
    NameInUse,
}

/// Messages whose time limit has passed, and which will not be sent to a listener again. Whether
/// they matched its filters is not known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expired {
    /// The certified name of their sender.
    pub sender: String,
    /// The listener that had not confirmed them.
    pub listener: String,
    /// The number of the first.
    pub first: u64,
    /// The number of the last.
    pub last: u64,
    /// How many expired. That is every number from the first to the last, unless thousands of
    /// notices went unread and were merged.
    pub count: u64,
}

/// One listener's backlog, which is the messages that it has yet to confirm.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Debt {
    /// Its certified name.
    pub listener: String,
    /// The first number that it has not confirmed.
    pub next: u64,
    /// How many messages it has yet to confirm. Those that have expired do not count.
    pub messages: u64,
    /// Whether it has been heard in the last few seconds.
    pub is_present: bool,
}

impl Expired {
    pub(super) fn new(sender: &str, listener: &str, first: u64, end: u64) -> Self {
        let (sender, listener) = (sender.to_owned(), listener.to_owned());
        Self { sender, listener, first, last: end - 1, count: end - first }
    }
}

impl fmt::Display for Expired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sender, listener, first, last, count } = self;
        match count {
            1 => write!(f, "message {first}")?,
            _ if last - first == count - 1 => write!(f, "messages {first} to {last}")?,
            _ => write!(f, "{count} of messages {first} to {last}")?,
        }
        write!(f, " from {sender} passed the time limit before {listener} confirmed")
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registered { listener } => write!(f, "listener {listener} has registered"),
            Self::Expired(expired) => expired.fmt(f),
            Self::HeldUp { listener } => write!(
                f,
                "the ledger is at its limit, and waits for listener {listener}; if that is not \
                 running, start it or remove it, and otherwise raise the limit"
            ),
            Self::NameInUse => f.write_str("another running sender has this name; rename one"),
        }
    }
}

/// The notices that a sender's program has yet to take.
#[derive(Default)]
pub(super) struct Notices(VecDeque<Notice>);

impl Notices {
    pub fn push(&mut self, notice: Notice) {
        let is_full = self.0.len() >= MAX_NOTICES;
        let Notice::Expired(new) = notice else {
            match is_full {
                true => tracing::warn!("{notice}"),
                false => self.0.push_back(notice),
            }
            return;
        };
        let latest = self.0.iter_mut().rev().find_map(|it| match it {
            Notice::Expired(it) if it.listener == new.listener => Some(it),
            _ => None,
        });
        match latest {
            Some(it) if is_full || it.last + 1 == new.first => {
                (it.first, it.last) = (it.first.min(new.first), it.last.max(new.last));
                it.count += new.count;
            }
            _ => self.0.push_back(Notice::Expired(new)),
        }
    }

    pub fn pop(&mut self) -> Option<Notice> {
        self.0.pop_front()
    }
}

/// Logs any expiry that the program did not read.
impl Drop for Notices {
    fn drop(&mut self) {
        let expiries = self.0.iter().filter(|it| matches!(it, Notice::Expired(_)));
        expiries.for_each(|notice| tracing::warn!("{notice}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expiries_that_go_unread_are_merged_and_all_counted() {
        let mut notices = Notices::default();
        for first in (1..20_000).step_by(2) {
            notices.push(Notice::Expired(Expired::new("s", "l", first, first + 1)));
        }
        let count = |it| if let Notice::Expired(it) = it { it.count } else { 0 };
        let counts: Vec<_> = std::iter::from_fn(|| notices.pop()).map(count).collect();
        assert_eq!((counts.len(), counts.iter().sum()), (MAX_NOTICES, 10_000));
    }
}
