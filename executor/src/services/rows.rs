//! Finds rows whose lanes lie side by side in memory, so that they can move in one piece.
//!
//! Lowering proves that of many accesses. Of many others, such as a stencil's with clamped edges, it holds for
//! nearly every row, and is quicker to test than to do without.

use warpstep_lowering::abi::WARP_SIZE;
use warpstep_lowering::service::Space;
use warpstep_lowering::{Level, with_host_vectors};

use super::Request;

/// What is known beforehand about a site's addresses, as a parameter of its entry.
pub(super) mod kind {
    /// The lanes of each row are side by side, unless the index wraps.
    pub const ADJACENT: u8 = 0;
    /// Each row has a base, and each lane an index that counts whole values.
    pub const INDEXED: u8 = 1;
    /// Each lane has a pointer.
    pub const POINTERS: u8 = 2;
    pub const SCATTERED: u8 = 3;
}

/// Chooses the entry for a site's [`kind`].
macro_rules! entry_by_kind {
    ($kind:expr, $service:ident::<$ty:ty>) => {
        match $kind {
            kind::ADJACENT => entry!($service::<$ty, { kind::ADJACENT }>),
            kind::INDEXED => entry!($service::<$ty, { kind::INDEXED }>),
            kind::POINTERS => entry!($service::<$ty, { kind::POINTERS }>),
            _ => entry!($service::<$ty, { kind::SCATTERED }>),
        }
    };
}
pub(super) use entry_by_kind;

pub(super) fn kind_of(site: &warpstep_lowering::step::Site, pattern: &super::Pattern) -> u8 {
    let (addressing, span) = (pattern.addressing, pattern.span as i64);
    match (site.inputs[0].level, site.inputs[1].level) {
        _ if addressing.space == Space::Local => kind::SCATTERED,
        (Level::Lane, _) => kind::POINTERS,
        (_, Level::Lane) if addressing.space.is_narrow() || addressing.scale == span => kind::INDEXED,
        (_, Level::Warp | Level::Row) if addressing.step() == span => kind::ADJACENT,
        _ => kind::SCATTERED,
    }
}

/// A row whose lanes all exist in memory, whether active or not.
pub(super) struct Row<T> {
    /// Its first lane, and where that lane's value is.
    pub start: usize,
    pub memory: *mut T,
    /// Its active lanes, counted from its start.
    pub active: u32,
}

/// By four bits of a mask: a word of ones for each that is set.
const GROUP_MASKS: [[u32; 4]; 16] = {
    let (mut masks, mut index) = ([[0; 4]; 16], 0);
    while index < 64 {
        masks[index / 4][index % 4] = ((index as u32 / 4) >> (index % 4) & 1).wrapping_neg();
        index += 1;
    }
    masks
};

/// Whether each active word is that of `expected`, which grows by `growth` from each four to the next. With
/// `WIDE`, two words make a lane. Four words at a time is how a step function has just stored them.
#[inline(always)]
fn follows<const WIDE: bool>(words: &[[u32; 4]], mut expected: [u32; 4], growth: [u32; 4], mut active: u32) -> bool {
    let mut differences = [0; 4];
    for group in words {
        let mask = GROUP_MASKS[if WIDE { (active & 1) * 3 + (active & 2) * 6 } else { active & 15 } as usize];
        for word in 0..4 {
            differences[word] |= (group[word] ^ expected[word]) & mask[word];
            expected[word] = expected[word].wrapping_add(growth[word]);
        }
        active >>= if WIDE { 2 } else { 4 };
    }
    differences == [0; 4]
}

impl Request<'_> {
    /// The address of a row's first lane, if its active lanes lie side by side from there.
    #[inline(always)]
    fn row_address<T, const KIND: u8>(self, start: usize, active: u32) -> Option<u64> {
        let ([base, index, ..], pattern) = (self.bound.inputs, &self.bound.pattern);
        let (row, size) = (self.bound.geometry.row as usize, size_of::<T>() as u32);
        let (first, last) = (active.trailing_zeros(), active.ilog2());
        // SAFETY: the kind says that the place has every lane.
        let groups = |place, words: usize| unsafe {
            std::slice::from_raw_parts(self.pointer::<[u32; 4]>(place).add(start * words / 4), row * words / 4)
        };
        if KIND == kind::POINTERS {
            let [low, high] = [first, last].map(|lane| self.get::<u64>(base, start + lane as usize));
            let origin = low.wrapping_sub((first * size).into());
            let (word, upper) = (origin as u32, (origin >> 32) as u32);
            let adjacent = high.wrapping_sub(origin) == (last * size).into()
                && word.checked_add(size * row as u32).is_some()
                && follows::<true>(groups(base, 2), [word, upper, word + size, upper], [2 * size, 0, 2 * size, 0], active);
            return adjacent.then(|| pattern.address(origin, 0));
        }
        let (origin, stride) = if KIND == kind::INDEXED {
            let stride = if pattern.addressing.space.is_narrow() { size } else { 1 };
            let [low, high] = [first, last].map(|lane| self.get::<u32>(index, start + lane as usize));
            let origin = low.wrapping_sub(first * stride);
            let expected = [0, 1, 2, 3].map(|lane| origin.wrapping_add(lane * stride));
            let adjacent = high.wrapping_sub(origin) == last * stride && follows::<false>(groups(index, 1), expected, [4 * stride; 4], active);
            (adjacent.then_some(origin)?, stride as i32)
        } else {
            (self.get(index, start), pattern.addressing.stride)
        };
        let origin = pattern.index(origin, 0);
        origin.checked_add_signed(stride * (row as i32 - 1))?;
        Some(pattern.address(self.get(base, start), origin))
    }

    /// Calls `visit` for each row that can move in one piece, until one cannot. Gives the lanes that are left.
    #[inline(always)]
    pub(super) fn whole_rows<T, const KIND: u8>(self, mut visit: impl FnMut(Row<T>)) -> u32 {
        let (geometry, mut mask) = (self.bound.geometry, self.mask());
        // A few lanes are quicker one by one.
        if KIND == kind::SCATTERED || mask & (mask - 1) == 0 {
            return mask;
        }
        while mask != 0 {
            let start = mask.trailing_zeros() as usize & (WARP_SIZE - geometry.row as usize);
            let active = mask >> start & geometry.row_mask();
            let Some(address) = self.row_address::<T, KIND>(start, active) else { break };
            let Some(memory) = self.at_hand(address, u64::from(geometry.row) * size_of::<T>() as u64) else { break };
            if !memory.cast::<T>().is_aligned() {
                break;
            }
            visit(Row { start, memory: memory.cast(), active });
            mask &= !(active << start);
        }
        mask
    }
}

/// Copies a whole row of `lanes` lanes.
///
/// # Safety
/// Both pointers must have that many values.
#[inline(always)]
pub(super) unsafe fn copy_row<T: Copy>(source: *const T, target: *mut T, lanes: u32) {
    // SAFETY: the caller vouches for them.
    unsafe {
        match lanes {
            32 => target.copy_from_nonoverlapping(source, 32),
            16 => target.copy_from_nonoverlapping(source, 16),
            8 => target.copy_from_nonoverlapping(source, 8),
            _ => target.copy_from_nonoverlapping(source, 4),
        }
    }
}

/// Copies the lanes of a mask, with masked vector moves where the host has them.
///
/// # Safety
/// The source must have every lane of a warp, and the target those of the mask.
#[inline(never)]
pub(super) unsafe fn copy_masked<T: Copy>(source: *const T, target: *mut T, mask: u32) {
    with_host_vectors(
        #[inline(always)]
        // SAFETY: the caller vouches for them. Reading first tells the compiler that they do not overlap.
        move || unsafe {
            let values = source.cast::<[T; WARP_SIZE]>().read();
            for (lane, value) in values.iter().enumerate() {
                if mask & (1 << lane) != 0 {
                    target.wrapping_add(lane).write(*value);
                }
            }
        },
    );
}
