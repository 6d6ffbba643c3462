//! Steps one SM's warps when the model asks, and lets them reach their barriers at simulated time.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use warpstep_lowering::sass::Stop;
use warpstep_timing::{Coalescer, Cta, Cycle, End, Gpu, LaunchId, Signal, SmId, SmWorkload, Trace};

use super::grid::{Grid, Tally, Worker};
use super::resident::{ResidentBlock, Turn};
use super::waiting::Waiters;
use crate::block::Block;
use crate::machine::Machine;
use crate::recording::inspection::{Finding, WarpKey};
use crate::recording::{Recorder, Trail};
use crate::store_buffer::StoreBuffer;
use crate::warp::WarpStatus;

/// What belongs to one SM.
#[derive(Default)]
pub(super) struct SmState {
    /// By CTA slot.
    pub blocks: Vec<ResidentBlock>,
    /// It is lent to the recorder during a step.
    pub store_buffer: Option<Box<StoreBuffer>>,
}

impl SmState {
    pub fn has_stores(&self) -> bool {
        self.store_buffer
            .as_ref()
            .is_some_and(|buffer| !buffer.is_empty() || !buffer.peer_writes.is_empty())
    }
}

/// What belongs to one host thread.
#[derive(Default)]
pub(super) struct ThreadState {
    /// By launch, once this thread has had a block of it.
    pub workers: Vec<Option<Box<Worker>>>,
    /// What earlier launches have left, which is costly to make anew.
    pub spares: Vec<(Machine, Box<Coalescer>)>,
    /// The SMs whose store buffers it has found empty, and left with entries.
    pub writers: Vec<SmId>,
}

impl ThreadState {
    #[inline]
    pub fn worker(&mut self, launch: LaunchId, grid: &Grid, gpu: &Arc<Gpu>) -> &mut Worker {
        if self.workers.len() <= launch.index() {
            self.workers.resize_with(launch.index() + 1, || None);
        }
        self.workers[launch.index()].get_or_insert_with(|| {
            let (mut machine, coalescer) = self
                .spares
                .pop()
                .unwrap_or_else(|| (Machine::new(), Box::default()));
            machine.begin(grid.running.clone());
            let recorder = Recorder::new(
                grid.code.clone(),
                gpu.clone(),
                &grid.running.launch,
                coalescer,
            );
            machine.recorder = Some(recorder);
            Box::new(Worker {
                machine,
                tally: Tally::default(),
                reported_instructions: 0,
            })
        })
    }
}

/// An SM on a host thread.
pub(super) struct Visit<'a> {
    pub gpu: &'a Arc<Gpu>,
    /// By launch.
    pub grids: &'a [Option<Grid>],
    pub thread: &'a mut ThreadState,
    pub id: SmId,
    pub sm: &'a mut SmState,
}

fn grid_of(grids: &[Option<Grid>], launch: LaunchId) -> &Grid {
    grids[launch.index()]
        .as_ref()
        .expect("the model asks only for launches that it was given")
}

impl SmWorkload for Visit<'_> {
    fn start(&mut self, cta: Cta, number: u64) {
        let grid = grid_of(self.grids, cta.launch);
        let worker = self.thread.worker(cta.launch, grid, self.gpu);
        if self.sm.blocks.len() <= cta.slot.index() {
            self.sm
                .blocks
                .resize_with(cta.slot.index() + 1, ResidentBlock::default);
        }
        let resident = &mut self.sm.blocks[cta.slot.index()];
        let launch = &grid.running.launch;
        let cluster = launch.has_clusters().then(|| {
            let size = launch.cluster_blocks();
            let key = number / u64::from(size);
            let mut forming = grid.forming_clusters.lock();
            let (cluster, absent) = forming
                .entry(key)
                .or_insert_with(|| (Block::new_cluster(launch, true), size));
            let cluster = cluster.clone();
            *absent -= 1;
            if *absent == 0 {
                forming.remove(&key);
            }
            cluster
        });
        resident
            .block
            .start_in(cluster, &mut worker.machine, number, self.id.index() as u32);
        resident.launch = cta.launch;
        resident.has_triggered = false;
        worker.tally.blocks_started += 1;
        worker.machine.refuel();
        let first_turn = Turn {
            fuel: worker.machine.context().fuel,
            status: WarpStatus::Ready,
            petition: None,
            deadline: None,
            registers: launch.registers,
        };
        resident.turns.clear();
        resident.turns.resize(launch.warps(), first_turn);
        resident.trails.clear();
        resident.trails.resize_with(launch.warps(), Trail::default);
    }

    fn step(&mut self, cta: Cta, warp: usize, now: Cycle, trace: &mut Trace) {
        let grid = grid_of(self.grids, cta.launch);
        if grid.has_failed.load(Ordering::Relaxed) {
            trace.end = End::Fault;
            return;
        }
        let kernel = Grid::kernel(&grid.running);
        let worker = self.thread.worker(cta.launch, grid, self.gpu);
        let ResidentBlock {
            block,
            turns,
            trails,
            ..
        } = &mut self.sm.blocks[cta.slot.index()];
        let turn = &mut turns[warp];

        let recorder = worker.recorder();
        recorder.lost_cycles = grid.lost_cycles;
        recorder.begin(now, trace, &mut trails[warp]);
        if !grid.needs_order {
            recorder.store_buffer = Some(self.sm.store_buffer.take().unwrap_or_default());
        }
        block.enter(&mut worker.machine);
        worker.machine.context().fuel = turn.fuel;
        turn.status = block.run(&mut worker.machine, kernel, warp);
        turn.fuel = worker.machine.context().fuel;
        turn.petition = worker.machine.petition.take();
        let recorder = worker.recorder();
        let stop = match turn.status {
            WarpStatus::Yielded { .. } => Stop::RunAhead,
            WarpStatus::Finished => Stop::Exit,
            _ => Stop::Pause,
        };
        recorder.finish(stop, trace, &mut trails[warp]);
        if !grid.needs_order {
            self.sm.store_buffer = recorder.store_buffer.take();
        }

        worker.tally.steps += 1;
        worker.tally.has_ended_warp |= matches!(turn.status, WarpStatus::Finished);
        if grid.running.launch.watch.has_limits() {
            enforce_limits(grid, worker, block, now);
        }
        if grid.is_inspected || grid.is_deadlocked {
            inspect(grid, worker, block, (self.id, cta.slot, warp), turn.status);
        }
        trace.end = match turn.status {
            _ if take_fault(grid, worker, now, self.id) => End::Fault,
            WarpStatus::Ready if turn.petition.is_some() => End::Wait,
            WarpStatus::Ready | WarpStatus::Yielded { polls: false } => End::More,
            WarpStatus::Yielded { polls: true } => End::Polling,
            WarpStatus::Arrived(_) | WarpStatus::Stuck => End::Barrier,
            WarpStatus::Finished => End::Exit,
            WarpStatus::Failed => End::Fault,
        };
    }

    fn reach(&mut self, cta: Cta, warp: usize, now: Cycle) -> Option<u32> {
        let grid = grid_of(self.grids, cta.launch);
        let worker = self.thread.worker(cta.launch, grid, self.gpu);
        let ResidentBlock {
            block,
            turns,
            has_triggered,
            ..
        } = &mut self.sm.blocks[cta.slot.index()];
        worker.recorder().now = now;
        block.enter(&mut worker.machine);
        block.conclude(
            &mut worker.machine,
            Grid::kernel(&grid.running),
            warp,
            turns[warp].status,
        );
        worker.tally.blocks_finished += u64::from(block.is_finished());
        worker.tally.blocks_done_with_trigger += u64::from(block.is_finished() && !*has_triggered);
        (!take_fault(grid, worker, now, self.id)).then(|| block.ready())
    }

    fn wait(&mut self, cta: Cta, warp: usize, now: Cycle) -> Option<Cycle> {
        self.waiters(cta).wait(warp, now)
    }

    fn woken(&mut self, cta: Cta, sleeping: u32) -> u32 {
        self.waiters(cta).woken(sleeping)
    }

    fn signal(&mut self, cta: Cta, signal: Signal) {
        self.waiters(cta).take(signal);
    }

    fn take_cluster_completion(&mut self, cta: Cta) -> Option<Cycle> {
        let (cluster, _) = self.sm.blocks[cta.slot.index()].block.cluster()?;
        cluster.take_completion()
    }
}

impl Visit<'_> {
    fn waiters(&mut self, cta: Cta) -> Waiters<'_> {
        let grid = grid_of(self.grids, cta.launch);
        let worker = self.thread.worker(cta.launch, grid, self.gpu);
        let resident = &mut self.sm.blocks[cta.slot.index()];
        resident.block.enter(&mut worker.machine);
        Waiters {
            gpu: self.gpu,
            grid,
            worker,
            resident,
        }
    }
}

/// Moves a fault from a host thread's machine, which has other SMs to run, to the launch. Tells whether there was one.
#[inline]
fn take_fault(grid: &Grid, worker: &mut Worker, now: Cycle, sm: SmId) -> bool {
    if worker.machine.fault.is_none() {
        return false;
    }
    let fault = worker.machine.fault.take().expect("there is one");
    let mut first = grid.fault.lock();
    if first
        .as_ref()
        .is_none_or(|&(cycle, other, _)| (now, sm) < (cycle, other))
    {
        *first = Some((now, sm, fault));
    }
    if grid.needs_order {
        grid.has_failed.store(true, Ordering::Relaxed);
    }
    true
}

/// Fails the launch if the run has reached one of its limits.
fn enforce_limits(grid: &Grid, worker: &mut Worker, block: &mut Block, now: Cycle) {
    let executed = worker.machine.context().thread_instructions;
    let unreported = executed - std::mem::replace(&mut worker.reported_instructions, executed);
    if let Some(limit) = grid.running.launch.watch.spend(unreported, now.0) {
        block.stop(&mut worker.machine, Grid::kernel(&grid.running), limit);
    }
}

/// Shows a step to the launch's inspection, or fails the launch if that has shown that it will never end.
#[cold]
fn inspect(grid: &Grid, worker: &mut Worker, block: &Block, key: WarpKey, status: WarpStatus) {
    let ends_turn = matches!(status, WarpStatus::Yielded { .. });
    if grid.is_deadlocked && ends_turn {
        let others = grid.resident_blocks().saturating_sub(1);
        let waiting = grid.running.launch.blocks() - grid.blocks_started;
        let mut more = match others + waiting {
            0 => String::new(),
            _ => format!(
                "; nothing changes in the {others} other running blocks, and {waiting} have no room to start"
            ),
        };
        if let Some(limiter) = grid.limiter {
            more += &format!(
                "; the mechanism `{limiter}` has taken room from blocks that are waiting to start"
            );
        }
        return block.report_deadlock(&mut worker.machine, Grid::kernel(&grid.running), &more);
    }
    let recorder = worker.recorder();
    let (Some(inspection), Some(warp)) = (&mut recorder.inspection, block.warp(key.2)) else {
        return;
    };
    if ends_turn {
        warp.fingerprint(&mut inspection.evidence);
    }
    match inspection.step(key, ends_turn) {
        Finding::Progress => recorder.inspection = None,
        Finding::Quiet => worker.tally.has_quiet_warp = true,
        Finding::Nothing => {}
    }
}
