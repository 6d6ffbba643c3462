//! Joins neighbouring `mma` instructions that do not depend on each other into a *run*, which is computed at the first.
//!
//! A warp's tile of sums takes many such instructions, in which each A and each B occurs several times.

use rustc_hash::FxHashSet;
use warpstep_frontend::{Instruction, Operand};
use warpstep_numerics::matrix::Product;
use warpstep_numerics::mma_run::MmaRun;
use warpstep_numerics::whole::WarpRoutine;

use super::PURE;
use crate::usage::visit_registers;
use crate::{Built, Translator};

/// The most instructions in a run.
const LONGEST_RUN: usize = 64;
/// Packing an A pays if it is used at least this often.
const LEAST_USES_OF_A: usize = 3;

/// The instructions of a run, and their different A and B.
#[derive(Default)]
struct Run<'a> {
    members: Vec<Member<'a>>,
    every_a: Vec<&'a Operand>,
    every_b: Vec<&'a Operand>,
}

struct Member<'a> {
    instruction: &'a Instruction,
    /// The numbers of its A and its B in the run.
    a: usize,
    b: usize,
}

/// The position that an operand has in a list, or would get at its end.
fn number_in(list: &[&Operand], operand: &Operand) -> usize {
    let known = list.iter().position(|&other| other == operand);
    known.unwrap_or(list.len())
}

/// Whether two instructions differ only in their operands, and all lanes execute both.
fn are_alike(first: &Instruction, other: &Instruction) -> bool {
    (other.opcode, &other.modifiers, &other.types) == (first.opcode, &first.modifiers, &first.types)
        && first.guard.is_none()
        && other.guard.is_none()
}

impl<'a> Translator<'a> {
    /// Translates the current `mma`, which has only the operands D, A, B and C, as part of a run. Tells whether it is
    /// in one.
    pub(super) fn multiply_in_run(&mut self, product: Product) -> Built<bool> {
        if self.index < self.end_of_mma_run {
            return Ok(true);
        }
        // Traced code may have to report each instruction's results as they come.
        if self.variant.is_traced() || !MmaRun::takes(&product) {
            return Ok(false);
        }
        let run = self.run_that_starts_here(&product);
        if run.members.is_empty() || run.members.len() < LEAST_USES_OF_A * run.every_a.len() {
            return Ok(false);
        }
        self.end_of_mma_run = self.index + run.members.len() as u32;
        self.multiply_all(product, run)?;
        Ok(true)
    }

    fn run_that_starts_here(&self, product: &Product) -> Run<'a> {
        let body = self.ptx.body.as_deref().unwrap_or_default();
        let following = &body[self.index as usize..];
        let [most_a, most_b] = MmaRun::limits(product);
        let mut run = Run::default();
        let mut written = FxHashSet::default();
        for (index, instruction) in (self.index..).zip(following).take(LONGEST_RUN) {
            let is_branch_target = index > self.index && self.labels.contains_key(&index);
            if is_branch_target || !are_alike(&following[0], instruction) {
                break;
            }
            let mut is_dependent = false;
            visit_registers(instruction, |register, _| {
                is_dependent |= written.contains(&register)
            });
            let a = number_in(&run.every_a, &instruction.operands[1]);
            let b = number_in(&run.every_b, &instruction.operands[2]);
            if is_dependent || a == most_a || b == most_b {
                break;
            }
            if a == run.every_a.len() {
                run.every_a.push(&instruction.operands[1]);
            }
            if b == run.every_b.len() {
                run.every_b.push(&instruction.operands[2]);
            }
            visit_registers(instruction, |register, is_written| {
                written.extend(is_written.then_some(register));
            });
            run.members.push(Member { instruction, a, b });
        }
        run
    }

    fn multiply_all(&mut self, product: Product, mut run: Run) -> Built {
        let [a_words, b_words] = product.words();
        let mut inputs = Vec::new();
        for a in &run.every_a {
            inputs.extend(self.fragment(a, a_words)?);
        }
        for b in &run.every_b {
            inputs.extend(self.fragment(b, b_words)?);
        }
        run.members.sort_by_key(|member| member.a);
        let mut partners = vec![Vec::new(); run.every_a.len()];
        for member in &run.members {
            partners[member.a].push(member.b);
            let c = &member.instruction.operands[3];
            inputs.extend(self.fragment(c, product.sum_words(product.c))?);
        }

        let gemm = MmaRun {
            product,
            b_count: run.every_b.len(),
            partners,
        };
        let d_words = product.sum_words(product.d);
        let routine = WarpRoutine::in_place(run.members.len() * d_words, PURE, move |warp| {
            gemm.run(warp);
            Ok(())
        });
        let results = self.on_warp(routine.accumulating(), &inputs);
        for (member, d) in run.members.iter().zip(results.chunks(d_words)) {
            self.write_fragment(&member.instruction.operands[0], d)?;
        }
        Ok(())
    }
}
