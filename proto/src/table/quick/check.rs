//! Checks a usual row, given an earlier one on its topic that has passed the full check.

use std::ops::Range;

use super::{Form, MAX_HOLES};
use crate::table::row::GROUP;
use crate::table::{Table, check};
use crate::{utf8, word};

/// Whether these bytes of a batch are a row whose topic's values are those that begin at `holes`.
#[inline(always)]
pub fn is_row_like(
    table: &Table,
    batch: &[u8],
    row: Range<usize>,
    holes: &[u32; MAX_HOLES],
) -> Option<()> {
    let (mut at, mut present, mut filled) = (row.start, 0, 0);
    for (index, layout) in table.0.layouts.as_deref()?.iter().enumerate() {
        if index % GROUP == 0 {
            if at >= row.end {
                break;
            }
            present = *batch.get(at)?;
            at += 1;
        }
        let is_present = present & 1 == 1;
        present >>= 1;
        if !is_present {
            continue;
        }
        let next = word::load(batch, at)?;
        at += match layout.form {
            Form::HeaderTime => 0,
            Form::Float | Form::Timestamp => 8,
            Form::Int | Form::Decimal(_) | Form::Timespan
                if let Some(length) = word::varint_length(next) =>
            {
                (word::first(next, length) <= layout.limit).then_some(length)?
            }
            Form::Text if (next as u8) < 0x80 => {
                let length = usize::from(next as u8) + 1;
                let is_valid = match layout.hole {
                    Some(hole) => {
                        filled += 1;
                        let known = holes[usize::from(hole) % MAX_HOLES] as usize;
                        match length {
                            ..=8 => word::first(next ^ word::load(batch, known)?, length) == 0,
                            _ => batch.get(known..)?.starts_with(batch.get(at..at + length)?),
                        }
                    }
                    None if length <= 8 && word::first(next, length) & word::HIGH_BITS == 0 => true,
                    None => utf8::text(batch.get(at + 1..at + length)?).is_some(),
                };
                is_valid.then_some(length)?
            }
            _ => check::value_length(&table.columns()[index], batch.get(at..row.end)?)?,
        };
    }
    (at == row.end && present == 0 && filled == table.0.holes.len()).then_some(())
}
