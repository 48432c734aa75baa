//! Appends serialized q values to a buffer.

use super::measure::{DICTIONARY, ERROR, LAMBDA, SORTED_DICTIONARY, TABLE, UNARY};
use super::{Kind, Value};

/// The attribute that q writes as `g#`.
pub const GROUPED: u8 = 4;

/// Begins an atom, whose bytes are to follow.
#[inline]
pub fn atom(out: &mut Vec<u8>, kind: Kind) {
    out.push((kind as u8).wrapping_neg());
}

/// Begins a vector or, with no `kind`, a general list.
#[inline]
pub fn list(out: &mut Vec<u8>, kind: Option<Kind>, count: usize) {
    list_with(out, kind, 0, count);
}

#[inline]
pub fn list_with(out: &mut Vec<u8>, kind: Option<Kind>, attribute: u8, count: usize) {
    let [a, b, c, d] = (count as u32).to_le_bytes();
    out.extend_from_slice(&[kind.map_or(0, |it| it as u8), attribute, a, b, c, d]);
}

#[inline]
pub fn vector(out: &mut Vec<u8>, kind: Kind, bytes: &[u8]) {
    list(out, Some(kind), bytes.len() / kind.width().max(1));
    out.extend_from_slice(bytes);
}

/// The text must have no NUL, here and in [`symbols`].
pub fn symbol(out: &mut Vec<u8>, text: &str) {
    value(out, Value::Atom(Kind::Symbol, text.as_bytes()));
}

pub fn symbols(out: &mut Vec<u8>, texts: impl ExactSizeIterator<Item = impl AsRef<str>>) {
    list(out, Some(Kind::Symbol), texts.len());
    texts.for_each(|it| out.extend(it.as_ref().bytes().chain([0])));
}

/// Begins a dictionary, whose keys and then values are to follow.
pub fn dictionary(out: &mut Vec<u8>) {
    out.push(DICTIONARY.cast_unsigned());
}

/// Begins a table, whose names and then list of columns are to follow.
pub fn table(out: &mut Vec<u8>) {
    out.extend([TABLE.cast_unsigned(), 0]);
    dictionary(out);
}

pub fn value(out: &mut Vec<u8>, value: Value<'_>) {
    let mut put = |number: i8, parts: &[&[u8]]| {
        out.push(number.cast_unsigned());
        parts.iter().for_each(|it| out.extend_from_slice(it));
    };
    match value {
        Value::Atom(Kind::Symbol, bytes) => put(-(Kind::Symbol as i8), &[bytes, &[0]]),
        Value::Atom(kind, bytes) => put(-(kind as i8), &[bytes]),
        Value::List(items) => {
            list_with(out, items.kind, items.attribute, items.len());
            out.extend_from_slice(items.bytes());
        }
        Value::Dictionary { is_sorted, keys, values } => put(
            if is_sorted { SORTED_DICTIONARY } else { DICTIONARY },
            &[keys.bytes(), values.bytes()],
        ),
        Value::Table { attribute, dictionary } => put(TABLE, &[&[attribute], dictionary.bytes()]),
        Value::Lambda { namespace, source } => put(LAMBDA, &[namespace, &[0], source.bytes()]),
        Value::Nil => put(UNARY, &[&[0]]),
        Value::Function(function) => out.extend_from_slice(function.bytes()),
        Value::Error(text) => put(ERROR, &[text, &[0]]),
    }
}

/// Makes the general list from `start` on a vector, if its items are atoms of one type, as q does.
pub fn collapse(out: &mut Vec<u8>, start: usize) {
    let is_atom = out.get(start + 6).is_some_and(|it| it.cast_signed() < 0);
    let general = is_atom.then(|| super::Encoded::whole(&out[start..]).ok()?.value().list());
    let Some(items) = general.flatten().filter(|it| it.kind.is_none()) else { return };
    let Some(Value::Atom(kind, _)) = { items }.next() else { return };
    let mut vector = Vec::new();
    list(&mut vector, Some(kind), items.len());
    for item in items {
        match item {
            Value::Atom(own, bytes) if own == kind => vector.extend_from_slice(bytes),
            _ => return,
        }
        vector.extend((kind == Kind::Symbol).then_some(0));
    }
    out.splice(start.., vector);
}
