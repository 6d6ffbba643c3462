//! Runs launches functionally, one after another, each with all that follows from it.

use std::sync::Arc;

use warpstep_executor::{Fault, System};

use super::grid::{Grid, Nesting};
use super::request::{Action, Request};
use crate::Context;
use crate::abi::Code;
use crate::focus::Mode;
use crate::launch::{CheckedLaunch, Finished, Source};

/// Runs a launch from the host and its descendants, and records them. What goes wrong stays in the context.
pub(crate) fn run_functionally(
    context: &Arc<Context>,
    mut launch: CheckedLaunch,
    source: Source,
    system: Arc<dyn System>,
) {
    let device = context.device();
    if let Err(refusal) = launch.admit(context) {
        return refusal.record_next(device, &source);
    }
    let mut runner = Runner {
        context,
        record: &mut |finished| finished.record(device),
        left: Vec::new(),
    };
    let fault = runner
        .launch(launch, source, 1, system.clone())
        .or_else(|| runner.run_rest(&system));
    if let Some(fault) = fault {
        runner.refuse_rest(&fault);
        context.take_fault(fault);
    }
}

/// Does a waiting grid's requests, up to the first fault. Gives the launches, which are not recorded yet.
pub(super) fn run_awaited(
    context: &Arc<Context>,
    requests: Vec<Request>,
    source: Source,
    system: &Arc<dyn System>,
) -> (Vec<Finished>, Option<Fault>) {
    let mut launches = Vec::new();
    let mut runner = Runner {
        context,
        record: &mut |finished| launches.push(finished),
        left: Vec::new(),
    };
    runner.push(requests, source);
    let fault = runner.run_rest(system);
    if let Some(fault) = &fault {
        runner.refuse_rest(fault);
    }
    (launches, fault)
}

struct Runner<'a> {
    context: &'a Arc<Context>,
    record: &'a mut dyn FnMut(Finished),
    /// What is still to be done, the next last.
    left: Vec<(Request, Source)>,
}

impl Runner<'_> {
    fn push(&mut self, requests: Vec<Request>, source: Source) {
        let sourced = requests
            .into_iter()
            .map(|request| (request, source.clone()));
        self.left.extend(sourced.rev());
    }

    /// Runs one grid, and leaves its requests to be done next.
    fn launch(
        &mut self,
        launch: CheckedLaunch,
        source: Source,
        depth: u64,
        system: Arc<dyn System>,
    ) -> Option<Fault> {
        let device = self.context.device();
        let identity = source.numbered(device);
        let source_of_children = identity.as_parent();
        let nesting = Nesting {
            identity: identity.clone(),
            depth,
            overlaps_children: false,
        };
        let (system, grid) = Grid::for_launch(&launch, self.context, nesting, system);
        let finished = device.memory.with_map(device.ordinal(), |memory| {
            let (launch, started) =
                launch.start(device, identity, Mode::Functional, memory, system);
            started.finish(self.context, device.executor.run(launch))
        });
        let fault = finished.fault().cloned();
        (self.record)(finished);
        let Some(grid) = grid else {
            return fault;
        };
        let remains = grid.end();
        remains.awaited.into_iter().for_each(&mut *self.record);
        self.push(remains.tails, source_of_children.clone());
        self.push(remains.requests, source_of_children);
        remains.fault.or(fault)
    }

    fn run_rest(&mut self, system: &Arc<dyn System>) -> Option<Fault> {
        let device = self.context.device();
        while let Some((request, source)) = self.left.pop() {
            match request.action {
                Action::Launch(launch) => {
                    let fault = self.launch(*launch, source, request.depth, system.clone());
                    if fault.is_some() {
                        return fault;
                    }
                }
                Action::Transfer(transfer) => device.run_transfer(&transfer),
                Action::Refused(refusal) => refusal.record_next(device, &source),
                Action::Record(_) | Action::Wait(_) => {}
            }
        }
        None
    }

    /// Records the launches that a fault keeps from running.
    fn refuse_rest(&mut self, fault: &Fault) {
        let error = Code::of_fault(&fault.kind);
        while let Some((request, source)) = self.left.pop() {
            if let Some(refusal) = request.action.into_refusal(error) {
                refusal.record_next(self.context.device(), &source);
            }
        }
    }
}
