//! Having freed memory go back to the system when the budget is tight.
#![allow(unsafe_code, reason = "a setting of the C library's allocator")]

/// Above this budget, what the allocator keeps is little beside it, and saves page faults.
const TIGHT_BUDGET: u64 = 1 << 30;

/// glibc keeps freed buffers of up to 32 MiB for each thread, once it has seen one of their size. With a
/// fixed threshold it unmaps them. This holds for the whole process, so the library leaves it to the command.
pub fn keep_within(memory: Option<u64>) {
    if memory.is_some_and(|bytes| bytes < TIGHT_BUDGET) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: the call takes no pointer, and no other thread is at work yet.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        }
    }
}
