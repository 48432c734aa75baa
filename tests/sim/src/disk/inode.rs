//! Simulates one file as a page cache over a disk, so that a power cut can lose or tear the sectors
//! that were not synced.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;

/// Smaller than a real one, so that even small records span several.
const SECTOR_BYTES: usize = 96;

#[derive(Clone, Default)]
pub struct Inode {
    pub cache: Vec<u8>,
    platter: Vec<u8>,
    dirty: BTreeSet<usize>,
    pub allocated: u64,
    /// Where the last write began, if a full disk cut it short.
    pub short_write: Option<usize>,
    /// A byte whose reading fails.
    pub bad_byte: Option<usize>,
}

impl Inode {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self { cache: bytes.clone(), platter: bytes, ..Self::default() }
    }

    pub fn space(&self) -> u64 {
        self.allocated.max(self.cache.len() as u64)
    }

    /// Its size, less what a write that failed has left at its end.
    pub fn written(&self) -> usize {
        self.short_write.unwrap_or(usize::MAX).min(self.cache.len())
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.mark_dirty(offset.min(self.cache.len())..end);
        self.cache.resize(self.cache.len().max(end), 0);
        self.cache[offset..end].copy_from_slice(bytes);
    }

    pub fn truncate(&mut self, size: usize) {
        self.mark_dirty(size.min(self.cache.len())..size.max(self.cache.len()));
        self.cache.resize(size, 0);
        self.allocated = 0;
    }

    /// Writes the dirty sectors that `succeeds` lets through, and marks all of them clean.
    pub fn sync(&mut self, mut succeeds: impl FnMut() -> bool) {
        self.platter.resize(self.cache.len(), 0);
        for sector in std::mem::take(&mut self.dirty) {
            let range = bytes_of(sector, self.cache.len());
            if succeeds() {
                self.platter[range.clone()].copy_from_slice(&self.cache[range]);
            }
        }
    }

    /// Leaves what a power cut might, and tells `count` what it did.
    pub fn lose_power(&mut self, random: &mut Rng, count: &mut impl FnMut(&'static str)) {
        let (old, new) = (self.platter.len(), self.cache.len());
        let size = [old, new, new, random.usize(old.min(new)..=old.max(new))][random.usize(..4)];
        if size > new {
            count("power cut left old bytes after a shorter rewrite");
        }
        let is_garbage = random.bool();
        self.platter.resize_with(size, || if is_garbage { random.u8(..) } else { 0 });
        let mut has_lost = false;
        for sector in std::mem::take(&mut self.dirty) {
            let range = bytes_of(sector, size.min(new));
            match random.u8(..6) {
                _ if range.is_empty() => {}
                0 => {
                    count("power cut lost a sector");
                    has_lost = true;
                }
                1 => {
                    count("power cut tore a sector");
                    let cut = random.usize(range.clone());
                    for at in range {
                        if self.platter[at] != self.cache[at] {
                            self.platter[at] =
                                if at < cut { self.cache[at] } else { random.u8(..) };
                        }
                    }
                }
                _ => {
                    if std::mem::take(&mut has_lost) {
                        count("power cut kept a sector after a lost one");
                    }
                    self.platter[range.clone()].copy_from_slice(&self.cache[range]);
                }
            }
        }
        self.cache.clone_from(&self.platter);
    }

    fn mark_dirty(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.dirty.extend(range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES));
        }
    }
}

fn bytes_of(sector: usize, size: usize) -> Range<usize> {
    (sector * SECTOR_BYTES).min(size)..((sector + 1) * SECTOR_BYTES).min(size)
}
