//! Suits glibc's allocator to a recording.

#![allow(unsafe_code)]

/// glibc raises `M_MMAP_THRESHOLD` to the size of each large block that is freed. The recorder's
/// tables would then grow inside the heap, which keeps the memory of all their earlier sizes.
pub fn return_large_blocks() {
    // SAFETY: it takes two numbers, and no other thread has started.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}
