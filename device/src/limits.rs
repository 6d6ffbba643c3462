//! The sizes that a program can change for a context.

use crate::error::require;
use crate::{Gpu, Result};

/// The most local memory that a thread can have.
const MAX_STACK_BYTES: u64 = 512 << 10;

/// A changeable size, numbered as in CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::EnumCount)]
#[repr(u32)]
pub enum Limit {
    /// Bytes of stack for each thread.
    Stack,
    /// Bytes of `printf` output that are held until the next wait.
    PrintfBuffer,
    /// Bytes for `malloc` in kernels.
    Heap,
    /// How deep device launches can wait for their children.
    SyncDepth,
    /// How many device launches can be outstanding.
    PendingLaunches,
    /// A hint for the bytes that L2 fetches at once.
    L2FetchGranularity,
    /// Bytes of L2 set aside for persisting accesses.
    PersistingL2,
}

/// The value of each [`Limit`].
pub(crate) struct Limits([u64; <Limit as strum::EnumCount>::COUNT]);

impl Default for Limits {
    fn default() -> Self {
        Self([1 << 10, 8 << 20, 8 << 20, 2, 2048, 64, 0])
    }
}

impl Limits {
    pub fn get(&self, limit: Limit) -> u64 {
        self.0[limit as usize]
    }

    pub fn set(&mut self, limit: Limit, value: u64, gpu: &Gpu) -> Result<()> {
        let (maximum, grain) = match limit {
            Limit::Stack => (MAX_STACK_BYTES, 16),
            Limit::PrintfBuffer | Limit::Heap => (gpu.memory_bytes, 256),
            Limit::SyncDepth => (24, 1),
            Limit::PendingLaunches => (u32::MAX.into(), 1),
            Limit::L2FetchGranularity => (128, 1),
            Limit::PersistingL2 => (gpu.l2.cache.bytes.into(), 1),
        };
        require(value <= maximum)?;
        self.0[limit as usize] = value.next_multiple_of(grain);
        Ok(())
    }
}
