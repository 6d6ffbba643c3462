//! Hints about managed memory. There is only one memory, so they are checked and remembered, and move nothing.

use warpstep_device::{Advice, Work};

use super::memory::Location;
use super::prelude::*;

/// `cudaInvalidDeviceId`
pub const NO_DEVICE: i32 = -2;

impl Call {
    fn advise(self, address: u64, bytes: u64, change: impl Fn(&mut Advice)) -> Result<Advice> {
        Ok(self.device()?.advise(address, bytes, change)?)
    }

    /// The second revision of these functions has a [`Location`] where the first has an ordinal.
    fn advised_place(self, word: u64) -> Result<i32> {
        match (self.is_revised(2), word as i32) {
            (true, kind) => self.place(Location { kind: kind as u32, id: (word >> 32) as i32 }),
            (false, -1) => Ok(-1),
            (false, ordinal) => self.place(Location::device(ordinal)),
        }
    }
}

export!(
    /// The second revision has flags before the stream.
    #[names(
        cudaMemPrefetchAsync_v2,
        cudaMemPrefetchAsync_v2_ptsz,
        cuMemPrefetchAsync,
        cuMemPrefetchAsync_ptsz,
        cuMemPrefetchAsync_v2,
        cuMemPrefetchAsync_v2_ptsz
    )]
    #[by_toolkit(cudaMemPrefetchAsync, cudaMemPrefetchAsync_ptsz)]
    fn prefetch(call: Call, address: u64, bytes: u64, to: u64, fourth: Handle, fifth: Handle) -> Result<()> {
        let (flags, stream) = if call.is_revised(2) { (fourth.0 as u32, fifth) } else { (0, fourth) };
        call.stream(stream)?.submit_uncaptured(Work::Nothing)?;
        let place = call.advised_place(to)?;
        require(flags == 0)?;
        call.advise(address, bytes, |advice| advice.prefetched = Some(place)).map(drop)
    }

    #[names(cudaMemAdvise_v2, cuMemAdvise, cuMemAdvise_v2)]
    #[by_toolkit(cudaMemAdvise)]
    fn advise(call: Call, address: u64, bytes: u64, what: u32, about: u64) -> Result<()> {
        require((1..=6).contains(&what))?;
        let place = if matches!(what, 3 | 5 | 6) { call.advised_place(about)? } else { NO_DEVICE };
        let change = |advice: &mut Advice| match what {
            1 | 2 => advice.is_read_mostly = what == 1,
            3 | 4 => advice.preferred = (what == 3).then_some(place),
            5 => _ = advice.accessed_by.insert(place),
            _ => _ = advice.accessed_by.remove(&place),
        };
        call.advise(address, bytes, change).map(drop)
    }

    #[names(cudaMemRangeGetAttribute, cuMemRangeGetAttribute)]
    fn get_attribute(
        call: Call,
        to: Buffer,
        size: usize,
        attribute: u32,
        address: u64,
        bytes: u64,
    ) -> Result<()> {
        let Advice { is_read_mostly, preferred, prefetched, accessed_by } =
            call.advise(address, bytes, |_| {})?;
        let location_type = |place: Option<i32>| place.map_or(0, |place| if place < 0 { 2 } else { 1 });
        require(size == 4 || attribute == 3 && size > 0 && size.is_multiple_of(4))?;
        let values = match attribute {
            1 => vec![is_read_mostly.into()],
            2 | 6 => Vec::from_iter(preferred),
            3 => Vec::from_iter(accessed_by),
            4 | 8 => Vec::from_iter(prefetched),
            5 => vec![location_type(preferred)],
            7 => vec![location_type(prefetched)],
            _ => return Err(Code::InvalidValue.into()),
        };
        (0..size / 4)
            .try_for_each(|at| to.after(4 * at).fill(&values.get(at).unwrap_or(&NO_DEVICE).to_ne_bytes()))
    }

    #[names(cudaMemRangeGetAttributes, cuMemRangeGetAttributes)]
    fn get_attributes(
        call: Call,
        to: In<Buffer>,
        sizes: In<usize>,
        attributes: In<u32>,
        count: usize,
        address: u64,
        bytes: u64,
    ) -> Result<()> {
        require(count > 0)?;
        (0..count).try_for_each(|at| {
            get_attribute(call, to.at(at)?, sizes.at(at)?, attributes.at(at)?, address, bytes)
        })
    }

    /// A length of 0 stands for the whole allocation.
    #[names(
        cudaStreamAttachMemAsync,
        cudaStreamAttachMemAsync_ptsz,
        cuStreamAttachMemAsync,
        cuStreamAttachMemAsync_ptsz
    )]
    fn attach(call: Call, stream: Handle, address: u64, bytes: u64, flags: u32) -> Result<()> {
        call.stream(stream)?;
        require(matches!(flags, 1 | 2 | 4))?;
        call.advise(address, bytes.max(1), |_| {}).map(drop)
    }
);
