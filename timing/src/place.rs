//! Whose memory an address of the global space is in. The top two of its 48 bits tell.

use crate::cache::LINE_BYTES;

/// Where a place's number starts within the number of a line.
const LINE_SHIFT: u32 = Place::ADDRESS_BITS - LINE_BYTES.trailing_zeros();

/// A kind of global memory, as one GPU sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// Its own.
    #[default]
    Device,
    /// The host's pinned or registered memory.
    Host,
    /// Another GPU's.
    Peer,
    /// Pages that go to whoever uses them: see [`crate::PageTable`].
    Managed,
}

impl Place {
    /// The bits of an address within its place.
    pub const ADDRESS_BITS: u32 = 46;

    /// What the model calls an address of this place.
    #[inline]
    pub fn address(self, within: u64) -> u64 {
        (self as u64) << Self::ADDRESS_BITS | within
    }

    /// The place of a line. Code and local memory, which lie beyond the global space, are the device's.
    #[inline]
    pub(crate) fn of_line(line: u64) -> Self {
        [Self::Device, Self::Host, Self::Peer, Self::Managed][(line >> LINE_SHIFT) as usize % 4]
    }

    /// A line's number within its place.
    #[inline]
    pub(crate) fn line_within(line: u64) -> u64 {
        line & !(0b11 << LINE_SHIFT)
    }

    /// Whether a line is of the global space.
    #[inline]
    pub(crate) fn is_global(line: u64) -> bool {
        line >> LINE_SHIFT < 4
    }
}
