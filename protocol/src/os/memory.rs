//! Keeps freed buffers for reuse while data flows, and gives them back to the system afterwards.
//!
//! Left alone, the GNU allocator returns each frame's buffer to the kernel, which must clear it again
//! for the next. That is a sixth of the work of a copy.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, malloc_trim, mallopt};

    pub fn keep_spare() {
        // SAFETY: these only set the allocator's parameters, to values within their ranges.
        unsafe {
            // Only the first arena can be trimmed whole.
            mallopt(M_ARENA_MAX, 1);
            mallopt(M_MMAP_THRESHOLD, 4 << 20);
            mallopt(M_TRIM_THRESHOLD, 32 << 20);
        }
    }

    pub fn release_spare() {
        // SAFETY: this touches only memory that is free.
        unsafe { malloc_trim(0) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod allocator {
    pub fn keep_spare() {}

    pub fn release_spare() {}
}

pub(crate) use self::allocator::{keep_spare, release_spare};
