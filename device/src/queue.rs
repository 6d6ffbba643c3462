//! Decides when each stream's work runs, and on which thread.
//!
//! Jobs run one at a time, in the order in which they were submitted, so statistics and simulated time do not
//! depend on the host. Only a job that is waiting for something is overtaken, by jobs that do not depend on it.
//!
//! In a timed run, jobs that are [`Step`]s are gathered into batches, which run as one.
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

use crate::overlap::{self, Step};
use crate::{Console, Error, Result};

/// With this many jobs before it, a submission waits for them, which keeps memory flat.
const DEPTH: usize = 4096;
/// How often a condition that nothing announces is looked at.
const POLL_PERIOD: Duration = Duration::from_micros(200);
/// A worker that has had nothing to do for this long ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// A batch runs once it has this many steps, or once nothing has been added for this long: the program may be
/// watching memory that it writes.
const LARGEST_BATCH: u64 = 1024;
const BATCH_PATIENCE: Duration = Duration::from_secs(1);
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

enum Action {
    Alone(Box<dyn FnOnce(&Turn) + Send>),
    /// With the first ticket of its batch.
    Step(Ticket, Box<Step>),
}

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
    /// The first ticket of the batch that is being gathered, and when it will run even so.
    gathering: Option<(Ticket, Instant)>,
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

    /// Takes the steps that follow the first job, as far as they are of one batch and one device.
    fn take_batch(&mut self, batch: Ticket, device: u32) -> Vec<(Ticket, Lane, Step)> {
        let belongs = |action: &mut Action| match action {
            Action::Step(own, step) => *own == batch && step.context.device().ordinal() == device,
            Action::Alone(_) => false,
        };
        let take = |job: &mut Job| match job.action.take_if(belongs)? {
            Action::Step(_, step) => Some((job.ticket, job.lane, *step)),
            Action::Alone(_) => None,
        };
        self.jobs.iter_mut().skip(1).map_while(take).collect()
    }

    fn next(&self) -> Next {
        // Another job can start only once every running one has yielded.
        if self.running.iter().any(|running| running.yields_at.is_none()) {
            return Next::Busy(None);
        }
        let last_to_yield = self.running.iter().filter_map(|running| running.yields_at).max();
        if last_to_yield.is_some_and(|time| time > Instant::now()) {
            return Next::Busy(last_to_yield);
        }
        // `held` has the lanes of the jobs that cannot start, which hold back those that follow them.
        let (mut held, mut polls) = (Vec::new(), false);
        for (index, job) in self.jobs.iter().enumerate() {
            let is_first = job.action.is_some() && !held.iter().any(|&lane| job.lane.follows(lane));
            if let Some((_, until)) =
                self.gathering.filter(|&(first, until)| job.ticket >= first && until > Instant::now())
            {
                return Next::Busy(Some(until));
            }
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
        self.close_batch(&mut state);
        self.add(state, lane, nature, Action::Alone(Box::new(action)))
    }

    /// Adds a step to the batch that is being gathered.
    pub fn gather(self: &Arc<Self>, lane: Lane, step: Step) -> Ticket {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let open =
            state.gathering.filter(|&(first, until)| now < until && state.last.0 - first.0 < LARGEST_BATCH);
        let first = open.map_or(Ticket(state.last.0 + 1), |(first, _)| first);
        state.gathering = Some((first, now + BATCH_PATIENCE));
        let nature =
            if let overlap::Task::Wait(ticket) = step.task { Nature::After(ticket) } else { Nature::Long };
        self.add(state, lane, nature, Action::Step(first, Box::new(step)))
    }

    fn close_batch(self: &Arc<Self>, state: &mut State) {
        if state.gathering.take().is_some() {
            self.hand_over(state);
        }
    }

    fn add(
        self: &Arc<Self>,
        mut state: MutexGuard<State>,
        lane: Lane,
        nature: Nature,
        action: Action,
    ) -> Ticket {
        let ticket = Ticket(state.last.0 + 1);
        let runs_here = state.jobs.is_empty()
            && state.gathering.is_none()
            && matches!(nature, Nature::Quick | Nature::After(_));
        state.last = ticket;
        state.jobs.push_back(Job { ticket, lane, nature, action: Some(action), is_awaited: false });
        if runs_here {
            self.run(&mut state, 0);
        }
        self.hand_over(&mut state);
        // Jobs that are held may wait for later ones, so a long queue slows its submitter and never stops it.
        if state.jobs.len() % DEPTH == DEPTH - 1 {
            drop(state);
            self.catch_up(false);
        }
        ticket
    }

    /// Whether one of the chosen jobs has not ended.
    pub fn has(self: &Arc<Self>, is_chosen: impl Fn(Ticket, Lane) -> bool) -> bool {
        let mut state = self.state.lock();
        self.close_batch(&mut state);
        state.jobs.iter().rev().any(|job| is_chosen(job.ticket, job.lane))
    }

    /// A job cannot wait, as it might for itself.
    pub fn refuse_in_job(&self) -> Result<()> {
        if IS_IN_JOB.get() { Err(Error::InHostFunction) } else { Ok(()) }
    }

    /// Waits for those of the jobs submitted so far that are chosen.
    pub fn wait(self: &Arc<Self>, is_chosen: impl Fn(Ticket, Lane) -> bool) -> Result<()> {
        let mut state = self.state.lock();
        self.close_batch(&mut state);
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

    /// Waits for a lane's job. Naming the jobs before it too lets this thread run them.
    pub fn wait_through(self: &Arc<Self>, lane: Lane, ticket: Ticket) -> Result<()> {
        self.wait(|job, other| job <= ticket && lane.follows(other))
    }

    /// Waits until every job has ended or is waiting for something that may never come.
    pub fn settle(self: &Arc<Self>) {
        self.catch_up(true);
    }

    /// The same. Unless it `closes_batch`, it does not wait for a batch that is still being gathered.
    fn catch_up(self: &Arc<Self>, closes_batch: bool) {
        let mut state = self.state.lock();
        if closes_batch {
            self.close_batch(&mut state);
        }
        let is_gathered = |state: &State| {
            state.jobs.front().zip(state.gathering).is_some_and(|(job, (first, _))| job.ticket >= first)
        };
        while !IS_IN_JOB.get() && !matches!(state.next(), Next::Held(_)) && !is_gathered(&state) {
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
        let (lane, mut steps) = (job.lane, Vec::new());
        let action = match action {
            Some(Action::Step(batch, step)) => {
                // The rest of its batch might depend on a job that it overtakes.
                let others = if index == 0 {
                    state.take_batch(batch, step.context.device().ordinal())
                } else {
                    Vec::new()
                };
                steps.extend([(turn.ticket, lane, *step)].into_iter().chain(others));
                None
            }
            Some(Action::Alone(action)) => Some(action),
            None => None,
        };
        let count = steps.len().max(1);
        state.running.push(Running { ticket: turn.ticket, yields_at, device, has_news: false });
        if yields_at.is_some() {
            self.rouse(state);
        }
        MutexGuard::unlocked(state, || {
            IS_IN_JOB.set(true);
            let perform = || action.map_or_else(|| overlap::run(steps, &turn), |action| action(&turn));
            if catch_unwind(AssertUnwindSafe(perform)).is_err() {
                self.console.fail("a stream met an internal error; please report it as a bug");
            }
            IS_IN_JOB.set(false);
        });
        state.running.retain(|running| running.ticket != turn.ticket);
        state.running.iter_mut().for_each(|other| other.has_news = true);
        let ended = state.position(turn.ticket).map_or(0..0, |index| index..index + count);
        if state.jobs.drain(ended).any(|job| job.is_awaited) {
            self.for_waiters.notify_all();
        }
    }
}
