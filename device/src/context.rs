//! A context: the allocations, modules and limits that a fault spoils and a reset drops.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use warpstep_executor::{Fault, FaultKind, System};
use warpstep_timing::{AccessWindow, Persistence};

use crate::abi::Code;
use crate::error::require;
use crate::limits::Limits;
use crate::memory::Owner;
use crate::queue::Awaited;
use crate::system::{Services, StallReporter};
use crate::{Allocation, CachePreference, Device, Error, Kind, Library, Limit, Module, Result};

/// The pitch of 2-D and 3-D allocations is a multiple of this.
const PITCH_ALIGNMENT: u64 = 512;
/// The room for the device runtime's own data. It holds the largest parameters for each lane of many warps.
const SCRATCH_BYTES: u64 = 32 << 20;
/// What a cooperative grid gets of that, for its barrier.
const WORKSPACE_BYTES: u64 = 64;

/// A program's session on a device.
pub struct Context {
    id: u64,
    device: Arc<Device>,
    services: Arc<Services>,
    health: Mutex<Health>,
    limits: Mutex<Limits>,
    pub(crate) cache_preference: Arc<Mutex<CachePreference>>,
    /// By the id of a stream: the addresses that its launches are to keep in the L2 cache.
    pub(crate) access_windows: Mutex<FxHashMap<u64, AccessWindow>>,
    /// How often the program has made all persisting lines normal ones.
    persistence_resets: AtomicU64,
    /// By the library's id. A failure is kept, so that a loop of launches does not parse again each time.
    modules: Mutex<FxHashMap<u64, Result<Arc<Module>>>>,
    /// Why a launch could not be simulated, until the program is told.
    refusal: Mutex<Option<Error>>,
}

enum Health {
    Running,
    /// A kernel has faulted. As on hardware, the program learns that when it next waits.
    Faulted(Arc<Fault>),
    /// The program has been told, and every request now fails.
    Reported(Arc<Fault>),
}

impl Context {
    /// An empty context.
    pub fn new(device: Arc<Device>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let limits = Limits::new(device.gpu());
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            services: Arc::new(Services::new(
                device.console.clone(),
                device.watcher.checker().cloned(),
                limits.get(Limit::PrintfBuffer),
            )),
            device,
            health: Mutex::new(Health::Running),
            limits: Mutex::new(limits),
            cache_preference: Arc::default(),
            access_windows: Mutex::default(),
            persistence_resets: AtomicU64::new(0),
            modules: Mutex::default(),
            refusal: Mutex::default(),
        })
    }

    /// A number that no other context in this process has.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Allocates memory of any kind but [`Kind::Registered`] and [`Kind::Mapped`]. `flags` is only remembered.
    pub fn allocate(&self, bytes: u64, kind: Kind, flags: u32) -> Result<u64> {
        self.check()?;
        self.device.allocate(bytes, kind, flags, self.as_owner())
    }

    fn as_owner(&self) -> Owner {
        Owner {
            context: self.id,
            device: self.device.ordinal(),
            pool: 0,
        }
    }

    /// The pitch to give rows of this width.
    pub fn pitch_for(&self, width: u64) -> Result<u64> {
        width
            .checked_next_multiple_of(PITCH_ALIGNMENT)
            .ok_or(Error::OutOfMemory)
    }

    /// Waits for the device, then frees the allocation that starts at `address` if it is of one of these
    /// kinds.
    pub fn free(&self, address: u64, kinds: &[Kind]) -> Result<()> {
        let found = self.device.allocation_at(address);
        // Other contexts may be using memory on the host, and the allocation may be theirs.
        let is_own = |found: Allocation| match found.pool {
            0 => found.context == self.id,
            _ => found.device == self.device.ordinal(),
        };
        let is_shared =
            found.is_some_and(|found| found.kind.is_host_accessible() || !is_own(found));
        let awaited = if is_shared {
            Awaited::All
        } else {
            Awaited::Context(self.id)
        };
        self.device.queue.wait(awaited)?;
        self.report()?;
        match found {
            Some(found) if found.pool != 0 => {
                self.device.pools.close(&self.device, address).map(drop)
            }
            _ => self
                .device
                .memory
                .free(address, kinds)
                .inspect_err(|_| self.device.watcher.report_free(address)),
        }
    }

    /// Lets kernels use the program's own memory. `flags` is only remembered.
    ///
    /// # Safety
    /// The range must stay readable and writable until it is unregistered or the context is reset. Work that names it
    /// must not run after that: a graph, for one, is checked only when it is described.
    pub unsafe fn register(&self, address: u64, bytes: u64, flags: u32) -> Result<()> {
        self.check()?;
        self.device.note_memory(Kind::Registered);
        // SAFETY: the caller makes the same promise.
        unsafe {
            self.device
                .memory
                .register(address, bytes, flags, self.as_owner())
        }
    }

    /// Undoes [`Context::register`].
    pub fn unregister(&self, address: u64) -> Result<()> {
        require(address != 0)?;
        self.check_captures()?;
        self.device
            .allocation_at(address)
            .ok_or(Error::NotRegistered)?;
        self.free(address, &[Kind::Registered])
    }

    /// This context's instance of a library, which is loaded on first use.
    pub fn module(&self, library: &Library) -> Result<Arc<Module>> {
        self.check()?;
        let mut modules = self.modules.lock();
        if let Some(module) = modules.get(&library.id()) {
            return module.clone();
        }
        let module = Module::load(self, library).map(Arc::new);
        if !matches!(module, Err(Error::OutOfMemory)) {
            modules.insert(library.id(), module.clone());
        }
        module
    }

    /// Drops this context's instance of a library, with its variables.
    pub fn unload(&self, library: &Library) {
        let module = self.modules.lock().remove(&library.id());
        if let Some(Ok(module)) = module {
            self.device.queue.settle();
            module.free_variables(&self.device);
        }
    }

    /// The current value of a limit.
    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits.lock().get(limit)
    }

    /// Makes the lines that persist in the L2 cache normal ones, from the next launch on.
    pub fn reset_persisting_lines(&self) {
        self.persistence_resets.fetch_add(1, Ordering::Relaxed);
    }

    /// What a launch in the stream with this id asks of the L2 cache.
    pub(crate) fn persistence(&self, stream: u64) -> Persistence {
        Persistence {
            set_aside_bytes: self.limit(Limit::PersistingL2),
            resets: self.persistence_resets.load(Ordering::Relaxed),
            window: self.access_windows.lock().get(&stream).copied(),
        }
    }

    /// Changes a limit. The heap cannot be resized once a kernel has allocated from it.
    pub fn set_limit(&self, limit: Limit, value: u64) -> Result<()> {
        self.check_captures()?;
        self.wait()?;
        if limit == Limit::Heap {
            self.services.heap.release_if_unused(&self.device.memory)?;
        }
        let mut limits = self.limits.lock();
        limits.set(limit, value, self.device.gpu())?;
        self.services
            .output
            .set_capacity(limits.get(Limit::PrintfBuffer));
        Ok(())
    }

    /// The preference for kernels that have none of their own.
    pub fn cache_preference(&self) -> CachePreference {
        *self.cache_preference.lock()
    }

    /// Changes [`Context::cache_preference`].
    pub fn set_cache_preference(&self, preference: CachePreference) {
        *self.cache_preference.lock() = preference;
    }

    /// Waits for all work, prints what kernels printed, and reports a fault.
    pub fn synchronize(&self) -> Result<()> {
        self.device.captures.forbid_in(self.id)?;
        self.wait()
    }

    /// The same, as a part of another request, which a capture need not forbid.
    pub fn wait(&self) -> Result<()> {
        self.device.queue.wait(Awaited::Context(self.id))?;
        self.device.pools.note_wait();
        self.report()
    }

    /// As [`Device::check_captures`].
    pub fn check_captures(&self) -> Result<()> {
        self.device.check_captures()
    }

    /// Prints what kernels printed, and gives the fault if there was one.
    pub(crate) fn status(&self) -> Result<()> {
        self.services.output.flush();
        match &*self.health() {
            Health::Running => Ok(()),
            Health::Faulted(fault) | Health::Reported(fault) => Err(Error::Fault(fault.clone())),
        }
    }

    /// The same at the end of a wait, after which the program knows.
    pub(crate) fn report(&self) -> Result<()> {
        let status = self.status();
        if let Err(Error::Fault(fault)) = &status {
            *self.health.lock() = Health::Reported(fault.clone());
        }
        status.and_then(|()| self.refusal.lock().take().map_or(Ok(()), Err))
    }

    /// The answer to a query.
    pub(crate) fn report_unless(&self, is_busy: bool) -> Result<()> {
        if is_busy {
            self.check().and(Err(Error::NotReady))
        } else {
            self.report()
        }
    }

    /// Waits for all work, prints what kernels printed, and makes the context as it was when new.
    pub fn reset(&self) -> Result<()> {
        self.device.queue.wait(Awaited::Context(self.id))?;
        // Another context's timed launch could still reach the registered memory that is about to be given back.
        if self.device.is_timed() {
            self.device.queue.settle();
        }
        self.clear();
        Ok(())
    }

    fn clear(&self) {
        self.device.captures.forget(self.id);
        self.device.memory.free_all(self.id);
        self.services.forget_memory();
        self.access_windows.lock().clear();
        self.modules.lock().clear();
        self.refusal.lock().take();
        let limits = Limits::new(self.device.gpu());
        self.services.output.flush();
        self.services
            .output
            .set_capacity(limits.get(Limit::PrintfBuffer));
        *self.limits.lock() = limits;
        self.set_cache_preference(CachePreference::None);
        *self.health.lock() = Health::Running;
    }

    /// After a panic anywhere in the process's devices, no context is running, not even after a reset.
    #[inline]
    fn health(&self) -> MutexGuard<'_, Health> {
        let mut health = self.health.lock();
        if self.device.poison.is_set() && matches!(*health, Health::Running) {
            *health = Health::Reported(Arc::new(Fault::internal()));
        }
        health
    }

    /// Fails if a fault has been reported.
    pub fn check(&self) -> Result<()> {
        match &*self.health() {
            Health::Reported(fault) => Err(Error::Fault(fault.clone())),
            Health::Running | Health::Faulted(_) => Ok(()),
        }
    }

    /// Whether no kernel has faulted.
    pub(crate) fn is_running(&self) -> bool {
        matches!(*self.health(), Health::Running)
    }

    /// The error of the launches that are dropped because a kernel has faulted, if one has.
    pub(crate) fn fault_code(&self) -> Option<Code> {
        match &*self.health() {
            Health::Running => None,
            Health::Faulted(fault) | Health::Reported(fault) => Some(Code::of_fault(&fault.kind)),
        }
    }

    /// Says that a launch could not be simulated. The next wait gives the error, and the context stays usable.
    pub(crate) fn refuse(&self, error: Error) {
        self.device.console.fail(&error.to_string());
        self.refusal.lock().get_or_insert(error);
    }

    /// Keeps a launch's fault, or its refusal, for the program to find.
    pub(crate) fn take_fault(&self, fault: Fault) {
        match fault.kind {
            FaultKind::Unsupported(_) => return self.refuse(Error::Unsupported(fault.to_string())),
            // On hardware the program would hang, so it must not appear to succeed.
            FaultKind::Deadlock(_) => self.device.console.fail(&fault.to_string()),
            FaultKind::Stopped(..) => self
                .device
                .stop_at_limit(&fault.to_string(), Device::flush_partial),
            _ => self.device.console.warn(&fault.to_string()),
        }
        self.set_fault(fault);
    }

    /// Keeps a fault that the user has been told of.
    pub(crate) fn set_fault(&self, fault: Fault) {
        let mut health = self.health.lock();
        if matches!(*health, Health::Running) {
            *health = Health::Faulted(Arc::new(fault));
        }
    }

    pub(crate) fn system(&self) -> Arc<dyn System> {
        self.services.clone()
    }

    /// The same, for a launch that lets other work go ahead when it turns out to be waiting.
    pub(crate) fn system_reporting_stalls(
        &self,
        on_stall: Arc<dyn Fn() + Send + Sync>,
    ) -> Arc<dyn System> {
        Arc::new(StallReporter {
            services: self.services.clone(),
            on_stall,
        })
    }

    pub(crate) fn shared_device(&self) -> Arc<Device> {
        self.device.clone()
    }

    pub(crate) fn services(&self) -> &Services {
        &self.services
    }

    /// Maps the runtime's own memory, as early as the heap.
    pub(crate) fn prepare_scratch(&self) -> Result<()> {
        self.services.scratch.prepare(self, SCRATCH_BYTES)
    }

    /// Zeroed scratch memory for a cooperative grid.
    pub(crate) fn open_workspace(&self) -> Result<u64> {
        let address = self
            .services
            .scratch
            .allocate(WORKSPACE_BYTES)
            .ok_or(Error::OutOfMemory)?;
        self.device
            .write(address, &[0; WORKSPACE_BYTES as usize])
            .map(|()| address)
    }

    /// Maps the heap, which must happen before a launch that uses it takes its view of memory.
    pub(crate) fn prepare_heap(&self) -> Result<()> {
        self.services.heap.prepare(self, self.limit(Limit::Heap))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.clear();
    }
}
