//! Which memory a kernel may touch, and where the host keeps it.

use std::ops::Range;

use warpstep_lowering::abi::{
    Context, FRAME_ALIGNMENT, LOCAL_BYTES, LOCAL_WINDOW, MAX_SPAN, PARAM_BYTES, PARAM_WINDOW,
    RANK_SHIFT, Region, SHARED_WINDOW, WARP_SIZE,
};
use warpstep_lowering::service::Space;

use crate::fault::FaultKind;
use crate::range_set::RangeSet;

/// The host's cache line: the unit in which frames, shared memory and local memory are allocated.
pub(crate) const HOST_LINE_BYTES: usize = FRAME_ALIGNMENT as usize;

/// Room on both sides of shared memory for the inactive lanes of a row to read.
pub(crate) const SHARED_MARGIN: usize = MAX_SPAN as usize;

/// The bits of a shared, local or parameter address. Those above them say which of these a generic address is.
pub(crate) const NARROW_ADDRESS_BITS: u64 = 0xffff_ffff;

/// Whether an address is aimed at the shared memory of the running block, or of another in its cluster.
pub(crate) fn is_shared(space: Space, address: u64) -> bool {
    match space {
        Space::Shared => true,
        Space::Generic => address & !NARROW_ADDRESS_BITS == SHARED_WINDOW,
        _ => false,
    }
}

/// The host memory that kernels may touch. A device address is the host address of the same byte.
/// A copy takes constant time, and does not change with the original.
#[derive(Clone)]
pub struct MemoryMap {
    ranges: RangeSet,
    constant: RangeSet,
    origin: u64,
}

impl MemoryMap {
    /// `ranges` may come in any order; adjacent ones are joined. `constant` lists the `.const` variables among
    /// them. The timing model sees addresses relative to `origin`.
    ///
    /// # Safety
    /// Every range must stay readable and writable during each launch that is given this map.
    pub unsafe fn new(ranges: Vec<Range<u64>>, constant: Vec<Range<u64>>, origin: u64) -> Self {
        Self {
            ranges: ranges.into_iter().collect(),
            constant: constant.into_iter().collect(),
            origin,
        }
    }

    /// Lets kernels touch a range, or no longer.
    ///
    /// # Safety
    /// As for [`MemoryMap::new`].
    pub unsafe fn set_mapped(&mut self, range: Range<u64>, is_mapped: bool) {
        if is_mapped {
            self.ranges.insert(range)
        } else {
            self.ranges.remove(range)
        }
    }

    /// Says whether a range is a `.const` variable.
    pub fn set_constant(&mut self, range: Range<u64>, is_constant: bool) {
        if is_constant {
            self.constant.insert(range)
        } else {
            self.constant.remove(range)
        }
    }

    /// The address that the timing model counts from.
    pub fn origin(&self) -> u64 {
        self.origin
    }

    /// How many ranges start at one of these addresses.
    pub(crate) fn count_starts(&self, addresses: Range<u64>) -> usize {
        self.ranges
            .count_below(addresses.end)
            .saturating_sub(self.ranges.count_below(addresses.start))
    }

    pub(crate) fn range_at(&self, address: u64) -> Option<Range<u64>> {
        self.ranges.at(address)
    }

    /// Copies bytes from an address on, as far as its range goes. Tells whether it has one. A launch with this map must be
    /// under way.
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let Some(range) = self.range_at(address) else {
            return false;
        };
        for (address, byte) in (address..range.end).zip(into) {
            // SAFETY: the range is readable during the launch. The host may be writing it, as it can while a kernel reads.
            *byte = unsafe {
                std::ptr::with_exposed_provenance::<u8>(address as usize).read_volatile()
            };
        }
        true
    }

    pub(crate) fn is_constant(&self, address: u64) -> bool {
        self.constant.at(address).is_some()
    }
}

/// A run of addresses that all exist.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    /// The space that the addresses are really in: never the generic one.
    pub space: Space,
    pub start: u64,
    pub length: u64,
    /// Where the host keeps the first byte.
    pub host: *mut u8,
}

impl Window {
    pub fn global(range: Range<u64>) -> Self {
        let host = std::ptr::with_exposed_provenance_mut(range.start as usize);
        Self {
            space: Space::Global,
            start: range.start,
            length: range.end - range.start,
            host,
        }
    }

    /// The window of the block's shared memory, local memory or the parameters that an address is aimed at, if any.
    ///
    /// # Safety
    /// `context` must be valid.
    #[inline(always)]
    pub unsafe fn narrow(context: *mut Context, space: Space, address: u64) -> Option<Self> {
        let (space, start) = match (space, address & !NARROW_ADDRESS_BITS) {
            (Space::Generic, start @ SHARED_WINDOW) => (Space::Shared, start),
            (Space::Generic, start @ LOCAL_WINDOW) => (Space::Local, start),
            (Space::Generic, start @ PARAM_WINDOW) => (Space::Param, start),
            (Space::Generic | Space::Global, _) => return None,
            (narrow, _) => (narrow, 0),
        };
        let names_cluster_rank = (address as u32 >> RANK_SHIFT) != 0;
        if space == Space::Shared && names_cluster_rank {
            return None;
        }
        // SAFETY: the caller vouches for the context.
        let region = unsafe {
            match space {
                Space::Shared => (*context).shared,
                Space::Local => (*context).local,
                _ => Region {
                    base: (&raw mut (*context).parameters).cast(),
                    limit: PARAM_BYTES as u64,
                },
            }
        };
        Some(Self {
            space,
            start,
            length: region.limit,
            host: region.base,
        })
    }

    /// Whether the window has the `size` bytes from `address` on.
    #[inline(always)]
    pub fn holds(&self, address: u64, size: u64) -> bool {
        self.length
            .checked_sub(size)
            .is_some_and(|last| address.wrapping_sub(self.start) <= last)
    }

    /// Where the host keeps a lane's byte at a distance from the start. In local memory only the rest of the
    /// word follows it.
    #[inline(always)]
    pub fn pointer(&self, position: u64, lane: usize) -> *mut u8 {
        let offset = if self.space == Space::Local {
            interleaved(position, lane)
        } else {
            position as usize
        };
        self.host.wrapping_add(offset)
    }
}

/// The offset in a warp's local memory of a lane's byte. As in hardware, each word of all lanes is one run.
#[inline(always)]
pub(crate) fn interleaved(address: u64, lane: usize) -> usize {
    let word_start = address as usize & !3;
    let byte_in_word = address as usize & 3;
    word_start * WARP_SIZE + 4 * lane + byte_in_word
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct HostLine([u8; HOST_LINE_BYTES]);

/// Aligned memory that generated code works in.
#[derive(Clone, Default)]
pub(crate) struct Buffer(Vec<HostLine>);

impl Buffer {
    /// Makes the buffer at least this large, keeping its contents.
    #[inline]
    pub fn reserve(&mut self, bytes: usize) {
        if bytes > self.bytes() {
            let lines = bytes.div_ceil(HOST_LINE_BYTES);
            self.0.resize(lines, HostLine([0; HOST_LINE_BYTES]));
        }
    }

    fn bytes(&self) -> usize {
        self.0.len() * HOST_LINE_BYTES
    }

    pub fn pointer(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    pub fn words(&self) -> &[u32] {
        // SAFETY: lines are aligned plain bytes.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.bytes() / 4) }
    }

    pub fn words_mut(&mut self) -> &mut [u32] {
        // SAFETY: lines are aligned plain bytes.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.bytes() / 4) }
    }
}

/// A warp's local memory.
#[derive(Default)]
pub(crate) struct LocalMemory {
    pub buffer: Buffer,
    /// How many bytes each lane has.
    pub limit: u32,
}

impl LocalMemory {
    /// Gives each lane at least the addresses below `top`.
    pub fn reserve(&mut self, top: u32) -> Result<(), FaultKind> {
        if top <= self.limit {
            return Ok(());
        }
        if top > LOCAL_BYTES {
            return Err(FaultKind::StackOverflow);
        }
        self.limit = top.next_multiple_of(16);
        self.buffer.reserve(self.limit as usize * WARP_SIZE);
        Ok(())
    }

    /// The memory as a step function sees it, until it next grows.
    #[inline(always)]
    pub fn region(&mut self) -> Region {
        Region {
            base: self.buffer.pointer(),
            limit: self.limit.into(),
        }
    }
}
