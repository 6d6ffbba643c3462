//! Virtual memory management: the program reserves addresses, creates memory, and maps the one to the other.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;

use super::arena::{PAGE, Source};
use super::{Kind, Memory, Owner, floor_entry};
use crate::error::require;
use crate::{Device, Error, Result};

/// Addresses and sizes are multiples of this.
pub const GRANULARITY: u64 = PAGE;

/// Memory that has no address of its own. It is freed when its last handle and mapping have gone.
pub struct Physical {
    memory: Arc<Memory>,
    /// The file of all such memory, through which several addresses show the same bytes.
    file: Arc<File>,
    /// Where this memory is in the file.
    offset: u64,
    bytes: u64,
    /// The device whose capacity the memory takes up; `None` for the host.
    device: Option<u32>,
    /// What the program calls the memory.
    pub label: usize,
    /// The program's description of the memory.
    pub properties: [u64; 4],
}

pub(super) struct Mapping {
    pub range: Range<u64>,
    physical: Arc<Physical>,
    /// By device, CUDA's access flags: 1 to read, 3 to read and write.
    pub access: BTreeMap<u32, u32>,
}

#[derive(Default)]
pub(super) struct Mappings {
    /// The file behind all [`Physical`] memory, once there is some.
    file: Option<Arc<File>>,
    /// How much of the file has been handed out. Offsets are not used again.
    file_bytes: u64,
    /// The end of each reservation, by its start.
    reserved: BTreeMap<u64, u64>,
    pub mapped: BTreeMap<u64, Mapping>,
}

impl Mappings {
    /// Makes room in the file, and gives the file and the room's offset.
    fn extend_file(&mut self, bytes: u64) -> io::Result<(Arc<File>, u64)> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(create_memory_file()?)),
        };
        let offset = self.file_bytes;
        file.set_len(offset.saturating_add(bytes))?;
        self.file_bytes += bytes;
        Ok((file.clone(), offset))
    }

    /// The starts of the mappings that make up exactly this range.
    fn tiling(&self, address: u64, bytes: u64) -> Result<Vec<u64>> {
        let end = span(address, bytes)?.end;
        let mut starts = Vec::new();
        let mut next = address;
        while next < end {
            starts.push(next);
            next = self.mapped.get(&next).ok_or(Error::InvalidValue)?.range.end;
        }
        require(next == end)?;
        Ok(starts)
    }

    /// Whether all of a range is reserved. It may run on through reservations that touch.
    fn is_reserved(&self, range: &Range<u64>) -> bool {
        let mut covered = range.start;
        while covered < range.end {
            match floor_entry(&self.reserved, covered) {
                Some(&end) if end > covered => covered = end,
                _ => return false,
            }
        }
        true
    }

    /// Whether any of a range is mapped.
    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.mapped
            .range(..range.end)
            .next_back()
            .is_some_and(|(_, last)| last.range.end > range.start)
    }
}

fn create_memory_file() -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"warpstep".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor == -1 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: a new descriptor has no other owner.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// The range that a call names, which must be whole pages.
fn span(address: u64, bytes: u64) -> Result<Range<u64>> {
    require(bytes > 0 && (address | bytes).is_multiple_of(GRANULARITY))?;
    Ok(address..address.checked_add(bytes).ok_or(Error::InvalidValue)?)
}

impl Drop for Physical {
    fn drop(&mut self) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: this only gives back the file's pages, which nothing maps any more.
        unsafe {
            libc::fallocate(
                self.file.as_raw_fd(),
                mode,
                self.offset as i64,
                self.bytes as i64,
            )
        };
        if let Some(device) = self.device {
            self.memory.state.lock().devices[device as usize].free_bytes += self.bytes;
        }
    }
}

impl Device {
    /// Reserves addresses, at `wanted` if that is free.
    pub fn reserve_addresses(&self, bytes: u64, alignment: u64, wanted: u64) -> Result<u64> {
        require(alignment == 0 || alignment.is_power_of_two())?;
        let wanted = span(wanted, bytes)?;
        let mut state = self.memory.state.lock();
        let start = state
            .pages
            .reserve(wanted, alignment.max(GRANULARITY))
            .ok_or(Error::OutOfMemory)?;
        state.mappings.reserved.insert(start, start + bytes);
        Ok(start)
    }

    /// Frees a whole reservation, in which nothing may be mapped.
    pub fn free_addresses(&self, address: u64, bytes: u64) -> Result<()> {
        let range = span(address, bytes)?;
        let mut state = self.memory.state.lock();
        require(state.mappings.reserved.get(&address) == Some(&range.end))?;
        require(!state.mappings.overlaps(&range))?;
        state.mappings.reserved.remove(&address);
        state.pages.unreserve(range);
        Ok(())
    }

    /// Creates memory on this device, or else on the host. `description` is its label and its properties.
    pub fn create_physical(
        &self,
        bytes: u64,
        is_on_device: bool,
        description: (usize, [u64; 4]),
    ) -> Result<Arc<Physical>> {
        let (label, properties) = description;
        span(0, bytes)?;
        let device = is_on_device.then_some(self.ordinal());
        let state = &mut *self.memory.state.lock();
        let free = &mut state.devices[self.ordinal() as usize].free_bytes;
        let left = free
            .checked_sub(if is_on_device { bytes } else { 0 })
            .ok_or(Error::OutOfMemory)?;
        let (file, offset) = state
            .mappings
            .extend_file(bytes)
            .map_err(|_| Error::OutOfMemory)?;
        *free = left;
        Ok(Arc::new(Physical {
            memory: self.memory.clone(),
            file,
            offset,
            bytes,
            device,
            label,
            properties,
        }))
    }

    /// Shows the start of `physical` at reserved addresses. No device has access to them yet.
    pub fn map_physical(&self, address: u64, bytes: u64, physical: &Arc<Physical>) -> Result<()> {
        let range = span(address, bytes)?;
        let mut state = self.memory.state.lock();
        require(state.mappings.is_reserved(&range))?;
        require(bytes <= physical.bytes && !state.mappings.overlaps(&range))?;
        let source = Source::File(&physical.file, physical.offset);
        state
            .pages
            .arena()
            .replace(range.clone(), source)
            .map_err(|_| Error::OutOfMemory)?;
        let owner = Owner {
            context: 0,
            device: physical.device.unwrap_or(0),
            pool: 0,
        };
        state.insert(address, bytes, Kind::Mapped, 0, owner);
        state.mappings.mapped.insert(
            address,
            Mapping {
                range,
                physical: physical.clone(),
                access: BTreeMap::new(),
            },
        );
        Ok(())
    }

    /// Undoes whole mappings, after the work that can go on has ended.
    pub fn unmap_physical(&self, address: u64, bytes: u64) -> Result<()> {
        self.queue.settle();
        // Dropping the last mapping of some memory takes the lock, so this is declared first and outlives it.
        let mut dropped_unlocked = Vec::new();
        let mut state = self.memory.state.lock();
        let starts = state.mappings.tiling(address, bytes)?;
        state
            .pages
            .arena()
            .replace(address..address + bytes, Source::Private)
            .map_err(|_| Error::OutOfMemory)?;
        for start in starts {
            state.forget(start);
            dropped_unlocked.push(state.mappings.mapped.remove(&start));
        }
        Ok(())
    }

    /// Sets this device's access to whole mappings: 0 for none, 1 to read, or 3 to read and write.
    pub fn set_access(&self, address: u64, bytes: u64, flags: u32) -> Result<()> {
        require(matches!(flags, 0 | 1 | 3))?;
        let mut state = self.memory.state.lock();
        let starts = state.mappings.tiling(address, bytes)?;
        let mappings = state.mappings.mapped.range_mut(address..);
        for (_, mapping) in mappings.take(starts.len()) {
            mapping.access.insert(self.ordinal(), flags);
        }
        state.devices[self.ordinal() as usize].set_mapped(address..address + bytes, flags != 0);
        Ok(())
    }

    /// The memory that is mapped at an address, and this device's access to it.
    pub fn mapping_at(&self, address: u64) -> Result<(Arc<Physical>, u32)> {
        let state = self.memory.state.lock();
        let mapping = floor_entry(&state.mappings.mapped, address).ok_or(Error::InvalidValue)?;
        require(mapping.range.contains(&address))?;
        let access = mapping.access.get(&self.ordinal()).copied().unwrap_or(0);
        Ok((mapping.physical.clone(), access))
    }
}
