//! Encodes a usual row and its topic, straight from wherever its values are.

use super::{Form, Layout, MAX_HOLES};
use crate::calendar::Timespan;
use crate::decimal::Decimal;
use crate::table::row::GROUP;
use crate::table::{Cell, Column, Table, encode};
use crate::template::push_text;
use crate::time::Timestamp;
use crate::{utf8, varint, word};

/// Gives the values of one row. For each column in order, it is asked whether that is null, and if
/// not, once for its value. Any `None` gives the row up.
pub trait CellSource {
    fn is_null(&mut self, column: usize) -> Option<bool>;

    fn cell(&mut self, column: usize) -> Option<Cell<'_>>;

    #[inline(always)]
    fn int(&mut self, column: usize) -> Option<i64> {
        self.cell(column)?.as_i64()
    }

    #[inline(always)]
    fn float(&mut self, column: usize) -> Option<f64> {
        self.cell(column)?.as_f64()
    }

    /// Its units and its scale.
    #[inline(always)]
    fn decimal(&mut self, column: usize) -> Option<(i64, u8)> {
        units_and_scale(&self.cell(column)?)
    }

    #[inline(always)]
    fn timestamp(&mut self, column: usize) -> Option<Timestamp> {
        self.cell(column)?.as_timestamp()
    }

    #[inline(always)]
    fn timespan(&mut self, column: usize) -> Option<Timespan> {
        if let Cell::Timespan(span) = self.cell(column)? { Some(span) } else { None }
    }

    /// Bytes that begin with the text, and its length. It is quicker if there are at least eight.
    #[inline(always)]
    fn text(&mut self, column: usize) -> Option<(&[u8], usize)> {
        self.cell(column)?.as_str().map(|it| (it.as_bytes(), it.len()))
    }
}

#[inline(always)]
fn units_and_scale(cell: &Cell<'_>) -> Option<(i64, u8)> {
    let split = |it: &Decimal| Some((it.units().try_into().ok()?, it.scale()));
    match cell {
        Cell::Decimal(decimal) => split(decimal),
        Cell::Float(float) => split(&Decimal::from_f64(*float)?),
        _ => None,
    }
}

impl CellSource for &[Cell<'_>] {
    #[inline(always)]
    fn is_null(&mut self, column: usize) -> Option<bool> {
        Some(matches!(self.get(column), None | Some(Cell::Null)))
    }

    #[inline(always)]
    fn cell(&mut self, column: usize) -> Option<Cell<'_>> {
        self.get(column).copied()
    }

    #[inline(always)]
    fn decimal(&mut self, column: usize) -> Option<(i64, u8)> {
        units_and_scale(self.get(column)?)
    }
}

/// What was written: the row, and then its topic.
#[derive(Clone, Copy)]
pub struct QuickRow {
    pub row_end: usize,
    pub topic_end: usize,
    /// The value of the column that is the header's time.
    pub time: Option<Timestamp>,
}

/// Holds the memory that the rarer values need.
#[derive(Debug, Default)]
pub struct QuickWriter {
    value: Vec<u8>,
    element: String,
}

/// Text that has been written. The word holds it, if it is short.
#[derive(Clone, Copy, Default)]
struct Text {
    word: u64,
    start: u32,
    length: u32,
}

const POWERS_OF_TEN: [i64; 10] =
    [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

impl QuickWriter {
    /// Room for any usual row.
    pub const ROOM: usize = 2048;

    #[inline(always)]
    pub fn write(
        &mut self,
        table: &Table,
        source: &mut impl CellSource,
        out: &mut [u8],
    ) -> Option<QuickRow> {
        let (mut at, mut row_end, mut group, mut present) = (0, 0, 0, 0);
        let (mut time, mut holes) = (None, [Text::default(); MAX_HOLES]);
        for (index, layout) in table.0.layouts.as_deref()?.iter().enumerate() {
            if index % GROUP == 0 {
                (group, present, at) = (at, 0, at + 1);
                *out.get_mut(group)? = 0;
            }
            if source.is_null(index)? {
                continue;
            }
            at += match layout.form {
                Form::HeaderTime => {
                    time = Some(source.timestamp(index)?);
                    0
                }
                Form::Int => put_signed(layout, source.int(index)?, out, at)?,
                Form::Timespan => put_signed(layout, source.timespan(index)?.as_nanos(), out, at)?,
                Form::Decimal(scale) => {
                    let (units, own) = source.decimal(index)?;
                    let factor = POWERS_OF_TEN.get(usize::from(scale.checked_sub(own)?))?;
                    put_signed(layout, units.checked_mul(*factor)?, out, at)?
                }
                Form::Float => word::store(out, at, source.float(index)?.to_bits()).map(|()| 8)?,
                Form::Timestamp => {
                    let nanos = source.timestamp(index)?.as_nanos();
                    word::store(out, at, nanos.cast_unsigned()).map(|()| 8)?
                }
                Form::Text => {
                    let text = put_text(source.text(index)?, out, at)?;
                    if let Some(hole) = layout.hole {
                        holes[usize::from(hole) % MAX_HOLES] = text;
                    }
                    text.length as usize + 1
                }
                Form::Other => self.put(&table.columns()[index], source.cell(index)?, out, at)?,
            };
            present |= 1 << (index % GROUP);
            (*out.get_mut(group)?, row_end) = (present, at);
        }
        at = row_end;
        for ((before, _), text) in table.0.holes.iter().zip(&holes) {
            at += copy(before.as_bytes(), out, at)?;
            at += self.put_element(*text, out, at)?;
        }
        if !table.0.tail.is_empty() {
            at += copy(table.0.tail.as_bytes(), out, at)?;
        }
        Some(QuickRow { row_end, topic_end: at, time })
    }

    #[inline(never)]
    fn put(&mut self, column: &Column, cell: Cell<'_>, out: &mut [u8], at: usize) -> Option<usize> {
        self.value.clear();
        (!matches!(cell, Cell::Null) && column.admits(cell)).then_some(())?;
        encode::put(&mut self.value, &column.kind, &cell)?;
        copy(&self.value, out, at)
    }

    #[inline(always)]
    fn put_element(&mut self, text: Text, out: &mut [u8], at: usize) -> Option<usize> {
        let is = |byte| word::equal(text.word, byte);
        let escaped = is(b'.') | is(b'*') | is(b'>') | is(b'%') | is(0x7f);
        let length = text.length as usize;
        if length > 0 && word::before(escaped | word::below(text.word, b'!')) == length {
            return word::store(out, at, text.word).map(|()| length);
        }
        self.put_escaped(text, out, at)
    }

    #[inline(never)]
    fn put_escaped(&mut self, text: Text, out: &mut [u8], at: usize) -> Option<usize> {
        let text = out.get(text.start as usize..)?.get(..text.length as usize)?;
        self.element.clear();
        push_text(&mut self.element, utf8::text(text).filter(|it| !it.is_empty())?);
        copy(self.element.as_bytes(), out, at)
    }
}

#[inline(always)]
fn put_signed(layout: &Layout, number: i64, out: &mut [u8], at: usize) -> Option<usize> {
    let coded = varint::zigzag(number);
    if coded < word::VARINT_LIMIT {
        let (varint, length) = word::to_varint(coded);
        return word::store(out, at, varint).filter(|()| varint <= layout.limit).map(|()| length);
    }
    put_long(layout, coded, out, at)
}

#[inline(never)]
fn put_long(layout: &Layout, coded: u64, out: &mut [u8], at: usize) -> Option<usize> {
    // Only a column of 64 bits has the greatest limit and is no decimal.
    let is_full = layout.limit == u64::MAX >> 1 && !matches!(layout.form, Form::Decimal(_));
    let (rest, length) = word::to_varint(coded >> 56);
    word::store(out, at, word::to_varint(coded % word::VARINT_LIMIT).0 | word::HIGH_BITS)?;
    word::store(out, at + 8, rest).filter(|()| is_full).map(|()| 8 + length)
}

#[inline(always)]
fn put_text((bytes, length): (&[u8], usize), out: &mut [u8], at: usize) -> Option<Text> {
    *out.get_mut(at)? = u8::try_from(length).ok().filter(|it| *it < 0x80)?;
    let mut text = Text { word: 0, start: at as u32 + 1, length: length as u32 };
    if (1..=8).contains(&length) {
        text.word = word::gather(bytes, length).filter(|it| it & word::HIGH_BITS == 0)?;
        word::store(out, at + 1, text.word)?;
    } else {
        copy(bytes.get(..length).filter(|it| it.is_ascii())?, out, at + 1)?;
    }
    Some(text)
}

#[inline(always)]
fn copy(bytes: &[u8], out: &mut [u8], at: usize) -> Option<usize> {
    let out = out.get_mut(at..at + bytes.len())?;
    match (bytes.first_chunk::<4>(), bytes.last_chunk::<4>()) {
        (Some(first), Some(last)) if bytes.len() <= 8 => {
            *out.first_chunk_mut()? = *first;
            *out.last_chunk_mut()? = *last;
        }
        _ => out.copy_from_slice(bytes),
    }
    Some(bytes.len())
}
