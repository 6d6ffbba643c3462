//! Ordered work. A stream turns each piece into jobs of the process's queue or, during a capture, into a node.

mod jobs;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use self::jobs::Priorities;
use warpstep_timing::AccessWindow;

use crate::error::require;
use crate::event::Latest;
use crate::graph::Captures;
use crate::memory::holder_at;
use crate::queue::{self, Awaited, Cost, Lane, Order, Queue, Task, Ticket};
use crate::{
    Address, Annotations, Capture, CaptureFault, CaptureMode, Context, Event, Extent, Graph, Lease,
    Plan, Pool, Refusal, Result, Rows, Transfer, Work,
};

/// A queue of work in a context.
#[derive(Clone)]
pub struct Stream {
    context: Arc<Context>,
    lane: Lane,
    /// As in CUDA: the blocks of a stream with a lower one go first.
    pub priority: i32,
    /// Those of the call that is submitting work through this copy of the stream.
    pub annotations: Annotations,
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Stream {
    /// A new stream. A blocking one and the legacy stream wait for each other.
    pub fn new(context: Arc<Context>, is_blocking: bool) -> Result<Self> {
        context.check()?;
        Ok(Self::numbered(context, new_id(), is_blocking))
    }

    /// The default stream that all host threads share.
    pub fn legacy(context: Arc<Context>) -> Self {
        Self::numbered(context, 0, true)
    }

    /// The calling thread's own default stream.
    pub fn per_thread(context: Arc<Context>) -> Self {
        thread_local!(static ID: u64 = new_id());
        Self::numbered(context, ID.with(|id| *id), true)
    }

    fn numbered(context: Arc<Context>, stream: u64, is_blocking: bool) -> Self {
        Self {
            lane: Lane {
                context: context.id(),
                stream,
                is_blocking,
            },
            context,
            priority: 0,
            annotations: Annotations::default(),
        }
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Its number in the statistics: 0 for the legacy stream.
    pub fn id(&self) -> u64 {
        self.lane.stream
    }

    /// Whether it is the default stream that all host threads share.
    pub fn is_legacy(&self) -> bool {
        self.id() == 0
    }

    /// Whether it and the legacy stream wait for each other.
    pub fn is_blocking(&self) -> bool {
        self.lane.is_blocking
    }

    /// Adds work. A copy has finished with the program's own memory when this returns, unless that is registered.
    pub fn submit(&self, mut work: Work) -> Result<()> {
        self.context.check()?;
        // A capture gets no node for it, and is not spoiled by it.
        if work.is_empty_transfer() {
            return Ok(());
        }
        if let Work::Launch(launch) = &mut work {
            launch.checked.inherit_priority(self.priority);
        }
        let Some(work) = self.captures().offer(self.lane, work)? else {
            return Ok(());
        };
        self.spend(Cost::of(&work));
        match work {
            Work::Transfer(transfer) if transfer.holds_host() => self.copy_for_host(transfer),
            Work::Graph(graph) => {
                self.start_graph(&graph, Priorities::OfStream, &mut Ticket::default())
            }
            work => self
                .start(work, Order::in_stream(), Priorities::OfLaunches)
                .map(drop),
        }
    }

    /// Returns once the program can use its own memory again.
    fn copy_for_host(&self, transfer: Transfer) -> Result<()> {
        let bytes = transfer.bytes();
        let [is_to_host, _] = transfer.ends_on_host();
        if !is_to_host {
            self.spend(Cost::StagingIn(bytes));
        }
        if !self.queue().runs_at_once()
            && let Some(staged) = transfer.staged()
        {
            self.enqueue(Task::Transfer(staged), Order::in_stream());
            return Ok(());
        }
        // A host function could not wait for it.
        queue::refuse_in_job()?;
        let ticket = self.enqueue(Task::Transfer(transfer), Order::in_stream());
        self.queue().wait(Awaited::Job(self.lane, ticket))?;
        if is_to_host {
            self.spend(Cost::StagingOut(bytes));
        }
        Ok(())
    }

    /// In a timed run, moves the host's clock on.
    fn spend(&self, cost: Cost) {
        if let Some(timeline) = self.queue().timeline() {
            timeline.spend(cost);
        }
    }

    /// Under `CUDA_LAUNCH_BLOCKING`, waits for the launch that has just been submitted.
    pub fn finish_launch(&self) -> Result<()> {
        if self.context.device().blocks_launches && self.capture()?.is_none() {
            return self.synchronize();
        }
        Ok(())
    }

    /// Adds launches that were refused to the statistics, after the work submitted so far.
    pub fn record_refusals(&self, refusals: Vec<Refusal>) {
        self.enqueue(Task::Refuse(refusals), Order::Aside);
    }

    /// [`Stream::submit`] for work that cannot be a node, and so spoils a capture.
    pub fn submit_uncaptured(&self, work: Work) -> Result<()> {
        self.forbid_capture()?;
        self.submit(work)
    }

    /// Fails, and spoils the capture, if the stream is being captured.
    pub fn forbid_capture(&self) -> Result<()> {
        self.captures().forbid(self.lane)
    }

    /// Copies a box of bytes.
    pub fn copy(&self, to: Rows, from: Rows, extent: Extent) -> Result<()> {
        self.submit(Work::copy(&self.context, to, from, extent)?)
    }

    /// Copies bytes to the device, and waits.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the copy only reads the slice, and has done so when `copy_now` returns.
        self.copy_now(
            Address::device(address),
            unsafe { Address::any(bytes.as_ptr() as u64) },
            bytes.len(),
        )
    }

    /// Copies bytes from the device, and waits.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the copy has ended when `copy_now` returns.
        let to = unsafe { Address::any(bytes.as_mut_ptr() as u64) };
        self.copy_now(to, Address::device(address), bytes.len())
    }

    /// Also when this fails, the copy is not left in the queue.
    fn copy_now(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        queue::refuse_in_job()?;
        let copy = Work::copy(
            &self.context,
            to.into(),
            from.into(),
            Extent::row(bytes as u64),
        )?;
        self.submit_uncaptured(copy)?;
        self.synchronize()
    }

    /// Makes `event` stand for the work submitted so far. Unlike [`Work::Record`], it is no node of a capture.
    pub fn record(&self, event: Arc<Event>) -> Result<()> {
        match self.captures().mark(self.lane)? {
            Some(mark) => *event.latest.lock() = Latest::Capture(mark),
            None => self.submit(Work::Record(event))?,
        }
        Ok(())
    }

    /// Holds later work back until the event's latest record is reached. Unlike [`Work::Wait`], it is no node of a
    /// capture: it joins the stream to the event's.
    pub fn wait_for(&self, event: Arc<Event>) -> Result<()> {
        let latest = event.latest.lock().clone();
        match latest {
            Latest::Capture(mark) => self.captures().join(self.lane, &mark),
            _ if self.captures().mark(self.lane)?.is_none() => self.submit(Work::Wait(event)),
            Latest::Never => Ok(()),
            Latest::Stream(_) => self.captures().spoil(self.lane, CaptureFault::Isolation),
        }
    }

    /// Allocates memory that later work can use. A capture's comes from the device's pool for graphs. No bytes
    /// get the address 0.
    pub fn allocate(&self, pool: Arc<Pool>, bytes: u64) -> Result<u64> {
        let is_captured = self.captures().mark(self.lane)?.is_some();
        let pool = if is_captured {
            self.context.device().graph_pool().clone()
        } else {
            self.context.check_captures()?;
            pool
        };
        if bytes == 0 {
            return Ok(0);
        }
        let pools = &self.context.device().pools;
        let reused = if is_captured {
            None
        } else {
            pools.reuse(self.lane, &pool, bytes)
        };
        let lease = reused.map_or_else(|| Lease::new(&self.context, pool, bytes), Ok)?;
        self.submit(Work::Allocate(lease.clone()))
            .map(|()| lease.allocation().address)
    }

    /// Frees memory after the work submitted so far. A capture can free only what a graph allocates.
    pub fn free(&self, address: u64) -> Result<()> {
        let is_captured = self.captures().mark(self.lane)?.is_some();
        if !is_captured {
            self.context.check_captures()?;
        }
        match address {
            0 => Ok(()),
            _ if is_captured => self.submit(Work::graph_free(self.context.device(), address)?),
            _ => self.submit(Work::Free(address)),
        }
    }

    /// Launches a graph, after its previous launch, whose allocations must have been freed unless the plan does that.
    pub fn launch_graph(&self, plan: &Plan) -> Result<()> {
        self.context.check()?;
        self.forbid_capture()?;
        let is_open = |lease: &Arc<Lease>| self.context.device().pools.is_open(lease);
        require(plan.frees_on_launch() || !plan.graph.leases().iter().any(is_open))?;
        let priorities = if plan.uses_node_priorities() {
            Priorities::OfLaunches
        } else {
            Priorities::OfStream
        };
        self.spend(Cost::Graph);
        self.start_graph(&plan.graph, priorities, &mut plan.latest_launch.lock())
    }

    /// From now on, work is added to `graph`, the first of it after these nodes.
    pub fn begin_capture(
        &self,
        graph: Arc<Graph>,
        after: Vec<usize>,
        mode: CaptureMode,
    ) -> Result<()> {
        self.context.check()?;
        self.captures().begin(self.lane, graph, after, mode)
    }

    /// Ends the capture that began in this stream, and gives its graph.
    pub fn end_capture(&self) -> Result<Arc<Graph>> {
        self.captures().end(self.lane)
    }

    /// The capture that it is part of.
    pub fn capture(&self) -> Result<Option<Capture>> {
        self.captures().describe(self.lane)
    }

    /// Makes the next captured work depend on these nodes, as well as or in place of what it would.
    pub fn depend_on(&self, nodes: Vec<usize>, replaces: bool) -> Result<()> {
        self.captures().depend(self.lane, nodes, replaces)
    }

    /// Waits for the work submitted so far, and reports a fault.
    pub fn synchronize(&self) -> Result<()> {
        self.forbid_capture()?;
        self.queue().wait(Awaited::Stream(self.lane))?;
        self.context.device().pools.note_wait();
        self.context.report()
    }

    /// Fails with [`NotReady`](crate::Error::NotReady) where [`Stream::synchronize`] would wait.
    pub fn query(&self) -> Result<()> {
        self.forbid_capture()?;
        let is_busy = self.queue().is_pending(Awaited::Stream(self.lane));
        self.context.report_unless(is_busy)
    }

    /// Names the addresses that its launches are to keep in the L2 cache.
    pub fn set_access_window(&self, window: Option<AccessWindow>) {
        let mut windows = self.context.access_windows.lock();
        match window {
            Some(window) => windows.insert(self.id(), window),
            None => windows.remove(&self.id()),
        };
    }

    /// The latest that it has been given.
    pub fn access_window(&self) -> Option<AccessWindow> {
        self.context.access_windows.lock().get(&self.id()).copied()
    }

    /// Moves managed memory to the device with an ordinal, or to the host for -1. Only a timed run has anything to do.
    pub fn prefetch(&self, addresses: Range<u64>, place: i32) {
        if self.context.device().is_timed() {
            self.spend(Cost::Copy);
            self.enqueue(
                Task::Migrate(addresses, holder_at(place)),
                Order::in_stream(),
            );
        }
    }

    fn queue(&self) -> &Queue {
        &self.context.device().queue
    }

    fn captures(&self) -> &Arc<Captures> {
        &self.context.device().captures
    }
}
