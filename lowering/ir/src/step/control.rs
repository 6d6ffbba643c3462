//! Joins blocks into one function: counting, masks, reconvergence and pauses.
//!
//! Lanes that cannot run yet wait in a mask that belongs to their block. Which masks can have lanes is known from
//! the frontiers, so finding the next block to run takes a few direct branches and no search.

use std::mem::offset_of;

use rustc_hash::FxHashSet;

use super::body::Body;
use super::frame::Frame;
use super::writer::Writer;
use super::{Area, Block, Code, Exit, Label, PausePoint, Place, Plan, RelayPlan, Var};
use crate::Level::Warp;
use crate::abi::{Context, FRAME_ALIGNMENT, POLL_COST};
use crate::passes::classify::Classified;
use crate::passes::coalesce::coalesce;
use crate::passes::liveness::Liveness;
use crate::service::Pause;
use crate::{BlockId, End, IntTest, Options, Pure, Sign, Ty};

/// Lays out a classified function. `relays` says whether its calls will be asked to run several warps.
pub(crate) fn assemble(
    mut function: Classified,
    liveness: &Liveness,
    options: Options,
    relays: bool,
) -> Code {
    let geometry = options.geometry;
    let frame = Frame::lay_out(&function, liveness, &waits_from(&function), geometry);
    let mut flow = Flow {
        blocks: Vec::new(),
        bodies: Vec::new(),
        tests: Vec::new(),
        finish: 0,
        frame: &frame,
    };
    for waiting in &frame.waiting {
        let test = waiting.map(|_| flow.add(Block::default()));
        let body = flow.add(Block::default());
        flow.tests.push(test);
        flow.bodies.push(body);
    }
    flow.finish = flow.add(Block {
        position: function.blocks.len() - 1,
        ..Block::default()
    });

    let (mut sites, mut pauses, mut entries, mut checks) =
        (Vec::new(), Vec::new(), vec![flow.bodies[0]], 0);
    for (id, block) in function.blocks.iter_mut().enumerate() {
        // Steering lanes takes only the first block of the frontier.
        let waiter = function.frontiers.first(function.frontiers.of(id));
        let first_added = flow.blocks.len();
        flow.write_test(id, waiter);
        coalesce(block, geometry, &mut checks);
        let mut body = Body::write(block, &frame, geometry, waiter.is_some(), &mut sites);
        count(&mut body, block.instructions);
        let mut pause_at =
            |flow: &mut Flow, pause: Pause, operands: Vec<Place>, next: BlockId, cold: bool| {
                pauses.push(PausePoint {
                    pause,
                    operands,
                    live: frame.places(
                        liveness.resumed_with[next]
                            .as_deref()
                            .expect("a pause leads here"),
                    ),
                    line: block.line,
                });
                entries.push(flow.resume(waiter, next));
                flow.add(Block {
                    exit: Exit::Return(pauses.len() as u32),
                    cold,
                    ..Block::default()
                })
            };
        let exit = match &block.end {
            End::Return => Exit::Jump(flow.next_waiting(waiter)),
            End::Jump(next) => Exit::Jump(flow.go(waiter, *next)),
            End::Branch(value, [yes, no]) => {
                let condition = body.fetch(*value, Warp);
                match block.diverges() {
                    false => Exit::Branch(condition, flow.go(waiter, *yes), flow.go(waiter, *no)),
                    true => flow.diverge(&mut body.writer, waiter, condition, [*yes, *no]),
                }
            }
            End::Pause {
                pause,
                operands,
                when,
                next,
            } => {
                let operands = operands
                    .iter()
                    .map(|&operand| body.pass(operand, true))
                    .collect();
                let paused = pause_at(&mut flow, pause.clone(), operands, *next, when.is_some());
                match when {
                    Some(when) => {
                        Exit::Branch(body.fetch(*when, Warp), paused, flow.go(waiter, *next))
                    }
                    None => Exit::Jump(paused),
                }
            }
            &End::Repeat { header, polls } => {
                let paused = pause_at(&mut flow, Pause::Yield { polls }, Vec::new(), header, true);
                Exit::Branch(
                    burn_fuel(&mut body.writer, polls),
                    paused,
                    flow.bodies[header],
                )
            }
        };
        body.set_scalars();
        flow.blocks[flow.bodies[id]] = Block {
            counts: block.instructions > 0,
            ..body.writer.finish(exit)
        };
        for label in (first_added..flow.blocks.len())
            .chain([flow.bodies[id]])
            .chain(flow.tests[id])
        {
            (flow.blocks[label].position, flow.blocks[label].line) = (id, block.line);
        }
        block.graph = crate::Graph::default();
    }
    let calls = sites
        .iter()
        .enumerate()
        .map(|(number, site)| site.outline(number, options.variant))
        .collect();
    let pause_operands = pauses.iter().map(|point| point.operands.clone()).collect();
    let relay = relays.then(|| {
        let barriers: Vec<_> = pauses
            .iter()
            .map(|point| point.pause.is_block_barrier())
            .collect();
        let frame_stride = match barriers.contains(&true) {
            true => frame.bytes.next_multiple_of(FRAME_ALIGNMENT),
            false => 0,
        };
        RelayPlan {
            barriers,
            frame_stride,
        }
    });
    let plan = Plan {
        geometry,
        blocks: flow.blocks,
        entries,
        calls,
        pause_operands,
        relay,
    };
    Code {
        plan,
        sites,
        pauses,
        frame_bytes: frame.bytes,
        masks: frame.masks,
    }
}

/// For each block at which lanes can wait, the first block that can run meanwhile.
fn waits_from(function: &Classified) -> Vec<Option<BlockId>> {
    let mut first = vec![None; function.blocks.len()];
    let frontiers = &function.frontiers;
    let mut seen = FxHashSet::default();
    for (id, block) in function.blocks.iter().enumerate() {
        let later = block
            .end
            .targets()
            .iter()
            .copied()
            .max()
            .filter(|_| block.diverges());
        let earliest = frontiers
            .first(frontiers.of(id))
            .into_iter()
            .chain(later)
            .min();
        // Lanes wait at a target unless it comes before all others that have lanes.
        for &target in block.end.targets() {
            if earliest.is_some_and(|earliest| target >= earliest) {
                first[target].get_or_insert(id);
            }
        }
        let mut frontier = frontiers.of(id);
        while let Some((waiter, rest)) = frontiers
            .split_first(frontier)
            .filter(|_| seen.insert(frontier))
        {
            first[waiter].get_or_insert(id);
            frontier = rest;
        }
    }
    first
}

/// Adds a block's instructions to the counts for warps and for threads.
fn count(body: &mut Body, instructions: u32) {
    if instructions == 0 {
        return;
    }
    let counter = |offset| Place::scalar(Area::Context, offset, Ty::B64);
    let mask = body.mask();
    let writer = &mut body.writer;
    let each = writer.constant(Warp, Ty::B64, instructions.into());
    writer.update(
        Warp,
        counter(offset_of!(Context, warp_instructions)),
        Pure::Add,
        each,
    );
    let lanes = writer.op(Warp, Pure::Popcount, &[mask]);
    let all = writer.imm(Warp, Pure::Mul, lanes, instructions);
    let all = writer.push(
        Warp,
        super::Op::Pure(Pure::Extend(Sign::Unsigned)),
        Ty::B64,
        &[all],
    );
    writer.update(
        Warp,
        counter(offset_of!(Context, thread_instructions)),
        Pure::Add,
        all,
    );
}

/// Gives whether the fuel has run out.
fn burn_fuel(writer: &mut Writer, polls: bool) -> Var {
    let cost = writer.constant(Warp, Ty::B32, if polls { POLL_COST.into() } else { 1 });
    let left = writer.update(
        Warp,
        Place::scalar(Area::Context, offset_of!(Context, fuel), Ty::B32),
        Pure::Sub,
        cost,
    );
    let zero = writer.constant(Warp, Ty::B32, 0);
    writer.push(
        Warp,
        super::Op::Pure(Pure::Compare(IntTest::Less(Sign::Signed))),
        Ty::Pred,
        &[left, zero],
    )
}

/// The blocks of step code so far, and the ways between them. A `waiter` is the first block of a frontier.
struct Flow<'a> {
    blocks: Vec<Block>,
    /// By block of the function: its code, for lanes that are in the running mask.
    bodies: Vec<Label>,
    /// By block of the function: the code that runs it if lanes wait there, and else moves on.
    tests: Vec<Option<Label>>,
    finish: Label,
    frame: &'a Frame,
}

impl Flow<'_> {
    fn add(&mut self, block: Block) -> Label {
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    fn waiting(&self, block: BlockId) -> Place {
        self.frame.waiting[block].expect("a block in a frontier has a mask")
    }

    /// Where to go when no lane is running.
    fn next_waiting(&self, waiter: Option<BlockId>) -> Label {
        waiter.map_or(self.finish, |block| {
            self.tests[block].expect("a block in a frontier has a test")
        })
    }

    fn write_test(&mut self, block: BlockId, waiter: Option<BlockId>) {
        let Some(test) = self.tests[block] else {
            return;
        };
        let mut writer = Writer::default();
        let (lanes, none) = (
            writer.read(Warp, self.waiting(block)),
            writer.constant(Warp, Ty::B32, 0),
        );
        writer.write(Warp, self.waiting(block), none);
        writer.write(Warp, Frame::mask(), lanes);
        self.blocks[test] = writer.finish(Exit::Branch(
            lanes,
            self.bodies[block],
            self.next_waiting(waiter),
        ));
    }

    /// Where to go for all running lanes to move to `target`.
    fn go(&mut self, waiter: Option<BlockId>, target: BlockId) -> Label {
        if waiter.is_none_or(|next| target < next) {
            return self.bodies[target];
        }
        let mut writer = Writer::default();
        let lanes = writer.read(Warp, Frame::mask());
        writer.update(Warp, self.waiting(target), Pure::Or, lanes);
        self.add(writer.finish(Exit::Jump(self.next_waiting(waiter))))
    }

    /// Like [`Self::go`], after a pause in which the executor may have taken the running lanes away.
    fn resume(&mut self, waiter: Option<BlockId>, target: BlockId) -> Label {
        let onward = self.go(waiter, target);
        if waiter.is_none() {
            return onward;
        }
        let mut writer = Writer::default();
        let lanes = writer.read(Warp, Frame::mask());
        self.add(writer.finish(Exit::Branch(lanes, onward, self.next_waiting(waiter))))
    }

    /// Sends the lanes in `votes` to the first target, and the other running lanes to the second.
    fn diverge(
        &mut self,
        writer: &mut Writer,
        waiter: Option<BlockId>,
        votes: Var,
        targets: [BlockId; 2],
    ) -> Exit {
        let mask = writer.read(Warp, Frame::mask());
        let yes = writer.op(Warp, Pure::And, &[mask, votes]);
        let mut ways = [
            (targets[0], yes),
            (targets[1], writer.op(Warp, Pure::Xor, &[mask, yes])),
        ];
        ways.sort_unstable();
        let [(early, early_lanes), (late, late_lanes)] = ways;
        writer.update(Warp, self.waiting(late), Pure::Or, late_lanes);
        let waiter = waiter.map_or(late, |waiter| waiter.min(late));
        if early < waiter {
            writer.write(Warp, Frame::mask(), early_lanes);
            return Exit::Branch(
                early_lanes,
                self.bodies[early],
                self.next_waiting(Some(waiter)),
            );
        }
        writer.update(Warp, self.waiting(early), Pure::Or, early_lanes);
        Exit::Jump(self.next_waiting(Some(waiter)))
    }
}
