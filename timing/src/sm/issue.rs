//! The issue stage: what a micro-operation does when its warp is chosen, and what the warp waits for next.

use warpstep_machine_code::Class;
use warpstep_plugin::Issue;

use super::accounts::Accounts;
use super::crossbar_port::Uplink;
use super::load_store::Issued;
use super::scoreboard::Readiness;
use super::sub_core::Wait;
use super::warp::{Target, Warp};
use super::{Context, Sm, Wakeup};
use crate::Cycle;
use crate::counters::{Profile, Stall};
use crate::event::{Event, Origin};
use crate::hooks::{self, Hook};
use crate::index::WarpSlot;
use crate::program::{Op, Program, WHOLE_SHARE};

impl Sm {
    /// Issues the next micro-operation of the warp that a sub-core has chosen.
    #[inline(always)]
    pub(super) fn issue(&mut self, slot: WarpSlot, context: &mut Context) {
        let now = self.now;
        let warp = &mut self.warps[slot.index()];
        let launch = warp.launch;
        let program = &*context.grids[launch.index()].program;
        let op = &program.ops[warp.op as usize];
        let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];

        let conflicts = sub_core.read_operands(now, warp.position.into(), op);
        if self.slots.has_details {
            self.accounts.of(launch).register_conflicts += u64::from(conflicts);
            let pipe_free = sub_core.available(op.pipe, self.load_store.gates);
            let profile = context.profiles[launch.index()].get_mut(warp.op as usize);
            count_issue(now, warp, op, pipe_free, profile, &mut self.accounts);
            if !self.accounts.log.wanted.is_empty() || self.accounts.hooks.has(Hook::Issued) {
                tell_of_issue(now, warp, program, pipe_free, &mut self.accounts);
            }
        }
        sub_core.issue(
            now,
            warp.position.into(),
            op.pipe,
            op.interval,
            &mut self.slots,
        );
        warp.op += 1;
        warp.stalled_since = now + 1;
        warp.earliest = now + op.hold;
        warp.hold_stall = op.hold_stall;
        warp.expect_result(op, now + op.latency);
        warp.expect_reads(op, now + context.gpu.core.read_latency);
        if op.has_effect {
            self.take_effect(slot, op, context);
        }
        self.prepare(slot, program, Readiness::default(), context);
    }

    /// Does what a micro-operation does beyond setting its target.
    #[inline(never)]
    fn take_effect(&mut self, slot: WarpSlot, op: &Op, context: &mut Context) {
        let now = self.now;
        if self.warps[slot.index()].is_sampled {
            self.choose_line(slot, op, context);
        }
        let warp = &mut self.warps[slot.index()];
        if op.invalidates_l1 {
            self.load_store.data.invalidate_global_lines();
        }
        match op.class {
            Class::Converge => {}
            Class::Fence => {
                // A fence's own round trip overlaps those of the accesses that it has waited for.
                let reached = warp.fence_reached.take().unwrap_or(now);
                warp.earliest = (reached + op.hold).max(now + 1);
            }
            Class::Barrier => {
                // The SM counts one arrival at a time.
                let counted = self.barrier_free.max(now);
                warp.earliest = counted + op.hold;
                self.barrier_free = counted + context.gpu.core.barrier_interval;
            }
            Class::CommitCopies => self.commit_group(slot, op.queue),
            Class::Wgmma => {
                self.start_product(context.gpu, slot, op);
                if op.closes_group {
                    self.commit_group(slot, op.queue);
                }
            }
            Class::BulkCopy => self.give_commands(context.gpu, slot, op),
            _ => {
                let mut uplink = Uplink {
                    port: &mut self.port,
                    accounts: &mut self.accounts,
                    mail: context.mail,
                };
                let Issued { ready, passes } =
                    self.load_store
                        .issue(context.gpu, now, slot, warp, op, &mut uplink);
                match ready {
                    Some(at) => warp.expect_result(op, at),
                    None => warp.expect_load(warp.target(op)),
                }
                // An access reads its registers when its turn in the load/store unit comes.
                warp.expect_reads(
                    op,
                    self.load_store.last_pass() + context.gpu.core.read_latency,
                );
                let sub_core = usize::from(warp.sub_core);
                self.sub_cores[sub_core]
                    .occupy(op.pipe, now + passes * context.gpu.core.pass_interval);
                self.first_sub_core = sub_core + 1;
                if !self.load_store.peer_accesses.is_empty() {
                    self.send_peer_accesses(slot);
                }
                if op.signals {
                    self.give_commands(context.gpu, slot, op);
                }
            }
        }
    }

    /// Finds a warp's next micro-operation, and tells its sub-core what that waits for, which is at least `floor`.
    #[inline(always)]
    pub(super) fn prepare(
        &mut self,
        slot: WarpSlot,
        program: &Program,
        floor: Readiness,
        context: &mut Context,
    ) {
        let warp = &mut self.warps[slot.index()];
        if !warp.has_op(program, &context.gpu.core) {
            return self.at_trace_end.push_back(slot);
        }
        let op = &program.ops[warp.op as usize];
        let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];
        let position = usize::from(warp.position);

        if !program.always_hits
            && let group = program.fetch_group(warp.op)
            && std::mem::replace(&mut warp.fetched, group) != group
        {
            let origin = Origin {
                instruction: op.instruction,
                ..warp.origin
            };
            let mut uplink = Uplink {
                port: &mut self.port,
                accounts: &mut self.accounts,
                mail: context.mail,
            };
            let fetched = self
                .fetch
                .fetch(self.now, slot, origin, program, group, &mut uplink);
            let Some(fetched) = fetched else {
                return sub_core.wait(position, Wait::Fetch);
            };
            if fetched > self.now {
                warp.hold(fetched + 1, Stall::NoInstruction);
            }
        }

        let Some(operands) = warp.readiness(op) else {
            if op.class == Class::Fence {
                warp.fence_reached.get_or_insert(warp.earliest);
            }
            return sub_core.wait(position, Wait::Memory);
        };
        warp.operands = operands.max(floor);
        sub_core.schedule(
            self.now,
            position,
            op.pipe,
            warp.operands.cycle().max(warp.earliest),
        );
    }

    /// Tells a warp what a reply means for it.
    #[inline]
    pub(super) fn wake(&mut self, slot: WarpSlot, wakeup: Wakeup, context: &mut Context) {
        let now = self.now;
        let warp = &mut self.warps[slot.index()];
        match wakeup {
            Wakeup::Loaded(load) => {
                self.accounts
                    .of(warp.origin.launch)
                    .latencies
                    .load
                    .note(load.ready - load.issued);
                warp.complete_load(load.target, Readiness::new(load.ready, load.stall));
                let reason = if warp.fence_reached.is_some() {
                    Stall::Membar
                } else {
                    load.stall
                };
                if matches!(load.target, Target::Group(_)) {
                    self.retire_groups(slot);
                }
                self.resume(slot, Wait::Memory, Readiness::new(now, reason), context);
            }
            Wakeup::Stored(complete) => {
                warp.stores_complete = warp.stores_complete.max(complete);
                warp.stores -= 1;
                if warp.stores == 0 && warp.fence_reached.is_some() {
                    self.resume(
                        slot,
                        Wait::Memory,
                        Readiness::new(now, Stall::Membar),
                        context,
                    );
                }
            }
            Wakeup::Fetched(at) => {
                warp.hold(at, Stall::NoInstruction);
                self.resume(slot, Wait::Fetch, Readiness::default(), context);
            }
            Wakeup::FetchAgain => {
                warp.fetched = Warp::NOTHING_FETCHED;
                warp.hold(now, Stall::NoInstruction);
                self.resume(slot, Wait::Fetch, Readiness::default(), context);
            }
        }
    }

    /// Lets a warp go on, no sooner than `floor`, if this is what it waits for.
    pub(super) fn resume(
        &mut self,
        slot: WarpSlot,
        reason: Wait,
        floor: Readiness,
        context: &mut Context,
    ) {
        let warp = &self.warps[slot.index()];
        let sub_core = &mut self.sub_cores[usize::from(warp.sub_core)];
        if sub_core.is_waiting(warp.position.into(), reason) {
            sub_core.count(self.now, &mut self.slots);
            sub_core.stop_waiting(warp.position.into(), reason);
            let program = &*context.grids[warp.origin.launch.index()].program;
            self.prepare(slot, program, floor, context);
        }
    }
}

/// Counts a warp's issue, and what it has waited for.
#[inline(always)]
fn count_issue(
    now: Cycle,
    warp: &Warp,
    op: &Op,
    pipe_free: Cycle,
    profile: Option<&mut Profile>,
    accounts: &mut Accounts,
) {
    let stalls = stalls_before(now, warp, op, pipe_free);
    let counters = accounts.of(warp.launch);
    for (reason, cycles) in stalls {
        counters.stalls[reason] += cycles;
    }
    counters.stalls[Stall::Selected] += 1;
    counters.mix[op.class] += 1;
    if let Some(profile) = profile {
        profile.issued += 1;
        for (reason, cycles) in stalls {
            profile.stalls[reason] += cycles;
        }
    }
}

/// Tells observers and mechanisms of a warp's issue.
#[cold]
fn tell_of_issue(
    now: Cycle,
    warp: &Warp,
    program: &Program,
    pipe_free: Cycle,
    accounts: &mut Accounts,
) {
    let op = &program.ops[warp.op as usize];
    let origin = Origin {
        instruction: op.instruction,
        ..warp.origin
    };
    let stalls = stalls_before(now, warp, op, pipe_free);
    let stalls = stalls.into_iter().filter(|&(_, cycles)| cycles > 0);
    for (reason, cycles) in stalls.clone() {
        accounts
            .log
            .emit(now, origin, Event::Stall { reason, cycles });
    }
    let longest = stalls.max_by_key(|&(_, cycles)| cycles);
    let reason = longest.map_or(Stall::Selected, |(reason, _)| reason);
    let stalled = now - warp.stalled_since;
    let event = Event::Issue {
        class: op.class,
        op: warp.op,
        lanes: warp.lanes,
        stalled,
        reason,
    };
    accounts.log.emit(now, origin, event);
    if accounts.hooks.has(Hook::Issued) {
        let issue = Issue {
            class: program.class_name(warp.op).into(),
            lanes: warp.lanes,
            stalled,
            reason: <&str>::from(reason).into(),
        };
        accounts.hooks.issued(hooks::at(now, origin), &issue);
    }
}

/// Divides the cycles since a warp's previous issue among the things that it has waited for, in the order in which it
/// needs them.
#[inline(always)]
fn stalls_before(now: Cycle, warp: &Warp, op: &Op, pipe_free: Cycle) -> [(Stall, u64); 4] {
    let unheld = warp.earliest.max(warp.stalled_since);
    let has_operands = warp.operands.cycle().max(unheld);
    let has_pipe = pipe_free.max(has_operands);
    debug_assert!(
        has_pipe <= now,
        "a warp issues only once it has all that it needs"
    );
    // While it waited for its pipe, that took another warp's micro-operation once in each interval.
    let for_pipe = has_pipe.0 - has_operands.0;
    let passed_over = for_pipe * u64::from(op.issuing_share) / u64::from(WHOLE_SHARE);
    [
        (warp.hold_stall, unheld.0 - warp.stalled_since.0),
        (warp.operands.reason(), has_operands.0 - unheld.0),
        (op.pipe_stall, for_pipe - passed_over),
        (Stall::NotSelected, passed_over + (now.0 - has_pipe.0)),
    ]
}
