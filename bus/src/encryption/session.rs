//! One sender's session: the AES-256-GCM key that HKDF derives from the bus's key and a random id.

use std::net::SocketAddrV4;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use tp_runtime::config::bus::BusKey;

pub(super) const MAGIC: [u8; 4] = *b"\xf0TK\x01";
const HEAD_BYTES: usize = MAGIC.len() + size_of::<SessionId>() + size_of::<u64>();
const TAG_BYTES: usize = 16;

/// What encryption adds to a datagram.
pub(super) const OVERHEAD_BYTES: usize = HEAD_BYTES + TAG_BYTES;

pub(super) type SessionId = [u8; 16];

/// Reads the session and the number from the head of an encrypted datagram.
pub(super) fn read_head(datagram: &[u8]) -> Option<(SessionId, u64)> {
    let (id, rest) = datagram.strip_prefix(&MAGIC)?.split_first_chunk()?;
    Some((*id, u64::from_le_bytes(*rest.first_chunk()?)))
}

pub(super) struct Session {
    id: SessionId,
    cipher: LessSafeKey,
}

impl Session {
    pub fn new(key: &BusKey, id: SessionId) -> Self {
        let secret = Salt::new(HKDF_SHA256, &id).extract(key.reveal());
        let derived = secret.expand(&[b"tpo bus datagrams 1"], &AES_256_GCM);
        let derived = derived.expect("HKDF can give far more than one key's bytes");
        Self { id, cipher: LessSafeKey::new(UnboundKey::from(derived)) }
    }

    /// Appends an encrypted datagram to `out`. No number may be used twice.
    pub fn encrypt(&self, from: SocketAddrV4, number: u64, datagram: &[u8], out: &mut Vec<u8>) {
        let start = out.len() + HEAD_BYTES;
        for part in [&MAGIC[..], &self.id, &number.to_le_bytes(), datagram] {
            out.extend_from_slice(part);
        }
        let tag =
            self.cipher.seal_in_place_separate_tag(nonce(number), bound(from), &mut out[start..]);
        out.extend_from_slice(tag.expect("GCM's limit is gigabytes").as_ref());
    }

    /// Decrypts in place, and returns the length of the plain datagram. A failure spoils the bytes.
    pub fn decrypt(&self, from: SocketAddrV4, number: u64, datagram: &mut [u8]) -> Option<usize> {
        let sealed = datagram.get_mut(HEAD_BYTES..)?;
        self.cipher.open_in_place(nonce(number), bound(from), sealed).ok().map(|it| it.len())
    }
}

/// The plain datagram that [`Session::decrypt`] has left.
pub(super) fn plain(datagram: &[u8], length: usize) -> &[u8] {
    &datagram[HEAD_BYTES..][..length]
}

fn nonce(number: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

/// The sender's address is authenticated, so that a copy from another cannot take its place.
fn bound(from: SocketAddrV4) -> Aad<[u8; 6]> {
    let ([a, b, c, d], [high, low]) = (from.ip().octets(), from.port().to_be_bytes());
    Aad::from([a, b, c, d, high, low])
}
