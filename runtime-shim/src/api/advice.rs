//! Hints about managed memory. They are checked and remembered, and only a timed run acts on them.

use warpstep_device::{Advice, Work};

use super::memory::Location;
use super::prelude::*;

/// `cudaInvalidDeviceId`
pub const NO_DEVICE: i32 = -2;

// `cudaMemoryAdvise`
const SET_READ_MOSTLY: u32 = 1;
const UNSET_READ_MOSTLY: u32 = 2;
const SET_PREFERRED: u32 = 3;
const UNSET_PREFERRED: u32 = 4;
const SET_ACCESSED_BY: u32 = 5;
const UNSET_ACCESSED_BY: u32 = 6;

// `cudaMemRangeAttribute`
const READ_MOSTLY: u32 = 1;
const PREFERRED: u32 = 2;
const ACCESSED_BY: u32 = 3;
const PREFETCHED: u32 = 4;
const PREFERRED_TYPE: u32 = 5;
const PREFERRED_ID: u32 = 6;
const PREFETCHED_TYPE: u32 = 7;
const PREFETCHED_ID: u32 = 8;

impl Call {
    fn advise(self, address: u64, bytes: u64, change: impl Fn(&mut Advice)) -> Result<Advice> {
        Ok(self.device()?.advise(address, bytes, change)?)
    }

    /// The second revision of these functions has a [`Location`] where the first has an ordinal.
    fn advised_place(self, word: u64) -> Result<i32> {
        match (self.is_revised(2), word as i32) {
            (true, kind) => self.place(Location {
                kind: kind as u32,
                id: (word >> 32) as i32,
            }),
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
    fn prefetch(
        call: Call,
        address: u64,
        bytes: u64,
        to: u64,
        fourth: Handle,
        fifth: Handle,
    ) -> Result<()> {
        let (flags, stream) = if call.is_revised(2) {
            (fourth.0 as u32, fifth)
        } else {
            (0, fourth)
        };
        let stream = call.stream(stream)?;
        stream.submit_uncaptured(Work::Nothing)?;
        let place = call.advised_place(to)?;
        require(flags == 0)?;
        call.advise(address, bytes, |advice| advice.prefetched = Some(place))?;
        stream.prefetch(address..address + bytes, place);
        Ok(())
    }

    #[names(cudaMemAdvise_v2, cuMemAdvise, cuMemAdvise_v2)]
    #[by_toolkit(cudaMemAdvise)]
    fn advise(call: Call, address: u64, bytes: u64, what: u32, about: u64) -> Result<()> {
        call.check_captures()?;
        require((SET_READ_MOSTLY..=UNSET_ACCESSED_BY).contains(&what))?;
        let has_place = matches!(what, SET_PREFERRED | SET_ACCESSED_BY | UNSET_ACCESSED_BY);
        let place = if has_place {
            call.advised_place(about)?
        } else {
            NO_DEVICE
        };
        let change = |advice: &mut Advice| match what {
            SET_READ_MOSTLY | UNSET_READ_MOSTLY => advice.is_read_mostly = what == SET_READ_MOSTLY,
            SET_PREFERRED => advice.preferred = Some(place),
            UNSET_PREFERRED => advice.preferred = None,
            SET_ACCESSED_BY => _ = advice.accessed_by.insert(place),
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
        let Advice {
            is_read_mostly,
            preferred,
            prefetched,
            accessed_by,
        } = call.advise(address, bytes, |_| {})?;
        // `cudaMemLocationType`: invalid, a device, or the host.
        let location_type =
            |place: Option<i32>| place.map_or(0, |place| if place < 0 { 2 } else { 1 });
        require(size == 4 || attribute == ACCESSED_BY && size > 0 && size.is_multiple_of(4))?;
        let values = match attribute {
            READ_MOSTLY => vec![is_read_mostly.into()],
            PREFERRED | PREFERRED_ID => Vec::from_iter(preferred),
            ACCESSED_BY => Vec::from_iter(accessed_by),
            PREFETCHED | PREFETCHED_ID => Vec::from_iter(prefetched),
            PREFERRED_TYPE => vec![location_type(preferred)],
            PREFETCHED_TYPE => vec![location_type(prefetched)],
            _ => return Err(Code::InvalidValue.into()),
        };
        (0..size / 4).try_for_each(|at| {
            to.after(4 * at)
                .fill(&values.get(at).unwrap_or(&NO_DEVICE).to_ne_bytes())
        })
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
            get_attribute(
                call,
                to.at(at)?,
                sizes.at(at)?,
                attributes.at(at)?,
                address,
                bytes,
            )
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
        call.stream(stream)?.forbid_capture()?;
        call.check_captures()?;
        // `cudaMemAttachGlobal`, `Host` or `Single`.
        require(matches!(flags, 1 | 2 | 4))?;
        call.advise(address, bytes.max(1), |_| {}).map(drop)
    }
);
