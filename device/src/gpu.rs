//! What programs can learn about the simulated GPU.

/// Threads in a warp.
pub const WARP_SIZE: u32 = 32;

/// A GPU's name, size and limits.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// The preset's name, as in the statistics.
    pub preset: String,
    /// The product name that programs see.
    pub name: String,
    /// The compute capability, as in `sm_90`.
    pub capability: u32,
    /// Streaming multiprocessors.
    pub sms: u32,
    /// The SM clock.
    pub sm_clock_khz: u32,
    /// The memory clock.
    pub memory_clock_khz: u32,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
    /// Device memory.
    pub memory_bytes: u64,
    /// The L2 cache.
    pub l2_bytes: u32,
    /// Constant memory in one module.
    pub constant_bytes: u32,
    /// The largest grid along each axis.
    pub max_grid: [u32; 3],
    /// The largest block along each axis.
    pub max_block: [u32; 3],
    /// Threads in the largest block.
    pub threads_per_block: u32,
    /// Resident threads on one SM.
    pub threads_per_sm: u32,
    /// Resident blocks on one SM.
    pub blocks_per_sm: u32,
    /// 32-bit registers on one SM.
    pub registers_per_sm: u32,
    /// The parts of an SM, each with an equal share of its registers.
    pub sub_cores: u32,
    /// Shared memory on one SM.
    pub shared_per_sm: u32,
    /// Shared memory that a block gets without opting in to more.
    pub shared_per_block: u32,
    /// Shared memory that the system takes for each block.
    pub reserved_shared_per_block: u32,
}

impl Gpu {
    /// An H100 SXM with 80 GB.
    pub fn h100() -> Self {
        Self {
            preset: "h100".into(),
            name: "NVIDIA H100 80GB HBM3".into(),
            capability: 90,
            sms: 132,
            sm_clock_khz: 1_980_000,
            memory_clock_khz: 2_619_000,
            memory_bus_bits: 5120,
            memory_bytes: 80 << 30,
            l2_bytes: 50 << 20,
            constant_bytes: 64 << 10,
            max_grid: [i32::MAX as u32, 65535, 65535],
            max_block: [1024, 1024, 64],
            threads_per_block: 1024,
            threads_per_sm: 2048,
            blocks_per_sm: 32,
            registers_per_sm: 64 << 10,
            sub_cores: 4,
            shared_per_sm: 228 << 10,
            shared_per_block: 48 << 10,
            reserved_shared_per_block: 1 << 10,
        }
    }

    /// The most shared memory that a block can opt in to.
    pub fn max_shared_per_block(&self) -> u32 {
        self.shared_per_sm - self.reserved_shared_per_block
    }
}
