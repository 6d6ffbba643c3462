//! Finds the products that ptxas fuses into the sums that use them.
//!
//! It fuses a `mul` and an `add` or `sub` that name no rounding and agree on `.ftz`, within one basic block and
//! through `mov` and `neg`, if nothing but such sums reads the product. [`choose`] settles sums of two products.

use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_frontend::{Instruction, Label, Operand, RegisterId, Type};

use super::blocks::labels;
use super::usage::{ever_read, visit_registers};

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
        let (starts, ever_read) = (block_starts(body), ever_read(body, register_count));
        // By register: the block that last wrote it, and the product that it holds.
        let mut holders = vec![(usize::MAX, None::<(u32, bool)>); register_count];
        let mut read_from_outside = vec![false; register_count];
        let (mut uses, mut left_in_registers) = (FxHashMap::<u32, u32>::default(), Vec::new());
        let (mut candidates, mut block) = (Vec::new(), 0);
        for (index, instruction) in (0..).zip(body) {
            block += usize::from(starts.contains(&index));
            if is_dead(instruction, &ever_read) {
                continue;
            }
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
        }
        left_in_registers.extend(
            (0..).map(RegisterId).zip(holders).filter_map(|(register, held)| Some((register, held.1?.0))),
        );
        for (register, product) in left_in_registers {
            *uses.entry(product).or_default() += u32::from(read_from_outside[register.0 as usize]);
        }

        choose(&candidates, &uses)
    }
}

/// Products with one use go first. Then each sum, in order, takes the product with fewer uses, or else its first.
/// One that is passed over has become an FMA's addend, so no later sum takes it.
fn choose(candidates: &[(u32, [Option<Use>; 2])], uses: &FxHashMap<u32, u32>) -> Fusion {
    let mut in_sums = FxHashMap::<u32, u32>::default();
    for used in candidates.iter().flat_map(|(_, terms)| terms).flatten() {
        *in_sums.entry(used.product).or_default() += 1;
    }
    in_sums.retain(|product, count| uses[product] == *count);

    let mut fusion = Fusion::default();
    for most_uses in [1, u32::MAX] {
        for (sum, terms) in candidates {
            let free = |used: &&Use| in_sums.get(&used.product).is_some_and(|&count| count <= most_uses);
            let chosen = terms.iter().flatten().filter(free).min_by_key(|used| uses[&used.product]);
            // A product that is both terms has to be rounded anyway.
            let doubled = matches!(terms, [Some(a), Some(b)] if a.product == b.product);
            if let Some(&chosen) = chosen.filter(|_| !doubled && !fusion.sums.contains_key(sum)) {
                terms[1 - chosen.term].iter().for_each(|other| _ = in_sums.remove(&other.product));
                fusion.products.insert(chosen.product);
                fusion.sums.insert(*sum, chosen);
            }
        }
    }
    fusion
}

/// The instructions at which a basic block starts. A jump to the next instruction is no boundary.
fn block_starts(body: &[Instruction]) -> FxHashSet<u32> {
    let mut starts = FxHashSet::default();
    for (next, instruction) in (1..).zip(body) {
        let falls_through = instruction.operands[..] == [Operand::Label(Label(next))];
        if !falls_through && matches!(instruction.opcode, "bra" | "brx" | "call" | "ret" | "exit") {
            starts.extend(labels(std::slice::from_ref(instruction)).chain([next]));
        }
    }
    starts
}

/// Whether an instruction only computes a register that nothing reads.
fn is_dead(instruction: &Instruction, ever_read: &[bool]) -> bool {
    matches!(instruction.operands.first(), Some(Operand::Register(result)) if !ever_read[result.0 as usize])
        && super::meaning(instruction).is_some_and(|(_, pure)| pure)
}
