//! Converts between q's atoms and cells.
//!
//! q's nulls are nulls. An infinity is the greatest or least value of the cell's type, and of a date,
//! the date's own infinity.

use tp_proto::calendar::{Date, NANOS_PER_DAY, Timespan};
use tp_proto::fields::Uuid;
use tp_proto::table::Cell;
use tp_proto::time::Timestamp;
use tp_proto::utf8;

use super::text;
use crate::codec::Kind;

/// q counts from 2000-01-01.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_NANOS: i64 = EPOCH_DAYS * NANOS_PER_DAY;

/// The nanoseconds in each unit of a type that counts time.
pub(super) fn unit(kind: Kind) -> i64 {
    match kind {
        Kind::Minute => 60_000_000_000,
        Kind::Second => 1_000_000_000,
        Kind::Time => 1_000_000,
        _ => 1,
    }
}

/// The cell for the atom that begins `bytes`. It is `None` for a symbol, for a char that is not ASCII,
/// and for a time that no cell holds.
#[inline(always)]
pub(super) fn to_cell(kind: Kind, bytes: &[u8]) -> Option<Cell<'_>> {
    let int = || bytes.first_chunk().copied().map(i32::from_le_bytes);
    let long = || bytes.first_chunk().copied().map(i64::from_le_bytes);
    let float = || bytes.first_chunk().copied().map(f64::from_le_bytes);
    let unless_nan = |it: f64| if it.is_nan() { Cell::Null } else { Cell::Float(it) };
    Some(match kind {
        Kind::Long | Kind::Timestamp | Kind::Timespan if long()? == i64::MIN => Cell::Null,
        Kind::Long => Cell::Int(long()?),
        Kind::Timespan => Timespan::from_nanos(long()?).into(),
        Kind::Timestamp => timestamp(long()?)?.into(),
        Kind::Float => unless_nan(float()?),
        Kind::Int => int().map(|it| if it == i32::MIN { Cell::Null } else { it.into() })?,
        Kind::Real => unless_nan(f32::from_le_bytes(*bytes.first_chunk()?).into()),
        Kind::Short => match i16::from_le_bytes(*bytes.first_chunk()?) {
            i16::MIN => Cell::Null,
            number => number.into(),
        },
        Kind::Boolean => Cell::Bool(*bytes.first()? != 0),
        Kind::Byte => (*bytes.first()?).into(),
        Kind::Char => match bytes.get(..1)? {
            b" " => Cell::Null,
            byte => Cell::Text(utf8::text(byte)?),
        },
        Kind::Guid => {
            Some(Uuid::from_bytes(*bytes.first_chunk()?)).filter(|it| !it.is_nil()).into()
        }
        Kind::Symbol => return None,
        Kind::Datetime if float()?.is_nan() => Cell::Null,
        Kind::Datetime => from_datetime(float()?)?.into(),
        _ if int()? == i32::MIN => Cell::Null,
        Kind::Date | Kind::Month => date(kind, int()?)?.into(),
        Kind::Minute | Kind::Second | Kind::Time => Timespan::from_nanos(match int()? {
            count if count.abs() == i32::MAX => i64::MAX * i64::from(count.signum()),
            count => i64::from(count).checked_mul(unit(kind))?,
        })
        .into(),
    })
}

#[inline]
fn timestamp(nanos: i64) -> Option<Timestamp> {
    let shifted = nanos.checked_add(EPOCH_NANOS).filter(|it| *it < i64::MAX);
    (if nanos.abs() == i64::MAX { Some(nanos) } else { shifted }).map(Timestamp::from_nanos)
}

fn date(kind: Kind, count: i32) -> Option<Date> {
    if count.abs() == i32::MAX {
        return Date::from_days(count.into());
    }
    if kind == Kind::Date {
        return Date::from_days(i64::from(count) + EPOCH_DAYS).filter(|it| it.is_finite());
    }
    Date::new((2000 + count.div_euclid(12)).try_into().ok()?, count.rem_euclid(12) as i8 + 1, 1)
}

/// A float of days is mostly meant as whole milliseconds, and is taken so if it would come back.
fn from_datetime(days: f64) -> Option<Timestamp> {
    if days.is_infinite() {
        return timestamp(i64::MAX * days.signum() as i64);
    }
    let rounded = |unit: i64| {
        let part = (days.fract() * (NANOS_PER_DAY / unit) as f64).round() as i64 * unit;
        let nanos = (days as i64).checked_mul(NANOS_PER_DAY)?.checked_add(part);
        nanos.filter(|it| it.unsigned_abs() < i64::MAX.unsigned_abs())
    };
    let whole = rounded(1_000_000).filter(|it| to_datetime(*it) == days);
    timestamp(whole.or_else(|| rounded(1))?)
}

fn to_datetime(nanos: i64) -> f64 {
    match nanos % 1_000_000 {
        _ if nanos.abs() == i64::MAX => f64::INFINITY * nanos.signum() as f64,
        0 => (nanos / 1_000_000) as f64 / (NANOS_PER_DAY / 1_000_000) as f64,
        _ => (nanos / NANOS_PER_DAY) as f64 + (nanos % NANOS_PER_DAY) as f64 / NANOS_PER_DAY as f64,
    }
}

/// A time before q's first, in 1707, is its negative infinity.
#[inline]
fn since_epoch(time: Timestamp) -> i64 {
    match time.as_nanos() {
        i64::MAX => i64::MAX,
        nanos => nanos.saturating_sub(EPOCH_NANOS).max(-i64::MAX),
    }
}

pub fn put_date(out: &mut Vec<u8>, date: Date) {
    crate::codec::write::atom(out, Kind::Date);
    put(out, Kind::Date, date.into());
}

/// Appends a cell as an item of a vector. Its column's type must be one that `kind` stands for.
#[inline(always)]
pub(super) fn put(out: &mut Vec<u8>, kind: Kind, cell: Cell<'_>) {
    let mut put_int =
        |int: Option<i32>| out.extend_from_slice(&int.unwrap_or(i32::MIN).to_le_bytes());
    match (kind, cell) {
        (Kind::Symbol, _) => text::put_symbol(out, cell.as_str().unwrap_or_default()),
        (Kind::Long | Kind::Timespan | Kind::Timestamp, _) => {
            let long = match cell {
                Cell::Int(number) => number,
                // Beyond its range it is `0W`, as a timestamp is, and never another number.
                Cell::UInt(number) => number.try_into().unwrap_or(i64::MAX),
                Cell::Timespan(span) => span.as_nanos(),
                Cell::Timestamp(time) => since_epoch(time),
                _ => i64::MIN,
            };
            out.extend_from_slice(&long.to_le_bytes());
        }
        (Kind::Float | Kind::Datetime, _) => {
            let float = match cell {
                Cell::Float(number) => number,
                Cell::Decimal(number) => number.to_f64(),
                Cell::Timestamp(time) => to_datetime(since_epoch(time)),
                _ => f64::NAN,
            };
            out.extend_from_slice(&float.to_le_bytes());
        }
        (Kind::Int, _) => put_int(cell.as_i64().map(|it| it as i32)),
        (Kind::Real, _) => out.extend(cell.as_f64().map_or(f32::NAN, |it| it as f32).to_le_bytes()),
        (Kind::Short, _) => {
            out.extend(cell.as_i64().map_or(i16::MIN, |it| it as i16).to_le_bytes())
        }
        (Kind::Boolean, _) => out.push(matches!(cell, Cell::Bool(true)).into()),
        (Kind::Byte, _) => out.push(cell.as_i64().unwrap_or(0) as u8),
        (Kind::Char, _) => {
            out.push(*text::to_q(cell.as_str().unwrap_or("")).first().unwrap_or(&b' '))
        }
        (Kind::Guid, Cell::Uuid(id)) => out.extend_from_slice(id.as_bytes()),
        (Kind::Guid, _) => out.extend_from_slice(&[0; 16]),
        (_, Cell::Date(date)) if !date.is_finite() => put_int(Some(date.as_days())),
        (Kind::Date, Cell::Date(date)) => put_int(Some(date.as_days() - EPOCH_DAYS as i32)),
        (_, Cell::Date(date)) => {
            let day = date.civil();
            put_int(Some((i32::from(day.year()) - 2000) * 12 + i32::from(day.month()) - 1));
        }
        (_, Cell::Timespan(span)) => put_int(Some(match span.as_nanos() {
            nanos if nanos.unsigned_abs() == i64::MAX.unsigned_abs() => {
                i32::MAX * nanos.signum() as i32
            }
            nanos => (nanos / unit(kind)) as i32,
        })),
        _ => put_int(None),
    }
}
