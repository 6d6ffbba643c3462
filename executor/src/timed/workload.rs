//! The launches of one GPU, as the timing model's workload: lends SMs to host threads, and ends each epoch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warpstep_lowering::mask::lanes;
use warpstep_timing::{
    CtaSlot, Cycle, Flops, Gpu, HostThreads, LaunchId, SmId, SmWorkload, Unmodelled, UnmodelledSet,
    Workload,
};

use super::Notice;
use super::grid::{Grid, Tally, Worker};
use super::stepping::{SmState, ThreadState, Visit};
use crate::launch::Outcome;
use crate::recording::inspection::Inspection;
use crate::store_buffer::StoreBuffer;
use crate::team::Team;

/// Each running warp may take this many steps before it counts towards an inspection, or a large launch would be
/// inspected before its first warp could end.
const STEPS_PER_WARP: u64 = 256;
/// Fewer entries than this, in all store buffers together, are committed by one host thread.
const STORES_WORTH_SHARING: usize = 200;

/// Keeps what one host thread uses out of the cache lines of what another does.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(Mutex<T>);

pub(super) struct Launches {
    gpu: Arc<Gpu>,
    team: Arc<Team>,
    /// By launch.
    pub grids: Vec<Option<Grid>>,
    threads: Vec<Apart<ThreadState>>,
    sms: Vec<Apart<SmState>>,
    /// What the timer's owner is to be told when the model pauses.
    pub notices: VecDeque<Notice>,
    /// The host's time in commits that several threads can share.
    pub shareable_time: Duration,
}

/// What all host threads did for a launch.
pub(super) struct Totals {
    pub outcome: Outcome,
    pub guarded_off: u64,
    pub flops: Flops,
    pub unmodelled: UnmodelledSet,
}

impl Launches {
    pub fn new(gpu: Arc<Gpu>, team: Arc<Team>) -> Self {
        Self {
            grids: Vec::new(),
            threads: (0..team.count()).map(|_| Apart::default()).collect(),
            sms: (0..gpu.sms).map(|_| Apart::default()).collect(),
            notices: VecDeque::new(),
            shareable_time: Duration::ZERO,
            gpu,
            team,
        }
    }

    pub fn add(&mut self, launch: LaunchId, grid: Grid) {
        if self.grids.len() <= launch.index() {
            self.grids.resize_with(launch.index() + 1, || None);
        }
        self.grids[launch.index()] = Some(grid);
    }

    /// Takes out a launch that has ended.
    pub fn remove(&mut self, launch: LaunchId) -> (Grid, Totals) {
        let mut grid = self.grids[launch.index()].take().expect("it was under way");
        let inputs = grid.running.launch.timing.as_ref();
        let mut totals = Totals {
            outcome: Outcome {
                compile_time: grid.compile_time,
                ..Outcome::default()
            },
            guarded_off: 0,
            flops: Flops::default(),
            unmodelled: inputs.map(|inputs| inputs.unmodelled).unwrap_or_default(),
        };
        for thread in &mut self.threads {
            let thread = thread.0.get_mut();
            let Some(worker) = thread
                .workers
                .get_mut(launch.index())
                .and_then(Option::take)
            else {
                continue;
            };
            let mut machine = worker.machine;
            let recorder = machine
                .recorder
                .take()
                .expect("a worker's machine has a recorder");
            totals.guarded_off += recorder.guarded_off;
            totals.flops.add(recorder.flops, 1);
            totals.unmodelled |= recorder.uses.found;
            if recorder.places.has_managed && inputs.is_some_and(|inputs| !inputs.sees_host_touches)
            {
                totals.unmodelled.insert(Unmodelled::ManagedMemory);
            }
            totals.outcome.absorb(machine.end());
            thread.spares.push((machine, recorder.coalescer));
        }
        totals.outcome.fault = grid
            .fault
            .get_mut()
            .take()
            .map(|(_, _, fault)| Box::new(fault));
        (grid, totals)
    }

    fn workers(
        threads: &mut [Apart<ThreadState>],
        launch: LaunchId,
    ) -> impl Iterator<Item = &mut Worker> {
        threads.iter_mut().filter_map(move |thread| {
            thread
                .0
                .get_mut()
                .workers
                .get_mut(launch.index())?
                .as_deref_mut()
        })
    }

    /// Writes the SMs' store buffers to memory, in the order of the SMs.
    fn commit_stores(&mut self) {
        let mut writers = Vec::new();
        for thread in &mut self.threads {
            writers.append(&mut thread.0.get_mut().writers);
        }
        if writers.is_empty() {
            return;
        }
        writers.sort_unstable();
        let take = |sm: &SmId| self.sms[sm.index()].0.get_mut().store_buffer.take();
        let buffers: Vec<Box<StoreBuffer>> = writers.iter().filter_map(take).collect();

        let is_long =
            buffers.iter().map(|buffer| buffer.len()).sum::<usize>() >= STORES_WORTH_SHARING;
        let commit = |part, parts| buffers.iter().for_each(|buffer| buffer.commit(part, parts));
        if is_long {
            // Each thread takes a part of memory, and goes through all buffers for it.
            let started = Instant::now();
            let parts = self.team.count() as u32;
            let next_part = AtomicU32::new(0);
            self.team.share(&|_| {
                while let part = next_part.fetch_add(1, Ordering::Relaxed)
                    && part < parts
                {
                    commit(part, parts);
                }
            });
            self.shareable_time += started.elapsed();
        } else {
            commit(0, 1);
        }
        for (sm, mut buffer) in writers.into_iter().zip(buffers) {
            buffer.clear();
            self.sms[sm.index()].0.get_mut().store_buffer = Some(buffer);
        }
    }

    /// Adds up what the host threads have done for a launch in the epoch that ends `now`.
    fn end_epoch(&mut self, launch: LaunchId, now: Cycle) {
        let Some(grid) = &mut self.grids[launch.index()] else {
            return;
        };
        let mut all = Tally::default();
        for worker in Self::workers(&mut self.threads, launch) {
            let tally = std::mem::take(&mut worker.tally);
            all.blocks_started += tally.blocks_started;
            all.blocks_finished += tally.blocks_finished;
            all.blocks_done_with_trigger += tally.blocks_done_with_trigger;
            all.steps += tally.steps;
            all.has_ended_warp |= tally.has_ended_warp;
            all.has_quiet_warp |= tally.has_quiet_warp;
            all.has_signal |= tally.has_signal;
        }
        grid.blocks_started += all.blocks_started;
        grid.blocks_finished += all.blocks_finished;
        grid.blocks_done_with_trigger += all.blocks_done_with_trigger;
        grid.steps = if all.has_ended_warp {
            0
        } else {
            grid.steps + all.steps
        };
        *grid.has_failed.get_mut() = grid.fault.get_mut().is_some();

        let running = &grid.running;
        if let Some(progress) = running.launch.watch.progress.get() {
            progress.cycle.fetch_max(now.0, Ordering::Relaxed);
            running.launch.watch.count_blocks(all.blocks_finished);
        }
        if grid.needs_order && running.launch.system.wants_turn() {
            self.notices.push_back(Notice::Called(grid.id));
        }
        let is_triggered = all.blocks_done_with_trigger > 0
            && grid.blocks_done_with_trigger == running.launch.blocks();
        // With no block left, its end says as much.
        if is_triggered && grid.resident_blocks() > 0 {
            self.notices.push_back(Notice::Triggered(grid.id));
        }
        self.watch_for_spinning(launch, &all);
    }

    /// Starts an inspection of a launch whose warps have long gone on without ending, or acts on what that has found.
    ///
    /// An inspected launch takes its steps in order, and so all of them on the first host thread.
    fn watch_for_spinning(&mut self, launch: LaunchId, tally: &Tally) {
        let Some(grid) = &mut self.grids[launch.index()] else {
            return;
        };
        let warps = grid.resident_blocks() * grid.running.launch.warps() as u64;
        let is_suspicious = grid.steps > grid.suspicious_steps + STEPS_PER_WARP * warps;
        if !grid.is_inspected && !is_suspicious {
            return;
        }
        let worker = self.threads[0].0.get_mut().worker(launch, grid, &self.gpu);
        let inspection = &mut worker.recorder().inspection;
        if !grid.is_inspected {
            *inspection = Some(Inspection::default());
            grid.suspicious_steps = 4 * grid.steps;
        } else if tally.has_ended_warp || tally.has_signal {
            *inspection = None;
        } else if tally.has_quiet_warp
            && let Some(found) =
                inspection.take_if(|inspection| all_are_quiet(&mut self.sms, launch, inspection))
        {
            self.notices.push_back(Notice::Spinning(
                grid.id,
                found.addresses.into_iter().collect(),
            ));
        }
        grid.is_inspected = inspection.is_some();
    }
}

/// Whether each of a launch's warps that can run has been quiet for long enough.
fn all_are_quiet(sms: &mut [Apart<SmState>], launch: LaunchId, inspection: &Inspection) -> bool {
    sms.iter_mut().enumerate().all(|(sm, state)| {
        let blocks = state.0.get_mut().blocks.iter().enumerate();
        blocks
            .filter(|(_, resident)| resident.launch == launch)
            .all(|(slot, resident)| {
                lanes(resident.block.ready())
                    .all(|warp| inspection.is_quiet((SmId::new(sm), CtaSlot::new(slot), warp)))
            })
    })
}

impl Workload for Launches {
    fn visit(&self, thread: usize, id: SmId, visitor: &mut dyn FnMut(&mut dyn SmWorkload)) {
        let mut thread = self.threads[thread].0.lock();
        let mut sm = self.sms[id.index()].0.lock();
        let had_stores = sm.has_stores();
        visitor(&mut Visit {
            gpu: &self.gpu,
            grids: &self.grids,
            thread: &mut thread,
            id,
            sm: &mut sm,
        });
        if !had_stores && sm.has_stores() {
            thread.writers.push(id);
        }
    }

    fn needs_order(&self) -> bool {
        let mut grids = self.grids.iter().flatten();
        grids.any(|grid| grid.needs_order || grid.is_inspected)
    }

    fn commit(&mut self, now: Cycle) -> bool {
        self.commit_stores();
        for launch in 0..self.grids.len() {
            self.end_epoch(LaunchId::new(launch), now);
        }
        !self.notices.is_empty()
    }

    fn set_lost_cycles(&mut self, launch: LaunchId, cycles: u64) {
        if let Some(grid) = &mut self.grids[launch.index()] {
            grid.lost_cycles = cycles;
        }
    }

    fn drop_blocks(&mut self) {
        // Blocks that stopped half way cannot be used again.
        for sm in &mut self.sms {
            sm.0.get_mut().blocks.clear();
        }
    }

    fn instructions(&mut self, launch: LaunchId) -> u64 {
        Self::workers(&mut self.threads, launch)
            .map(Worker::instructions)
            .sum()
    }
}
