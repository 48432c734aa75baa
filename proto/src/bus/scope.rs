//! Defines the bus's reserved subjects, which begin with `_`, and how far a message on a subject
//! travels: to every host, within one daemon, or to one inbox.

use std::fmt;

use minicbor::{Decode, Encode};

use super::DaemonId;
use super::rendezvous::{is_carried, is_library_subject, session_of};
use crate::subject::{Filter, SubjectError, SubjectTrie};

/// How the subjects of the daemon's own messages begin.
pub const ADVISORY_PREFIX: &str = "_RV.";

/// The prefix of a stream trailer's subject. The stream's name follows.
pub const TRAILER_PREFIX: &str = "_STREAM.";

const LOCAL_PREFIX: &str = "_LOCAL.";
pub(super) const INBOX_PREFIX: &str = "_INBOX.";
pub(super) const SENDERS: &str = "_CM.SENDER.";
pub(super) const LISTENERS: &str = "_CM.LISTENER.";
pub(super) const GROUPS: &str = "_FT.";

/// The longest name of a participant.
pub(super) const MAX_NAME_BYTES: usize = 128;

/// The part that a participant plays in certified delivery or in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Role {
    #[n(0)]
    Sender,
    #[n(1)]
    Listener,
    #[n(2)]
    Member,
    /// It receives a group's control messages, and sends none.
    #[n(3)]
    Monitor,
}

/// The role and the name of the participant that publishes on a subject, if there is one.
pub fn speaker(subject: &[u8]) -> Option<(Role, &str)> {
    let roles = [(SENDERS, Role::Sender), (LISTENERS, Role::Listener), (GROUPS, Role::Member)];
    let (role, name) = roles
        .into_iter()
        .find_map(|(prefix, role)| Some((role, subject.strip_prefix(prefix.as_bytes())?)))?;
    Some((role, str::from_utf8(name).ok().filter(|it| it.len() <= MAX_NAME_BYTES)?))
}

#[inline]
pub fn is_trailer(subject: &[u8]) -> bool {
    subject.starts_with(TRAILER_PREFIX.as_bytes())
}

/// Whether a subject or a filter is reserved. No filter that begins with a wildcard matches one.
#[inline]
pub fn is_reserved(subject: &[u8]) -> bool {
    subject.first() == Some(&b'_')
}

/// Whether a subject is that of a control message or a stream trailer, or is otherwise the bus's own.
#[inline]
pub fn is_control(subject: &[u8]) -> bool {
    is_reserved(subject) && !is_carried(subject)
}

/// Calls `found` with the owner of each filter that matches a subject on the bus.
#[inline]
pub fn visit_matches(trie: &mut SubjectTrie, subject: &[u8], found: &mut impl FnMut(u32)) {
    match is_reserved(subject) {
        true => trie.visit_literal_start(subject, found),
        false => trie.visit(subject, found),
    }
}

/// Whether a reserved subject has no use in this version.
pub(super) fn is_unassigned(subject: &[u8]) -> bool {
    let assigned = [ADVISORY_PREFIX, LOCAL_PREFIX, INBOX_PREFIX, TRAILER_PREFIX, "_CM.", "_FT."];
    !assigned.iter().any(|it| subject.starts_with(it.as_bytes()))
}

/// Where a published message goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    /// It never leaves its daemon.
    Local,
    /// To an inbox of this daemon alone.
    Daemon(DaemonId),
    /// To the inbox of a Rendezvous program, which its first daemon must look up.
    Session,
}

/// A subject that no program may publish to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the subject {0:?} is reserved; the only ones that may begin with _ are _LOCAL.…, an inbox, the \
     reply subject of a request, and those of Rendezvous's libraries, such as _RVFT.…"
)]
pub struct Reserved(String);

impl Scope {
    #[inline]
    pub fn of(subject: &[u8]) -> Result<Self, Reserved> {
        if !is_reserved(subject) {
            Ok(Self::Everywhere)
        } else if subject.starts_with(LOCAL_PREFIX.as_bytes()) {
            Ok(Self::Local)
        } else if session_of(subject).is_some() {
            Ok(Self::Session)
        } else if is_library_subject(subject) {
            Ok(Self::Everywhere)
        } else {
            let inbox = Inbox::parse(subject).map(|inbox| Self::Daemon(inbox.daemon));
            inbox.ok_or_else(|| Reserved(String::from_utf8_lossy(subject).into_owned()))
        }
    }

    /// Checks a filter, which must be able to match something that a program may listen to.
    pub fn listen_to(filter: &str) -> Result<Filter, ListenError> {
        let is_open =
            [LOCAL_PREFIX, ADVISORY_PREFIX, TRAILER_PREFIX].iter().any(|it| filter.starts_with(it));
        match is_reserved(filter.as_bytes()) && !is_open && !is_carried(filter.as_bytes()) {
            true => Err(ListenError::Reserved(filter.chars().take(255).collect())),
            false => Ok(filter.parse()?),
        }
    }
}

/// Why a filter cannot be listened to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bad(#[from] SubjectError),
    #[error(
        "the filter {0:?} is reserved; the only ones that may begin with _ are _LOCAL.…, _RV.…, \
         _STREAM.…, and those of Rendezvous's libraries, such as _RVFT.…"
    )]
    Reserved(String),
}

/// Where the replies to one request go, or anything else for one connection. It displays as its subject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inbox {
    pub daemon: DaemonId,
    /// Random for each connection, so that only those who get a request can reply to it.
    pub secret: u64,
    /// The requester's own number for the request.
    pub request: u64,
}

impl Inbox {
    pub fn parse(subject: &[u8]) -> Option<Self> {
        let text = str::from_utf8(subject).ok()?.strip_prefix(INBOX_PREFIX)?;
        let mut numbers = text.split('.').map(|it| u64::from_str_radix(it, 16).ok());
        let (daemon, secret, request) = (numbers.next()??, numbers.next()??, numbers.next()??);
        numbers.next().is_none().then_some(Self { daemon: DaemonId(daemon), secret, request })
    }

    /// The filter for every inbox of its connection.
    pub fn filter(self) -> String {
        format!("{INBOX_PREFIX}{}.{:016x}.*", self.daemon, self.secret)
    }
}

impl fmt::Display for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{INBOX_PREFIX}{}.{:016x}.{:x}", self.daemon, self.secret, self.request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_says_how_far_it_goes() {
        let inbox = Inbox { daemon: DaemonId(7), secret: u64::MAX, request: 10 };
        assert_eq!(Inbox::parse(inbox.to_string().as_bytes()), Some(inbox));
        assert_eq!(Scope::of(inbox.to_string().as_bytes()), Ok(Scope::Daemon(DaemonId(7))));
        assert_eq!(Scope::of(b"A._LOCAL.B"), Ok(Scope::Everywhere));
        assert_eq!(Scope::of(b"_LOCAL.A"), Ok(Scope::Local));
        for reserved in ["_LOCAL", "_local.A", "_RV.INFO", "_INBOX.1.2", "_INBOX.1.2.3.4", "_"] {
            assert!(Scope::of(reserved.as_bytes()).is_err(), "{reserved}");
        }
    }
}
