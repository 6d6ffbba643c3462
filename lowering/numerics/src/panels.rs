//! A host thread's room for *panels*: operands that are packed as singles, in the order in which a micro-kernel reads them.

use crate::kernel::{TermOfA, TermOfB};
use crate::tiles::TileRows;
use crate::whole::Words;
use crate::{WARP_SIZE, fp8};

/// The most terms that a run of `wgmma` should add to each sum. With more, the panel of A crowds the host's first cache.
pub(crate) const TERMS_OF_RUN: usize = 64;
/// The terms of the deepest instruction, which multiplies single bits.
pub(crate) const MOST_TERMS: usize = 256;
/// The tiles of B in such a run: 32 along n, and along k one for each four of the widest elements.
const MOST_TILES: usize = 32 * TERMS_OF_RUN / 4;
/// The registers of A in a run of `mma`.
pub(crate) const MOST_REGISTERS: usize = 32;

/// Room for the packed operands, kept from one product to the next.
#[repr(C, align(64))]
pub(crate) struct Panels {
    pub a: [TermOfA; MOST_TERMS],
    pub b: [TermOfB; MOST_TERMS],
    /// Copies of the A of a run of `mma`.
    pub registers: [Words; MOST_REGISTERS],
    /// Where the B of a run of `wgmma` is.
    pub tiles: [TileRows; MOST_TILES],
    pub exponents: fp8::Exponents,
}

impl Panels {
    #[cold]
    pub fn allocate() -> Box<Self> {
        Box::new(Self {
            a: [[[0.0; WARP_SIZE]; 2]; MOST_TERMS],
            b: [[0.0; 8]; MOST_TERMS],
            registers: [[0; WARP_SIZE]; MOST_REGISTERS],
            tiles: [[0; 8]; MOST_TILES],
            exponents: fp8::Exponents::default(),
        })
    }
}
