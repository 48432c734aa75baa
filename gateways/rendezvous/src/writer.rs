//! Writes [RVMSG messages](crate::message).

use std::net::Ipv4Addr;

use crate::message::{Field, Kind, LONG_SIZE, MAGIC, MAX_TINY_SIZE, SHORT_SIZE};

/// The longest name that leaves room for its NUL and an id.
pub const MAX_NAME_BYTES: usize = 252;

/// From this size on, data has a 32-bit size.
const LONG_BYTES: usize = 30_000;

/// Appends the fields of one message to a buffer. Its length is filled in on drop.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice([[0; 4], MAGIC].as_flattened());
        Self { out, start }
    }

    /// How much is in the buffer.
    pub fn buffered(&self) -> usize {
        self.out.len()
    }

    /// Writes any field, as it was read.
    #[inline]
    pub fn field(&mut self, Field { name, id, kind, data }: Field<'_>) -> &mut Self {
        self.head(name, id, kind);
        match data.len() {
            size if kind == Kind::MESSAGE || size >= LONG_BYTES => {
                self.out.push(LONG_SIZE);
                self.out.extend((size as u32 + 4).to_be_bytes());
            }
            size if size > MAX_TINY_SIZE.into() => {
                self.out.push(SHORT_SIZE);
                self.out.extend((size as u16 + 2).to_be_bytes());
            }
            size => self.out.push(size as u8),
        }
        self.out.extend_from_slice(data);
        self
    }

    #[inline]
    pub fn put(&mut self, name: &str, kind: Kind, data: &[u8]) -> &mut Self {
        self.field(Field { name: name.as_bytes(), id: None, kind, data })
    }

    pub fn string(&mut self, name: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.put(name, Kind::STRING, &[text.as_ref(), &[0]].concat())
    }

    pub fn int(&mut self, name: &str, number: i32) -> &mut Self {
        self.put(name, Kind::INT, &number.to_be_bytes())
    }

    pub fn address(&mut self, name: &str, address: Ipv4Addr) -> &mut Self {
        self.put(name, Kind::IP, &address.octets())
    }

    /// Writes a subject or a filter, whose elements must each be under 254 bytes.
    #[inline]
    pub fn subject(&mut self, name: &str, text: &[u8]) -> &mut Self {
        let elements = || text.split(|&it| it == b'.');
        let count = elements().count();
        self.head(name.as_bytes(), None, Kind::SUBJECT);
        self.out.push(SHORT_SIZE);
        // The size counts itself, the count, and for each element two bytes in place of a dot.
        self.out.extend(((text.len() + count + 4) as u16).to_be_bytes());
        self.out.push(count as u8);
        for element in elements() {
            self.out.push(element.len() as u8 + 2);
            self.out.extend_from_slice(element);
            self.out.push(0);
        }
        self
    }

    /// Begins a nested message.
    #[inline]
    pub fn message(&mut self, name: &str, id: Option<u16>) -> Writer<'_> {
        self.head(name.as_bytes(), id, Kind::MESSAGE);
        self.out.push(LONG_SIZE);
        Writer::new(self.out)
    }

    #[inline]
    fn head(&mut self, name: &[u8], id: Option<u16>, kind: Kind) {
        if name.is_empty() && id.is_none() {
            self.out.push(0);
        } else {
            self.out.push((name.len() + if id.is_some() { 3 } else { 1 }) as u8);
            self.out.extend_from_slice(name);
            self.out.push(0);
            self.out.extend(id.into_iter().flat_map(u16::to_be_bytes));
        }
        self.out.push(kind.0);
    }
}

impl Drop for Writer<'_> {
    #[inline]
    fn drop(&mut self) {
        let message = &mut self.out[self.start..];
        let length = message.len() as u32;
        message[..4].copy_from_slice(&length.to_be_bytes());
    }
}
