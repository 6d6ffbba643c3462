//! What each task does in a functional run, and what is known of it beforehand.

use std::sync::Arc;
use std::time::Duration;

use super::state::Nature;
use crate::launch::Source;
use crate::nested;
use crate::queue::job::{Job, Task};
use crate::{Context, Graph, KernelLaunch, Work};

/// Work that is expected to take less than this runs before its call returns, if nothing is before it.
const QUICK: Duration = Duration::from_millis(1);
/// About as many bytes as a copy moves in that time.
const QUICK_BYTES: u64 = 4 << 20;

/// What a launch calls when it seems to be waiting for something outside it.
pub(super) type OnStall = Arc<dyn Fn() + Send + Sync>;

/// `None` if the task needs no turn at all.
pub(super) fn nature_of(task: &Task) -> Option<Nature> {
    Some(match task {
        Task::Launch(launch) => match launch.checked.expected_time() {
            None => Nature::Polling,
            Some(time) if time < QUICK => Nature::Quick,
            Some(_) => Nature::Long,
        },
        Task::Transfer(transfer) if transfer.bytes() >= QUICK_BYTES && !transfer.holds_host() => {
            Nature::Long
        }
        Task::Branch(_) => Nature::Polling,
        Task::Call(_) => Nature::Call,
        Task::Wait(ticket) => Nature::After(*ticket),
        Task::Word(operation) if operation.test.is_some() => Nature::When(*operation),
        Task::BeginGraph(conditions) if conditions.is_empty() => return None,
        Task::Nothing => return None,
        _ => Nature::Quick,
    })
}

/// Does a job. `on_stall` is given if its nature is [`Nature::Polling`].
pub(super) fn perform(job: Job, on_stall: Option<OnStall>) {
    let runner = Runner {
        context: &job.context,
        source: Source::host(job.lane.stream, job.annotations),
        on_stall,
    };
    match job.task {
        Task::Launch(launch) => {
            launch.checked.note_dequeued();
            runner.launch(launch);
        }
        Task::Transfer(transfer) => runner.run(Work::Transfer(transfer)),
        Task::Branch(branch) => runner.run(Work::Branch(branch)),
        Task::Call(call) => (call.function)(job.context.status()),
        Task::Timestamp(time) => _ = time.set(job.context.device().host_time()),
        Task::Word(operation) if operation.test.is_none() => {
            // SAFETY: it has been checked. The arena stays mapped, and registered memory outlasts the work that names it.
            unsafe { operation.apply() };
        }
        Task::BeginGraph(conditions) => conditions.iter().for_each(|it| it.reset()),
        Task::Refuse(refusals) => {
            for refusal in refusals {
                refusal.record_next(job.context.device(), &runner.source);
            }
        }
        // These have done their part by waiting, or do it by being dropped.
        Task::Word(_) | Task::Wait(_) | Task::Free(_) | Task::EndGraph(_) => {}
        Task::Mark | Task::Migrate(..) | Task::Nothing => {}
    }
}

/// Runs the GPU's own work for one job. After a fault, that is dropped.
struct Runner<'a> {
    context: &'a Context,
    source: Source,
    on_stall: Option<OnStall>,
}

impl Runner<'_> {
    fn launch(&self, launch: KernelLaunch) {
        let context = &launch.context;
        let system = match &self.on_stall {
            Some(on_stall) => context.system_reporting_stalls(on_stall.clone()),
            None => context.system(),
        };
        nested::run_functionally(context, *launch.checked, self.source.clone(), system);
    }

    fn run(&self, work: Work) {
        match work {
            Work::Launch(launch) => self.launch(launch),
            Work::Graph(graph) => self.run_graph(&graph),
            _ if !self.context.is_running() => {}
            Work::Transfer(transfer) => self.context.device().run_transfer(&transfer),
            Work::Branch(branch) => {
                while let Some(body) = branch.chosen_body() {
                    self.run_graph(body);
                    if !branch.repeats() || !self.context.is_running() {
                        break;
                    }
                }
            }
            // A branch's bodies were checked to hold nothing else.
            _ => {}
        }
    }

    fn run_graph(&self, graph: &Graph) {
        graph.conditions().iter().for_each(|it| it.reset());
        for step in graph.steps().unwrap_or_default() {
            self.run(step.work);
        }
    }
}
