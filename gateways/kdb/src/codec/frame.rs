//! Reads and writes the frames of q's IPC, each of which is a header and one value.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 1 | 1 if the frame is little-endian, or 0 |
//! | 1 | 1 | its [`Call`] |
//! | 2 | 1 | 1 if it is compressed |
//! | 3 | 1 | the highest byte of the length |
//! | 4 | 4 | the length of the whole frame |
//! | 8 | 4 | only if it is compressed, the length that it had before |

use super::{CodecError, Encoded, decompress, to_little_endian};

pub const HEADER_BYTES: usize = 8;

/// The longest frame that is read, before and after it is decompressed.
pub const MAX_FRAME_BYTES: usize = 64 << 20;

/// A flag and eight copies of 257 bytes take 17 bytes, so no compression does better.
const MAX_EXPANSION: usize = 121;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Async = 0,
    /// It gets exactly one response.
    Sync = 1,
    Response = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub call: Call,
    /// Of the whole frame.
    pub length: usize,
    /// If it is compressed, the length that it had before.
    pub expanded: Option<usize>,
    is_big_endian: bool,
}

impl Header {
    /// Reads the start of a frame. It is `None` until there are enough bytes.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Option<Self>, CodecError> {
        let Some(&[order, call, compression, highest]) = bytes.first_chunk() else {
            return Ok(None);
        };
        let calls = [Call::Async, Call::Sync, Call::Response];
        let Some(&call) = calls.get(usize::from(call)).filter(|_| order | compression <= 1) else {
            return Err(CodecError::Malformed("that is not the header of a q message"));
        };
        let read_length = |at: usize, highest: u8| {
            let read = if order == 0 { u32::from_be_bytes } else { u32::from_le_bytes };
            let Some(low) = bytes.get(at..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
            match u64::from(highest) << 32 | u64::from(read(*low)) {
                length if length > MAX_FRAME_BYTES as u64 => Err(CodecError::TooLong(length)),
                length if length <= HEADER_BYTES as u64 => Err(CodecError::Short),
                length => Ok(Some(length as usize)),
            }
        };
        let Some(length) = read_length(4, highest)? else { return Ok(None) };
        let header = Self { call, length, expanded: None, is_big_endian: order == 0 };
        if compression == 0 {
            return Ok(Some(header));
        }
        let room = length.checked_sub(HEADER_BYTES + 4).ok_or(CodecError::Short)? * MAX_EXPANSION;
        match read_length(HEADER_BYTES, 0)? {
            Some(expanded) if expanded - HEADER_BYTES > room => {
                Err(CodecError::Malformed("a compressed message states more than it can hold"))
            }
            expanded => Ok(expanded.map(|_| Self { expanded, ..header })),
        }
    }

    /// The value in this header's whole frame. A compressed one is expanded into `spare`.
    #[inline]
    pub fn open<'a>(
        self,
        frame: &'a mut [u8],
        spare: &'a mut Vec<u8>,
    ) -> Result<Encoded<'a>, CodecError> {
        let mut body = frame.get_mut(HEADER_BYTES..self.length).ok_or(CodecError::Short)?;
        if let Some(expanded) = self.expanded {
            *spare = decompress(&body[4..], expanded - HEADER_BYTES)?;
            body = spare;
        }
        if self.is_big_endian {
            to_little_endian(body)?;
        }
        Encoded::whole(body)
    }
}

/// Appends a frame, whose value is whatever `write` appends.
#[inline]
pub fn write(out: &mut Vec<u8>, call: Call, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[1, call as u8, 0, 0, 0, 0, 0, 0]);
    write(out);
    let length = (out.len() - start) as u32;
    out[start + 4..start + HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
}
