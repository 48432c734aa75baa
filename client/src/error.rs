//! The public error types. [`ErrorKind`] sorts errors by what the caller should do about them, and
//! [`PublishError`] adds how many messages were affected.

use std::fmt;

use tp_discovery::ResolveError;
use tp_proto::wire::{Code, Refusal};

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An address, a subject, a filter, a name, an id, some fields, a token or a CA file are not
    /// valid, or a message does not fit its table. Correct them.
    Invalid,
    /// A message is over the stream's `maxMessageSize`, or the bus's 16 MiB. Split it, or raise
    /// the setting.
    TooLarge,
    /// The publisher's buffer is full: try again later, or raise its `buffer_bytes`. Or a ledger,
    /// or its disk, is full.
    Full,
    /// No node answers. Start one, or correct the address.
    Unreachable,
    /// No node runs the stream. Correct the name, or add it to `ems.yaml`.
    UnknownStream,
    /// No node has a bus that this user may see. Add `bus` to `ems.yaml`.
    NoBus,
    /// Two nodes keep different logs under the stream's name. Rename one.
    Conflict,
    /// The worker or the daemon stayed away, or could not write, for longer than the `timeout`:
    /// connect again once it is back. Or a request had no reply in time, or
    /// [can have none](Error::has_no_responders).
    TimedOut,
    /// The connection to the bus, or to a stream with `tpPubAck: false`, broke with messages on
    /// their way. It is restored by itself.
    Disconnected,
    /// The stream's log was wiped or restored, and may lack messages that were acknowledged. This is
    /// reported once, and the publisher goes on with the new log.
    LogReplaced,
    /// Messages that were buffered while the publisher had no connection do not fit the tables that
    /// it then found, and were dropped. A flush reports this once, and the other messages are kept.
    Dropped,
    /// The token is missing or wrong, its user lacks the grant, or the node cannot be trusted.
    /// Remove the cause that the message names.
    Denied,
    /// The server refused, and would do so again. The message gives its reason.
    Refused,
    /// Another subscriber is connected under the name, or another program has the ledger. Stop it,
    /// or use another.
    NameInUse,
    /// The stream has no such table, dedup group, origin or subscriber name.
    NotFound,
    /// The response to a roll or a reset was lost. Check whether it happened before you retry.
    OutcomeUnknown,
    /// The log cannot be read where the subscriber needs it. Repair it, or start after the damage.
    Damaged,
    /// A range that was read as record batches has a gap, or its log has been reset.
    Lost,
    /// The other end is no tpo server, is of too distant a version, or broke the protocol.
    Protocol,
    /// The publisher has been closed, or the runtime that ran the connection has shut down.
    Closed,
    /// The operating system could not provide something.
    System,
}

/// What happened, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    has_no_responders: bool,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether this is a request's [`ErrorKind::TimedOut`] that came early, since nothing subscribes
    /// to its subject. Nobody has acted on such a request.
    pub fn has_no_responders(&self) -> bool {
        self.has_no_responders
    }

    #[doc(hidden)]
    pub fn no_responders(subject: &str) -> Self {
        let message = format_args!(
            "no reply to {subject} can come, as nothing subscribes to it; start a program that \
             answers that subject"
        );
        Self { has_no_responders: true, ..ErrorKind::TimedOut.because(message) }
    }
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: message.to_string().into(), has_no_responders: false }
    }
}

pub(crate) fn invalid(reason: impl fmt::Display) -> Error {
    ErrorKind::Invalid.because(reason)
}

pub(crate) fn unresolved(error: ResolveError) -> Error {
    let kind = match error {
        ResolveError::BadAddress { .. } => ErrorKind::Invalid,
        ResolveError::Unreachable { .. } => ErrorKind::Unreachable,
        ResolveError::Denied { .. } => ErrorKind::Denied,
        ResolveError::UnknownStream { .. } => ErrorKind::UnknownStream,
        ResolveError::NoBus { .. } => ErrorKind::NoBus,
        ResolveError::Conflict { .. } => ErrorKind::Conflict,
    };
    kind.because(error)
}

pub(crate) fn refused(refusal: Refusal) -> Error {
    let kind = match refusal.code {
        Code::DAMAGED => ErrorKind::Damaged,
        Code::DENIED => ErrorKind::Denied,
        Code::IN_USE => ErrorKind::NameInUse,
        Code::NOT_FOUND => ErrorKind::NotFound,
        _ => ErrorKind::Refused,
    };
    kind.because(refusal)
}

pub(crate) fn broken_protocol(what: impl fmt::Display) -> Error {
    ErrorKind::Protocol.because(format_args!(
        "the server broke the protocol: {what}; check that it and this client are of one version"
    ))
}

pub(crate) fn runtime_gone() -> Error {
    ErrorKind::Closed.because("the tokio runtime that ran this connection has shut down")
}

pub(crate) fn random_id() -> Result<u64, Error> {
    tp_proto::position::random_id()
        .map_err(|error| ErrorKind::System.because(format_args!("cannot draw an id: {error}")))
}

/// An [`Error`], and what became of the messages that it concerns.
///
/// The affected messages are always the publisher's latest. In publishing order, the acknowledged
/// ones come first, then the [`unknown`](Self::unknown) ones, then those
/// [`not_written`](Self::not_written).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishError {
    pub(crate) cause: Error,
    pub(crate) unknown: u64,
    pub(crate) not_written: u64,
}

impl PublishError {
    /// An error that concerns only the message of the failing call.
    pub(crate) fn single(cause: Error) -> Self {
        Self { cause, unknown: 0, not_written: 1 }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind
    }

    /// What went wrong, without the counts.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// How many messages may or may not be in the log. Publishing them again could repeat them.
    pub fn unknown(&self) -> u64 {
        self.unknown
    }

    /// How many messages are certainly not in the log, and can safely be published again. The
    /// message of a call that fails is one of them.
    pub fn not_written(&self) -> u64 {
        self.not_written
    }
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let were = |count| match count {
            1 => "1 message was".to_owned(),
            _ => format!("{count} messages were"),
        };
        if (self.unknown, self.not_written) == (0, 0) {
            return self.cause.fmt(f);
        }
        write!(f, "{} (", self.cause)?;
        match (self.unknown, self.not_written) {
            (0, lost) => write!(f, "{} not written)", were(lost)),
            (unknown, 0) => write!(f, "it is unknown whether {} written)", were(unknown)),
            (unknown, lost) => write!(
                f,
                "it is unknown whether {} written, and after that {} not written)",
                were(unknown),
                were(lost)
            ),
        }
    }
}

impl std::error::Error for PublishError {}

/// The counts go into the message.
impl From<PublishError> for Error {
    fn from(error: PublishError) -> Self {
        error.kind().because(error)
    }
}

/// Checks a connection's version of the protocol. An older worker would ignore a request to conflate.
pub(crate) fn check_has_index(version: u16) -> Result<(), Error> {
    (version >= tp_proto::wire::INDEX_VERSION).then_some(()).ok_or_else(|| {
        ErrorKind::Invalid
            .because("the node is too old to know topics, last values and days; upgrade it")
    })
}
