//! Converts between any q value and what a column of the type `any` holds.
//!
//! A value is stored in its plain form, if that gives the same q value back. Otherwise it is stored as
//! two fields: `value`, its plain form if it has one, and `q`, its serialized bytes.

use tp_proto::fields::{Fields, Value as Stored};

use super::{scalar, text};
use crate::codec::{Encoded, Kind, Value, write};

/// The most items in the lists of one row, since each takes far more memory than it does in q.
pub(super) const MAX_ITEMS: usize = 1 << 18;

/// This leaves room within the depth of fields.
const MAX_PLAIN_DEPTH: usize = 16;

pub(super) fn read(value: Value<'_>, room: &mut usize) -> Stored {
    let (plain, mut given, mut back) = (plain(value, room, 0), Vec::new(), Vec::new());
    write::value(&mut given, value);
    plain.iter().for_each(|it| put(&mut back, it));
    let plain = plain.unwrap_or(Stored::Null);
    if back == given { plain } else { Fields::new().with("value", plain).with("q", given).into() }
}

/// The nearest value that needs no knowledge of q. `room` counts down the items.
pub(super) fn plain(value: Value<'_>, room: &mut usize, depth: usize) -> Option<Stored> {
    let mut each = |items: crate::codec::List<'_>| {
        *room = room.checked_sub(items.len()).filter(|_| depth < MAX_PLAIN_DEPTH)?;
        items.map(|it| plain(it, room, depth + 1)).collect::<Option<Vec<_>>>()
    };
    Some(match value {
        Value::Nil | Value::Atom(Kind::Symbol, b"") | Value::Atom(Kind::Char, b" ") => Stored::Null,
        _ if let Some(bytes) = value.text() => text::from_q(bytes).into_owned().into(),
        Value::Atom(kind, bytes) => scalar::to_cell(kind, bytes)?.to_value(),
        Value::List(items) if items.kind == Some(Kind::Byte) => items.bytes().into(),
        Value::List(items) if items.kind.is_none() && items.len() == 0 && depth == 0 => {
            Stored::Null
        }
        Value::List(items) => each(items)?.into(),
        _ => {
            let (names, values) = value.named()?;
            let (values, names) = (each(values)?, names.filter_map(Value::text));
            Fields::from_iter(names.map(|it| text::from_q(it).into_owned()).zip(values)).into()
        }
    })
}

pub(super) fn put(out: &mut Vec<u8>, value: &Stored) {
    match value {
        Stored::Text(string) => write::vector(out, Kind::Char, &text::to_q(string)),
        Stored::Bytes(bytes) => write::vector(out, Kind::Byte, bytes),
        Stored::List(items) => put_list(out, items.iter()),
        Stored::Fields(fields) if let Some(bytes) = serialized(fields) => out.extend(bytes),
        Stored::Fields(fields) => {
            write::dictionary(out);
            write::list(out, Some(Kind::Symbol), fields.len());
            fields.iter().for_each(|(name, _)| text::put_symbol(out, name));
            put_list(out, Vec::from_iter(fields.iter().map(|it| it.1)).into_iter());
        }
        _ if let Some(kind) = kind_of(value) => {
            write::atom(out, kind);
            scalar::put(out, kind, value.into());
        }
        _ => write::list(out, None, 0),
    }
}

/// Atoms of one type are a vector, with any nulls among them if that type has a null.
fn put_list<'a>(out: &mut Vec<u8>, items: impl ExactSizeIterator<Item = &'a Stored> + Clone) {
    let kind = items.clone().find_map(kind_of).filter(|kind| {
        let is_null = |it: &Stored| *it == Stored::Null && *kind != Kind::Boolean;
        items.clone().all(|it| kind_of(it) == Some(*kind) || is_null(it))
    });
    write::list(out, kind, items.len());
    for item in items {
        match kind {
            Some(kind) => scalar::put(out, kind, item.into()),
            None => put(out, item),
        }
    }
}

fn kind_of(value: &Stored) -> Option<Kind> {
    Some(match value {
        Stored::Bool(_) => Kind::Boolean,
        Stored::Int(_) | Stored::UInt(_) => Kind::Long,
        Stored::Float(_) | Stored::Decimal(_) => Kind::Float,
        Stored::Timestamp(_) => Kind::Timestamp,
        Stored::Date(_) => Kind::Date,
        Stored::Timespan(_) => Kind::Timespan,
        Stored::Uuid(_) => Kind::Guid,
        _ => return None,
    })
}

/// Any publisher can make such fields, so their bytes are checked before a subscriber gets them.
fn serialized(fields: &Fields) -> Option<&[u8]> {
    let is_pair = fields.iter().map(|it| it.0).eq(["value", "q"]);
    let Stored::Bytes(bytes) = fields.get("q").filter(|_| is_pair)? else { return None };
    Encoded::whole(bytes)
        .ok()
        .filter(|it| !matches!(it.value(), Value::Error(_)))
        .map(Encoded::bytes)
}
