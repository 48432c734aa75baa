//! Decodes the field values that CBOR has tags for: timestamps, timespans, dates, decimals and UUIDs.

use minicbor::Decoder;
use minicbor::data::Type;

use super::{
    BINARY_UUID, DECIMAL_FRACTION, DURATION, EPOCH_DAYS, EXTENDED_TIME, FULL_DATE, FieldsError,
    NANOS_KEY, NANOS_PER_SECOND, NEGATIVE_BIGNUM, POSITIVE_BIGNUM, SECONDS_KEY, Uuid, Value,
    malformed,
};
use crate::calendar::{CalendarError, Date, Timespan};
use crate::decimal::{Decimal, DecimalError};
use crate::time::Timestamp;

const MILLIS_KEY: i64 = -3;
const MICROS_KEY: i64 = -6;

/// Whether a list or a map has another item. `left` is `None` if its length is indefinite.
#[inline]
pub fn has_more(input: &mut Decoder<'_>, left: &mut Option<u64>) -> Result<bool, FieldsError> {
    match left {
        Some(0) => return Ok(false),
        Some(left) => *left -= 1,
        None if input.datatype()? == Type::Break => {
            input.set_position(input.position() + 1);
            return Ok(false);
        }
        None => {}
    }
    Ok(true)
}

pub fn take_tagged(input: &mut Decoder<'_>) -> Result<Value, FieldsError> {
    Ok(match input.tag()?.as_u64() {
        EXTENDED_TIME => Timestamp::from_nanos(take_nanos(input, "timestamp")?).into(),
        DURATION => Timespan::from_nanos(take_nanos(input, "timespan")?).into(),
        EPOCH_DAYS => {
            Date::from_days(input.i64()?).ok_or_else(|| malformed(CalendarError::Date))?.into()
        }
        FULL_DATE => input.str()?.parse::<Date>().map_err(malformed)?.into(),
        DECIMAL_FRACTION => take_decimal(input)?.into(),
        BINARY_UUID => Uuid::from_slice(input.bytes()?).map_err(malformed)?.into(),
        tag => return Err(malformed(format_args!("no field can hold CBOR's tag {tag}"))),
    })
}

/// Any other key could change the meaning, as a time scale does, so it is refused.
fn take_nanos(input: &mut Decoder<'_>, what: &str) -> Result<i64, FieldsError> {
    let (mut left, mut seconds, mut fraction) = (input.map()?, None, None);
    while has_more(input, &mut left)? {
        let (part, nanos_each) = match input.i64()? {
            SECONDS_KEY => (&mut seconds, NANOS_PER_SECOND),
            MILLIS_KEY => (&mut fraction, 1_000_000),
            MICROS_KEY => (&mut fraction, 1_000),
            NANOS_KEY => (&mut fraction, 1),
            key => return Err(malformed(format_args!("a {what} has the unknown key {key}"))),
        };
        if part.replace(i128::from(input.i64()?) * i128::from(nanos_each)).is_some() {
            let fault = format_args!("a {what} gives its seconds or their fraction twice");
            return Err(malformed(fault));
        }
    }
    let seconds = seconds.ok_or_else(|| malformed(format_args!("a {what} has no seconds")))?;
    i64::try_from(seconds + fraction.unwrap_or(0))
        .map_err(|_| malformed(format_args!("a {what} is past what 64 bits of nanoseconds hold")))
}

fn take_decimal(input: &mut Decoder<'_>) -> Result<Decimal, FieldsError> {
    let mut left = input.array()?;
    let mut expect_more = |input: &mut Decoder<'_>, expected| {
        let fault = || malformed("a decimal is an exponent and a mantissa");
        (has_more(input, &mut left)? == expected).then_some(()).ok_or_else(fault)
    };
    expect_more(input, true)?;
    let exponent = input.i64()?;
    expect_more(input, true)?;
    let mantissa = take_mantissa(input)?;
    expect_more(input, false)?;
    Decimal::scientific(mantissa, exponent).map_err(malformed)
}

fn take_mantissa(input: &mut Decoder<'_>) -> Result<i128, FieldsError> {
    if input.datatype()? != Type::Tag {
        return Ok(input.int()?.into());
    }
    let push = |sum: i128, byte: &u8| Some(sum.checked_mul(256)? | i128::from(*byte));
    match (input.tag()?.as_u64(), input.bytes()?.iter().try_fold(0, push)) {
        (POSITIVE_BIGNUM, Some(size)) => Ok(size),
        (NEGATIVE_BIGNUM, Some(size)) => Ok(!size),
        _ => Err(malformed(DecimalError)),
    }
}
