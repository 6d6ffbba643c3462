//! Puts what a kernel asks of the device runtime on the timeline, as parts of its launch.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warpstep_executor::Fault;

use super::operations::{Epilogue, Issuer, Key};
use super::simulation::Simulation;
use super::time::Time;
use crate::KernelLaunch;
use crate::abi::Code;
use crate::launch::Source;
use crate::nested::{Action, DeviceStream, Grid, Request, ThreadIndex};
use crate::queue::job::Task;

/// A running grid that can launch others, and the order among what it has asked for.
pub(super) struct Family {
    grid: Arc<Grid>,
    order: DeviceOrder,
}

struct DeviceOrder {
    source: Source,
    /// The grid, if it wants to know when its requests end.
    counter: Option<Arc<Grid>>,
    /// The last operation of each of its streams, and the latest record of each of its events.
    tails: FxHashMap<DeviceStream, Key>,
    events: FxHashMap<u64, Key>,
    /// When each thread is through with its latest request. The model lets the thread itself go on at once.
    callers_free: FxHashMap<ThreadIndex, Time>,
}

impl Family {
    /// `source` is that of its children.
    pub fn new(grid: Arc<Grid>, source: Source) -> Self {
        let mut order = DeviceOrder::new(source);
        order.counter = grid.counts_children().then(|| grid.clone());
        Self { grid, order }
    }
}

impl DeviceOrder {
    fn new(source: Source) -> Self {
        Self {
            source,
            counter: None,
            tails: FxHashMap::default(),
            events: FxHashMap::default(),
            callers_free: FxHashMap::default(),
        }
    }
}

impl Simulation {
    /// Takes what a running grid has asked for since the last time.
    pub(super) fn take_requests(&mut self, key: Key) {
        let mut family = self
            .running(key)
            .family
            .take()
            .expect("only a grid makes requests");
        for request in family.grid.take_requests() {
            self.add_request(key, &mut family.order, request);
        }
        self.running(key).family = Some(family);
    }

    /// Takes what a grid has left at its end. Gives its fault, or that of a descendant which it waited for.
    pub(super) fn end_family(
        &mut self,
        key: Key,
        mut family: Family,
        fault: Option<Fault>,
    ) -> Option<Fault> {
        let remains = family.grid.end();
        let device = self.operations.get(key).context.shared_device();
        for mut finished in remains.awaited {
            finished.simulated_time = Some(self.now.duration()..self.now.duration());
            self.ledger.lock().close(device.clone(), finished);
        }
        let source = family.order.source.clone();
        if let Some(fault) = remains.fault.or(fault) {
            let error = Code::of_fault(&fault.kind);
            let dropped = remains.requests.into_iter().chain(remains.tails);
            for refusal in dropped.filter_map(|request| request.action.into_refusal(error)) {
                self.ledger.lock().refuse(device.clone(), &source, refusal);
            }
            return Some(fault);
        }
        for request in remains.requests {
            self.add_request(key, &mut family.order, request);
        }
        let has_children = !family.order.callers_free.is_empty() || !remains.tails.is_empty();
        let operation = self.operations.get(key);
        // The device runtime takes a while to notice that a whole family is complete.
        if has_children && !matches!(operation.issuer, Issuer::Kernel(_)) {
            operation.end_latency = device.gpu().stream.family_end_latency;
        }
        if !remains.tails.is_empty() {
            operation.epilogue = Some(Box::new(Epilogue {
                source,
                tails: remains.tails,
            }));
        }
        None
    }

    fn add_request(&mut self, owner: Key, order: &mut DeviceOrder, request: Request) -> Key {
        let parent = self.operations.get(owner);
        let context = parent.context.clone();
        let gpu = context.device().gpu();
        let mut after = SmallVec::<[Key; 2]>::from_iter(order.tails.get(&request.stream).copied());
        let mut recorded = None;
        let task = match request.action {
            Action::Launch(checked) => Task::Launch(KernelLaunch {
                context: context.clone(),
                checked,
                label: 0,
            }),
            Action::Transfer(transfer) => Task::Transfer(*transfer),
            Action::Refused(refusal) => Task::Refuse(vec![refusal]),
            Action::Record(event) => {
                recorded = Some(event);
                Task::Nothing
            }
            Action::Wait(event) => {
                after.extend(order.events.get(&event).copied());
                Task::Nothing
            }
        };
        let caller_free = order.callers_free.entry(request.caller).or_default();
        *caller_free = self.now.max(*caller_free);
        if matches!(task, Task::Launch(_) | Task::Transfer(_)) {
            *caller_free += Time::cycles(gpu.stream.child_call_latency, gpu);
        }
        let mut part = parent.part(Issuer::Kernel(request.depth), task);
        if matches!(part.task, Task::Launch(_)) {
            part.end_latency = gpu.stream.child_end_latency;
        }
        part.source = order.source.clone();
        part.requester = order
            .counter
            .clone()
            .map(|grid| (grid, request.caller.block));
        part.ready_at = *caller_free;
        let key = self.operations.add_part(owner, part, after);
        if request.stream != DeviceStream::FireAndForget {
            order.tails.insert(request.stream, key);
        }
        if let Some(event) = recorded {
            order.events.insert(event, key);
        }
        key
    }

    /// Starts the tail launches of a grid whose other children have ended. Tells whether it has to wait for any.
    pub(super) fn add_tails(&mut self, key: Key) -> bool {
        let operation = self.operations.get(key);
        let Some(epilogue) = operation.epilogue.take() else {
            return false;
        };
        // Nothing but its owner waits for a last tail launch. Handing its tails on keeps an endless chain from piling up.
        let owner = operation
            .owner
            .filter(|_| operation.is_last_tail)
            .unwrap_or(key);
        let mut order = DeviceOrder::new(epilogue.source);
        let mut last = key;
        for request in epilogue.tails {
            last = self.add_request(owner, &mut order, request);
        }
        self.operations.get(last).is_last_tail = true;
        owner == key
    }
}
