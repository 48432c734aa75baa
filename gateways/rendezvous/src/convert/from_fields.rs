//! Converts a native payload to a Rendezvous message.

use foldhash::{HashMap, HashSet};
use tp_proto::batch::Encoding;
use tp_proto::fields::{Fields, Value};
use tp_proto::time::Timestamp;

use super::{BYTES, ConvertError, DATA, IDS, MAX_VALUES, REPEAT, TYPE};
use crate::envelope;
use crate::message::{self, Field, Kind, MAX_BYTES};
use crate::writer::{MAX_NAME_BYTES, Writer};

/// Replaces `out` with the envelope of a native message.
pub fn to_envelope(
    (subject, reply): (&[u8], Option<&[u8]>),
    encoding: Encoding,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), ConvertError> {
    if !envelope::can_hold(subject) {
        return Err(ConvertError::Subject);
    }
    out.clear();
    let mut envelope = envelope::begin(out, subject, reply);
    let mut data = envelope.message("data", None);
    match encoding {
        Encoding::FIELDS => write_fields(&Fields::decode_at_most(payload, MAX_VALUES)?, &mut data)?,
        Encoding::TEXT => _ = data.string(DATA, payload),
        _ => _ = data.put(DATA, Kind::OPAQUE, payload),
    }
    if data.buffered() <= MAX_BYTES { Ok(()) } else { Err(ConvertError::TooLarge) }
}

pub(crate) fn write_fields(fields: &Fields, out: &mut Writer<'_>) -> Result<(), ConvertError> {
    let ids = ids(fields);
    let has_repeats = fields.iter().any(|(name, _)| name.contains(REPEAT));
    let mut seen = HashSet::from_iter(ids.as_ref().map(|_| IDS));
    for (name, value) in fields.iter().filter(|(name, _)| ids.is_none() || *name != IDS) {
        let id = ids.as_ref().and_then(|it| it.get(name)).copied();
        let own_name = repeated_name(name).filter(|it| seen.contains(it)).unwrap_or(name);
        if own_name.len() > MAX_NAME_BYTES || own_name.contains('\0') {
            return Err(ConvertError::Name);
        }
        write_value(own_name, id, value, out)?;
        seen.extend(has_repeats.then_some(name));
    }
    Ok(())
}

/// The fields' ids, if they have a valid list of them.
fn ids(fields: &Fields) -> Option<HashMap<&str, u16>> {
    let Value::Fields(ids) = fields.get(IDS)? else { return None };
    ids.iter().map(|(name, id)| Some((name, id.as_u64()?.try_into().ok()?))).collect()
}

/// The name that one such as `leg#2` repeats.
fn repeated_name(name: &str) -> Option<&str> {
    let (first, number) = name.rsplit_once(REPEAT)?;
    number.parse::<u32>().is_ok_and(|it| it > 1 && it.to_string() == number).then_some(first)
}

fn write_value(
    name: &str,
    id: Option<u16>,
    value: &Value,
    out: &mut Writer<'_>,
) -> Result<(), ConvertError> {
    let mut put =
        |kind, data: &[u8]| _ = out.field(Field { name: name.as_bytes(), id, kind, data });
    let mut string =
        |text: &dyn std::fmt::Display| put(Kind::STRING, format!("{text}\0").as_bytes());
    match value {
        Value::Text(text) => string(text),
        Value::Decimal(number) => string(number),
        Value::Date(date) => string(date),
        Value::Timespan(span) => string(span),
        Value::Uuid(uuid) => string(uuid),
        Value::Timestamp(time) => match date_time(*time) {
            Some(data) => put(Kind::DATE_TIME, &data),
            None => string(time),
        },
        Value::Bool(value) => put(Kind::BOOL, &[u8::from(*value)]),
        Value::Int(number) => put(Kind::INT, &number.to_be_bytes()),
        Value::UInt(number) => put(Kind::UINT, &number.to_be_bytes()),
        Value::Float(number) => put(Kind::FLOAT, &number.to_be_bytes()),
        Value::Bytes(bytes) => put(Kind::OPAQUE, bytes),
        Value::Fields(fields) => match unwrapped(fields) {
            Some((kind, data)) => put(kind, data),
            None => write_fields(fields, &mut out.message(name, id))?,
        },
        Value::List(list) => match array(list)? {
            Some((kind, data)) => put(kind, &data),
            None => {
                let mut items = out.message(name, id);
                for (index, item) in list.iter().enumerate() {
                    write_value(&index.to_string(), None, item, &mut items)?;
                }
            }
        },
        // Rendezvous has no null.
        _ => put(Kind::OPAQUE, &[]),
    }
    Ok(())
}

/// Seconds and microseconds, if the time is within their range.
fn date_time(time: Timestamp) -> Option<[u8; 8]> {
    let micros = u64::try_from(time.as_nanos()).ok()? / 1000;
    let seconds = u32::try_from(micros / 1_000_000).ok()?;
    Some(((u64::from(seconds) << 32) | (micros % 1_000_000)).to_be_bytes())
}

/// The type and the data, if these fields stand for one value that is well formed.
fn unwrapped(fields: &Fields) -> Option<(Kind, &[u8])> {
    let Value::Bytes(data) = fields.get(BYTES).filter(|_| fields.len() == 2)? else { return None };
    let kind = Kind(fields.get(TYPE)?.as_u64()?.try_into().ok()?);
    // The fields around it may be nested as deeply as fields can be.
    let depth = tp_proto::fields::MAX_DEPTH;
    message::check(&Field { name: &[], id: None, kind, data }, depth)
        .ok()
        .map(|()| (kind, &data[..]))
}

/// The type and the data of an array, if the list's values are all of one type that has arrays.
fn array(list: &[Value]) -> Result<Option<(Kind, Vec<u8>)>, ConvertError> {
    let numbers = |kind, bytes: fn(&Value) -> Option<[u8; 8]>| {
        list.iter().map(bytes).collect::<Option<Vec<_>>>().map(|it| (kind, it.into_flattened()))
    };
    let numbers = numbers(Kind::I64_ARRAY, |it| it.as_i64().map(i64::to_be_bytes))
        .or_else(|| numbers(Kind::U64_ARRAY, |it| it.as_u64().map(u64::to_be_bytes)))
        .or_else(|| numbers(Kind::F64_ARRAY, |it| it.as_f64().map(f64::to_be_bytes)));
    if numbers.is_some() {
        return Ok(numbers);
    }
    let mut data = (list.len() as u32).to_be_bytes().to_vec();
    if list.iter().all(|it| it.as_str().is_some_and(|text| !text.contains('\0'))) {
        data.extend(list.iter().flat_map(Value::as_str).flat_map(|it| it.bytes().chain([0])));
        return Ok(Some((Kind::STRING_ARRAY, data)));
    }
    let messages = list.iter().map(|it| match it {
        Value::Fields(fields) if unwrapped(fields).is_none() => Some(fields),
        _ => None,
    });
    let Some(messages) = messages.collect::<Option<Vec<_>>>() else { return Ok(None) };
    messages.into_iter().try_for_each(|it| write_fields(it, &mut Writer::new(&mut data)))?;
    Ok(Some((Kind::MESSAGE_ARRAY, data)))
}
