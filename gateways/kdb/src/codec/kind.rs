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

/// Each type's width, at its number.
const WIDTHS: [u8; 20] = [0, 1, 16, 0, 1, 2, 4, 8, 4, 8, 1, 0, 8, 4, 4, 8, 8, 4, 4, 4];

impl Kind {
    pub const ALL: [Self; 18] = [
        Boolean, Guid, Byte, Short, Int, Long, Real, Float, Char, Symbol, Timestamp, Month, Date,
        Datetime, Timespan, Minute, Second, Time,
    ];

    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        const BY_NUMBER: [Option<Kind>; 256] = {
            let (mut kinds, mut index) = ([None; 256], 0);
            while index < Kind::ALL.len() {
                kinds[Kind::ALL[index] as usize] = Some(Kind::ALL[index]);
                index += 1;
            }
            kinds
        };
        BY_NUMBER[usize::from(number)]
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        Self::from_number(LETTERS.find(letter)? as u8)
    }

    /// The bytes in one item. It is 0 for a symbol, which ends at a NUL.
    #[inline]
    pub fn width(self) -> usize {
        // A `match` becomes an indirect jump in its callers, which costs more than this load.
        usize::from(WIDTHS[self as usize])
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
