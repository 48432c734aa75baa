//! Maps the reply subjects of a Rendezvous session to the numbers of native inboxes, and back.
//!
//! A native program can reply only to a native inbox, and each connection has those. The session's
//! inbox `_INBOX.SESSION.7` is the connection's number 7. Any other reply subject is remembered.

use std::collections::VecDeque;

use tp_proto::bus::rendezvous::session_of;
use tp_proto::time::Timestamp;

/// How many reply subjects that are not numbered inboxes a session remembers.
const MAX_REMEMBERED: usize = 256;

/// The numbers from this one on stand for remembered subjects.
pub(super) const FIRST_REMEMBERED: u64 = 1 << 63;

pub(crate) struct Inboxes {
    pub session: String,
    remembered: VecDeque<Box<[u8]>>,
    forgotten: u64,
}

/// The session and the number of an inbox such as `_INBOX.0A000001.5F2C.7`.
pub(super) fn numbered_inbox(subject: &[u8]) -> Option<(&[u8], u64)> {
    let session = session_of(subject)?;
    let digits = str::from_utf8(&subject["_INBOX.".len() + session.len() + 1..]).ok()?;
    let number = digits.parse().ok().filter(|it| (1..FIRST_REMEMBERED).contains(it))?;
    (!digits.starts_with(['0', '+'])).then_some((session, number))
}

impl Inboxes {
    /// A session that reconnects keeps its inboxes. Counting from the time keeps a late reply to an
    /// earlier connection from being taken for one to another subject.
    pub fn new(session: String, now: Timestamp) -> Self {
        let forgotten = now.as_nanos().max(0).cast_unsigned();
        Self { session, remembered: VecDeque::new(), forgotten }
    }

    pub fn owns(&self, subject: &[u8]) -> bool {
        session_of(subject) == Some(self.session.as_bytes())
    }

    /// Returns a number for a valid subject.
    pub fn remember(&mut self, subject: &[u8]) -> u64 {
        let index = self.remembered.iter().rposition(|it| **it == *subject);
        // One that is near to being forgotten is remembered anew.
        let index = index.filter(|it| it + MAX_REMEMBERED / 2 >= self.remembered.len());
        let index = index.unwrap_or_else(|| {
            if self.remembered.len() == MAX_REMEMBERED {
                self.remembered.pop_front();
                self.forgotten += 1;
            }
            self.remembered.push_back(subject.into());
            self.remembered.len() - 1
        });
        FIRST_REMEMBERED + self.forgotten + index as u64
    }

    /// The subject that a number stands for, unless it has been forgotten.
    pub fn subject(&self, number: u64) -> Option<Vec<u8>> {
        let Some(index) = number.checked_sub(FIRST_REMEMBERED) else {
            return Some(format!("_INBOX.{}.{number}", self.session).into());
        };
        let index = usize::try_from(index.checked_sub(self.forgotten)?).ok()?;
        self.remembered.get(index).map(|it| it.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_gives_its_own_subject_back_or_none() {
        let mut inboxes = Inboxes::new("0A000001.AB".into(), Timestamp::from_nanos(0));
        let own = b"_INBOX.0A000001.AB.12";
        assert_eq!(numbered_inbox(own), Some((&b"0A000001.AB"[..], 12)));
        assert_eq!(inboxes.subject(12).unwrap(), own);
        for tail in ["012", "+1", "0", "1.2", "x", "9223372036854775808"] {
            assert_eq!(numbered_inbox(format!("_INBOX.0A000001.AB.{tail}").as_bytes()), None);
        }
        let first = inboxes.remember(b"R.0");
        assert_eq!(inboxes.remember(b"R.0"), first);
        for index in 1..=MAX_REMEMBERED {
            assert_eq!(inboxes.subject(first).unwrap(), b"R.0");
            let subject = format!("R.{index}").into_bytes();
            let number = inboxes.remember(&subject);
            assert_eq!(inboxes.subject(number), Some(subject));
        }
        assert_eq!(inboxes.subject(first), None);

        let mut reconnected = Inboxes::new(inboxes.session, Timestamp::from_nanos(1_000_000));
        reconnected.remember(b"S");
        assert_eq!(reconnected.subject(first), None);
    }
}
