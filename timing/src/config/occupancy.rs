//! How many blocks fit on an SM.

use crate::{Gpu, WARP_SIZE};

/// Registers are handed to a thread in multiples of this.
const REGISTER_GRAIN: u32 = 8;
/// Shared memory is handed to a block in multiples of this.
const SHARED_GRAIN: u64 = 128;

impl Gpu {
    /// The most shared memory that a block can opt in to.
    pub fn max_shared_per_block(&self) -> u32 {
        self.shared_per_sm - self.reserved_shared_per_block
    }

    /// How many blocks of this size one SM holds at once; 0 if one does not fit.
    pub fn resident_blocks(&self, threads: u32, registers_per_thread: u32, shared_bytes: u64) -> u32 {
        if threads == 0
            || threads > self.threads_per_block
            || shared_bytes > self.max_shared_per_block().into()
        {
            return 0;
        }
        let warps = self.resident_warps(registers_per_thread);
        let by_shared =
            self.shared_per_sm.checked_div(self.shared_footprint(shared_bytes)).unwrap_or(u32::MAX);
        (warps / threads.div_ceil(WARP_SIZE)).min(by_shared).min(self.blocks_per_sm)
    }

    /// The largest block whose threads can each have this many registers.
    pub fn largest_block(&self, registers_per_thread: u32) -> u32 {
        (self.resident_warps(registers_per_thread) * WARP_SIZE).min(self.threads_per_block)
    }

    /// The most registers that each thread of such a block can have.
    pub fn register_budget(&self, threads: u32) -> u32 {
        let warps_per_sub_core = threads.div_ceil(WARP_SIZE * self.sub_cores).max(1);
        self.registers_per_sm / self.sub_cores / warps_per_sub_core / WARP_SIZE / REGISTER_GRAIN
            * REGISTER_GRAIN
    }

    /// What the smallest carve-out that holds these blocks' shared memory leaves of the L1 cache.
    pub(crate) fn l1_bytes(&self, blocks: u32, shared_bytes: u32) -> u32 {
        let needed = blocks.saturating_mul(self.shared_footprint(shared_bytes.into()));
        let carveout = self.l1.carveouts.iter().copied().filter(|&carveout| carveout >= needed).min();
        self.l1.cache.bytes.saturating_sub(carveout.unwrap_or(0))
    }

    fn shared_footprint(&self, shared_bytes: u64) -> u32 {
        (shared_bytes + u64::from(self.reserved_shared_per_block)).next_multiple_of(SHARED_GRAIN) as u32
    }

    fn resident_warps(&self, registers_per_thread: u32) -> u32 {
        let grains = registers_per_thread.div_ceil(REGISTER_GRAIN).max(1);
        let per_sub_core = self.registers_per_sm / self.sub_cores / (REGISTER_GRAIN * WARP_SIZE) / grains;
        (per_sub_core * self.sub_cores).min(self.threads_per_sm / WARP_SIZE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn h100() -> Gpu {
        Gpu::load("h100", &[]).unwrap()
    }

    #[test]
    fn shared_memory_comes_out_of_the_l1_cache_in_steps() {
        let gpu = h100();
        assert_eq!(gpu.l1_bytes(8, 0), 248 << 10, "each block has 1 KiB reserved");
        assert_eq!(gpu.l1_bytes(4, 16 << 10), 156 << 10);
        assert_eq!(gpu.l1_bytes(1, 227 << 10), 28 << 10);
    }

    #[test]
    fn the_scarcest_resource_decides() {
        let gpu = h100();
        assert_eq!(gpu.resident_blocks(256, 32, 0), 8, "threads");
        assert_eq!(gpu.resident_blocks(32, 16, 0), 32, "block slots");
        assert_eq!(gpu.resident_blocks(256, 33, 0), 6, "registers, rounded up to 40");
        assert_eq!(gpu.resident_blocks(64, 16, 48 << 10), 4, "shared memory");
        assert_eq!(gpu.resident_blocks(64, 16, 227 << 10), 1);
        assert_eq!(gpu.resident_blocks(64, 16, (227 << 10) + 1), 0);
        assert_eq!(gpu.resident_blocks(1024, 65, 0), 0);
    }

    #[test]
    fn the_register_budget_is_the_most_that_fits() {
        let gpu = h100();
        for threads in 1..=1024 {
            let budget = gpu.register_budget(threads);
            assert!(gpu.largest_block(budget) >= threads);
            assert!(gpu.largest_block(budget + 1) < threads);
        }
    }
}
