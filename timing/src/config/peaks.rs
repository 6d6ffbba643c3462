//! The most flops that the pipes can do, and the most bytes that each level of memory can move, which is the least that any
//! of its parts allows.

use warpstep_machine_code::{Class, Flops};

use super::{Dram, DramTiming, Gpu};
use crate::cache::{LINE_BYTES, SECTOR_BYTES};

impl Dram {
    /// The bits that one column command moves: those of a burst, but at least a sector's and at most a line's.
    pub(crate) fn burst_bits(&self) -> u64 {
        let bits = u64::from(self.channel_bits * self.transfers_per_cycle * self.burst_cycles);
        bits.clamp(8 * SECTOR_BYTES, 8 * LINE_BYTES)
    }

    /// The aligned group of sectors that a request moves even if it wants only one of them.
    pub(crate) fn burst_sectors(&self) -> u32 {
        1 << (self.burst_bits() / (8 * SECTOR_BYTES)).ilog2()
    }
}

impl Gpu {
    /// The most flops of each kind in a cycle. Those of tensor cores are for dense products of 16-bit floats.
    pub fn flops_per_cycle(&self) -> Flops {
        const WARP_MULTIPLY_ADD: u64 = 2 * crate::WARP_SIZE as u64;
        const PRODUCT_STEP: u64 = 2 * 16 * 8 * 16;
        const HOPPER: u32 = 90;
        let sub_cores = u64::from(self.sms * self.sub_cores);
        let rate = |flops: u64, interval: u32| sub_cores * flops / u64::from(interval);
        let interval = |class: Class| self.operations[class].interval;
        let step_cycles = match self.capability {
            HOPPER => self.wgmma.step_cycles,
            _ => interval(Class::Tensor),
        };
        Flops {
            fp16: rate(2 * WARP_MULTIPLY_ADD, interval(Class::Fp16)),
            fp32: rate(WARP_MULTIPLY_ADD, interval(Class::Fp32)),
            fp64: rate(WARP_MULTIPLY_ADD, interval(Class::Fp64)),
            tensor: rate(PRODUCT_STEP, step_cycles),
        }
    }

    /// The peak bandwidth from the L2 cache to the SMs.
    pub fn l2_bytes_per_second(&self) -> u64 {
        let slices = u64::from(self.l2_slices());
        // A slice serves one request in a cycle, and a request is for one line.
        let slice_bytes = LINE_BYTES.min(u64::from(self.l2.sectors_per_cycle) * SECTOR_BYTES);
        let from_slices = slices * slice_bytes * hertz(self.l2.clock_khz);

        // An answer passes a port of its slice and one of its SM, in whole flits.
        let ports = slices.min(self.sms.into());
        let flits_per_line = LINE_BYTES.div_ceil(self.crossbar.response_flit_bytes.into());
        let through_ports = ports * LINE_BYTES * hertz(self.crossbar.clock_khz) / flits_per_line;
        from_slices.min(through_ports)
    }

    /// The peak bandwidth from DRAM to the SMs, less refresh. The L2 cache between them can bound it.
    pub fn dram_to_sms_bytes_per_second(&self) -> u64 {
        let mut through_l2 = self.l2_bytes_per_second();
        if self.l2.halves {
            // Of two lines, one is in the SM's own half and takes a data port there. The other takes a data port in its
            // home half, and then the tags and a data port of the slice that caches it in the SM's half.
            let sectors_per_line = (LINE_BYTES / SECTOR_BYTES) as f64;
            let data_cycles = (sectors_per_line / f64::from(self.l2.sectors_per_cycle)).max(1.0);
            let slice_cycles = u64::from(self.l2_slices()) * hertz(self.l2.clock_khz);
            let pairs = slice_cycles as f64 / (3.0 * data_cycles + 1.0);
            through_l2 = through_l2.min(2 * LINE_BYTES * pairs as u64);
        }
        let DramTiming { refi, rfc, .. } = self.dram.timing;
        let between_refreshes =
            self.dram_bytes_per_second() / u64::from(refi) * u64::from(refi - rfc);
        through_l2.min(between_refreshes)
    }

    /// The peak bandwidth of DRAM, between two refreshes.
    pub fn dram_bytes_per_second(&self) -> u64 {
        let dram = &self.dram;
        let burst_bytes = dram.burst_bits() / 8;
        let row_bytes = u64::from(dram.row_bytes);
        let channel_cycles = u128::from(dram.channels) * u128::from(hertz(dram.clock_khz));
        // The rate at which all channels move `bytes` each in every `period` cycles. A period of 0 is no limit.
        let rate = |bytes: u64, period: u32| {
            (channel_cycles * u128::from(bytes)).checked_div(period.into())
        };

        let data_bus = rate(u64::from(dram.channel_bits * dram.transfers_per_cycle), 8);
        let column_commands = rate(burst_bytes, dram.timing.ccd);
        let bank_groups = rate(burst_bytes * u64::from(dram.bank_groups), dram.timing.ccdl);
        let activations = rate(row_bytes, dram.timing.rrd);
        let banks = rate(row_bytes * u64::from(dram.banks), dram.timing.rc);
        let limits = [data_bus, column_commands, bank_groups, activations, banks];
        limits.into_iter().flatten().min().unwrap_or(0) as u64
    }
}

fn hertz(kilohertz: u32) -> u64 {
    u64::from(kilohertz) * 1000
}
