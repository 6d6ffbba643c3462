//! Ordered work.
//!
//! A request is checked and turned into self-contained [`Work`], which [`Stream::submit`] runs at once on the
//! calling thread. That satisfies every ordering between streams and events, so nothing is ever left to wait
//! for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::launch::CheckedLaunch;
use crate::memory::Transfer;
use crate::{Context, Event, Extent, Function, Pattern, Result, Rows, Shape};

/// A queue of work in a context.
#[derive(Clone)]
pub struct Stream {
    context: Arc<Context>,
    id: u64,
}

enum Work {
    Launch(CheckedLaunch),
    Transfer(Transfer),
    Record(Arc<Event>),
    Host(Box<dyn FnOnce(Result<()>) + Send>),
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Stream {
    /// A new stream.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        context.check()?;
        Ok(Self { context, id: new_id() })
    }

    /// The default stream that all host threads share.
    pub fn legacy(context: Arc<Context>) -> Self {
        Self { context, id: 0 }
    }

    /// The calling thread's own default stream.
    pub fn per_thread(context: Arc<Context>) -> Self {
        thread_local!(static ID: u64 = new_id());
        Self { context, id: ID.with(|id| *id) }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Its number in the statistics: 0 for the legacy stream.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Launches a kernel. `parameters` is laid out as [`Function::parameters`] says.
    pub fn launch(&self, function: Arc<Function>, shape: Shape, parameters: Vec<u8>) -> Result<()> {
        self.submit(Work::Launch(CheckedLaunch::new(
            self.context.device().gpu(),
            function,
            shape,
            parameters,
        )?))
    }

    /// Copies a box of bytes.
    pub fn copy(&self, to: Rows, from: Rows, extent: Extent) -> Result<()> {
        self.submit(Work::Transfer(Transfer::copy(&self.context.device().memory, to, from, extent)?))
    }

    /// Fills a box of bytes with a repeated value.
    pub fn fill(&self, to: Rows, pattern: Pattern, extent: Extent) -> Result<()> {
        self.submit(Work::Transfer(Transfer::fill(&self.context.device().memory, to, pattern, extent)?))
    }

    /// Copies bytes to the device, and waits.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.synchronize()?;
        self.context.device().write(address, bytes)
    }

    /// Waits, and copies bytes from the device.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.synchronize()?;
        self.context.device().read(address, bytes)
    }

    /// Makes `event` stand for the work submitted so far.
    pub fn record(&self, event: Arc<Event>) -> Result<()> {
        self.submit(Work::Record(event))
    }

    /// Holds later work back until the event's latest record is reached.
    pub fn wait_for(&self, _event: &Event) -> Result<()> {
        self.context.check()
    }

    /// Calls `function` after the work submitted so far, with that work's fault if it had one.
    pub fn call(&self, function: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.submit(Work::Host(Box::new(function)))
    }

    /// Waits for the work submitted so far, and reports a fault.
    pub fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }

    fn submit(&self, work: Work) -> Result<()> {
        // After a fault that the program has not waited for yet, work is accepted and dropped.
        let is_running = self.context.is_running()?;
        match work {
            Work::Launch(launch) if is_running => launch.run(self)?,
            Work::Transfer(transfer) if is_running => self.context.device().run_transfer(&transfer),
            Work::Launch(_) | Work::Transfer(_) => {}
            Work::Record(event) => event.reach(self),
            Work::Host(function) => function(self.context.synchronize()),
        }
        Ok(())
    }
}
