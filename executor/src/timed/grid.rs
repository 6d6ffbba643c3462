//! A timed launch that is under way: what its host threads share, and what each of them keeps.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_timing::{Cycle, SmId};

use super::OperationId;
use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::machine::Machine;
use crate::machine_code::MachineCode;
use crate::native::Native;
use crate::recording::Recorder;
use crate::report::HostTime;
use crate::running::Running;

/// A launch in which no warp has ended for this many steps is inspected, and again each time that grows fourfold.
const SUSPICIOUS_STEPS: u64 = 1 << 16;

/// What all host threads share of a launch.
pub(super) struct Grid {
    pub id: OperationId,
    pub running: Arc<Running>,
    pub code: Arc<MachineCode>,
    pub compile_time: Duration,
    /// The timer's when it started.
    pub host_time_before: HostTime,
    /// Whether its warps can tell the order of their steps from that of other SMs'. They then take turns, and write to
    /// memory at once.
    pub needs_order: bool,
    /// Its clusters that have some blocks still to start, by number, each with how many.
    pub forming_clusters: Mutex<FxHashMap<u64, (Arc<Cluster>, u32)>>,
    /// Its first fault, by cycle and then by SM.
    pub fault: Mutex<Option<(Cycle, SmId, Fault)>>,
    /// Whether its warps stop for that. Unless they take turns, they learn of it only at the end of the epoch.
    pub has_failed: AtomicBool,

    /// These are as of the end of the latest epoch.
    pub blocks_started: u64,
    pub blocks_finished: u64,
    /// See [`warpstep_timing::Workload::set_lost_cycles`].
    pub lost_cycles: u64,
    /// The steps since a warp ended, and how many of them call for the next inspection.
    pub steps: u64,
    pub suspicious_steps: u64,
    pub is_inspected: bool,
    /// Whether the timer's owner has said that nothing will end its spinning.
    pub is_deadlocked: bool,
    /// A mechanism that was then keeping blocks from starting.
    pub limiter: Option<&'static str>,
    /// Whether it has started before the end of the launch that its `griddepcontrol.wait` waits for.
    pub has_predecessor: bool,
    /// How many of its blocks have executed `griddepcontrol.launch_dependents`, or ended without.
    pub blocks_done_with_trigger: u64,
}

impl Grid {
    pub fn new(
        id: OperationId,
        running: Arc<Running>,
        code: Arc<MachineCode>,
        compile_time: Duration,
    ) -> Self {
        let launch = &running.launch;
        let kernel = &launch.kernel;
        let is_the_system_s = |&function| launch.system.defines(&kernel.function(function).name);
        // The driver's functions read and write memory themselves, and their output has an order.
        let calls_system = kernel.reachable().iter().any(is_the_system_s);
        let counts_down = launch.watch.instructions_left.is_some();
        Self {
            id,
            code,
            compile_time,
            host_time_before: HostTime::default(),
            needs_order: kernel.needs_order() || calls_system || counts_down,
            running,
            forming_clusters: Mutex::default(),
            fault: Mutex::default(),
            has_failed: AtomicBool::new(false),
            blocks_started: 0,
            blocks_finished: 0,
            lost_cycles: 0,
            steps: 0,
            suspicious_steps: SUSPICIOUS_STEPS,
            is_inspected: false,
            is_deadlocked: false,
            limiter: None,
            has_predecessor: false,
            blocks_done_with_trigger: 0,
        }
    }

    /// The kernel's code.
    #[inline]
    pub fn kernel(running: &Running) -> &Native {
        let callee = running.program.get(running.launch.kernel.id());
        callee
            .and_then(|callee| callee.as_native())
            .expect("it was compiled before it started")
    }

    /// How many blocks have started and not ended.
    pub fn resident_blocks(&self) -> u64 {
        self.blocks_started - self.blocks_finished
    }
}

/// What one host thread keeps for a launch.
pub(super) struct Worker {
    pub machine: Machine,
    /// What it has done in this epoch.
    pub tally: Tally,
    /// The thread instructions that the run's limits have been told of.
    pub reported_instructions: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub blocks_started: u64,
    pub blocks_finished: u64,
    pub blocks_done_with_trigger: u64,
    pub steps: u64,
    pub has_ended_warp: bool,
    /// Whether a signal has reached a block.
    pub has_signal: bool,
    /// Whether an inspection has found some warp quiet.
    pub has_quiet_warp: bool,
}

impl Worker {
    #[inline]
    pub fn recorder(&mut self) -> &mut Recorder {
        self.machine
            .recorder
            .as_mut()
            .expect("a worker's machine has a recorder")
    }

    /// The thread instructions that have passed their guards.
    pub fn instructions(&mut self) -> u64 {
        let guarded_off = self.recorder().guarded_off;
        self.machine
            .context()
            .thread_instructions
            .saturating_sub(guarded_off)
    }
}
