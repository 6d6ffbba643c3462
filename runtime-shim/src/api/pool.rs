//! Allocating and freeing in stream order, and the pools that this draws on.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use warpstep_device::Pool;

use super::prelude::*;
use crate::handles::Table;

static POOLS: Table<Arc<CreatedPool>> = Table::new();
static DEFAULT: LazyLock<Handle> = LazyLock::new(|| POOLS.add(Arc::default()));
/// The pool that the program has put in the default one's place.
static CHOSEN: Mutex<Option<Handle>> = Mutex::new(None);

// `cudaMemPoolAttr`. The first three are switches of type `int`.
const LAST_SWITCH: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED: u32 = 7;
const USED_PEAK: u32 = 8;

/// How `cudaMemPoolProps` starts for the one kind of pool that there is: pinned, not for export, on a device.
const DEVICE_POOL: [u32; 3] = [1, 0, 1];

struct CreatedPool {
    pool: Arc<Pool>,
    /// The attributes up to the release threshold, which change nothing.
    hints: [AtomicU64; RELEASE_THRESHOLD as usize],
}

impl Default for CreatedPool {
    fn default() -> Self {
        Self { pool: Arc::default(), hints: [1, 1, 1, 0].map(AtomicU64::new) }
    }
}

fn find(pool: Handle) -> Result<Arc<CreatedPool>> {
    POOLS.find(pool).ok_or(Code::InvalidValue.into())
}

fn current() -> Handle {
    CHOSEN.lock().unwrap_or_else(|| *DEFAULT)
}

export!(
    #[names(cudaMallocAsync, cudaMallocAsync_ptsz, cuMemAllocAsync, cuMemAllocAsync_ptsz)]
    fn allocate(call: Call, address: Out<u64>, bytes: u64, stream: Handle) -> Result<()> {
        allocate_from(call, address, bytes, current(), stream)
    }

    #[names(
        cudaMallocFromPoolAsync,
        cudaMallocFromPoolAsync_ptsz,
        cuMemAllocFromPoolAsync,
        cuMemAllocFromPoolAsync_ptsz
    )]
    fn allocate_from(call: Call, address: Out<u64>, bytes: u64, pool: Handle, stream: Handle) -> Result<()> {
        let (stream, pool) = (call.stream(stream)?, find(pool)?.pool.clone());
        address.set_with(|| Ok(if bytes == 0 { 0 } else { stream.allocate(pool, bytes)? }))
    }

    #[names(cudaFreeAsync, cudaFreeAsync_ptsz, cuMemFreeAsync, cuMemFreeAsync_ptsz)]
    fn free(call: Call, address: u64, stream: Handle) -> Result<()> {
        let stream = call.stream(stream)?;
        Ok(if address == 0 { Ok(()) } else { stream.free(address) }?)
    }

    #[names(cudaDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool)]
    fn get_default(call: Call, pool: Out<Handle>, ordinal: i32) -> Result<()> {
        call.device_at(ordinal).and_then(|_| pool.set(*DEFAULT))
    }

    #[names(cudaDeviceGetMemPool, cuDeviceGetMemPool)]
    fn get_current(call: Call, pool: Out<Handle>, ordinal: i32) -> Result<()> {
        call.device_at(ordinal).and_then(|_| pool.set(current()))
    }

    #[names(cudaDeviceSetMemPool, cuDeviceSetMemPool)]
    fn set_current(call: Call, ordinal: i32, pool: Handle) -> Result<()> {
        call.device_at(ordinal).and(find(pool)).map(|_| *CHOSEN.lock() = Some(pool))
    }

    #[names(cudaMemPoolCreate, cuMemPoolCreate)]
    fn create(call: Call, pool: Out<Handle>, properties: In<[u32; 4]>) -> Result<()> {
        let [kind @ .., ordinal] = properties.get()?;
        if kind != DEVICE_POOL {
            require(kind[0] != 0 && kind[2] != 0)?;
            return Err(call.unsupported("of host, managed or exportable memory"));
        }
        call.device_at(ordinal as i32)?;
        pool.set_with(|| Ok(POOLS.add(Arc::default())))
    }

    #[names(cudaMemPoolDestroy, cuMemPoolDestroy)]
    fn destroy(_: Call, pool: Handle) -> Result<()> {
        CHOSEN.lock().take_if(|chosen| *chosen == pool);
        require(pool != *DEFAULT && POOLS.remove(pool).is_ok())
    }

    #[names(cudaMemPoolTrimTo, cuMemPoolTrimTo)]
    fn trim(_: Call, pool: Handle) -> Result<()> {
        find(pool).map(drop)
    }

    #[names(cudaMemPoolGetAttribute, cuMemPoolGetAttribute)]
    fn get_attribute(_: Call, pool: Handle, attribute: u32, value: Buffer) -> Result<()> {
        let created = find(pool)?;
        let number = match attribute {
            1..=RELEASE_THRESHOLD => created.hints[attribute as usize - 1].load(Ordering::Relaxed),
            RESERVED | USED => created.pool.usage().current,
            RESERVED_PEAK | USED_PEAK => created.pool.usage().peak,
            _ => return Err(Code::InvalidValue.into()),
        };
        value.fill(&number.to_le_bytes()[..if attribute <= LAST_SWITCH { 4 } else { 8 }])
    }

    #[names(cudaMemPoolSetAttribute, cuMemPoolSetAttribute)]
    fn set_attribute(_: Call, pool: Handle, attribute: u32, value: In<u64>) -> Result<()> {
        let created = find(pool)?;
        let number =
            if attribute <= LAST_SWITCH { value.cast::<u32>().get()?.into() } else { value.get()? };
        match attribute {
            1..=RELEASE_THRESHOLD => created.hints[attribute as usize - 1].store(number, Ordering::Relaxed),
            RESERVED_PEAK | USED_PEAK if number == 0 => created.pool.reset_peak(),
            _ => return Err(Code::InvalidValue.into()),
        }
        Ok(())
    }
);
