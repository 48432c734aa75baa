//! Status codes, and the message that each thread keeps of its last failure.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tp_client::blocking::Forked;
use tp_client::{Error, ErrorKind, PublishError};

use crate::client::log;

/// How a call ended. Later versions may add to these.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum tpo_status {
    TPO_OK = 0,
    /// The call's timeout has passed. A message was not published, and the handle is still usable,
    /// unless the call was one that closes it.
    TPO_TIMEOUT = 1,
    /// The reader has no more events.
    TPO_END = 2,
    /// An argument is null, is not UTF-8, has the wrong type, or breaks a rule. Only this call failed.
    TPO_INVALID = 3,
    /// A message is over the stream's or the bus's limit. Only this call failed.
    TPO_TOO_LARGE = 4,
    /// A ledger, or its disk, is full.
    TPO_FULL = 5,
    /// No node answers.
    TPO_UNREACHABLE = 6,
    TPO_UNKNOWN_STREAM = 7,
    TPO_NO_BUS = 8,
    /// Two nodes keep different logs under the stream's name.
    TPO_CONFLICT = 9,
    /// The server stayed away for the handle's `give_up_ms`. Close the handle.
    TPO_GAVE_UP = 10,
    /// A connection that cannot resend broke with messages on their way. It is restored by itself.
    TPO_DISCONNECTED = 11,
    /// The stream's log was wiped or restored, and may lack acknowledged messages. It is told once.
    TPO_LOG_REPLACED = 12,
    /// Messages that were buffered with no connection did not fit the stream's tables.
    TPO_DROPPED = 13,
    /// The token or the grant is lacking, or the node cannot be trusted.
    TPO_DENIED = 14,
    /// The server refused, and would do so again.
    TPO_REFUSED = 15,
    /// Another program has that subscriber's name, or that ledger.
    TPO_NAME_IN_USE = 16,
    /// There is no such table, column, field or watermark, or the field is null.
    TPO_NOT_FOUND = 17,
    /// The log cannot be read where the subscriber needs it.
    TPO_DAMAGED = 18,
    /// A range that is read as Arrow batches has a gap, or its log has been reset.
    TPO_LOST = 19,
    /// The other end is no tpo server, or broke the protocol.
    TPO_PROTOCOL = 20,
    /// What the handle depends on has been closed.
    TPO_CLOSED = 21,
    /// The operating system could not provide something.
    TPO_SYSTEM = 22,
    /// Nothing subscribes to the request's subject, so nobody has acted on it.
    TPO_NO_RESPONDERS = 23,
    /// The handle belongs to the parent process.
    TPO_FORKED = 24,
    /// The library has a fault. Close the handle, and report the message.
    TPO_INTERNAL = 25,
}

use tpo_status::*;

/// It is boxed, so that a success is cheap to return.
pub(crate) struct Failure(Box<Details>);

struct Details {
    status: tpo_status,
    message: CString,
    unknown: u64,
    not_written: u64,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

thread_local! {
    static LAST: RefCell<Option<CString>> = const { RefCell::new(None) };
    // These have no destructors, so a close that fails as the thread exits can still set them.
    static UNKNOWN: Cell<u64> = const { Cell::new(0) };
    static NOT_WRITTEN: Cell<u64> = const { Cell::new(0) };
}

impl tpo_status {
    #[cold]
    pub(crate) fn because(self, message: impl Display) -> Failure {
        let message = CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default();
        Failure(Box::new(Details { status: self, message, unknown: 0, not_written: 0 }))
    }

    fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Invalid => TPO_INVALID,
            ErrorKind::TooLarge => TPO_TOO_LARGE,
            ErrorKind::Full => TPO_FULL,
            ErrorKind::Unreachable => TPO_UNREACHABLE,
            ErrorKind::UnknownStream => TPO_UNKNOWN_STREAM,
            ErrorKind::NoBus => TPO_NO_BUS,
            ErrorKind::Conflict => TPO_CONFLICT,
            ErrorKind::TimedOut => TPO_GAVE_UP,
            ErrorKind::Disconnected | ErrorKind::OutcomeUnknown => TPO_DISCONNECTED,
            ErrorKind::LogReplaced => TPO_LOG_REPLACED,
            ErrorKind::Dropped => TPO_DROPPED,
            ErrorKind::Denied => TPO_DENIED,
            ErrorKind::Refused => TPO_REFUSED,
            ErrorKind::NameInUse => TPO_NAME_IN_USE,
            ErrorKind::NotFound => TPO_NOT_FOUND,
            ErrorKind::Damaged => TPO_DAMAGED,
            ErrorKind::Lost => TPO_LOST,
            ErrorKind::Protocol => TPO_PROTOCOL,
            ErrorKind::Closed => TPO_CLOSED,
            ErrorKind::System => TPO_SYSTEM,
            _ => TPO_INTERNAL,
        }
    }
}

pub(crate) fn invalid(message: impl Display) -> Failure {
    TPO_INVALID.because(message)
}

impl Failure {
    pub fn status(&self) -> tpo_status {
        self.0.status
    }

    pub fn with_counts(mut self, unknown: u64, not_written: u64) -> Self {
        (self.0.unknown, self.0.not_written) = (unknown, not_written);
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        tpo_status::of(error.kind()).because(error)
    }
}

impl From<PublishError> for Failure {
    fn from(error: PublishError) -> Self {
        tpo_status::of(error.kind())
            .because(&error)
            .with_counts(error.unknown(), error.not_written())
    }
}

impl From<Forked> for Failure {
    fn from(error: Forked) -> Self {
        TPO_FORKED.because(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        TPO_SYSTEM.because(error)
    }
}

/// Runs the body of an exported function, so that no panic crosses into C.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Outcome) -> tpo_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TPO_OK,
        Ok(Err(failure)) => record(failure),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            record(
                TPO_INTERNAL.because(format_args!("libtpo has a fault; please report it: {text}")),
            )
        }
    }
}

#[cold]
fn record(failure: Failure) -> tpo_status {
    let Details { status, message, unknown, not_written } = *failure.0;
    UNKNOWN.set(unknown);
    NOT_WRITTEN.set(not_written);
    match has_thread_locals() {
        true => LAST.set(Some(message)),
        // A thread that is exiting has nowhere to keep it.
        false => log(&message.to_string_lossy()),
    }
    status
}

pub(crate) fn has_thread_locals() -> bool {
    LAST.try_with(|_| ()).is_ok()
}

/// Says what this thread's last failed call ran into, and what to do. It is never NULL.
///
/// The library owns the text, until this thread's next call that fails. In an `atexit` handler or a
/// static destructor it is empty, and the text goes to the log handler instead. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn tpo_error() -> *const c_char {
    let text = LAST.try_with(|it| it.borrow().as_ref().map(|it| it.as_ptr()));
    text.ok().flatten().unwrap_or(c"".as_ptr())
}

/// After a stream's publisher has failed: how many of its latest messages may or may not be stored.
/// They come just before those of `tpo_error_not_written`. Any thread, about its own last failure.
#[unsafe(no_mangle)]
pub extern "C" fn tpo_error_unknown() -> u64 {
    UNKNOWN.get()
}

/// Likewise, how many are certainly not stored, and can safely be published again. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn tpo_error_not_written() -> u64 {
    NOT_WRITTEN.get()
}
