//! A tensor copy's tile in shared memory: its swizzle, its fill, and the moving of its rows.

use std::ops::Range;

use warpstep_frontend::Type;
use warpstep_lowering::service::{AtomicOp, Bulk, Space};
use warpstep_lowering::{single_to_tf32, swizzled};

use super::atomic::reduce;

/// What bulk copies are aligned to and made of.
pub(super) const PIECE: u64 = 16;

type Piece = [u8; PIECE as usize];

/// The end of a tensor copy that is in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    /// Where the host keeps the tile, and its shared address.
    pub host: *mut u8,
    pub address: u64,
    /// The bytes of a row, and those from one row to the next.
    pub row_bytes: u64,
    pub pitch: u64,
    /// The bytes within which pieces change places, to avoid bank conflicts.
    pub swizzle_span: u32,
    pub element: Type,
    /// What a load puts in place of each two bytes that lie outside the tensor.
    pub fill: [u8; 2],
}

impl Tile {
    /// Where the piece that starts at a byte of a row is, from the start of the tile.
    #[inline(always)]
    pub fn offset_of(&self, row: u64, piece_start: u64) -> usize {
        let unswizzled = (self.address + row * self.pitch + piece_start) as u32;
        swizzled(unswizzled, self.swizzle_span).wrapping_sub(self.address as u32) as usize
    }

    /// Rounds elements that have been loaded, if the map's type is `tf32`.
    #[inline(always)]
    fn round(&self, bytes: &mut [u8]) {
        if self.element == Type::Tf32 {
            for word in bytes.as_chunks_mut().0 {
                *word = single_to_tf32(f32::from_le_bytes(*word)).to_le_bytes();
            }
        }
    }

    /// Moves one row, a piece at a time. Its bytes `inside` lie within the tensor, where they start at `in_tensor`.
    ///
    /// # Safety
    /// The tile must exist up to a multiple of its swizzle's span, and `in_tensor` must have the bytes `inside`.
    #[inline(always)]
    pub unsafe fn move_row(self, kind: Bulk, row: u64, inside: Range<u64>, in_tensor: *mut u8) {
        let is_load = kind.to == Space::Shared;
        // Nearly every row is moved whole.
        if inside == (0..self.row_bytes) && kind.reduction.is_none() {
            if is_load {
                // A product's next tile usually lies beside this one, and can arrive while the host multiplies.
                prefetch_for_reading(in_tensor.addr() as u64 + self.row_bytes, self.row_bytes);
            }
            for piece_start in (0..self.row_bytes).step_by(PIECE as usize) {
                let shared = self
                    .host
                    .wrapping_add(self.offset_of(row, piece_start))
                    .cast::<Piece>();
                let global = in_tensor.wrapping_add(piece_start as usize).cast::<Piece>();
                // SAFETY: a row is made of whole pieces, each of which a swizzle keeps within its span.
                unsafe {
                    if is_load {
                        let mut piece = global.read();
                        self.round(&mut piece);
                        shared.write(piece);
                    } else {
                        global.write(shared.read());
                    }
                }
            }
            return;
        }
        let reduction = kind.reduction.map(|(op, _)| (op, self.element));
        for piece_start in (0..self.row_bytes).step_by(PIECE as usize) {
            let piece = self.host.wrapping_add(self.offset_of(row, piece_start));
            let start = inside.start.max(piece_start);
            let end = inside.end.min(piece_start + PIECE);
            let size = end.saturating_sub(start);
            if is_load && size < PIECE {
                // SAFETY: a swizzle keeps a piece within its span.
                unsafe { piece.cast::<[[u8; 2]; 8]>().write([self.fill; 8]) };
            }
            if size == 0 {
                continue;
            }
            let shared = piece.wrapping_add((start - piece_start) as usize);
            let global = in_tensor.wrapping_add((start - inside.start) as usize);
            // SAFETY: these bytes are within both the piece and the row.
            unsafe {
                if is_load {
                    transfer(shared, global, size, kind.to, reduction);
                    self.round(std::slice::from_raw_parts_mut(shared, size as usize));
                } else {
                    transfer(global, shared, size, kind.to, reduction);
                }
            }
        }
    }
}

/// Copies bytes, or combines each element with the one at its target, which is in `space`.
///
/// # Safety
/// Both pointers must have `size` bytes, aligned for the reduction's type.
pub(super) unsafe fn transfer(
    target: *mut u8,
    source: *const u8,
    size: u64,
    space: Space,
    reduction: Option<(AtomicOp, Type)>,
) {
    // SAFETY: the caller vouches for the bytes.
    unsafe {
        match reduction {
            // The usual size is a constant here, which needs no call.
            None if size == PIECE => target.copy_from(source, PIECE as usize),
            None => target.copy_from(source, size as usize),
            Some((op, ty)) => {
                let width = ty.bytes() as usize;
                for offset in (0..size as usize).step_by(width) {
                    let mut bytes = [0; 8];
                    let element = source.add(offset);
                    element.copy_to_nonoverlapping(bytes.as_mut_ptr(), width);
                    reduce(target.add(offset), space, op, ty, u64::from_le_bytes(bytes));
                }
            }
        }
    }
}

/// Asks the host for a byte of global memory, which need not exist.
#[inline(always)]
pub(super) fn prefetch_byte(address: u64) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch has no effect.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address as usize)) };
    }
}

/// Asks the host for the first and the last of some bytes.
#[inline(always)]
pub(super) fn prefetch_for_reading(address: u64, size: u64) {
    prefetch_byte(address);
    prefetch_byte(address.wrapping_add(size).wrapping_sub(1));
}
