//! Tunes glibc's `malloc`, so that fragmentation does not take a server past its bound on memory.

/// A record of this size gets a mapping of its own, and so cannot reuse the heap.
pub const MAPPED_BYTES: usize = 512 << 10;

/// Left alone, glibc raises its threshold for separate mappings to the largest block freed so far.
/// Large messages then come from the heap, and the holes that they leave are never given back.
///
/// Call it before the process has a second thread.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
pub fn tune_allocator() {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
    // SAFETY: these calls take no pointers, and are made before there is a second thread.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES as i32);
        // Fixing one threshold fixes the other, at a value so low that each purge of the ring
        // would hand back pages that are needed again at once.
        mallopt(M_TRIM_THRESHOLD, 16 << 20);
        // Each further arena reserves 64 MiB of address space, which `ulimit -v` counts. One
        // thread does nearly all the allocating, so there is little to contend for.
        mallopt(M_ARENA_MAX, 1);
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn tune_allocator() {}

/// Gives the heap's free pages back, for when they will not soon be needed, as when mapped records
/// have taken the place of small ones.
pub fn release_free_pages() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    // SAFETY: this takes no pointer, and locks the heap itself.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
