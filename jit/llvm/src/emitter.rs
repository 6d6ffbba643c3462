//! Blocks and entries. The loops over rows and lanes are unrolled, so that every place is a constant.

use std::mem::offset_of;

use inkwell::IntPredicate;
use inkwell::basic_block::BasicBlock;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::InstructionOpcode as Opcode;
use rustc_hash::FxHashMap;
use warpstep_ir::abi::{self, WARP_SIZE};
use warpstep_ir::step::{Area, Block, Exit, Inst, Op, Plan, Shortcut, Step, Var};
use warpstep_ir::{IntTest, Pure};

use crate::builder::{Build, Value};
use crate::heat::hot_blocks;
use crate::places::{COUNTS, Piece};
use crate::relay::Junction;

/// How much more often a branch avoids a cold block than not.
pub(crate) const RARELY: u32 = 2000;

/// What a variable was made from, where that allows better code for its users.
#[derive(Clone, Copy)]
enum Origin {
    LaneBit,
    Splat(Var),
    /// Each lane's own bit of this mask.
    OwnBitOf(Var),
    /// A checked pointer, from which each lane may read these bytes beyond its own step.
    Resolved {
        start: i32,
        end: i32,
        is_global: bool,
    },
    Other,
}

pub(crate) struct Emitter<'a, 'c> {
    pub b: Build<'a, 'c>,
    pub plan: &'a Plan,
    /// Lanes in a group: as many 32-bit values as the host's vectors hold, or a whole row.
    pub group: u32,
    pub context: Value<'c>,
    /// The running warp's.
    pub frame: Value<'c>,
    pub junction: Junction<'c>,
    pub variables: FxHashMap<Piece, Value<'c>>,
    /// The scratch pieces that the current row has written.
    pub row_results: Vec<Piece>,
    /// Whether the current block is worth long code.
    pub is_hot: bool,
    vars: Vec<Option<Value<'c>>>,
    origins: Vec<Origin>,
    /// The first lane of the current row, and that of the current group within it.
    pub row: u32,
    in_row: Option<u32>,
}

pub(crate) fn emit<'c>(context: &'c Context, module: &Module<'c>, plan: &Plan, width: u32) {
    let b = Build::new(context, module, width);
    let [context, frame, entry] = b.function.get_params()[..] else {
        unreachable!("it has three parameters")
    };
    let junction = Junction::new(&b);
    let (entries, labels): (Vec<_>, Vec<_>) = (
        plan.entries.iter().map(|_| b.block()).collect(),
        plan.blocks.iter().map(|_| b.block()).collect(),
    );
    let (variables, row_results, vars) = Default::default();
    let group = width.min(plan.geometry.row);
    let mut emitter = Emitter {
        b,
        plan,
        group,
        context,
        frame,
        junction,
        variables,
        row_results,
        is_hot: true,
        vars,
        origins: Vec::new(),
        row: 0,
        in_row: None,
    };
    COUNTS
        .into_iter()
        .for_each(|place| emitter.clear((place, 0)));
    emitter.b.set(junction.frame, frame);
    emitter.b.jump(junction.start);
    emitter.b.enter(junction.start);
    emitter.frame = emitter.b.get(frame.get_type(), junction.frame);
    emitter.b.switch(entry, &entries);
    for ((block, &label), is_hot) in plan.blocks.iter().zip(&labels).zip(hot_blocks(plan)) {
        emitter.is_hot = is_hot;
        emitter.b.enter(label);
        emitter.block(block, &labels);
    }
    emitter.finish();
    let mirrored = emitter.mirrored();
    for (&label, &entry) in plan.entries.iter().zip(&entries) {
        emitter.b.enter(entry);
        emitter.reload(mirrored.iter().copied());
        emitter.b.jump(labels[label]);
    }
}

impl<'c> Emitter<'_, 'c> {
    fn var(&self, var: Var) -> Value<'c> {
        self.vars[var as usize].expect("operands come first")
    }

    fn block(&mut self, block: &Block, labels: &[BasicBlock<'c>]) {
        self.vars = vec![None; block.vars as usize];
        self.origins = vec![Origin::Other; block.vars as usize];
        self.steps(&block.steps);
        match block.exit {
            Exit::Jump(label) => self.b.jump(labels[label]),
            Exit::Branch(condition, yes, no) => {
                let ways = [yes, no].map(|label| {
                    (
                        labels[label],
                        if self.plan.blocks[label].cold {
                            1
                        } else {
                            RARELY
                        },
                    )
                });
                self.b
                    .branch(self.b.test(IntPredicate::NE, self.var(condition), 0), ways);
            }
            Exit::Return(result) => {
                let operands = (result as usize)
                    .checked_sub(1)
                    .map(|pause| &self.plan.pause_operands[pause]);
                self.spill(operands.map_or(&[], Vec::as_slice));
                self.leave(result);
            }
        }
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Inst(inst) => self.inst(inst),
                Step::Rows(mask, steps) => self.each_row(self.var(*mask), |emitter, start, _| {
                    emitter.row = start;
                    emitter.steps(steps);
                    emitter.row = 0;
                }),
                // A whole row is so few vectors that a branch around some would cost more than it saves.
                Step::Lanes(_, insts) => {
                    for first in (0..self.plan.geometry.row).step_by(self.group as usize) {
                        self.in_row = Some(first);
                        insts.iter().for_each(|inst| self.inst(inst));
                    }
                    self.in_row = None;
                }
            }
        }
    }

    /// Emits code for each row that has a lane in the mask, given its first lane and its own bits of the mask.
    pub fn each_row(&mut self, mask: Value<'c>, mut emit: impl FnMut(&mut Self, u32, Value<'c>)) {
        let geometry = self.plan.geometry;
        for start in (0..geometry.rows).map(|row| row * geometry.row) {
            let active = self.b.resize(
                self.b.imm(Opcode::LShr, mask, start.into()),
                geometry.row,
                false,
            );
            if geometry.rows == 1 {
                return emit(self, start, active);
            }
            let (skipped, next) = (self.b.block(), self.b.block());
            self.b
                .require(self.b.test(IntPredicate::NE, active, 0), skipped, 4);
            self.row_results.clear();
            emit(self, start, active);
            self.b.jump(next);
            self.b.enter(skipped);
            std::mem::take(&mut self.row_results)
                .into_iter()
                .for_each(|piece| self.clear(piece));
            self.b.jump(next);
            self.b.enter(next);
        }
    }

    fn inst(&mut self, inst: &Inst) {
        let args: Vec<_> = inst.args.iter().map(|&arg| self.var(arg)).collect();
        let (b, lane) = (&self.b, self.row + self.in_row.unwrap_or(0));
        self.vars[inst.var as usize] = Some(match inst.op {
            Op::Const(bits) => b.spread(
                b.constant(inst.ty.bits(), bits),
                self.in_row.map(|_| self.group),
            ),
            Op::Pure(op) => self.pure(op, inst, &args),
            Op::Read(place) => {
                if place.area == Area::Context
                    && place.offset as usize == offset_of!(abi::Context, lane_bit)
                {
                    self.origins[inst.var as usize] = Origin::LaneBit;
                }
                self.read((place, lane))
            }
            Op::Write(place) => return self.write((place, lane), args[0]),
            Op::Load(load) => match self.in_row {
                Some(first) => {
                    let (readable, is_global) = match self.origins[inst.args[0] as usize] {
                        Origin::Resolved {
                            start,
                            end,
                            is_global,
                        } => (start..end, is_global),
                        _ => (0..0, false),
                    };
                    let lanes = first..first + self.group;
                    let values = b.load_field(load, &readable, inst.ty.bits(), args[0], lanes);
                    let is_one_vector = load.step == load.width as i32 && load.width >= 4;
                    if is_global && is_one_vector {
                        b.keep_unmasked(values)
                    } else {
                        values
                    }
                }
                None => b.load_lane(load, inst.ty.bits(), args[0], 0),
            },
            Op::Splat => {
                self.origins[inst.var as usize] = Origin::Splat(inst.args[0]);
                b.spread(args[0], Some(self.group))
            }
            Op::Collect => {
                let (bits, first) = (
                    b.cast(Opcode::BitCast, args[0], b.integer(self.group, None)),
                    lane - self.row,
                );
                let placed = b.imm(Opcode::Shl, b.resize(bits, 32, false), first.into());
                if first == 0 {
                    placed
                } else {
                    b.binary(Opcode::Or, placed, self.var(inst.var))
                }
            }
            Op::RowStart => b.constant(32, self.row.into()),
            Op::Context => b.cast(Opcode::PtrToInt, self.context, b.integer(64, None)),
            Op::Call(site) => return self.serve(site),
            Op::Resolve(site) => {
                let Some(Shortcut::Row { pattern, offsets }) =
                    &self.plan.calls[site as usize].shortcut
                else {
                    unreachable!("a site that resolves describes its row")
                };
                let start = pattern.lowest as i32;
                let end = start + pattern.span as i32;
                let is_global = !pattern.addressing.space.is_narrow();
                self.origins[inst.var as usize] = Origin::Resolved {
                    start,
                    end,
                    is_global,
                };
                self.resolve(site, pattern, offsets, &args)
            }
        });
    }

    /// How many lanes a warp has room for.
    pub fn warp_lanes(&self) -> u32 {
        self.plan.geometry.row * self.plan.geometry.rows
    }

    pub fn has_whole_warps(&self) -> bool {
        self.warp_lanes() == WARP_SIZE as u32
    }

    /// Sees through `(lane_bit & mask) == lane_bit`, which is how step code makes a predicate of a mask.
    fn pure(&mut self, op: Pure, inst: &Inst, args: &[Value<'c>]) -> Value<'c> {
        let origin = |index: usize| inst.args.get(index).map(|&arg| self.origins[arg as usize]);
        match (op, origin(0), origin(1)) {
            (Pure::And, Some(Origin::LaneBit), Some(Origin::Splat(mask))) => {
                self.origins[inst.var as usize] = Origin::OwnBitOf(mask);
            }
            (
                Pure::Compare(IntTest::Equal),
                Some(Origin::OwnBitOf(mask)),
                Some(Origin::LaneBit),
            ) if self.b.has_masks() => {
                let first = self.row + self.in_row.unwrap_or(0);
                let bits = self.b.imm(Opcode::LShr, self.var(mask), first.into());
                return self.b.predicate(self.b.resize(bits, self.group, false));
            }
            _ => {}
        }
        self.b.pure(op, inst.ty, args)
    }
}
