//! Joins `wgmma` instructions that add to the same registers into a *run*, which is computed at the last of them.
//!
//! The sums then move between the frame and the host's registers once for several instructions, and the step function
//! handles their many values once. No correct program can tell, since it must wait before it reads the sums or
//! overwrites the operands' memory, and a wait ends a run.

use std::mem::discriminant;

use rustc_hash::FxHashSet;
use warpstep_frontend::{Instruction, Operand, RegisterId};
use warpstep_ir::{Reg, Ty, Value};
use warpstep_numerics::group::GroupProduct;
use warpstep_numerics::whole::WarpRoutine;

use super::READS_SHARED;
use crate::usage::visit_registers;
use crate::{Built, Translator, meaning};

/// The most instructions from one member of a run to the next.
const FURTHEST_NEIGHBOUR: u32 = 100;

/// The instruction being translated, as the pattern for the other members of its run.
struct Member<'a> {
    instruction: &'a Instruction,
    /// The position of the operand that says whether it adds to the sums. Its options follow.
    scale: usize,
    sums: FxHashSet<RegisterId>,
}

impl Member<'_> {
    /// Whether another instruction differs only in where A and B are, and in whether it adds to the sums.
    fn is_like(&self, other: &Instruction) -> bool {
        let own = self.instruction;
        let options = self.scale + 1..;
        (other.opcode, &other.modifiers, &other.types) == (own.opcode, &own.modifiers, &own.types)
            && other.guard.is_none()
            && own.guard.is_none()
            && other.operands[0] == own.operands[0]
            && discriminant(&other.operands[1]) == discriminant(&own.operands[1])
            && other.operands.get(options.clone()) == own.operands.get(options)
    }

    /// Whether the product can be put off until after an instruction that is not like it.
    fn can_pass(&self, other: &Instruction) -> bool {
        let is_harmless = match other.opcode {
            "wgmma" => other
                .modifiers
                .iter()
                .any(|&name| matches!(name, "mma_async" | "fence")),
            _ => meaning(other).is_some_and(|(_, pure)| pure),
        };
        let mut touches_sums = false;
        visit_registers(other, |register, _| {
            touches_sums |= self.sums.contains(&register)
        });
        is_harmless && !touches_sums
    }
}

impl Translator<'_> {
    /// Adds the current instruction's product to `sums`, now or with the next member of its run. `operands` are those
    /// of [`GroupProduct::operand_count`].
    pub(super) fn add_in_run(
        &mut self,
        group: GroupProduct,
        sums: &Operand,
        scale: usize,
        operands: Vec<Value>,
    ) -> Built {
        for (position, operand) in operands.into_iter().enumerate() {
            let kept = self.kept_operand(self.index, position);
            self.set(kept, operand);
        }
        for members in self.run_that_ends_here(scale).chunks(group.longest_run()) {
            self.cut_if_long();
            self.add_products(group, sums, members)?;
        }
        Ok(())
    }

    /// The register that keeps an operand of a member until its run ends.
    fn kept_operand(&mut self, member: u32, position: usize) -> Reg {
        // Role 0 is taken, by the upper halves of wide registers.
        self.companion(member, 1 + position as u8, Ty::B32)
    }

    /// The indices of the members, in order. There are none if the run goes on.
    fn run_that_ends_here(&self, scale: usize) -> Vec<u32> {
        let body = self.ptx.body.as_deref().unwrap_or_default();
        let mut member = Member {
            instruction: &body[self.index as usize],
            scale,
            sums: FxHashSet::default(),
        };
        visit_registers(member.instruction, |register, is_written| {
            if is_written {
                member.sums.insert(register);
            }
        });
        let neighbour = |mut index: u32, direction: i32| {
            for _ in 0..FURTHEST_NEIGHBOUR {
                let next = index.checked_add_signed(direction)?;
                let other = body.get(next as usize)?;
                // A branch may lead to the later of the two.
                if self.labels.contains_key(&next.max(index)) {
                    return None;
                }
                if member.is_like(other) {
                    return Some(next);
                }
                if !member.can_pass(other) {
                    return None;
                }
                index = next;
            }
            None
        };
        if neighbour(self.index, 1).is_some() {
            return Vec::new();
        }
        let mut members: Vec<u32> =
            std::iter::successors(Some(self.index), |&index| neighbour(index, -1)).collect();
        members.reverse();
        members
    }

    fn add_products(&mut self, group: GroupProduct, sums: &Operand, members: &[u32]) -> Built {
        let mut inputs = Vec::new();
        for &member in members {
            for position in 0..group.operand_count() {
                let kept = self.kept_operand(member, position);
                inputs.push(self.get(kept));
            }
        }
        let count = group.product.sum_words(group.product.d);
        let mut old_sums = self.fragment(sums, count)?;
        // Sums that are certain to be discarded need not be live.
        let mut adds = inputs.iter().step_by(group.operand_count());
        if adds.any(|&adds| self.g.as_constant(adds) == Some(0)) {
            old_sums.fill(self.g.word(0));
        }
        inputs.extend(old_sums);
        let routine = WarpRoutine::in_place(count, READS_SHARED, move |warp| group.run(warp));
        let results = self.on_warp(routine.accumulating(), &inputs);
        self.write_fragment(sums, &results)
    }
}
