//! Converts a Rendezvous message to typed fields.

use std::net::Ipv4Addr;

use foldhash::HashMap;
use tp_proto::fields::{Fields, FieldsError, Value};
use tp_proto::time::Timestamp;

use super::{BYTES, ConvertError, DATA, IDS, MAX_NAMES_BYTES, MAX_VALUES, REPEAT, TYPE};
use crate::envelope::{Envelope, read_subject};
use crate::message::{Field, Kind, MAX_BYTES, Reader, unsigned};

/// Replaces `out` with the encoded fields of an envelope's message.
pub fn to_fields(envelope: &Envelope<'_>, out: &mut Vec<u8>) -> Result<(), ConvertError> {
    let mut converter = Converter::default();
    let fields = match envelope.data {
        Some(data) if data.kind == Kind::MESSAGE => converter.fields(Reader::nested(data.data)?)?,
        Some(data) => Fields::new().with(DATA, converter.value(&data)?),
        None => Fields::new(),
    };
    out.clear();
    fields.encode_into(out)?;
    if out.len() <= MAX_BYTES { Ok(()) } else { Err(ConvertError::TooLarge) }
}

/// Counts what it makes, to stop before that takes much more memory than the largest message.
#[derive(Default)]
struct Converter {
    values: usize,
    name_bytes: usize,
}

impl Converter {
    fn count(&mut self, values: usize) -> Result<(), FieldsError> {
        self.values += values;
        if self.values <= MAX_VALUES { Ok(()) } else { Err(FieldsError::TooMany(MAX_VALUES)) }
    }

    fn fields(&mut self, reader: Reader<'_>) -> Result<Fields, ConvertError> {
        let (mut pairs, mut ids, mut names) = (Vec::new(), Vec::new(), Names::default());
        if reader.clone().flatten().any(|it| it.id.is_some()) {
            names.unique(IDS.as_bytes());
        }
        for field in reader {
            let field = field?;
            self.count(1)?;
            let name = names.unique(field.name);
            self.name_bytes += name.len();
            if self.name_bytes > MAX_NAMES_BYTES {
                return Err(ConvertError::Names);
            }
            ids.extend(field.id.map(|id| (name.clone(), u32::from(id))));
            pairs.push((name, self.value(&field)?));
        }
        if !ids.is_empty() {
            pairs.push((IDS.into(), Fields::from_iter(ids).into()));
        }
        Ok(Fields::from_iter(pairs))
    }

    fn value(&mut self, field: &Field<'_>) -> Result<Value, ConvertError> {
        let Field { kind, data, .. } = *field;
        let value = match (kind, kind.element()) {
            (Kind::MESSAGE, _) => Some(self.fields(Reader::nested(data)?)?.into()),
            (Kind::MESSAGE_ARRAY, _) => {
                let mut list = Vec::new();
                Reader::each_of_array(data, |message| {
                    self.count(1)?;
                    self.fields(message).map(|it| list.push(it.into()))
                })?;
                Some(Value::List(list))
            }
            (Kind::STRING_ARRAY, _) => self.strings(data)?,
            (Kind::STRING, _) => field.string().map(text),
            (_, Some((element, width))) => {
                self.count(data.len() / width)?;
                let list =
                    data.chunks(width).map(|it| scalar(element, it).filter(|_| it.len() == width));
                list.collect::<Option<_>>().map(Value::List)
            }
            (_, None) => scalar(kind, data),
        };
        let wrapped = || Fields::new().with(TYPE, u32::from(kind.0)).with(BYTES, data).into();
        Ok(value.unwrap_or_else(wrapped))
    }

    /// Returns `None` if the data is not a count and that many strings.
    fn strings(&mut self, data: &[u8]) -> Result<Option<Value>, ConvertError> {
        let (count, strings) = data.split_at(data.len().min(4));
        let found = memchr::memchr_iter(0, strings).count();
        if found as u64 != unsigned(count) || strings.last().is_some_and(|&it| it != 0) {
            return Ok(None);
        }
        self.count(found)?;
        Ok(Some(Value::List(strings.split(|&it| it == 0).take(found).map(text).collect())))
    }
}

/// Rendezvous does not say how a string is encoded, so one that is not UTF-8 stays bytes.
fn text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from)
}

/// Returns `None` for a type or a size that has no counterpart.
fn scalar(kind: Kind, data: &[u8]) -> Option<Value> {
    let number = || unsigned(data);
    Some(match (kind, data.len()) {
        (Kind::OPAQUE, _) => data.into(),
        (Kind::BOOL, 1) => (number() != 0).into(),
        (Kind::UINT, 1 | 2 | 4 | 8) | (Kind::IP, 2) => number().into(),
        (Kind::INT, size @ (1 | 2 | 4 | 8)) => {
            let unused_bits = 64 - 8 * size;
            ((number() << unused_bits).cast_signed() >> unused_bits).into()
        }
        (Kind::FLOAT, 4) => f32::from_bits(number() as u32).into(),
        (Kind::FLOAT, 8) => f64::from_bits(number()).into(),
        (Kind::IP, 4) => Ipv4Addr::from_bits(number() as u32).to_string().into(),
        (Kind::DATE_TIME, 8) => {
            let (seconds, micros) = (number() >> 32, number() & 0xffff_ffff);
            let micros = (micros < 1_000_000).then_some(seconds * 1_000_000 + micros)?;
            Timestamp::from_nanos(micros.cast_signed() * 1000).into()
        }
        (Kind::SUBJECT, _) => {
            let mut subject = Vec::new();
            read_subject(data, &mut subject).map(|()| text(&subject))?
        }
        _ => return None,
    })
}

/// The names in one message so far, each with the last number that a repeat of it was given.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    fn unique(&mut self, name: &[u8]) -> String {
        let name = String::from_utf8_lossy(name);
        let mut unique = name.to_string();
        while self.0.contains_key(&unique) {
            let number = self.0.entry(name.to_string()).or_default();
            *number += 1;
            unique = format!("{name}{REPEAT}{number}");
        }
        self.0.insert(unique.clone(), 1);
        unique
    }
}
