//! Returns freed memory to the operating system. By default glibc retains the peak allocation of
//! the largest listing or scheduler clone, in the arena of whichever thread made it.

/// Allocations of at least this size use `mmap`, and a heap is trimmed when it has this much free
/// space at its end.
#[cfg(target_env = "gnu")]
const THRESHOLD_BYTES: i32 = 1 << 20;

/// Call once, at start-up.
pub fn configure_allocator() {
    // SAFETY: these set thresholds of the allocator, which it reads under its own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, THRESHOLD_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, THRESHOLD_BYTES);
    }
}

/// Releases the free pages inside the heaps. May take several milliseconds.
pub fn trim_heaps() {
    // SAFETY: `malloc_trim` touches only free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
