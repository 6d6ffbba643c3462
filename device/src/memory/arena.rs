//! The host address space that device memory comes from.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use xxhash_rust::xxh3::xxh3_64;

/// The GPU's page size: the unit in which kernels gain and lose access to memory.
pub(super) const PAGE: u64 = 2 << 20;

/// Where the arena is asked for, so that device addresses repeat from run to run. Linux leaves this part
/// alone.
const HINT: u64 = 0x2000_0000_0000;
const PREFERRED_BYTES: u64 = 1 << 40;
const MINIMUM_BYTES: u64 = 64 << 20;
const PROTECTION: i32 = libc::PROT_READ | libc::PROT_WRITE;
const PRIVATE: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// What some pages of the arena show.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// Zeros of their own, as at the start.
    Private,
    /// Zeros of a shared mapping, whose data outlasts [`Arena::drop_entries`].
    Shared,
    /// A file, from an offset on.
    File(&'a File, u64),
}

/// Addresses that are readable and writable for its whole life. They take host memory only where they are
/// touched.
pub(super) struct Arena {
    mapping: Range<u64>,
}

impl Arena {
    /// Reserves less under a limit on the process's memory, of which it leaves some to the rest of the process.
    pub fn reserve() -> io::Result<Self> {
        if let Ok(arena) = Self::map(PREFERRED_BYTES) {
            return Ok(arena);
        }
        let mut fitting = PREFERRED_BYTES / 2;
        while fitting > MINIMUM_BYTES && Self::map(fitting).is_err() {
            fitting /= 2;
        }
        Self::map(fitting / 4 * 3)
    }

    fn map(bytes: u64) -> io::Result<Self> {
        // SAFETY: without MAP_FIXED, a new anonymous mapping replaces nothing.
        let start = unsafe {
            libc::mmap(
                HINT as *mut c_void,
                bytes as usize,
                PROTECTION,
                PRIVATE,
                -1,
                0,
            )
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let arena = Self {
            mapping: start as u64..start as u64 + bytes,
        };
        arena.advise(arena.mapping.clone(), libc::MADV_DONTDUMP);
        arena.use_small_pages(arena.mapping.clone());
        Ok(arena)
    }

    /// The whole pages in the arena.
    pub fn pages(&self) -> Range<u64> {
        whole_pages(&self.mapping)
    }

    /// Asks for huge host pages, which are much cheaper to fault in and to address.
    pub fn use_huge_pages(&self, range: Range<u64>) {
        self.advise(range, libc::MADV_HUGEPAGE);
    }

    /// Undoes [`Self::use_huge_pages`]. Some hosts use huge pages unasked.
    pub fn use_small_pages(&self, range: Range<u64>) {
        self.advise(range, libc::MADV_NOHUGEPAGE);
    }

    /// Returns the host memory behind these pages. They read as zeros afterwards.
    pub fn discard(&self, range: Range<u64>) {
        self.advise(range, libc::MADV_DONTNEED);
    }

    /// Drops the host's page-table entries for pages of a [`Source::Shared`].
    pub fn drop_entries(&self, range: Range<u64>) {
        self.advise(range, libc::MADV_DONTNEED);
    }

    /// A hash of what these pages hold.
    pub fn digest(&self, range: Range<u64>) -> u64 {
        assert!(self.mapping.start <= range.start && range.end <= self.mapping.end);
        let length = (range.end - range.start) as usize;
        // SAFETY: the range is in this mapping, all of which stays readable. A write meanwhile changes only the hash.
        xxh3_64(unsafe { std::slice::from_raw_parts(range.start as *const u8, length) })
    }

    /// Makes these pages show something else.
    pub fn replace(&self, range: Range<u64>, source: Source) -> io::Result<()> {
        assert!(self.mapping.start <= range.start && range.end <= self.mapping.end);
        let (flags, descriptor, offset) = match source {
            Source::Shared => (
                libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
                -1,
                0,
            ),
            Source::File(file, offset) => (libc::MAP_SHARED, file.as_raw_fd(), offset as i64),
            Source::Private => (PRIVATE, -1, 0),
        };
        let start = range.start as *mut c_void;
        let bytes = (range.end - range.start) as usize;
        // SAFETY: the range is in this mapping, to which Rust holds no references, and it stays mapped.
        let placed = unsafe {
            libc::mmap(
                start,
                bytes,
                PROTECTION,
                flags | libc::MAP_FIXED,
                descriptor,
                offset,
            )
        };
        if placed == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        self.use_small_pages(range.clone());
        // A forked child would see its parent's later writes, and the parent the child's.
        if matches!(source, Source::Shared) {
            self.advise(range.clone(), libc::MADV_DONTFORK);
        }
        self.advise(range, libc::MADV_DONTDUMP);
        Ok(())
    }

    /// Advice that the kernel refuses costs only speed or memory.
    fn advise(&self, range: Range<u64>, advice: i32) {
        assert!(self.mapping.start <= range.start && range.end <= self.mapping.end);
        // SAFETY: the range is in this mapping, to which Rust holds no references, and it stays mapped.
        unsafe {
            libc::madvise(
                range.start as *mut c_void,
                (range.end - range.start) as usize,
                advice,
            )
        };
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: each launch and copy keeps its device alive, and with it the arena, so none is left.
        unsafe {
            libc::munmap(
                self.mapping.start as *mut c_void,
                (self.mapping.end - self.mapping.start) as usize,
            )
        };
    }
}

/// The pages that lie wholly inside `range`.
pub(super) fn whole_pages(range: &Range<u64>) -> Range<u64> {
    range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE
}

/// Whether the process has memory at every one of these addresses.
pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: sysconf only reads a constant.
    let host_page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let start = range.start - range.start % host_page;
    let bytes = (range.end - start) as usize;
    // SAFETY: msync with MS_ASYNC only checks its range.
    unsafe { libc::msync(start as *mut c_void, bytes, libc::MS_ASYNC) == 0 }
}
