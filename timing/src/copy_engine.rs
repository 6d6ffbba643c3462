//! The copy engines: one within the device, and one for each direction of the host's link.
//!
//! An engine makes one transfer at a time, at the rate of its link or of DRAM. With no launch under way that is all
//! there is to it. Beside launches, it queues its lines at the DRAM channels, an epoch's worth at a time, and falls
//! behind by whatever they have no time for.

use std::collections::VecDeque;
use std::ops::Range;

use enum_map::{Enum, EnumMap};

use crate::cache::LINE_BYTES;
use crate::memory::Memory;
use crate::{Cycle, Gpu};

/// A copy or a fill.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// How many bytes it writes.
    pub bytes: u64,
    /// The device memory that it reads, if it does.
    pub from: Option<Range<u64>>,
    /// The device memory that it writes, if it does.
    pub to: Option<Range<u64>>,
    /// Whether one of its ends is the host's memory.
    pub crosses_link: bool,
}

/// Tells apart all transfers of one model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransferId(u64);

#[derive(Clone, Copy, Enum)]
enum Engine {
    WithinDevice,
    ToHost,
    FromHost,
}

/// A transfer that has not ended.
struct Job {
    id: TransferId,
    transfer: Transfer,
    /// The cycles in which it moves data at its engine's full rate.
    moving_cycles: u64,
    /// When it starts, and when it ends if nothing more delays it.
    start: Cycle,
    end: Cycle,
    /// How many of its lines it has got to.
    lines_queued: u64,
}

pub(crate) struct CopyEngines {
    /// By engine, in order.
    jobs: EnumMap<Engine, VecDeque<Job>>,
    started: u64,
}

impl CopyEngines {
    pub fn new() -> Self {
        Self {
            jobs: EnumMap::default(),
            started: 0,
        }
    }

    /// Gives a transfer to its engine.
    pub fn add(&mut self, gpu: &Gpu, now: Cycle, transfer: Transfer) -> TransferId {
        let engine = match (transfer.crosses_link, &transfer.to) {
            (false, _) => Engine::WithinDevice,
            (true, None) => Engine::ToHost,
            (true, Some(_)) => Engine::FromHost,
        };
        let bytes_per_second = match engine {
            Engine::WithinDevice if transfer.from.is_none() => gpu.dram_bytes_per_second(),
            // A copy reads each byte and writes it.
            Engine::WithinDevice => gpu.dram_bytes_per_second() / 2,
            Engine::ToHost | Engine::FromHost => u64::from(gpu.copy.link_mb_per_second) * 1_000_000,
        };
        let cycles_per_second = u128::from(gpu.sm_clock_khz) * 1000;
        let moving_cycles = (u128::from(transfer.bytes) * cycles_per_second
            / u128::from(bytes_per_second.max(1))) as u64;
        let jobs = &mut self.jobs[engine];
        let start = jobs.back().map_or(now, |previous| previous.end.max(now));
        let end = Cycle(start.0 + moving_cycles) + gpu.copy.latency;
        let id = TransferId(self.started);
        self.started += 1;
        jobs.push_back(Job {
            id,
            transfer,
            moving_cycles,
            start,
            end,
            lines_queued: 0,
        });
        id
    }

    /// When the next transfer ends, unless launches delay it.
    pub fn next_end(&self) -> Cycle {
        let firsts = self.jobs.values().filter_map(VecDeque::front);
        firsts.map(|job| job.end).min().unwrap_or(Cycle::NEVER)
    }

    /// Takes the transfer that ends next, and gives when it was under way.
    pub fn end_next(&mut self) -> Option<(TransferId, Range<Cycle>)> {
        let end = self.next_end();
        let job = self
            .jobs
            .values_mut()
            .find_map(|jobs| jobs.pop_front_if(|job| job.end == end))?;
        Some((job.id, job.start..job.end))
    }

    /// The first cycle from `now` on in which an engine moves data.
    pub fn next_moving(&self, now: Cycle) -> Cycle {
        let firsts = self
            .jobs
            .values()
            .filter_map(|jobs| jobs.iter().find(|job| job.end > now));
        firsts
            .map(|job| job.moving().start.max(now))
            .min()
            .unwrap_or(Cycle::NEVER)
    }

    /// Queues at the DRAM channels the lines that the engines move in an epoch's time, as far as those keep up. They arrive in the
    /// SM cycle `first`.
    pub fn compete(&mut self, gpu: &Gpu, epoch: Range<Cycle>, first: Cycle, memory: &mut Memory) {
        if self.next_moving(epoch.start) >= epoch.end {
            return;
        }
        // An engine keeps as many lines waiting as the L2 cache can, so a kernel that wants all of DRAM gets half.
        let most_waiting = u64::from(gpu.dram.channels) * u64::from(gpu.dram.queue);
        let mut credit = most_waiting.saturating_sub(memory.waiting_copies());
        // The link's engines are slow, and go first.
        for jobs in self.jobs.values_mut().rev() {
            let mut delay = 0;
            for job in jobs {
                job.start.0 += delay;
                job.end.0 += delay;
                if job.start >= epoch.end && delay == 0 {
                    break;
                }
                delay += job.queue_lines(&epoch, first, &mut credit, memory);
            }
        }
    }
}

impl Job {
    /// The cycles in which it moves data, had it always had its full rate.
    fn moving(&self) -> Range<Cycle> {
        Cycle(self.end.0 - self.moving_cycles)..self.end
    }

    /// How many of its lines it has moved by a cycle.
    fn lines_by(&self, cycle: Cycle) -> u64 {
        let elapsed = cycle.min(self.end) - self.moving().start;
        let lines = self.transfer.bytes.div_ceil(LINE_BYTES);
        (u128::from(lines) * u128::from(elapsed) / u128::from(self.moving_cycles.max(1))) as u64
    }

    /// Queues an epoch's lines, at most `credit` of them. Gives the cycles by which the rest delay its end.
    fn queue_lines(
        &mut self,
        epoch: &Range<Cycle>,
        arrival: Cycle,
        credit: &mut u64,
        memory: &mut Memory,
    ) -> u64 {
        let ends = [(&self.transfer.from, false), (&self.transfer.to, true)];
        let sides = ends.iter().filter(|(range, _)| range.is_some()).count() as u64;
        let first = self.lines_by(epoch.start).max(self.lines_queued);
        let wanted = self.lines_by(epoch.end).saturating_sub(first);
        if wanted == 0 || sides == 0 {
            return 0;
        }
        let granted = wanted.min(*credit / sides);
        *credit -= granted * sides;
        self.lines_queued = first + granted;
        for (range, writes) in ends {
            let Some(range) = range else { continue };
            for line in first..first + granted {
                memory.copy_line(arrival, range.start / LINE_BYTES + line, writes);
            }
        }
        let moving = self.moving();
        let active_cycles = moving.end.min(epoch.end) - moving.start.max(epoch.start);
        let delay = active_cycles * (wanted - granted) / wanted;
        self.end.0 += delay;
        delay
    }
}
