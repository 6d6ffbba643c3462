//! What streams give the queue, and what the host asks of it.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;
use warpstep_timing::Holder;

use super::lane::Lane;
use crate::graph::{Branch, Condition};
use crate::pool::Release;
use crate::{
    Annotations, Context, Error, HostCall, KernelLaunch, Refusal, Result, Transfer, UserObject,
    WordOperation,
};

/// The threads that run jobs compile kernels and call the program's functions, so they get as much as a main thread.
const STACK_BYTES: usize = 8 << 20;

thread_local!(static IS_IN_JOB: Cell<bool> = const { Cell::new(false) });

/// A job's place in the order of submission. The default is that of no job, and never has to be waited for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(u64);

impl Ticket {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

pub(crate) type Tickets = SmallVec<[Ticket; 2]>;

/// One piece of a stream's work.
pub(crate) struct Job {
    /// That of its stream.
    pub context: Arc<Context>,
    pub lane: Lane,
    pub order: Order,
    /// As in CUDA: the blocks of a launch with a lower one go first.
    pub priority: i32,
    pub annotations: Annotations,
    pub task: Task,
}

/// Which jobs a job comes after.
#[derive(Clone)]
pub(crate) enum Order {
    /// The earlier ones of its stream, and these. The stream's later ones come after it.
    Stream(Tickets),
    /// These alone, since it is a node of a graph.
    Node(Tickets),
    /// The earlier ones of its stream, whose later ones do not wait for it.
    Aside,
}

impl Order {
    pub fn in_stream() -> Self {
        Self::Stream(Tickets::new())
    }
}

/// What a job does.
pub(crate) enum Task {
    Launch(KernelLaunch),
    Transfer(Transfer),
    /// Moves pages of managed memory. Only a timed run has such jobs.
    Migrate(Range<u64>, Holder),
    Call(HostCall),
    /// Notes the time of an event that measures it.
    Timestamp(Arc<OnceLock<Duration>>),
    /// Stands for an event that measures no time.
    Mark,
    /// Nothing, but only after this job.
    Wait(Ticket),
    /// One that has been checked.
    Word(WordOperation),
    Free(Release),
    /// Gives a graph's conditions their first values.
    BeginGraph(Vec<Arc<Condition>>),
    /// Lets go of what a graph's launch has kept alive.
    EndGraph(Vec<UserObject>),
    Branch(Branch),
    /// Adds launches that were refused to the statistics.
    Refuse(Vec<Refusal>),
    Nothing,
}

impl Task {
    /// Whether the statistics would lack something if it never ran.
    pub fn is_gpu_work(&self) -> bool {
        !matches!(
            self,
            Self::Call(_) | Self::Wait(_) | Self::Word(WordOperation { test: Some(_), .. })
        )
    }
}

/// The jobs, of those submitted so far, that a wait or a query is about.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    All,
    /// Those of the context with this id.
    Context(u64),
    /// Those of a stream. The legacy stream also stands for the blocking ones.
    Stream(Lane),
    /// A job of this stream, and so those before it.
    Job(Lane, Ticket),
}

impl Awaited {
    pub(super) fn includes(self, ticket: Ticket, lane: Lane) -> bool {
        match self {
            Self::All => true,
            Self::Context(context) => lane.context == context,
            Self::Stream(own) if own.is_legacy() => own.follows(lane),
            Self::Stream(own) => own == lane,
            Self::Job(own, last) => ticket <= last && own.follows(lane),
        }
    }
}

/// Whether this thread is running a job, as it is in a host function.
pub(super) fn is_in_job() -> bool {
    IS_IN_JOB.get()
}

/// A job cannot wait, as it might for itself.
pub(crate) fn refuse_in_job() -> Result<()> {
    if is_in_job() {
        return Err(Error::InHostFunction);
    }
    Ok(())
}

/// Runs a job on this thread. Gives `None` if it panics.
pub(super) fn run_as_job<T>(action: impl FnOnce() -> T) -> Option<T> {
    let was_in_job = IS_IN_JOB.replace(true);
    let result = catch_unwind(AssertUnwindSafe(action));
    IS_IN_JOB.set(was_in_job);
    result.ok()
}

/// Starts a thread that runs jobs.
pub(super) fn spawn(console: &dyn crate::Console, body: impl FnOnce() + Send + 'static) {
    let builder = std::thread::Builder::new()
        .name("warpstep-stream".into())
        .stack_size(STACK_BYTES);
    if let Err(error) = builder.spawn(body) {
        console.fail(&format!(
            "cannot start a thread for streams: {error}; raise `ulimit -u`"
        ));
        std::process::abort();
    }
}
