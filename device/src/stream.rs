//! Ordered work.
//!
//! A request is checked and turned into self-contained [`Work`], which [`Stream::submit`] runs at once on the
//! calling thread. That satisfies every ordering between streams and events, so nothing is ever left to wait
//! for. During a capture, it becomes a node of a graph instead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::launch::CheckedLaunch;
use crate::memory::Transfer;
use crate::pool::Lease;
use crate::{
    CaptureFault, CaptureStatus, Context, Event, Extent, Function, Graph, Kind, Pattern, Plan, Pool, Result,
    Rows, Shape,
};

/// A queue of work in a context.
#[derive(Clone)]
pub struct Stream {
    context: Arc<Context>,
    id: u64,
}

#[derive(Clone)]
pub(crate) enum Work {
    Launch(CheckedLaunch),
    Transfer(Transfer),
    Host(Arc<dyn Fn(Result<()>) + Send + Sync>),
    Allocate(Arc<Lease>),
    Free(u64),
    Graph(Arc<Plan>),
    Nothing,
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
        self.submit(Work::Launch(CheckedLaunch::new(self.context.device(), function, shape, parameters)?))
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
        self.context.check()?;
        let mark = self.context.captures.mark(self.id)?;
        if mark.is_none() {
            event.reach(self);
        }
        *event.mark.lock() = mark;
        Ok(())
    }

    /// Holds later work back until the event's latest record is reached.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.context.check()?;
        event.mark.lock().as_ref().map_or(Ok(()), |mark| self.context.captures.join(self.id, mark))
    }

    /// Calls `function` after the work submitted so far, with that work's fault if it had one.
    pub fn call(&self, function: impl Fn(Result<()>) + Send + Sync + 'static) -> Result<()> {
        self.submit(Work::Host(Arc::new(function)))
    }

    /// Allocates memory that later work can use.
    pub fn allocate(&self, pool: Arc<Pool>, bytes: u64) -> Result<u64> {
        let lease = Lease::new(self.context.shared_device(), pool, bytes, self.context.id())?;
        self.submit(Work::Allocate(lease.clone())).map(|()| lease.address())
    }

    /// Frees device memory after the work submitted so far.
    pub fn free(&self, address: u64) -> Result<()> {
        self.submit(Work::Free(address))
    }

    /// Launches a graph.
    pub fn launch_graph(&self, plan: Arc<Plan>) -> Result<()> {
        self.submit(Work::Graph(plan))
    }

    /// From now on, work is added to `graph`, the first of it after these nodes.
    pub fn begin_capture(&self, graph: Arc<Graph>, after: Vec<usize>) -> Result<()> {
        self.context.check()?;
        if self.id == 0 {
            Err(CaptureFault::Forbidden.into())
        } else {
            self.context.captures.begin(self.id, graph, after)
        }
    }

    /// Ends the capture that began in this stream, and gives its graph.
    pub fn end_capture(&self) -> Result<Arc<Graph>> {
        self.context.captures.end(self.id)
    }

    /// Whether it is being captured.
    pub fn capture_status(&self) -> CaptureStatus {
        self.context.captures.status(self.id)
    }

    /// Waits for the work submitted so far, and reports a fault.
    pub fn synchronize(&self) -> Result<()> {
        self.context.captures.forbid(self.id)?;
        self.context.synchronize()
    }

    fn submit(&self, work: Work) -> Result<()> {
        self.context
            .captures
            .offer(self.id, work)?
            .map_or_else(|| self.context.check(), |work| self.run(work))
    }

    fn run(&self, work: Work) -> Result<()> {
        // After a fault that the program has not waited for yet, work is accepted and dropped.
        let (context, is_running) = (&self.context, self.context.is_running()?);
        match work {
            Work::Launch(launch) if is_running => launch.run(self)?,
            Work::Transfer(transfer) if is_running => {
                context.device().clock.run_transfer(context.device(), &transfer)
            }
            Work::Launch(_) | Work::Transfer(_) | Work::Nothing => {}
            Work::Host(function) => function(context.synchronize()),
            Work::Allocate(lease) => _ = context.leases.lock().insert(lease.address(), lease),
            Work::Free(address) => context.release(address, &[Kind::Device])?,
            Work::Graph(plan) => plan.work().try_for_each(|work| self.run(work.clone()))?,
        }
        Ok(())
    }
}
