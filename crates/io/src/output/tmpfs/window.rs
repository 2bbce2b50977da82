//! A part of a file, mapped into memory that the process itself never touches. A store to a page that a
//! full file system cannot supply would raise SIGBUS, while the kernel's own copy returns an error.
#![allow(unsafe_code, reason = "system calls that the standard library does not have")]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Since Linux 6.1, this makes a huge page even where the system's settings make none unasked.
const MADV_COLLAPSE: c_int = 25;

pub(super) fn is_on_tmpfs(file: &File) -> bool {
    let mut facts = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the descriptor is open, and the call has filled `facts` if it gives 0.
    unsafe {
        libc::fstatfs(file.as_raw_fd(), facts.as_mut_ptr()) == 0
            && i128::from(facts.assume_init().f_type) == i128::from(libc::TMPFS_MAGIC)
    }
}

pub(super) struct Window {
    /// The addresses that it owns. There is a huge page more of them than it maps, since a huge page
    /// of the file has to lie on one of memory.
    reserved: *mut c_void,
    reserved_bytes: usize,
    /// The bytes of the file that are mapped, which are whole huge pages.
    mapped: Range<u64>,
}

impl Window {
    /// Maps the huge pages that hold some bytes of a file.
    pub fn around(file: &File, bytes: Range<u64>) -> Result<Self> {
        let page = HUGE_PAGE as u64;
        let mapped = bytes.start / page * page..bytes.end.next_multiple_of(page);
        let length = (mapped.end - mapped.start) as usize;
        let offset = libc::off_t::try_from(mapped.start).map_err(Error::other)?;
        let reserved_bytes = length + HUGE_PAGE;
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses addresses that are not in use.
        let reserved = unsafe { libc::mmap(null_mut(), reserved_bytes, libc::PROT_NONE, private, -1, 0) };
        if reserved == libc::MAP_FAILED {
            return Err(Error::last_os_error());
        }
        let window = Self { reserved, reserved_bytes, mapped };
        let start = window.address_of(window.mapped.start);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let shared = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: this replaces only addresses that the window has just reserved.
        if unsafe { libc::mmap(start, length, access, shared, file.as_raw_fd(), offset) } == libc::MAP_FAILED
        {
            return Err(Error::last_os_error());
        }
        Ok(window)
    }

    /// Where its huge pages start in the file.
    pub fn huge_pages(&self) -> impl Iterator<Item = u64> {
        self.mapped.clone().step_by(HUGE_PAGE)
    }

    fn address_of(&self, offset: u64) -> *mut c_void {
        assert!(self.mapped.contains(&offset));
        let within = (offset - self.mapped.start) as usize;
        self.reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE) + within)
    }

    /// Makes one huge page of the small ones and the holes at one of [`huge_pages`](Self::huge_pages).
    pub fn make_huge(&self, page_start: u64) -> Result<()> {
        // SAFETY: this advice changes how memory is backed, and never what it holds.
        match unsafe { libc::madvise(self.address_of(page_start), HUGE_PAGE, MADV_COLLAPSE) } {
            0 => Ok(()),
            _ => Err(Error::last_os_error()),
        }
    }

    /// Has the kernel copy bytes to an offset of the file. After an error, any of them may be missing.
    pub fn copy_in(&self, bytes: &[u8], offset: u64) -> Result<()> {
        assert!(offset + bytes.len() as u64 <= self.mapped.end);
        // The file is the remote side, whose pages the kernel has to pin. It cannot pin all of a driver's memory.
        let from = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let to = libc::iovec { iov_base: self.address_of(offset), iov_len: bytes.len() };
        // SAFETY: `from` is only read. `to` lies within the window, to which no reference exists.
        let copied = unsafe { libc::process_vm_writev(libc::getpid(), &from, 1, &to, 1, 0) };
        match usize::try_from(copied) {
            Ok(copied) if copied == bytes.len() => Ok(()),
            Ok(_) => Err(ErrorKind::WriteZero.into()),
            Err(_) => Err(Error::last_os_error()),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window owns these addresses, and no reference to them exists.
        unsafe { libc::munmap(self.reserved, self.reserved_bytes) };
    }
}
