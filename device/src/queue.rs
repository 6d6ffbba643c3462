//! Decides when each stream's work runs, and on which thread.
//!
//! Jobs run one at a time, in the order in which they were submitted, so statistics and simulated time do not
//! depend on the host. Only a job that is waiting for something is overtaken, by jobs that do not depend on it.
//!
//! Waking a thread takes longer than most launches do. So a quick job that has nothing before it runs on the thread
//! that submits it, and a thread that waits runs the jobs that it is waiting for. Workers run the rest.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Console, Error, Result};

/// With this many jobs before it, a submission waits for them, which keeps memory flat.
const DEPTH: usize = 4096;
/// How often a condition that nothing announces is looked at.
const POLL_PERIOD: Duration = Duration::from_micros(200);
/// A worker that has had nothing to do for this long ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// Workers compile kernels and call the program's functions, so they get as much as a main thread.
const STACK_BYTES: usize = 8 << 20;

thread_local!(static IS_IN_JOB: Cell<bool> = const { Cell::new(false) });

/// A job's place in the order of submission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// What orders a stream's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lane {
    pub context: u64,
    /// 0 for the legacy default stream.
    pub stream: u64,
    /// Whether it and the legacy stream wait for each other.
    pub is_blocking: bool,
}

impl Lane {
    pub fn follows(self, other: Lane) -> bool {
        let joins = |legacy: Lane, other: Lane| legacy.stream == 0 && other.is_blocking;
        self.context == other.context
            && (self.stream == other.stream || joins(self, other) || joins(other, self))
    }
}

/// What is known of a job before it runs.
pub(crate) enum Nature {
    /// It ends soon.
    Quick,
    /// It ends.
    Long,
    /// A launch on the device with this ordinal, which may wait for the host or for another stream.
    Polling(u32),
    /// A function of the program's. It is overtaken once it has run for this long.
    Call(Duration),
    /// It cannot start before this job has ended.
    After(Ticket),
    /// It cannot start before this holds.
    When(Box<dyn Fn() -> bool + Send>),
}

type Action = Box<dyn FnOnce(&Turn) + Send>;

struct Job {
    ticket: Ticket,
    lane: Lane,
    nature: Nature,
    /// `None` once it has started.
    action: Option<Action>,
    /// Whether a thread is asleep until it ends.
    is_awaited: bool,
}

struct Running {
    ticket: Ticket,
    /// From when on other jobs may overtake it.
    yields_at: Option<Instant>,
    /// The device whose clock it holds while it waits.
    device: Option<u32>,
    /// Whether another job has ended since it last said that it was waiting.
    has_news: bool,
}

#[derive(Default)]
struct State {
    /// Those that have not ended, by ticket.
    jobs: VecDeque<Job>,
    running: Vec<Running>,
    last: Ticket,
    idle_workers: usize,
    /// The program's threads that are in [`Queue::wait`].
    waiters: usize,
}

enum Next {
    Job(usize),
    /// Nothing can start until a running job ends or yields, which it may do at this time.
    Busy(Option<Instant>),
    /// Every job is waiting for something; with `true`, one for a condition.
    Held(bool),
}

/// The unfinished work of all streams of a process.
pub(crate) struct Queue {
    state: Mutex<State>,
    for_workers: Condvar,
    for_waiters: Condvar,
    console: Arc<dyn Console>,
}

/// What a running job knows of the queue.
#[derive(Clone)]
pub(crate) struct Turn {
    queue: Arc<Queue>,
    ticket: Ticket,
    /// The devices on which it has overtaken a launch.
    overtaken: Vec<u32>,
}

impl Turn {
    /// Whether a launch that started earlier is still waiting on this device.
    pub fn overtakes_on(&self, device: u32) -> bool {
        self.overtaken.contains(&device)
    }

    /// Says that the job is waiting, so that others overtake it after a while. Tells whether the host or
    /// another job could still end its wait.
    pub fn stall(&self, patience: Duration) -> bool {
        let mut state = self.queue.state.lock();
        let Some(own) = state.running.iter_mut().find(|running| running.ticket == self.ticket) else {
            return false;
        };
        let (is_new, has_news) = (own.yields_at.is_none(), std::mem::take(&mut own.has_news));
        own.yields_at.get_or_insert_with(|| Instant::now() + patience);
        if is_new {
            self.queue.rouse(&mut state);
        }
        has_news || state.waiters == 0 || state.running.len() > 1 || !matches!(state.next(), Next::Held(_))
    }
}

impl State {
    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.jobs.binary_search_by_key(&ticket, |job| job.ticket).ok()
    }

    fn next(&self) -> Next {
        if let Some(latest) =
            self.running.iter().map(|running| running.yields_at).reduce(|a, b| Some(a?.max(b?)))
            && latest.is_none_or(|time| time > Instant::now())
        {
            return Next::Busy(latest);
        }
        let (mut held, mut polls) = (Vec::new(), false);
        for (index, job) in self.jobs.iter().enumerate() {
            let is_first = job.action.is_some() && !held.iter().any(|&lane| job.lane.follows(lane));
            match &job.nature {
                _ if !is_first => {}
                Nature::After(ticket) if self.position(*ticket).is_some() => {}
                Nature::When(holds) if !holds() => polls = true,
                _ => return Next::Job(index),
            }
            if !held.contains(&job.lane) {
                held.push(job.lane);
            }
        }
        Next::Held(polls)
    }
}

impl Queue {
    pub fn new(console: Arc<dyn Console>) -> Arc<Self> {
        let (state, for_workers, for_waiters) = Default::default();
        Arc::new(Self { state, for_workers, for_waiters, console })
    }

    pub fn submit(
        self: &Arc<Self>,
        lane: Lane,
        nature: Nature,
        action: impl FnOnce(&Turn) + Send + 'static,
    ) -> Ticket {
        let mut state = self.state.lock();
        let ticket = Ticket(state.last.0 + 1);
        let runs_here = state.jobs.is_empty() && matches!(nature, Nature::Quick | Nature::After(_));
        state.last = ticket;
        state.jobs.push_back(Job { ticket, lane, nature, action: Some(Box::new(action)), is_awaited: false });
        if runs_here {
            self.run(&mut state, 0);
        }
        self.hand_over(&mut state);
        if state.jobs.len() % DEPTH == DEPTH - 1 {
            drop(state);
            self.settle();
        }
        ticket
    }

    /// Whether one of the chosen jobs has not ended.
    pub fn has(&self, is_chosen: impl Fn(Ticket, Lane) -> bool) -> bool {
        self.state.lock().jobs.iter().rev().any(|job| is_chosen(job.ticket, job.lane))
    }

    /// A job cannot wait, as it might for itself.
    pub fn refuse_in_job(&self) -> Result<()> {
        if IS_IN_JOB.get() { Err(Error::InHostFunction) } else { Ok(()) }
    }

    /// Waits for those of the jobs submitted so far that are chosen.
    pub fn wait(self: &Arc<Self>, is_chosen: impl Fn(Ticket, Lane) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        let last = state.last;
        let is_chosen = |job: &Job| job.ticket <= last && is_chosen(job.ticket, job.lane);
        while let Some(awaited) = state.jobs.iter().rposition(is_chosen) {
            self.refuse_in_job()?;
            let can_help = |job: &Job| match job.nature {
                Nature::Call(_) => false,
                Nature::Polling(_) => is_chosen(job),
                _ => job.ticket <= last,
            };
            state.waiters += 1;
            match state.next() {
                Next::Job(index) if can_help(&state.jobs[index]) => self.run(&mut state, index),
                _ => {
                    state.jobs[awaited].is_awaited = true;
                    self.hand_over(&mut state);
                    self.for_waiters.wait(&mut state);
                }
            }
            state.waiters -= 1;
        }
        self.hand_over(&mut state);
        Ok(())
    }

    /// Waits until every job has ended or is waiting for something that may never come.
    pub fn settle(&self) {
        let mut state = self.state.lock();
        while !IS_IN_JOB.get() && !matches!(state.next(), Next::Held(_)) {
            state.jobs.back_mut().into_iter().for_each(|last| last.is_awaited = true);
            self.for_waiters.wait_for(&mut state, 50 * POLL_PERIOD);
        }
    }

    /// Leaves the remaining jobs to a worker, unless the thread of a running job is sure to see to them.
    fn hand_over(self: &Arc<Self>, state: &mut State) {
        if !state.jobs.is_empty() && state.running.iter().all(|running| running.yields_at.is_some()) {
            self.rouse(state);
        }
    }

    fn rouse(self: &Arc<Self>, state: &mut State) {
        if state.idle_workers > 0 {
            self.for_workers.notify_one();
            return;
        }
        let (queue, builder) = (self.clone(), thread::Builder::new().name("warpstep-stream".into()));
        if let Err(error) = builder.stack_size(STACK_BYTES).spawn(move || queue.serve()) {
            self.console.fail(&format!("cannot start a thread for streams: {error}; raise `ulimit -u`"));
            std::process::abort();
        }
        state.idle_workers += 1;
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            let until = match state.next() {
                Next::Job(index) => {
                    state.idle_workers -= 1;
                    self.run(&mut state, index);
                    state.idle_workers += 1;
                    continue;
                }
                Next::Busy(Some(time)) => time,
                Next::Held(true) => Instant::now() + POLL_PERIOD,
                Next::Busy(None) | Next::Held(false) => Instant::now() + IDLE_LIFE,
            };
            if self.for_workers.wait_until(&mut state, until).timed_out() && state.jobs.is_empty() {
                state.idle_workers -= 1;
                return;
            }
        }
    }

    fn run(self: &Arc<Self>, state: &mut MutexGuard<State>, index: usize) {
        let overtaken = state.running.iter().filter_map(|running| running.device).collect();
        let job = &mut state.jobs[index];
        let (action, turn) = (job.action.take(), Turn { queue: self.clone(), ticket: job.ticket, overtaken });
        let (yields_at, device) = match job.nature {
            Nature::Call(patience) => (Some(Instant::now() + patience), None),
            Nature::Polling(device) => (None, Some(device)),
            _ => (None, None),
        };
        state.running.push(Running { ticket: turn.ticket, yields_at, device, has_news: false });
        if yields_at.is_some() {
            self.rouse(state);
        }
        MutexGuard::unlocked(state, || {
            IS_IN_JOB.set(true);
            if catch_unwind(AssertUnwindSafe(|| action.map(|action| action(&turn)))).is_err() {
                self.console.fail("a stream met an internal error; please report it as a bug");
            }
            IS_IN_JOB.set(false);
        });
        state.running.retain(|running| running.ticket != turn.ticket);
        state.running.iter_mut().for_each(|other| other.has_news = true);
        let ended = state.position(turn.ticket).and_then(|index| state.jobs.remove(index));
        if ended.is_some_and(|job| job.is_awaited) {
            self.for_waiters.notify_all();
        }
    }
}
