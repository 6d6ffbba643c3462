//! Finds the products that ptxas fuses into the sums that use them.
//!
//! It fuses a `mul` and an `add` or `sub` that name no rounding and agree on `.ftz`, within one basic block and
//! through `mov` and `neg`, if nothing but such sums reads the product. Of two products, a sum takes the one with
//! fewer uses, or else the first.

use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_frontend::{Instruction, Operand, RegisterId, Type};

use super::blocks::labels;
use super::usage::visit_registers;

/// How a sum uses a product.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    /// The index of the `mul`.
    pub product: u32,
    /// Which of the sum's two terms it is.
    pub term: usize,
    pub negated: bool,
}

#[derive(Default)]
pub(crate) struct Fusion {
    /// By index of the sum.
    pub sums: FxHashMap<u32, Use>,
    pub products: FxHashSet<u32>,
}

fn is_contractible(instruction: &Instruction, modifiers: &[&str]) -> bool {
    matches!(
        instruction.types[..],
        [Type::F32 | Type::F64 | Type::F16 | Type::F16x2 | Type::Bf16 | Type::Bf16x2]
    ) && instruction.modifiers.iter().all(|modifier| modifiers.contains(modifier))
}

impl Fusion {
    pub fn find(body: &[Instruction], register_count: usize) -> Self {
        let starts: FxHashSet<u32> = labels(body).collect();
        // By register: the block that last wrote it, and the product that it holds.
        let mut holders = vec![(usize::MAX, None::<(u32, bool)>); register_count];
        let mut read_from_outside = vec![false; register_count];
        let (mut uses, mut left_in_registers) = (FxHashMap::<u32, u32>::default(), Vec::new());
        let (mut candidates, mut block) = (Vec::new(), 0);
        for (index, instruction) in (0..).zip(body) {
            block += usize::from(starts.contains(&index));
            let held = |position: usize| match instruction.operands.get(position) {
                Some(Operand::Register(register)) => {
                    Some(holders[register.0 as usize]).filter(|held| held.0 == block)?.1
                }
                _ => None,
            };
            let unguarded = instruction.guard.is_none()
                && matches!(instruction.operands.first(), Some(Operand::Register(_)));
            let carried = match instruction.opcode {
                "mul" if unguarded && is_contractible(instruction, &["ftz"]) => Some((index, false)),
                "mov" if unguarded => held(1),
                "neg" if unguarded && is_contractible(instruction, &["ftz"]) => {
                    held(1).map(|(mul, negated)| (mul, !negated))
                }
                _ => None,
            };
            if matches!(instruction.opcode, "add" | "sub") && is_contractible(instruction, &["ftz", "sat"]) {
                let agrees = |mul: &Instruction| {
                    mul.types == instruction.types
                        && mul.modifiers.contains(&"ftz") == instruction.modifiers.contains(&"ftz")
                };
                let term =
                    |term: usize| held(term + 1).map(|(product, negated)| Use { product, term, negated });
                candidates.push((
                    index,
                    [0, 1].map(|n| term(n).filter(|used| agrees(&body[used.product as usize]))),
                ));
            }
            let passes_on = carried.is_some_and(|(product, _)| product != index);
            visit_registers(instruction, |register, written| {
                let holder = &mut holders[register.0 as usize];
                match *holder {
                    (writer, Some((product, _))) if written && writer != block => {
                        left_in_registers.push((register, product))
                    }
                    (writer, _) if writer != block && !written => {
                        read_from_outside[register.0 as usize] = true
                    }
                    (_, Some((product, _))) if !written && !passes_on => {
                        *uses.entry(product).or_default() += 1
                    }
                    _ => {}
                }
                *holder = if written { (block, carried) } else { *holder };
            });
            block += usize::from(matches!(instruction.opcode, "bra" | "brx" | "call" | "ret" | "exit"));
        }
        left_in_registers.extend(
            (0..).map(RegisterId).zip(holders).filter_map(|(register, held)| Some((register, held.1?.0))),
        );
        for (register, product) in left_in_registers {
            *uses.entry(product).or_default() += u32::from(read_from_outside[register.0 as usize]);
        }

        let mut fusion = Self::default();
        let mut takers = FxHashMap::<u32, u32>::default();
        for (sum, terms) in candidates {
            if let Some(chosen) = terms.into_iter().flatten().min_by_key(|used| uses[&used.product]) {
                *takers.entry(chosen.product).or_default() += 1;
                fusion.sums.insert(sum, chosen);
            }
        }
        fusion
            .products
            .extend(takers.into_iter().filter(|(mul, count)| uses[mul] == *count).map(|(mul, _)| mul));
        fusion.sums.retain(|_, used| fusion.products.contains(&used.product));
        fusion
    }
}
