//! A timed run: the timing model decides when each warp steps, all on the calling thread.

mod inspection;
mod recorder;
mod report;
mod workload;

use std::ops::Range;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use warpstep_lowering::Variant;
use warpstep_lowering::machine::Listing;
use warpstep_timing::{Ending, Gpu, Model};

pub(crate) use self::recorder::Recorder;
pub use self::report::{Line, Report};
use self::workload::{Blocks, Seat};
use crate::float_mode::DefaultFloatMode;
use crate::machine::{Machine, Running};
use crate::{FaultKind, Kernel, Launch, MemoryMap, Outcome};

/// Where the model sees a launch's parameters, and the program's own memory. Device memory lies below both.
pub(crate) const PARAMETERS: u64 = 1 << 40;
const REGISTERED: u64 = 1 << 41;

/// A kernel's machine code, and its number in the order of first launches.
struct Loaded {
    /// Keeps the address by which the kernel is known from being used again.
    kernel: Weak<Kernel>,
    listing: Arc<Listing>,
    number: u32,
}

/// Runs launches and copies one after another in simulated time.
pub struct Timer {
    gpu: Arc<Gpu>,
    model: Model,
    machine: Machine,
    seats: Vec<Seat>,
    /// By the address of the kernel.
    loaded: FxHashMap<usize, Loaded>,
    loads: u16,
}

impl Timer {
    /// An idle GPU at cycle 0.
    pub fn new(gpu: &Gpu) -> Self {
        let (seats, loaded) = Default::default();
        Self {
            gpu: Arc::new(gpu.clone()),
            model: Model::new(gpu),
            machine: Machine::new(),
            seats,
            loaded,
            loads: 0,
        }
    }

    /// The simulated time at which the latest launch or copy ended.
    pub fn nanoseconds(&self) -> u64 {
        self.gpu.nanoseconds(self.model.now().0)
    }

    /// Spends the time of a copy or fill of `bytes`. `on_device` has those of its ends that are device memory.
    pub fn copy(&mut self, memory: &MemoryMap, bytes: u64, crosses_link: bool, on_device: &[Range<u64>]) {
        let timed = |range: &Range<u64>| memory.timed_address(range.start)..memory.timed_address(range.end);
        self.model.copy(bytes, crosses_link, on_device.iter().map(timed));
    }

    /// Runs a launch to its end, or until it is certain never to end.
    pub fn run(&mut self, launch: Launch) -> Outcome {
        self.run_beside_host(launch, &|_| false)
    }

    /// The same, for a launch that may be waiting for the host to write to some addresses.
    pub fn run_beside_host(&mut self, launch: Launch, is_shared_with_host: &dyn Fn(u64) -> bool) -> Outcome {
        let _mode = DefaultFloatMode::enter();
        let program = launch.kernel.program(launch.block, Variant::Traced);
        let (running, mut outcome) = (Arc::new(Running { launch, program }), Outcome::default());
        let kernel = match running.kernel(&mut outcome.compile_time) {
            Ok(kernel) => kernel,
            Err(fault) => return Outcome { fault: Some(*fault), ..outcome },
        };
        running.program.expect(|| 0);
        let launch = &running.launch;
        if launch.cluster_blocks() > launch.sms * launch.blocks_per_sm {
            let kind = FaultKind::Unsupported("a cluster has more blocks than this GPU holds at once".into());
            return Outcome { fault: Some(launch.kernel.fault(kind, kernel.id, 0, None)), ..outcome };
        }
        let (listing, code_number) = self.load(&launch.kernel);
        let timed = warpstep_timing::Launch {
            code: &listing.code,
            code_number,
            blocks: launch.blocks(),
            warps: launch.warps() as u32,
            blocks_per_sm: launch.blocks_per_sm,
            shared_bytes: launch.kernel.layout.static_shared + launch.dynamic_shared_bytes,
        };
        self.machine.begin(running.clone());
        self.machine.recorder = Some(Recorder::new(listing.clone(), self.gpu.clone(), launch.memory.clone()));
        let start_cycle = self.model.now().0;
        let mut blocks = Blocks::new(&mut self.machine, kernel, &mut self.seats, is_shared_with_host);
        let (counters, ending) = self.model.run(timed, &mut blocks);
        outcome.absorb(self.machine.end());
        if ending != Ending::Complete {
            // Blocks that stopped half way cannot be used again.
            self.seats.clear();
        }
        if ending == Ending::Stuck {
            let kind = FaultKind::Deadlock("every warp waits at a barrier".into());
            outcome.fault = Some(launch.kernel.fault(kind, kernel.id, 0, None));
        }
        outcome.cycles = Some(counters.cycles);
        let report = Report::new(&self.gpu, &launch.kernel, &listing, counters, outcome.thread_instructions);
        outcome.report =
            Some(Box::new(Report { start_cycle, stopped_at_limit: ending == Ending::Limit, ..report }));
        outcome
    }

    fn load(&mut self, kernel: &Arc<Kernel>) -> (Arc<Listing>, u32) {
        let key = Arc::as_ptr(kernel).addr();
        if !self.loaded.contains_key(&key) && self.loaded.len() == self.loaded.capacity() {
            self.loaded.retain(|_, loaded| loaded.kernel.strong_count() > 0);
        }
        let loaded = self.loaded.entry(key).or_insert_with(|| {
            self.loads = self.loads.wrapping_add(1);
            Loaded {
                kernel: Arc::downgrade(kernel),
                listing: Arc::new(kernel.listing()),
                number: self.loads.into(),
            }
        });
        (loaded.listing.clone(), loaded.number)
    }
}

impl MemoryMap {
    /// The address that the model sees, which is the same in every run. The host places the program's own memory
    /// at random, so a range of that is known by its rank.
    pub(crate) fn timed_address(&self, address: u64) -> u64 {
        let is_foreign = |address: u64| address.wrapping_sub(self.origin()) >= PARAMETERS;
        if !is_foreign(address) {
            return address - self.origin();
        }
        let rank =
            self.ranges().iter().filter(|range| range.start < address && is_foreign(range.start)).count();
        REGISTERED + ((rank as u64) << 34) + address % 128
    }
}
