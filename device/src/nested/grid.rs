//! One running grid's view of the device runtime: what its threads have launched, and their last errors.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_executor::{Fault, FaultKind, System, Thread};

use super::in_order::run_awaited;
use super::request::{Action, DeviceStream, Request, ThreadIndex};
use super::runtime::{self, Failure, Result};
use crate::abi::Code;
use crate::launch::{CheckedLaunch, Finished, Identity, Refusal};
use crate::{Context, Function, Limit, Module, Shape};

/// How deep CDP1 lets launches nest.
const CDP1_DEPTH: u64 = 24;
/// The first handle of a created stream or event, which lies above CUDA's named streams.
const FIRST_HANDLE: u64 = 0x100;
/// How many requests one grid can queue even if the program's limit is lower. Hardware starts children early, so it
/// gets by with a smaller one.
const MIN_QUEUE: u64 = 1 << 22;
/// Parameter buffers are aligned to this.
const BUFFER_ALIGNMENT: u64 = 64;

/// What `<<<...>>>` says before the parameters are written.
pub(super) type Configuration = (Arc<Function>, Shape);

/// A grid's place in its family.
pub(crate) struct Nesting {
    pub identity: Identity,
    /// As in [`Request`].
    pub depth: u64,
    /// Whether its owner takes its requests while it runs.
    pub overlaps_children: bool,
}

pub(crate) struct Grid {
    context: Arc<Context>,
    pub(super) module: Arc<Module>,
    /// What serves the calls that are not the device runtime's.
    system: Arc<dyn System>,
    nesting: Nesting,
    /// Whether its threads can wait for children that run beside it.
    counts_children: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order of the calls.
    requests: Vec<Request>,
    tails: Vec<Request>,
    /// How many of either it has made and not waited for.
    pending: u64,
    /// The parameter buffers that have not been launched, by address.
    buffers: FxHashMap<u64, Option<Configuration>>,
    errors: FxHashMap<ThreadIndex, Code>,
    /// By block, how many of its requests the grid's owner has yet to finish. It is kept only if threads can wait.
    unfinished: FxHashMap<[u32; 3], u64>,
    handles: u64,
    awaited: Vec<Finished>,
    fault: Option<Fault>,
}

/// What a grid leaves when it ends.
pub(crate) struct Remains {
    /// What is still to be done, and what is to be done after all of that.
    pub requests: Vec<Request>,
    pub tails: Vec<Request>,
    /// The descendants that it ran in order to wait for them, and the fault of one.
    pub awaited: Vec<Finished>,
    pub fault: Option<Fault>,
}

impl Grid {
    /// What serves a launch's calls: `system`, within a grid if its module uses the device runtime.
    pub fn for_launch(
        launch: &CheckedLaunch,
        context: &Arc<Context>,
        nesting: Nesting,
        system: Arc<dyn System>,
    ) -> (Arc<dyn System>, Option<Arc<Self>>) {
        let (function, ..) = launch.parts();
        let Some(module) = function.nesting_module() else {
            return (system, None);
        };
        let grid = Arc::new(Self {
            context: context.clone(),
            counts_children: nesting.overlaps_children && launch.waiting_blocks() > 0,
            module,
            system,
            nesting,
            state: Mutex::default(),
        });
        (grid.clone(), Some(grid))
    }

    pub(super) fn context(&self) -> &Context {
        &self.context
    }

    /// The requests since the last call, but for tail launches.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().requests)
    }

    pub fn end(&self) -> Remains {
        let state = std::mem::take(&mut *self.state.lock());
        for address in state.buffers.into_keys() {
            let _ = self.context.services().scratch.free(address);
        }
        Remains {
            requests: state.requests,
            tails: state.tails,
            awaited: state.awaited,
            fault: state.fault,
        }
    }

    /// A stream or event needs no state here, since requests name it.
    pub(super) fn new_handle(&self) -> u64 {
        let mut state = self.state.lock();
        state.handles += 1;
        FIRST_HANDLE + state.handles
    }

    /// Memory that kernels can reach, for the runtime's own use.
    pub(super) fn scratch(&self, bytes: u64) -> Result<u64> {
        let bytes = bytes.max(1).checked_next_multiple_of(BUFFER_ALIGNMENT);
        let address = bytes.and_then(|bytes| self.context().services().scratch.allocate(bytes));
        address.ok_or(Code::OutOfMemory.into())
    }

    pub(super) fn open_buffer(
        &self,
        bytes: u64,
        configuration: Option<Configuration>,
    ) -> Result<u64> {
        let address = self.scratch(bytes)?;
        self.state.lock().buffers.insert(address, configuration);
        Ok(address)
    }

    /// Gives `read` the configuration that a buffer was opened with, and then frees the buffer.
    pub(super) fn close_buffer<T>(
        &self,
        address: u64,
        read: impl FnOnce(Option<Configuration>) -> Result<T>,
    ) -> Result<T> {
        let opened = self.state.lock().buffers.remove(&address);
        let Some(configuration) = opened else {
            return read(None);
        };
        let result = read(configuration);
        self.context().services().scratch.free(address)?;
        result
    }

    pub(super) fn submit(
        &self,
        action: Action,
        stream: DeviceStream,
        caller: ThreadIndex,
        is_cdp1: bool,
    ) -> Result<()> {
        let is_tail = stream == DeviceStream::Tail;
        let is_launch = matches!(action, Action::Launch(_));
        let depth = self.nesting.depth + u64::from(!is_tail);
        let limit = self.context.limit(Limit::PendingLaunches);
        let raise = "raise cudaLimitDevRuntimePendingLaunchCount";
        if is_launch && is_cdp1 && depth > CDP1_DEPTH {
            let reason = format!("CDP1 nests launches at most {CDP1_DEPTH} deep");
            return Err(Failure::Refused(Code::LaunchMaxDepth, reason));
        }
        // A grid is pending until its children are complete.
        if is_launch && self.nesting.depth > limit {
            let reason = format!("launches nest more than {limit} deep; {raise}");
            return Err(Failure::Refused(Code::PendingCount, reason));
        }
        let mut state = self.state.lock();
        if state.pending >= limit.max(MIN_QUEUE) {
            let reason = format!("one grid has too many children; {raise}");
            return Err(Failure::Refused(Code::PendingCount, reason));
        }
        state.pending += 1;
        let request = Request {
            action,
            stream,
            caller,
            depth,
        };
        if is_tail {
            state.tails.push(request);
        } else {
            self.push(&mut state, request);
        }
        Ok(())
    }

    fn push(&self, state: &mut State, request: Request) {
        if self.counts_children {
            *state.unfinished.entry(request.caller.block).or_default() += 1;
        }
        state.requests.push(request);
    }

    /// Whether its owner is to call [`Grid::note_finished`].
    pub fn counts_children(&self) -> bool {
        self.counts_children
    }

    /// Learns that a block's request has ended, with all that followed from it.
    pub fn note_finished(&self, block: [u32; 3]) {
        let mut state = self.state.lock();
        // A grid that has ended has forgotten them.
        let Some(count) = state.unfinished.get_mut(&block) else {
            return;
        };
        *count -= 1;
        if *count == 0 {
            state.unfinished.remove(&block);
        }
        state.pending -= 1;
    }

    /// Queues the record of a launch that failed, unless the launch has ended this grid too.
    pub(super) fn refuse(
        &self,
        name: Option<&str>,
        shape: Shape,
        failure: &Failure,
        caller: ThreadIndex,
    ) {
        let (Failure::Code(error) | Failure::Refused(error, _)) = failure else {
            return;
        };
        let mut state = self.state.lock();
        state.pending += 1;
        self.push(
            &mut state,
            Request {
                action: Action::Refused(Refusal::new(name, shape, *error)),
                stream: DeviceStream::FireAndForget,
                caller,
                depth: self.nesting.depth,
            },
        );
    }

    /// Has a thread wait for what its block has launched so far. Unless the grid's owner runs that, this does.
    pub(super) fn synchronize(&self, thread: &mut dyn Thread) -> Result<()> {
        let limit = self.context.limit(Limit::SyncDepth);
        if self.nesting.depth > limit {
            let reason = format!(
                "grids wait for children at most {limit} deep; raise cudaLimitDevRuntimeSyncDepth"
            );
            return Err(Failure::Refused(Code::SyncDepth, reason));
        }
        if self.nesting.overlaps_children {
            thread.await_children();
            return Ok(());
        }
        let block = thread.block_index();
        let is_own = |request: &mut Request| request.caller.block == block;
        let requests: Vec<_> = self.state.lock().requests.extract_if(.., is_own).collect();
        let count = requests.len() as u64;
        let source = self.nesting.identity.as_parent();
        let (awaited, fault) = run_awaited(&self.context, requests, source, &self.system);
        let mut state = self.state.lock();
        state.pending -= count;
        state.awaited.extend(awaited);
        let Some(fault) = fault else { return Ok(()) };
        Err(state.fault.get_or_insert(fault).kind.clone().into())
    }

    pub(super) fn last_error(&self, thread: &dyn Thread, clear: bool) -> u64 {
        let errors = &mut self.state.lock().errors;
        let caller = ThreadIndex::of(thread);
        let code = if clear {
            errors.remove(&caller)
        } else {
            errors.get(&caller).copied()
        };
        code.map_or(0, |code| code as u64)
    }

    pub(super) fn set_last_error(&self, thread: &dyn Thread, code: Code) {
        let caller = ThreadIndex::of(thread);
        self.state.lock().errors.insert(caller, code);
    }
}

impl System for Grid {
    fn defines(&self, name: &str) -> bool {
        runtime::is_device_runtime_function(name) || self.system.defines(name)
    }

    fn call(
        &self,
        name: &str,
        arguments: &[&[u8]],
        thread: &mut dyn Thread,
    ) -> std::result::Result<u64, FaultKind> {
        let result = runtime::call(self, name, arguments, thread);
        result.unwrap_or_else(|| self.system.call(name, arguments, thread))
    }

    fn stall(&self) {
        self.system.stall();
    }

    fn has_children(&self, block: [u32; 3]) -> bool {
        self.state.lock().unfinished.contains_key(&block)
    }

    fn wants_turn(&self) -> bool {
        self.nesting.overlaps_children && !self.state.lock().requests.is_empty()
    }
}
