//! One simulated GPU: what its contexts share.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::available_parallelism;

use parking_lot::Mutex;
use warpstep_executor::Executor;
use warpstep_executor::jit::Compiler;

use crate::clock::Clock;
use crate::code::{Edit, Loader};
use crate::drop_in::{self, Totals};
use crate::memory::Memory;
use crate::stats::{Entry, Statistics};
use crate::{Allocation, Gpu, Result, Settings};

/// Where a device's output and messages go.
pub trait Console: Send + Sync {
    /// What kernels printed, for the program's standard output.
    fn print(&self, text: &[u8]);
    /// What kernels printed for the program's standard error.
    fn print_error(&self, text: &[u8]) {
        // There is nowhere to report that standard error is closed.
        let _ = io::stderr().write_all(text);
    }
    /// A message from warpstep about something that hardware would have done too.
    fn warn(&self, message: &str) {
        self.print_error(format!("warpstep: {message}\n").as_bytes());
    }
    /// A message from warpstep after which the run must not count as a success.
    fn fail(&self, message: &str);
    /// Ends the process, which must not go on with the results of a kernel that was cut short.
    fn end_program(&self) -> ! {
        std::process::exit(1)
    }
}

/// A simulated GPU.
pub struct Device {
    gpu: Gpu,
    pub(crate) loader: Arc<Loader>,
    pub(crate) edit: Option<Edit>,
    pub(crate) memory: Memory,
    pub(crate) executor: Executor,
    pub(crate) compiler: Arc<Compiler>,
    pub(crate) clock: Clock,
    pub(crate) console: Arc<dyn Console>,
    launches: AtomicU64,
    statistics: Option<Statistics>,
    /// `None` unless GPGPU-Sim's statistics are being printed.
    drop_in: Mutex<Option<Totals>>,
}

impl Device {
    /// Creates a GPU. That starts no thread and touches no memory.
    pub fn new(settings: &Settings, console: Arc<dyn Console>) -> Result<Arc<Self>> {
        let gpu = settings.resolve()?;
        let loader = Loader::new(settings, &gpu, console.clone());
        let threads = settings.threads.or_else(|| available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        if settings.timing && !gpu.unmodelled.is_empty() {
            console.warn(&format!("{}: not modelled: {}", gpu.preset, gpu.unmodelled.join(", ")));
        }
        let prints = settings.drop_in && settings.timing;
        if prints {
            console.print(drop_in::OPENING.as_bytes());
        }
        Ok(Arc::new(Self {
            drop_in: Mutex::new(prints.then(Totals::new)),
            edit: settings.kernel_file.as_deref().map(|path| Edit::read(path, &loader)).transpose()?,
            loader,
            memory: Memory::new(gpu.memory_bytes)?,
            executor: Executor::new(threads),
            compiler: settings.compiler()?,
            clock: Clock::new(&gpu, settings.timing),
            console,
            launches: AtomicU64::new(0),
            statistics: settings.stats.as_deref().map(|path| Statistics::new(path, &gpu)).transpose()?,
            gpu,
        }))
    }

    /// Its description.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// How much of its memory is not allocated.
    pub fn free_bytes(&self) -> u64 {
        self.memory.free_bytes()
    }

    /// The allocation that holds this address.
    pub fn allocation_at(&self, address: u64) -> Option<Allocation> {
        self.memory.find(address)
    }

    /// Ends the run: writes out the statistics, and reports an override that had no effect. Dropping the
    /// device does this too. It can still be used afterwards.
    pub fn finish(&self) {
        self.with_statistics(Statistics::finish);
        if self.drop_in.lock().take().is_some() {
            self.console.print(drop_in::CLOSING.as_bytes());
        }
        if let Some(edit) = &self.edit {
            edit.report_unused(&*self.console);
        }
    }

    /// The number of a launch that is starting.
    pub(crate) fn number_launch(&self) -> u64 {
        self.launches.fetch_add(1, Ordering::Relaxed)
    }

    /// Adds a launch to the statistics, if they are wanted. One that has reached a limit ends the program.
    pub(crate) fn record<'a>(&self, entry: impl FnOnce() -> Entry<'a>) {
        if self.statistics.is_none() && !self.clock.is_simulated() {
            return;
        }
        let entry = entry();
        self.with_statistics(|statistics| statistics.add(&entry));
        let Some(report) = entry.timing else { return };
        if let Some(totals) = &mut *self.drop_in.lock() {
            self.console.print(totals.after(&self.gpu, &entry, report).as_bytes());
        }
        if report.stopped_at_limit {
            self.console.fail(&format!(
                "stopping in {}: a limit of cycles, instructions or blocks is reached",
                entry.name
            ));
            self.finish();
            self.console.end_program();
        }
    }

    fn with_statistics(&self, action: impl FnOnce(&Statistics) -> Result<()>) {
        if let Some(Err(error)) = self.statistics.as_ref().map(action) {
            self.console.fail(&error.to_string());
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.finish();
    }
}
