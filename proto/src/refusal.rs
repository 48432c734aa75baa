//! Defines the error with which a server refuses a client, and the code that says whether to retry.

use minicbor::{Decode, Encode};

use crate::batch::BatchError;

/// Why a server refuses a request or ends a connection.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    #[n(0)]
    pub code: Code,
    /// For people: what happened, and what to do.
    #[n(1)]
    pub reason: String,
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::TooLarge { .. } => Code::LIMIT.because(error),
            _ => Code::INVALID.because(error),
        }
    }
}

/// What a client should do about a [`Refusal`]. A code that it does not know is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Code(#[n(0)] u8);

impl Code {
    /// Resolve the stream again, and reconnect. This promises nothing about batches in flight.
    pub const TRY_AGAIN: Self = Self(0);
    /// The request is wrong, and will be wrong again.
    pub const INVALID: Self = Self(1);
    /// The request is past one of the stream's limits.
    pub const LIMIT: Self = Self(2);
    /// The worker does not know the publisher that is being resumed.
    pub const UNKNOWN_PUBLISHER: Self = Self(3);
    /// The log cannot be read where the subscriber needs it.
    pub const DAMAGED: Self = Self(4);
    /// The worker has too many connections just now.
    pub const BUSY: Self = Self(5);
    /// Another subscriber is using the name.
    pub const IN_USE: Self = Self(6);
    /// There is no such group, origin or name.
    pub const NOT_FOUND: Self = Self(7);
    /// The client has not signed in, or its user lacks the grant.
    pub const DENIED: Self = Self(8);

    pub fn because(self, reason: impl ToString) -> Refusal {
        Refusal { code: self, reason: reason.to_string() }
    }
}
