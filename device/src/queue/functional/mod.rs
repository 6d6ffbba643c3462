//! The queue of a functional run, which decides when each job runs, and on which thread.
//!
//! Jobs run one at a time, in the order in which they were submitted, so statistics do not depend on the host. Only a
//! job that is waiting for something is overtaken, by jobs that do not depend on it.
//!
//! Waking a thread takes longer than most launches do. So a quick job that has nothing before it runs on the thread
//! that submits it, and a thread that waits runs the jobs that it is waiting for. Workers run the rest.

mod perform;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::perform::{OnStall, nature_of, perform};
use self::state::{Entry, Nature, Next, Running, State};
use super::DEPTH;
use super::job::{self, Awaited, Job, Order, Task, Ticket};
use super::poison::Poison;
use crate::Result;

/// How often a condition that nothing announces is looked at.
const POLL_PERIOD: Duration = Duration::from_micros(200);
/// A worker that has had nothing to do for this long ends.
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// How long a host function runs before other streams overtake it.
const CALL_PATIENCE: Duration = Duration::from_millis(10);
/// The same for a launch that keeps polling, which need not mean that it waits for them.
const STALL_PATIENCE: Duration = Duration::from_millis(20);

pub(crate) struct JobQueue {
    state: Mutex<State>,
    for_workers: Condvar,
    poison: Arc<Poison>,
}

impl JobQueue {
    pub fn new(poison: Arc<Poison>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            for_workers: Condvar::new(),
            poison,
        })
    }

    /// A graph's nodes are submitted after those that they depend on, so they run as any other jobs of their stream.
    pub fn submit(self: &Arc<Self>, job: Job) -> Ticket {
        let Some(nature) = nature_of(&job.task) else {
            return Ticket::default();
        };
        if let Task::Launch(launch) = &job.task {
            launch.checked.note_queued();
        }
        let lane = match job.order {
            Order::Aside => job.lane.aside(),
            Order::Stream(_) | Order::Node(_) => job.lane,
        };
        let mut state = self.state.lock();
        let runs_here = state.jobs.is_empty() && matches!(nature, Nature::Quick | Nature::After(_));
        let ticket = state.push(lane, nature, job);
        if runs_here {
            self.run(&mut state, 0);
        }
        self.hand_over(&mut state);
        // Jobs that are held may wait for later ones, so a long queue slows its submitter and never stops it.
        if state.jobs.len() % DEPTH == DEPTH - 1 {
            drop(state);
            self.settle();
        }
        ticket
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().jobs.is_empty()
    }

    pub fn is_pending(&self, awaited: Awaited) -> bool {
        let state = self.state.lock();
        state.last_awaited(awaited, state.last).is_some()
    }

    pub fn has_done_all(&self) -> bool {
        let is_work =
            |job: &Entry| matches!(job.nature, Nature::Quick | Nature::Long | Nature::Polling);
        !self.poison.is_set() && !self.state.lock().jobs.iter().any(is_work)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state.lock().next(), Next::Held(_))
    }

    pub fn has_waiter(&self) -> bool {
        self.state.lock().waiters > 0
    }

    pub fn last_ticket(&self) -> Ticket {
        self.state.lock().last
    }

    pub fn jobs_through(&self, last: Ticket) -> usize {
        let state = self.state.lock();
        state.jobs.partition_point(|job| job.ticket <= last)
    }

    pub fn wait(self: &Arc<Self>, awaited: Awaited) -> Result<()> {
        let mut state = self.state.lock();
        let last = state.last;
        while let Some(ticket) = state.last_awaited(awaited, last) {
            self.wait_for_job(&mut state, ticket, last, awaited)?;
        }
        Ok(())
    }

    /// Runs jobs up to `last` on this thread meanwhile. One that may never end is run only if it is `awaited`.
    fn wait_for_job(
        self: &Arc<Self>,
        state: &mut MutexGuard<State>,
        ticket: Ticket,
        last: Ticket,
        awaited: Awaited,
    ) -> Result<()> {
        let can_help = |job: &Entry| match job.nature {
            Nature::Call => false,
            Nature::Polling => job.ticket <= last && awaited.includes(job.ticket, job.lane),
            _ => job.ticket <= last,
        };
        while let Some(position) = state.position(ticket) {
            job::refuse_in_job()?;
            state.waiters += 1;
            match state.next() {
                Next::Job(index) if can_help(&state.jobs[index]) => self.run(state, index),
                _ => {
                    let ending = state.jobs[position].ending.get_or_insert_default().clone();
                    self.hand_over(state);
                    ending.wait(state);
                }
            }
            state.waiters -= 1;
        }
        self.hand_over(state);
        Ok(())
    }

    pub fn settle(&self) {
        let mut state = self.state.lock();
        while !job::is_in_job() && !matches!(state.next(), Next::Held(_)) {
            let Some(last) = state.jobs.back_mut() else {
                break;
            };
            let ending = last.ending.get_or_insert_default().clone();
            ending.wait_for(&mut state, 50 * POLL_PERIOD);
        }
    }

    /// Leaves the remaining jobs to a worker, unless the thread of a running job is sure to see to them.
    fn hand_over(self: &Arc<Self>, state: &mut State) {
        if !state.jobs.is_empty()
            && state
                .running
                .iter()
                .all(|running| running.yields_at.is_some())
        {
            self.rouse(state);
        }
    }

    fn rouse(self: &Arc<Self>, state: &mut State) {
        if state.idle_workers > 0 {
            self.for_workers.notify_one();
            return;
        }
        let queue = self.clone();
        job::spawn(&*self.poison.console, move || queue.serve());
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
        let entry = &mut state.jobs[index];
        let ticket = entry.ticket;
        let job = entry.job.take().expect("a job is run once");
        let is_call = matches!(entry.nature, Nature::Call);
        let on_stall = matches!(entry.nature, Nature::Polling).then(|| self.on_stall(ticket));
        state.running.push(Running {
            ticket,
            yields_at: is_call.then(|| Instant::now() + CALL_PATIENCE),
        });
        if is_call {
            self.rouse(state);
        }
        MutexGuard::unlocked(state, || self.poison.guard(|| perform(job, on_stall)));
        state.end(ticket);
    }

    /// Lets a running job say that it is waiting, so that others overtake it after a while.
    fn on_stall(self: &Arc<Self>, ticket: Ticket) -> OnStall {
        let queue = self.clone();
        Arc::new(move || {
            let mut state = queue.state.lock();
            let own = state.running.iter_mut().find(|it| it.ticket == ticket);
            if let Some(own) = own.filter(|own| own.yields_at.is_none()) {
                own.yields_at = Some(Instant::now() + STALL_PATIENCE);
                queue.rouse(&mut state);
            }
        })
    }
}
