//! One simulated GPU: what its contexts share.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;

use warpstep_executor::Executor;

use crate::code::{Edit, Loader};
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
}

/// A simulated GPU.
pub struct Device {
    gpu: Gpu,
    pub(crate) loader: Arc<Loader>,
    pub(crate) edit: Option<Edit>,
    pub(crate) memory: Memory,
    pub(crate) executor: Executor,
    pub(crate) console: Arc<dyn Console>,
    statistics: Option<Statistics>,
}

impl Device {
    /// Creates a GPU. That starts no thread and touches no memory.
    pub fn new(settings: &Settings, console: Arc<dyn Console>) -> Result<Arc<Self>> {
        let gpu = settings.resolve()?;
        let loader = Loader::new(settings, &gpu, console.clone());
        let threads = settings.threads.or_else(|| available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        Ok(Arc::new(Self {
            edit: settings.kernel_file.as_deref().map(|path| Edit::read(path, &loader)).transpose()?,
            loader,
            memory: Memory::new(gpu.memory_bytes)?,
            executor: Executor::new(threads),
            console,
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
        if let Some(edit) = &self.edit {
            edit.report_unused(&*self.console);
        }
    }

    /// Adds a launch to the statistics, if they are wanted.
    pub(crate) fn record<'a>(&self, entry: impl FnOnce() -> Entry<'a>) {
        self.with_statistics(|statistics| statistics.add(&entry()));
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
