//! The types of q's atoms and vectors.

/// Its value is the type's number in q.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean = 1,
    Guid = 2,
    Byte = 4,
    Short,
    Int,
    Long,
    Real,
    Float,
    Char,
    Symbol,
    Timestamp,
    Month,
    Date,
    Datetime,
    Timespan,
    Minute,
    Second,
    Time,
}

use Kind::*;

/// Each type's letter, at its number.
const LETTERS: &str = " bg xhijefcspmdznuvt";

impl Kind {
    pub const ALL: [Self; 18] = [
        Boolean, Guid, Byte, Short, Int, Long, Real, Float, Char, Symbol, Timestamp, Month, Date,
        Datetime, Timespan, Minute, Second, Time,
    ];

    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        match number {
            1 | 2 => Some(Self::ALL[usize::from(number) - 1]),
            4..=19 => Some(Self::ALL[usize::from(number) - 2]),
            _ => None,
        }
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        Self::from_number(LETTERS.find(letter)? as u8)
    }

    /// The bytes in one item. It is 0 for a symbol, which ends at a NUL.
    #[inline]
    pub fn width(self) -> usize {
        match self {
            Symbol => 0,
            Boolean | Byte | Char => 1,
            Short => 2,
            Int | Real | Month | Date | Minute | Second | Time => 4,
            Long | Float | Timestamp | Datetime | Timespan => 8,
            Guid => 16,
        }
    }

    /// Whether it can say when something happened.
    pub fn is_time(self) -> bool {
        matches!(self, Timestamp | Datetime | Timespan | Minute | Second | Time)
    }

    /// Its name in q.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
