//! Defines positions, cursors and bookmarks, and the random ids of streams, epochs and publishers.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use minicbor::{Decode, Encode};

/// A message's number in its stream, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Position(#[n(0)] NonZeroU64);

impl Position {
    /// The position of a stream's first message.
    pub const FIRST: Self = Self(NonZeroU64::MIN);
    pub(crate) const LAST: Self = Self(NonZeroU64::MAX);

    /// Returns `None` for 0.
    #[inline]
    pub fn new(number: u64) -> Option<Self> {
        NonZeroU64::new(number).map(Self)
    }

    /// The position as a number.
    #[inline]
    pub fn get(self) -> u64 {
        self.0.get()
    }

    /// The position `count` messages later.
    #[must_use]
    #[inline]
    pub fn plus(self, count: u64) -> Self {
        Self(self.0.saturating_add(count))
    }

    /// The position `count` messages earlier, or the first.
    #[must_use]
    pub fn minus(self, count: u64) -> Self {
        Self::new(self.get().saturating_sub(count)).unwrap_or(Self::FIRST)
    }

    /// How many messages come before this one, which is also the number of the last of them.
    #[doc(hidden)]
    pub fn before(self) -> u64 {
        self.get() - 1
    }

    /// How many positions lie from `earlier` up to this one, or 0 if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> u64 {
        self.get().saturating_sub(earlier.get())
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "a position is a whole number, from 1")
    }
}

/// A point between two things that a subscriber can be given. Cursors sort in the log's order.
///
/// A position alone cannot say on which side of an end-of-day marker a subscriber stands, because
/// markers take no position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Cursor {
    /// The position of the next message.
    #[n(0)]
    pub next: Position,
    /// The number of the last marker passed since the message before `next`, or 0.
    #[n(1)]
    pub roll: u64,
}

impl Cursor {
    /// The point before everything.
    pub const START: Self = Self::at(Position::FIRST);

    /// The point just after the message that comes before `next`.
    #[inline]
    pub const fn at(next: Position) -> Self {
        Self { next, roll: 0 }
    }
}

/// Draws a number from the operating system's random source.
pub fn random_id() -> std::io::Result<u64> {
    getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(transparent)]
        pub struct $name(#[n(0)] pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

id!(
    /// Drawn at random when a stream's directory is made.
    StreamId
);
id!(
    /// Drawn at random each time that a worker starts.
    Epoch
);
id!(
    /// Drawn at random by a publisher, so that the worker can recognise its resends.
    PublisherId
);

/// A subscriber's cursor, with the ids that let a log check that it has the same history.
///
/// It can be stored as text, through `Display` and `FromStr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Bookmark {
    #[doc(hidden)]
    #[n(0)]
    pub stream: StreamId,
    #[doc(hidden)]
    #[n(1)]
    pub epoch: Epoch,
    #[doc(hidden)]
    #[n(2)]
    pub cursor: Cursor,
}

impl Bookmark {
    /// The position that a subscriber started from here reads first.
    pub fn next(&self) -> Position {
        self.cursor.next
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.stream, self.epoch, self.cursor.next, self.cursor.roll)
    }
}

/// Text that is not a [`Bookmark`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a bookmark; one looks like 3f9c0a6b1d2e4f57-88a1c3e5079b2d46-1042-0")]
pub struct BookmarkError(String);

impl FromStr for Bookmark {
    type Err = BookmarkError;

    fn from_str(text: &str) -> Result<Self, BookmarkError> {
        let parse = || {
            let mut parts = text.trim().split('-');
            let mut number = |radix| u64::from_str_radix(parts.next()?, radix).ok();
            let (stream, epoch) = (StreamId(number(16)?), Epoch(number(16)?));
            let cursor = Cursor { next: Position::new(number(10)?)?, roll: number(10)? };
            parts.next().is_none().then_some(Self { stream, epoch, cursor })
        };
        parse().ok_or_else(|| BookmarkError(text.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bookmark_survives_as_text() {
        let cursor = Cursor { next: Position::FIRST.plus(41), roll: 3 };
        let bookmark = Bookmark { stream: StreamId(u64::MAX), epoch: Epoch(7), cursor };
        assert_eq!(format!("{bookmark}\r\n").parse(), Ok(bookmark));
        for bad in ["", "1-2-3", "1-2-0-0", "1-2-3-4-5", "x-2-3-4"] {
            assert!(bad.parse::<Bookmark>().is_err(), "{bad}");
        }
    }
}
