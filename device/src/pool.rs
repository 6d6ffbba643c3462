//! Memory that is allocated and freed in stream order.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Allocation, Device, Kind, Result};

/// The account of some stream-ordered allocations. It holds on to no freed memory: a new allocation is cheap.
#[derive(Default)]
pub struct Pool(Mutex<Usage>);

/// How many bytes a [`Pool`] has handed out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Now.
    pub current: u64,
    /// At most, since the peak was last reset.
    pub peak: u64,
}

impl Pool {
    /// Its account.
    pub fn usage(&self) -> Usage {
        *self.0.lock()
    }

    /// Starts the peak again from what is in use now.
    pub fn reset_peak(&self) {
        let mut usage = self.0.lock();
        usage.peak = usage.current;
    }
}

/// An allocation from a pool. A graph that allocates it holds it too, so it has one address at every launch.
pub(crate) struct Lease {
    device: Arc<Device>,
    pool: Arc<Pool>,
    allocation: Allocation,
}

impl Lease {
    pub fn new(device: Arc<Device>, pool: Arc<Pool>, bytes: u64, context: u64) -> Result<Arc<Self>> {
        let address = device.memory.allocate(bytes, Kind::Device, 0, context)?;
        let allocation = device.memory.find(address).ok_or(crate::Error::InvalidValue)?;
        let mut usage = pool.0.lock();
        usage.current += bytes;
        usage.peak = usage.peak.max(usage.current);
        drop(usage);
        Ok(Arc::new(Self { device, pool, allocation }))
    }

    pub fn address(&self) -> u64 {
        self.allocation.address
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.0.lock().current -= self.allocation.bytes;
        // A reset may have freed it, and its address may be in use again.
        if self.device.memory.find(self.address()).is_some_and(|found| found.id == self.allocation.id) {
            let _ = self.device.memory.free(self.address(), &[Kind::Device]);
        }
    }
}
