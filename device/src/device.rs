//! One simulated GPU: what its contexts share.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use warpstep_executor::Executor;
use warpstep_executor::jit::Compiler;

use crate::checking::Watcher;
use crate::code::{Edit, Loader};
use crate::focus::Chooser;
use crate::graph::Captures;
use crate::memory::{Memory, Owner};
use crate::output::{Entry, Outputs};
use crate::pool::Pools;
use crate::queue::{Poison, Queue};
use crate::{Allocation, Console, Gpu, Kind, Place, Pool, Result, Settings};

/// What allocations of graphs have as their pool's label.
const GRAPH_POOL: usize = 1;

/// A simulated GPU.
pub struct Device {
    gpu: Gpu,
    ordinal: u32,
    place: Place,
    pub(crate) loader: Arc<Loader>,
    /// When it was made.
    pub(crate) epoch: Instant,
    graph_pool: OnceLock<Arc<Pool>>,
    /// Whether a launch waits for its kernel.
    pub(crate) blocks_launches: bool,
    pub(crate) chooser: Chooser,

    // The rest is the same for all devices of a process.
    pub(crate) edit: Option<Arc<Edit>>,
    /// Whether the user has been told of a module that has no PTX.
    pub(crate) has_warned_of_ptx: Arc<AtomicBool>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) pools: Arc<Pools>,
    pub(crate) executor: Arc<Executor>,
    /// Lends its threads to the timing model. It is `executor`, unless only some launches are timed.
    pub(crate) model_executor: Arc<Executor>,
    pub(crate) compiler: Arc<Compiler>,
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) queue: Queue,
    pub(crate) poison: Arc<Poison>,
    pub(crate) captures: Arc<Captures>,
    pub(crate) console: Arc<dyn Console>,
    pub(crate) launches: Arc<AtomicU64>,
    pub(crate) outputs: Arc<Outputs>,
}

impl Device {
    /// Creates the visible GPUs, of which there is at least one. That starts no thread and touches no memory.
    /// The compiler is what [`Settings::compiler`] gives.
    pub fn all(
        settings: &Settings,
        compiler: Arc<Compiler>,
        console: Arc<dyn Console>,
    ) -> Result<Vec<Arc<Self>>> {
        Self::create(settings, &settings.resolve_all()?, compiler, console)
    }

    /// Creates one GPU from a description, which takes the place of those that the settings name.
    pub fn new(gpu: Gpu, settings: &Settings, console: Arc<dyn Console>) -> Result<Arc<Self>> {
        let settings = Settings {
            other_gpus: Vec::new(),
            gpus: None,
            visible_devices: None,
            ..settings.clone()
        };
        settings.check()?;
        Ok(Self::create(
            &settings,
            &[(settings.clone(), gpu)],
            settings.compiler()?,
            console,
        )?
        .swap_remove(0))
    }

    fn create(
        settings: &Settings,
        gpus: &[(Settings, Gpu)],
        compiler: Arc<Compiler>,
        console: Arc<dyn Console>,
    ) -> Result<Vec<Arc<Self>>> {
        let chosen: Vec<_> = Place::visible(settings)?
            .into_iter()
            .map(|place| (place, &gpus[place.index()]))
            .collect();
        let (first_settings, first) = chosen[0].1;
        let descriptions: Vec<_> = chosen.iter().map(|(_, (_, gpu))| gpu).collect();
        let outputs = Outputs::new(settings, &descriptions, console.clone())?;
        let read = |path| {
            Edit::read(path, &*Loader::new(first_settings, first, console.clone())?).map(Arc::new)
        };
        let edit = settings.kernel_file.as_deref().map(read).transpose()?;
        let watcher = Watcher::new(
            &settings.vigilance,
            outputs.meter.as_ref().map(|meter| meter.progress.clone()),
            console.clone(),
        );
        let memory = Arc::new(Memory::new(
            chosen.iter().map(|(_, (_, gpu))| gpu.memory_bytes),
            settings
                .timing
                .then(|| warpstep_timing::PageTable::new(&first.managed)),
            watcher.clone(),
        )?);
        let executor = Arc::new(Executor::new(settings.host_threads()));
        let model_executor = if settings.focus.is_narrow() {
            Arc::new(Executor::new(settings.model_threads()))
        } else {
            executor.clone()
        };
        let poison = Poison::new(console.clone());
        let queue = Queue::new(settings, first, poison.clone());
        let listener = console.clone();
        compiler.on_background_failure(move |message| listener.warn(message));
        let (pools, captures, launches): (Arc<_>, Arc<_>, Arc<_>) = Default::default();
        let has_warned_of_ptx = Arc::default();
        let create = |(ordinal, (place, (settings, gpu))): (u32, (Place, &(Settings, Gpu)))| {
            for difference in gpu
                .differences_from_file()
                .iter()
                .filter(|_| settings.timing)
            {
                let note = format!("{}: {difference}", gpu.preset);
                if settings.drop_in && settings.notes_on_stdout {
                    console.print(format!("warpstep: {note}\n").as_bytes());
                } else {
                    console.warn(&note);
                }
            }
            Ok(Arc::new(Self {
                gpu: gpu.clone(),
                ordinal,
                place,
                loader: Loader::new(settings, gpu, console.clone())?,
                epoch: Instant::now(),
                graph_pool: OnceLock::new(),
                blocks_launches: settings.blocks_launches,
                chooser: Chooser::new(&settings.focus),
                edit: edit.clone(),
                has_warned_of_ptx: Arc::clone(&has_warned_of_ptx),
                memory: memory.clone(),
                pools: Arc::clone(&pools),
                executor: executor.clone(),
                model_executor: model_executor.clone(),
                compiler: compiler.clone(),
                watcher: watcher.clone(),
                queue: queue.clone(),
                poison: poison.clone(),
                captures: Arc::clone(&captures),
                console: console.clone(),
                launches: Arc::clone(&launches),
                outputs: outputs.clone(),
            }))
        };
        (0..).zip(chosen).map(create).collect()
    }

    /// Its energy, power and clock by now, in a timed run.
    pub fn read_power(&self) -> Option<crate::PowerReading> {
        self.queue.timeline()?.read_power(self)
    }

    /// Its description.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Its number among the visible devices.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// Where it is in the simulated machine.
    pub fn place(&self) -> Place {
        self.place
    }

    /// How much of its memory is not allocated.
    pub fn free_bytes(&self) -> u64 {
        self.memory.free_bytes(self.ordinal)
    }

    /// The pool that graphs allocate from.
    pub fn graph_pool(&self) -> &Arc<Pool> {
        self.graph_pool
            .get_or_init(|| Pool::new(self, Kind::Device, u64::MAX, GRAPH_POOL))
    }

    /// Lets its kernels touch another device's memory, or no longer, and tells whether that is a change. Access lasts
    /// while the program or any of that device's pools grants it; `pool` is the label of one, or 0.
    pub fn set_peer_access(&self, peer: u32, pool: usize, allows: bool) -> bool {
        self.queue.settle();
        let change = |peers: &mut BTreeSet<_>| {
            if allows {
                peers.insert((peer, pool))
            } else {
                peers.remove(&(peer, pool))
            }
        };
        self.memory.with_peers(self.ordinal, change)
    }

    /// Whether [`Device::set_peer_access`] has allowed that.
    pub fn has_peer_access(&self, peer: u32, pool: usize) -> bool {
        self.memory
            .with_peers(self.ordinal, |peers| peers.contains(&(peer, pool)))
    }

    /// With too little memory, it waits for the frees that are queued.
    pub(crate) fn allocate(&self, bytes: u64, kind: Kind, flags: u32, owner: Owner) -> Result<u64> {
        self.note_memory(kind);
        self.memory
            .allocate(bytes, kind, flags, owner)
            .or_else(|_| {
                self.queue.settle();
                self.memory.allocate(bytes, kind, flags, owner)
            })
    }

    /// Notes that kernels are being given memory of this kind.
    pub(crate) fn note_memory(&self, kind: Kind) {
        if let Some(timeline) = self.queue.timeline()
            && kind.is_host_accessible()
        {
            timeline.note_host_memory();
            if kind.is_managed() {
                timeline.note_managed_memory(&self.memory);
            }
        }
    }

    /// The allocation that holds this address.
    pub fn allocation_at(&self, address: u64) -> Option<Allocation> {
        self.memory.find(address)
    }

    /// Makes every context of the process faulted for good, after a panic has left what they share in an unknown state.
    pub fn poison(&self) {
        self.poison.set();
    }

    /// The number of a launch that is starting.
    pub(crate) fn number_launch(&self) -> u64 {
        self.launches.fetch_add(1, Ordering::Relaxed)
    }

    /// Adds a launch to the outputs. One that has reached a limit ends the program.
    pub(crate) fn record(&self, entry: &Entry, time: Range<Duration>) {
        self.outputs.add_launch(self, entry, time);
        if entry.timing.is_some_and(|report| report.stopped_at_limit) {
            let reason = format!(
                "stopping in {}: a limit of cycles, instructions or blocks is reached",
                entry.name
            );
            self.stop_at_limit(&reason, |device| device.close_as(true));
        }
    }
}
