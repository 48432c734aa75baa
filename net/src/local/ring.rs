//! A ring of bytes in shared memory, with one writing process and one reading process.
//!
//! Neither trusts the other. Each keeps its own position privately, checks the other's before use,
//! and copies bytes out before anything parses them. So all that a process can do by scribbling on
//! the memory is to send other bytes, or to spoil its own connection. The file is sealed against
//! shrinking, which would otherwise crash the process that has it mapped.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{
    MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create,
};
use tokio::io::ReadBuf;

pub(super) const CAPACITY: usize = 512 << 10;
const HEAD_BYTES: usize = 4 << 10;
const FILE_BYTES: usize = HEAD_BYTES + CAPACITY;

/// The words of the head, by offset. Each has a pair of cache lines to itself.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Written = 0,
    Read = 128,
    ReaderSleeps = 256,
    WriterSleeps = 384,
}

pub(super) struct Ring {
    memory: MmapRaw,
    /// How many bytes this end has written or read in all.
    position: u64,
}

/// Makes the memory of an empty ring.
pub(super) fn create() -> io::Result<OwnedFd> {
    let file = memfd_create("tpo-ring", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, FILE_BYTES as u64)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the shared memory has been overwritten")
}

impl Ring {
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        let is_safe = fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            && fstat(file)?.st_size == FILE_BYTES as i64;
        if !is_safe {
            return Err(corrupt());
        }
        Ok(Self { memory: MmapOptions::new().len(FILE_BYTES).map_raw(file)?, position: 0 })
    }

    #[expect(unsafe_code)]
    fn word(&self, word: Word) -> &AtomicU64 {
        // SAFETY: the offset is aligned, and within a mapping that lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(word as usize).cast()) }
    }

    /// Says whether this end needs a wake-up. After saying so, look at the ring once more.
    pub fn set_sleeping(&self, word: Word, is_sleeping: bool) {
        if (self.word(word).load(Relaxed) != 0) != is_sleeping {
            self.word(word).store(is_sleeping.into(), SeqCst);
        }
    }

    /// Whether the other end needs a wake-up, which the caller must then give.
    pub fn take_sleeper(&self, word: Word) -> bool {
        self.word(word).load(SeqCst) != 0 && self.word(word).swap(0, SeqCst) != 0
    }

    /// For the reader: how many bytes are waiting.
    pub fn waiting(&self) -> io::Result<usize> {
        within_capacity(self.word(Word::Written).load(SeqCst).wrapping_sub(self.position))
    }

    /// For the writer: how many bytes fit.
    pub fn room(&self) -> io::Result<usize> {
        let used = self.position.wrapping_sub(self.word(Word::Read).load(SeqCst));
        Ok(CAPACITY - within_capacity(used)?)
    }

    /// Moves over up to `most` bytes that lie in one piece, and gives their address and number.
    fn advance(&mut self, most: usize) -> (*mut u8, usize) {
        let offset = self.position as usize % CAPACITY;
        let count = most.min(CAPACITY - offset);
        self.position += count as u64;
        (self.memory.as_mut_ptr().wrapping_add(HEAD_BYTES + offset), count)
    }

    /// Moves as many waiting bytes as fit into `out`, and returns how many are left.
    #[expect(unsafe_code)]
    pub fn read(&mut self, out: &mut ReadBuf<'_>) -> io::Result<usize> {
        let mut waiting = self.waiting()?;
        while waiting > 0 && out.remaining() > 0 {
            let (source, count) = self.advance(waiting.min(out.remaining()));
            // SAFETY: both ranges hold `count` bytes, and only this copy touches the shared one. Any
            // value is a valid byte, so a write by the other process can only change the result.
            unsafe {
                source.copy_to_nonoverlapping(out.unfilled_mut().as_mut_ptr().cast(), count);
                out.assume_init(count);
            }
            out.advance(count);
            waiting -= count;
        }
        self.word(Word::Read).store(self.position, SeqCst);
        Ok(waiting)
    }

    /// Writes as much of the parts as fits, and returns how many bytes that is.
    #[expect(unsafe_code)]
    pub fn write(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        let (room, mut written) = (self.room()?, 0);
        for mut part in parts.iter().map(|it| &**it) {
            while !part.is_empty() && written < room {
                let (target, count) = self.advance(part.len().min(room - written));
                // SAFETY: both ranges hold `count` bytes, and no reference points into the shared one.
                unsafe { target.copy_from_nonoverlapping(part.as_ptr(), count) };
                (part, written) = (&part[count..], written + count);
            }
        }
        self.word(Word::Written).store(self.position, SeqCst);
        Ok(written)
    }
}

fn within_capacity(bytes: u64) -> io::Result<usize> {
    usize::try_from(bytes).ok().filter(|&it| it <= CAPACITY).ok_or_else(corrupt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_size_is_sealed_and_other_memory_is_refused() {
        assert!(ftruncate(create().unwrap(), 0).is_err());
        let unsealed = memfd_create("other", MemfdFlags::ALLOW_SEALING).unwrap();
        ftruncate(&unsealed, FILE_BYTES as u64).unwrap();
        assert!(Ring::map(&unsealed).is_err());
    }

    #[test]
    fn any_position_of_the_other_end_is_an_error_or_stays_within_the_ring() {
        let (file, mut random) = (create().unwrap(), fastrand::Rng::with_seed(1));
        let [mut reader, mut writer] = [(); 2].map(|()| Ring::map(&file).unwrap());
        let mut bytes = vec![0; 2 * CAPACITY];
        for _ in 0..200 {
            let ahead = [random.u64(..), random.u64(..2 * CAPACITY as u64)][random.usize(..2)];
            writer.word(Word::Written).store(reader.position.wrapping_add(ahead), SeqCst);
            let mut out = ReadBuf::new(&mut bytes);
            let read = reader.read(&mut out).ok().map(|_| out.filled().len());
            assert_eq!(read, within_capacity(ahead).ok());
            reader.word(Word::Read).store(writer.position.wrapping_sub(ahead), SeqCst);
            let written = writer.write(&[io::IoSlice::new(&bytes)]).ok();
            assert_eq!(written, read.map(|it| CAPACITY - it));
        }
    }
}
