//! Splits and reassembles a retransmitted datagram that is too large for a receiver's MTU.
//!
//! That happens when a receiver's MTU is lowered, or one with a small MTU joins, before the sender
//! has heard of it. If any fragment is lost, the receiver asks for the whole datagram again.

use tp_proto::bus::datagram::{FRAGMENT_HEAD_BYTES, Fragment};

/// Splits a datagram into fragments that each make a datagram of at most `size` bytes.
pub(super) fn split(datagram: &[u8], size: usize) -> impl Iterator<Item = Fragment<'_>> {
    let room = size - FRAGMENT_HEAD_BYTES;
    datagram.chunks(room).enumerate().map(move |(index, bytes)| Fragment {
        offset: (index * room) as u16,
        is_last: (index + 1) * room >= datagram.len(),
        bytes,
    })
}

/// Puts together one datagram at a time. Its checksum shows up any mixture of two.
#[derive(Default)]
pub(super) struct Reassembly(Vec<u8>);

impl Reassembly {
    pub fn held_bytes(&self) -> usize {
        self.0.capacity()
    }

    /// Returns the datagram that this fragment completes.
    pub fn push(&mut self, fragment: Fragment<'_>) -> Option<Vec<u8>> {
        if fragment.offset == 0 {
            self.0.clear();
        } else if usize::from(fragment.offset) != self.0.len() {
            return None;
        }
        self.0.extend_from_slice(fragment.bytes);
        fragment.is_last.then(|| std::mem::take(&mut self.0))
    }
}
