//! Encodes typed fields as CBOR, with definite lengths, the shortest integers and 64-bit floats. It
//! is hand-written because each message passes through it, and a general encoder is several times
//! slower.

use super::{
    BINARY_UUID, DECIMAL_FRACTION, DURATION, EPOCH_DAYS, EXTENDED_TIME, Fields, FieldsError,
    NANOS_KEY, NANOS_PER_SECOND, NEGATIVE_BIGNUM, POSITIVE_BIGNUM, SECONDS_KEY, Value, deeper,
};
use crate::decimal::Decimal;
use crate::time::Timestamp;

// The major types of RFC 8949, and the simple values.
const UNSIGNED: u8 = 0x00;
const NEGATIVE: u8 = 0x20;
const BYTES: u8 = 0x40;
const TEXT: u8 = 0x60;
const ARRAY: u8 = 0x80;
const MAP: u8 = 0xa0;
const TAG: u8 = 0xc0;
const FALSE: u8 = 0xf4;
const NULL: u8 = 0xf6;
const FLOAT: u8 = 0xfb;

/// A field's name, encoded once for many messages.
#[derive(Clone, Debug)]
pub struct Name {
    /// Padded to at least [`Self::SHORT`], since a copy of a fixed size is the quickest.
    bytes: Vec<u8>,
    length: usize,
}

impl Name {
    const SHORT: usize = 16;

    pub fn new(name: &str) -> Self {
        let mut bytes = Vec::new();
        Writer(&mut bytes).text(name);
        let length = bytes.len();
        bytes.resize(length.max(Self::SHORT), 0);
        Self { bytes, length }
    }

    /// What follows it, if `input` begins with it.
    #[inline]
    pub(super) fn strip_from<'a>(&self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (start, rest) = input.split_at_checked(self.length)?;
        start.iter().zip(&self.bytes).all(|(it, own)| it == own).then_some(rest)
    }
}

/// Encodes fields as they come, for a caller that has no use for a [`Fields`].
pub struct Writer<'a>(&'a mut Vec<u8>);

impl<'a> Writer<'a> {
    /// Begins `count` fields at the end of `out`. Each is its name, as text, and then its value.
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, count: usize) -> Self {
        let mut writer = Self(out);
        writer.head(MAP, count as u64);
        writer
    }

    /// Begins one value, with no name and no map around it.
    pub(crate) fn bare(out: &'a mut Vec<u8>) -> Self {
        Self(out)
    }

    #[inline]
    pub fn name(&mut self, name: &Name) {
        let end = self.0.len() + name.length;
        match <&[u8; Name::SHORT]>::try_from(&name.bytes[..]) {
            Ok(short) => self.0.extend_from_slice(short),
            Err(_) => self.0.extend_from_slice(&name.bytes),
        }
        self.0.truncate(end);
    }

    /// Writes a name, or a value that is text.
    #[inline]
    pub fn text(&mut self, text: &str) {
        self.string(TEXT, text.as_bytes());
    }

    #[inline]
    pub fn null(&mut self) {
        self.0.push(NULL);
    }

    #[inline]
    pub fn bool(&mut self, value: bool) {
        self.0.push(FALSE + u8::from(value));
    }

    #[inline]
    pub fn int(&mut self, value: i64) {
        let (major, number) = if value < 0 { (NEGATIVE, !value) } else { (UNSIGNED, value) };
        self.head(major, number.cast_unsigned());
    }

    #[inline]
    pub fn float(&mut self, value: f64) {
        self.prefixed(FLOAT, value.to_bits(), 8);
    }

    #[inline]
    pub fn time(&mut self, time: Timestamp) {
        self.nanos(EXTENDED_TIME, time.as_nanos());
    }

    #[inline]
    fn nanos(&mut self, tag: u64, nanos: i64) {
        self.head(TAG, tag);
        self.head(MAP, 2);
        self.int(SECONDS_KEY);
        self.int(nanos.div_euclid(NANOS_PER_SECOND));
        self.int(NANOS_KEY);
        self.int(nanos.rem_euclid(NANOS_PER_SECOND));
    }

    pub fn decimal(&mut self, value: Decimal) {
        self.head(TAG, DECIMAL_FRACTION);
        self.head(ARRAY, 2);
        self.int(-i64::from(value.scale()));
        let (major, tag, size) = match value.units() {
            units @ ..0 => (NEGATIVE, NEGATIVE_BIGNUM, !units),
            units => (UNSIGNED, POSITIVE_BIGNUM, units),
        };
        if let Ok(size) = size.try_into() {
            return self.head(major, size);
        }
        self.head(TAG, tag);
        self.string(BYTES, &size.to_be_bytes()[size.leading_zeros() as usize / 8..]);
    }

    #[inline]
    pub fn value(&mut self, value: &Value) -> Result<(), FieldsError> {
        self.value_at(value, 1)
    }

    pub(super) fn pairs(&mut self, fields: &Fields, depth: usize) -> Result<(), FieldsError> {
        fields.iter().try_for_each(|(name, value)| {
            self.text(name);
            self.value_at(value, depth)
        })
    }

    fn value_at(&mut self, value: &Value, depth: usize) -> Result<(), FieldsError> {
        match value {
            Value::Null => self.null(),
            Value::Bool(value) => self.bool(*value),
            Value::Int(value) => self.int(*value),
            Value::UInt(value) => self.head(UNSIGNED, *value),
            Value::Float(value) => self.float(*value),
            Value::Text(value) => self.text(value),
            Value::Bytes(value) => self.string(BYTES, value),
            Value::Timestamp(time) => self.time(*time),
            Value::Timespan(span) => self.nanos(DURATION, span.as_nanos()),
            Value::Decimal(value) => self.decimal(*value),
            Value::Date(date) => {
                self.head(TAG, EPOCH_DAYS);
                self.int(date.as_days().into());
            }
            Value::Uuid(id) => {
                self.head(TAG, BINARY_UUID);
                self.string(BYTES, id.as_bytes());
            }
            Value::List(values) => {
                let depth = deeper(depth)?;
                self.head(ARRAY, values.len() as u64);
                values.iter().try_for_each(|value| self.value_at(value, depth))?;
            }
            Value::Fields(fields) => {
                Writer::new(self.0, fields.len()).pairs(fields, deeper(depth)?)?
            }
        }
        Ok(())
    }

    #[inline]
    fn string(&mut self, major: u8, bytes: &[u8]) {
        self.head(major, bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn head(&mut self, major: u8, number: u64) {
        if number < 24 {
            return self.0.push(major | number as u8);
        }
        let power =
            u8::from(number > 0xff) + u8::from(number > 0xffff) + u8::from(number > 0xffff_ffff);
        self.prefixed(major | (24 + power), number, 1 << power);
    }

    /// Writes a byte, and then the low `length` bytes of `number`.
    #[inline(always)]
    fn prefixed(&mut self, prefix: u8, number: u64, length: usize) {
        let (mut bytes, end) = ([prefix; 9], self.0.len() + 1 + length);
        bytes[1..].copy_from_slice(&(number << (64 - 8 * length)).to_be_bytes());
        self.0.extend_from_slice(&bytes);
        self.0.truncate(end);
    }
}
