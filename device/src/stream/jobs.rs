//! Turns each kind of work into jobs of the queue.

use std::sync::{Arc, OnceLock};

use crate::event::{Latest, Record};
use crate::queue::{Job, Order, Task, Ticket, Tickets};
use crate::{Event, Graph, KernelLaunch, Result, Stream, WordOperation, Work};

/// Whose priorities launches get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priorities {
    OfStream,
    /// Their own, if they have one.
    OfLaunches,
}

impl Stream {
    pub(super) fn enqueue(&self, task: Task, order: Order) -> Ticket {
        self.enqueue_with_priority(task, order, self.priority)
    }

    fn enqueue_with_priority(&self, task: Task, order: Order, priority: i32) -> Ticket {
        if matches!(task, Task::Launch(_) | Task::Branch(_) | Task::Refuse(_)) {
            self.context.device().console.note_launch();
        }
        self.queue().submit(Job {
            context: self.context.clone(),
            lane: self.lane,
            order,
            priority,
            annotations: self.annotations.clone(),
            task,
        })
    }

    /// Does now what must follow the order of the calls, and queues the rest. Gives the job with which the work ends.
    pub(super) fn start(&self, work: Work, order: Order, priorities: Priorities) -> Result<Ticket> {
        let device = self.context.device();
        let task = match work {
            Work::Launch(launch) => return self.start_launch(launch, order, priorities),
            Work::Record(event) => return Ok(self.start_record(&event, order)),
            Work::Words(operations) => return self.start_words(operations, order),
            Work::Graph(graph) => return self.start_inner_graph(&graph, order, priorities),
            Work::Transfer(transfer) => Task::Transfer(transfer),
            Work::Branch(branch) => Task::Branch(branch.duplicate()),
            Work::Call(call) => Task::Call(call),
            Work::Wait(event) => event.ticket().map_or(Task::Nothing, Task::Wait),
            Work::Allocate(lease) => {
                device.pools.open(lease);
                Task::Nothing
            }
            Work::Free(address) => {
                let release = device.pools.close(device, address)?;
                if device.is_timed() {
                    device.pools.offer_for_reuse(self.lane, &release);
                }
                Task::Free(release)
            }
            Work::Nothing => Task::Nothing,
        };
        Ok(self.enqueue(task, order))
    }

    fn start_launch(
        &self,
        mut launch: KernelLaunch,
        order: Order,
        priorities: Priorities,
    ) -> Result<Ticket> {
        launch.checked.prepare(&launch.context)?;
        if self.context.device().is_timed() {
            launch
                .checked
                .inherit_persistence(self.context.persistence(self.id()));
        }
        let (_, shape, _) = launch.parts();
        let own = shape
            .priority
            .filter(|_| priorities == Priorities::OfLaunches);
        let priority = own.unwrap_or(self.priority);
        Ok(self.enqueue_with_priority(Task::Launch(launch), order, priority))
    }

    fn start_record(&self, event: &Event, order: Order) -> Ticket {
        let time = Arc::new(OnceLock::new());
        let task = if event.is_timed() {
            Task::Timestamp(time.clone())
        } else {
            Task::Mark
        };
        let ticket = self.enqueue(task, order);
        *event.latest.lock() = Latest::Stream(Record {
            context: self.context.clone(),
            lane: self.lane,
            ticket,
            time,
        });
        ticket
    }

    fn start_words(&self, operations: Vec<WordOperation>, order: Order) -> Result<Ticket> {
        for operation in &operations {
            operation.check(&self.context)?;
        }
        let mut latest = self.enqueue(Task::Nothing, order.clone());
        for operation in operations {
            let order = match order {
                Order::Node(_) => Order::Node(smallvec::smallvec![latest]),
                _ => Order::in_stream(),
            };
            latest = self.enqueue(Task::Word(operation), order);
        }
        Ok(latest)
    }

    /// Launches a graph after the job `previous`, which then becomes the end of this launch.
    pub(super) fn start_graph(
        &self,
        graph: &Graph,
        priorities: Priorities,
        previous: &mut Ticket,
    ) -> Result<()> {
        self.enqueue(Task::Wait(*previous), Order::in_stream());
        let mut nodes = Vec::new();
        let started = self.start_nodes(graph, Order::in_stream(), priorities, &mut nodes);
        *previous = self.enqueue(
            Task::EndGraph(graph.objects()),
            Order::Stream(Tickets::from_vec(nodes)),
        );
        started
    }

    fn start_inner_graph(
        &self,
        graph: &Graph,
        order: Order,
        priorities: Priorities,
    ) -> Result<Ticket> {
        let mut nodes = Vec::new();
        self.start_nodes(graph, order, priorities, &mut nodes)?;
        Ok(self.enqueue(Task::Nothing, Order::Node(Tickets::from_vec(nodes))))
    }

    /// Adds the jobs that a graph's nodes end with to `nodes`, which is empty at first. Its own start comes last.
    fn start_nodes(
        &self,
        graph: &Graph,
        order: Order,
        priorities: Priorities,
        nodes: &mut Vec<Ticket>,
    ) -> Result<()> {
        let begin = self.enqueue(Task::BeginGraph(graph.conditions()), order);
        for step in graph.steps()? {
            let after = step.after(nodes, &[begin]);
            nodes.push(self.start(step.work, Order::Node(after), priorities)?);
        }
        nodes.push(begin);
        Ok(())
    }
}
