//! The operations that have not ended, which of them wait for which, and when each takes its next step.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::time::Time;
use crate::Context;
use crate::launch::Source;
use crate::nested::{Grid, Request};
use crate::queue::job::{Task, Ticket};

/// Names an operation. Of two that are due at one time, the lesser goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Key {
    /// A job of the host's.
    Job(Ticket),
    /// A part of another operation: a node in the body of a branch, or what a kernel has asked for.
    Part(u64),
}

/// What has given an operation to the GPU, which decides what it costs to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Issuer {
    Stream,
    Graph,
    /// With the depth at which its launch nests.
    Kernel(u64),
}

/// An operation's steps, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// It has reached the GPU, and all that it follows has ended.
    Ready,
    /// The GPU's front end has dealt with it.
    Start,
    /// Its own work is done.
    End,
    /// The launch before it has ended, which its `griddepcontrol.wait` now learns.
    Release,
}

/// What an operation's followers need to know of its end.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub time: Time,
    pub was_launch: bool,
}

/// What a launch still has to do once its grid and its other children have ended.
pub(super) struct Epilogue {
    pub source: Source,
    pub tails: Vec<Request>,
}

pub(super) struct Operation {
    /// That of the GPU which carries it out.
    pub context: Arc<Context>,
    pub source: Source,
    pub priority: i32,
    pub issuer: Issuer,
    pub task: Task,
    /// The earliest time at which it can be ready, going by what has ended so far.
    pub ready_at: Time,
    /// The operation that it is a part of.
    pub owner: Option<Key>,
    /// Its parts that have not ended, with its own work counting as one.
    pub parts: u64,
    /// A grid's tail launches, which become its parts once the others have ended.
    pub epilogue: Option<Box<Epilogue>>,
    /// The cycles from the end of its last part until its followers learn of that.
    pub end_latency: u32,
    /// Whether it is the last tail launch of its owner.
    pub is_last_tail: bool,
    /// Whether it has become ready together with another operation.
    pub has_siblings: bool,
    /// The grid whose request it is and the block that made it, if that block can wait for it.
    pub requester: Option<(Arc<Grid>, [u32; 3])>,
    /// Whether it is a launch that may start before the end of the launch before it.
    pub may_start_early: bool,
    /// Whether it has done so and still waits for that end, which counts as one of its parts.
    pub has_predecessor: bool,
    /// Whether it is a launch that has let the next one start.
    has_triggered: bool,
    /// The launches that have done so.
    pub dependents: SmallVec<[Key; 1]>,
    /// Its task leaves it when its grid starts.
    is_launch: bool,
    predecessors: u32,
    followers: SmallVec<[Key; 2]>,
}

impl Operation {
    pub fn new(
        context: Arc<Context>,
        source: Source,
        priority: i32,
        issuer: Issuer,
        task: Task,
    ) -> Self {
        let (context, may_start_early) = match &task {
            Task::Launch(launch) => (
                launch.context.clone(),
                launch.checked.starts_early(launch.context.device()),
            ),
            _ => (context, false),
        };
        Self {
            context,
            source,
            priority,
            issuer,
            is_launch: matches!(task, Task::Launch(_)),
            task,
            ready_at: Time::default(),
            owner: None,
            requester: None,
            may_start_early,
            has_predecessor: false,
            has_triggered: false,
            dependents: SmallVec::new(),
            parts: 1,
            epilogue: None,
            end_latency: 0,
            is_last_tail: false,
            has_siblings: false,
            predecessors: 0,
            followers: SmallVec::new(),
        }
    }

    /// Another with its context, stream and priority.
    pub fn part(&self, issuer: Issuer, task: Task) -> Self {
        Self::new(
            self.context.clone(),
            self.source.clone(),
            self.priority,
            issuer,
            task,
        )
    }

    fn is_copy_to_host(&self) -> bool {
        matches!(&self.task, Task::Transfer(transfer) if transfer.ends_on_host() == [true, false])
    }

    /// Notes the end of an operation that it follows.
    pub fn follow(&mut self, ending: Ending) {
        let mut time = ending.time;
        // An H100 is slow to hand over from its SMs to the engine that copies to the host.
        if ending.was_launch && self.is_copy_to_host() {
            let gpu = self.context.device().gpu();
            time += Time::cycles(gpu.stream.turnaround_latency, gpu);
        }
        self.ready_at = self.ready_at.max(time);
    }
}

#[derive(Default)]
pub(super) struct Operations {
    all: FxHashMap<Key, Operation>,
    agenda: BinaryHeap<Reverse<(Time, Key, Step)>>,
    parts_made: u64,
}

impl Operations {
    pub fn get(&mut self, key: Key) -> &mut Operation {
        self.all.get_mut(&key).expect("the operation has not ended")
    }

    /// Adds an operation that follows those of `after` which have not ended.
    pub fn add(
        &mut self,
        key: Key,
        mut operation: Operation,
        after: impl IntoIterator<Item = Key>,
    ) {
        let mut triggered = None;
        for earlier_key in after {
            if let Some(earlier) = self.all.get_mut(&earlier_key) {
                earlier.followers.push(key);
                operation.predecessors += 1;
                triggered = earlier.has_triggered.then_some(earlier_key);
            }
        }
        let ready_at = operation.ready_at;
        if operation.predecessors == 0 {
            self.schedule(ready_at, key, Step::Ready);
        }
        self.all.insert(key, operation);
        if let Some(earlier) = triggered {
            self.trigger(earlier, ready_at);
        }
    }

    /// Lets the programmatic dependent launches go ahead that follow this launch alone.
    pub fn trigger(&mut self, key: Key, time: Time) {
        let launch = self.get(key);
        launch.has_triggered = true;
        let stream = launch.source.stream;
        for follower_key in std::mem::take(&mut launch.followers) {
            let follower = self.get(follower_key);
            if !follower.may_start_early
                || follower.predecessors > 1
                || follower.source.stream != stream
            {
                self.get(key).followers.push(follower_key);
                continue;
            }
            follower.predecessors = 0;
            follower.has_predecessor = true;
            follower.parts += 1;
            let ready_at = follower.ready_at.max(time);
            self.schedule(ready_at, follower_key, Step::Ready);
            self.get(key).dependents.push(follower_key);
        }
    }

    /// The same, for one without which `owner` does not end.
    pub fn add_part(
        &mut self,
        owner: Key,
        mut part: Operation,
        after: impl IntoIterator<Item = Key>,
    ) -> Key {
        self.parts_made += 1;
        let key = Key::Part(self.parts_made);
        self.get(owner).parts += 1;
        part.owner = Some(owner);
        self.add(key, part, after);
        key
    }

    pub fn contains(&self, key: Key) -> bool {
        self.all.contains_key(&key)
    }

    /// Takes out an operation that has ended, and lets its followers go on.
    pub fn remove(&mut self, key: Key, time: Time) -> (Operation, Ending) {
        let operation = self.all.remove(&key).expect("it ends once");
        let ending = Ending {
            time,
            was_launch: operation.is_launch,
        };
        for &key in &operation.followers {
            let follower = self.get(key);
            follower.follow(ending);
            follower.has_siblings |= operation.followers.len() > 1;
            follower.predecessors -= 1;
            if follower.predecessors == 0 {
                let ready_at = follower.ready_at;
                self.schedule(ready_at, key, Step::Ready);
            }
        }
        (operation, ending)
    }

    pub fn schedule(&mut self, time: Time, key: Key, step: Step) {
        self.agenda.push(Reverse((time, key, step)));
    }

    /// When the next step is due.
    pub fn next_time(&self) -> Option<Time> {
        self.agenda.peek().map(|&Reverse((time, ..))| time)
    }

    pub fn take_next(&mut self) -> Option<(Time, Key, Step)> {
        self.agenda.pop().map(|Reverse(next)| next)
    }
}
