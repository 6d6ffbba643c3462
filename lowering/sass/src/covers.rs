//! Which pieces of PTX each unit does the work of, and how many times.
//!
//! A unit *covers* several pieces where ptxas has predicated a branch, and one piece several times where it has unrolled
//! a loop. It also moves single instructions far from their pieces, so a piece's instructions vote.

use std::collections::BTreeMap;

use warpstep_frontend::{Instruction as Original, Operand};
use warpstep_machine_code::Class;

use crate::flow::{Flow, Stretch};
use crate::guide::{Cover, PieceGuide};
use crate::listing::{Disassembly, Instruction};
use crate::opcodes;
use crate::origins::Origin;
use crate::ptx::Ptx;

/// The votes of an instruction with a role, of arithmetic, and of what steers a branch, which ptxas copies freely.
const ROLE_VOTES: u32 = 16;
const ARITHMETIC_VOTES: u32 = 4;
const STEERING_VOTES: u32 = 1;
/// The most votes of a piece that ptxas may have moved away whole, such as out of a loop.
const LIGHT_PIECE: u32 = 32;
/// The most turns that ptxas unrolls a loop by, unless it unrolls all of it.
const MOST_TURNS: u64 = 64;

/// The integer instructions that mostly become one machine instruction.
const SINGLE: [&str; 18] = [
    "add", "sub", "mul", "mad", "and", "or", "xor", "shl", "shr", "min", "max", "selp", "popc",
    "dp4a", "prmt", "lop3", "shf", "setp",
];

/// Those that become two for 64 bits.
const HALVED: [&str; 9] = [
    "add", "sub", "and", "or", "xor", "shl", "shr", "selp", "setp",
];

/// What a unit has of one piece.
#[derive(Default)]
struct Tally {
    votes: u32,
    has_role: bool,
    /// Whether any of its instructions with a role is one that ptxas cannot repeat.
    has_fixed_role: bool,
    /// How many of those instructions have a guard that their PTX has not, and how many have none.
    predicated: u32,
    unpredicated: u32,
    has_unpredicated_role: bool,
    /// How often it has each instruction that ptxas neither splits nor merges when it unrolls, and each other one.
    sure_counts: BTreeMap<u32, u16>,
    other_counts: BTreeMap<u32, u16>,
    /// How many machine instructions it has for each of those that take two.
    halves: BTreeMap<u32, u16>,
    /// The most turns that it steps one of the loop's counters on by.
    counted_turns: Option<u16>,
}

impl Tally {
    /// How many copies of the piece that is. A few instructions with wrong lines do not decide it.
    fn copies(&self) -> u16 {
        let mut counts: Vec<u16> = match self.counted_turns {
            _ if !self.sure_counts.is_empty() => self.sure_counts.values().copied().collect(),
            Some(turns) => return turns,
            None => {
                let wide_counts = self.halves.values().map(|halves| (halves / 2).max(1));
                self.other_counts
                    .values()
                    .copied()
                    .chain(wide_counts)
                    .collect()
            }
        };
        counts.sort_unstable();
        let upper_quartile = counts.iter().rev().nth(counts.len() / 4);
        upper_quartile.copied().unwrap_or(1)
    }
}

/// What is known of each piece, and each unit's covers by ascending piece.
pub(crate) fn find(
    disassembly: &Disassembly,
    flow: &Flow,
    origins: &[Origin],
    ptx: &Ptx,
) -> (Vec<PieceGuide>, Vec<Vec<Cover>>) {
    let tally = |unit| tally(disassembly, unit, origins, ptx);
    let mut tallies: Vec<BTreeMap<u32, Tally>> = flow.units.iter().map(tally).collect();
    // To save registers, ptxas works out some values anew in the loop that uses them, or loads them anew.
    for (tallies, unit) in tallies.iter_mut().zip(&flow.units) {
        tallies.retain(|&piece, tally| tally.has_fixed_role || !unit.repeats_more_than(piece, ptx));
    }
    // It also moves loads up over branches. What comes only after a unit's own branch is not that unit's work.
    for (tallies, unit) in tallies.iter_mut().zip(&flow.units) {
        if let Some(branching) = branching_piece(unit, origins, ptx) {
            // In a loop it can be that of the turn before, which matters only if it is more than a little arithmetic.
            tallies.retain(|&piece, tally| {
                let is_light = !tally.has_role && tally.votes <= LIGHT_PIECE;
                ptx.repeats(piece) && !is_light || !ptx.comes_only_after(piece, branching)
            });
        }
    }
    let mut pieces = vec![PieceGuide::default(); ptx.pieces.len()];
    let mut has_role = vec![false; pieces.len()];
    for (&piece, tally) in tallies.iter().flatten() {
        let guide = &mut pieces[piece as usize];
        guide.weight = guide.weight.max(tally.votes);
        has_role[piece as usize] |= tally.has_role;
    }
    for (piece, &has_role) in pieces.iter_mut().zip(&has_role) {
        piece.is_light = !has_role && piece.weight <= LIGHT_PIECE;
    }

    let mut all_covers = Vec::new();
    for (unit, mut tallies) in (0..).zip(tallies) {
        tallies.retain(|&piece, tally| {
            let has_majority = 2 * tally.votes > pieces[piece as usize].weight;
            has_majority && tally.has_role == has_role[piece as usize]
        });
        let covered: Vec<u32> = tallies.keys().copied().collect();
        let mut covers = Vec::new();
        let mut first_copy = 0;
        for (&piece, tally) in &tallies {
            let is_implied = covered.iter().all(|&other| ptx.is_implied_by(piece, other));
            let is_predicated = tally.predicated > tally.unpredicated;
            let copies = if !ptx.repeats(piece) {
                1
            } else if pieces[piece as usize].is_light && is_implied {
                turns(piece, &tallies, ptx)
            } else {
                tally.copies()
            };
            covers.push(Cover {
                piece,
                copies,
                first_copy,
                weight: pieces[piece as usize].weight,
                is_required: !is_predicated && (is_implied || tally.has_unpredicated_role),
            });
            first_copy += u32::from(copies);
            pieces[piece as usize].units.push(unit);
        }
        all_covers.push(covers);
    }
    (pieces, all_covers)
}

/// How many turns a unit does of a piece's loop. It counts and tests only once for all of them.
fn turns(piece: u32, tallies: &BTreeMap<u32, Tally>, ptx: &Ptx) -> u16 {
    let depth_of = |piece: u32| ptx.pieces[piece as usize].loop_depth;
    let in_loop = tallies.iter().filter(|&(&other, tally)| {
        other == piece || tally.has_role && depth_of(other) == depth_of(piece)
    });
    let copies = in_loop.map(|(_, tally)| tally.copies());
    copies.max().unwrap_or(1)
}

/// The piece whose conditional branch a unit ends with.
fn branching_piece(unit: &Stretch, origins: &[Origin], ptx: &Ptx) -> Option<u32> {
    let last = origins[unit.ranges.last()?.end as usize - 1];
    let original = ptx.instruction(last.nearest);
    let is_branch = last.is_exact && last.class == Class::Branch && original.opcode == "bra";
    (is_branch && original.guard.is_some() && unit.successors.len() > 1)
        .then(|| ptx.piece_of(last.nearest))
}

fn tally(
    disassembly: &Disassembly,
    unit: &Stretch,
    origins: &[Origin],
    ptx: &Ptx,
) -> BTreeMap<u32, Tally> {
    // By PTX instruction and opcode: how many there are, and the position of one.
    let mut groups = BTreeMap::<(u32, &str, u8), (u16, u32)>::new();
    for position in unit.positions() {
        let origin = origins[position as usize];
        let instruction = disassembly.at(position);
        // The address of an access has its line too, and is often worked out long before.
        let is_evidence = match ptx.role(origin.nearest) {
            Some(_) => origin.role.is_some(),
            None => !opcodes::is_bookkeeping(instruction, origin.class) && origin.spill.is_none(),
        };
        if origin.is_exact && is_evidence {
            let (count, _) = groups
                .entry((origin.nearest, instruction.name, origin.class as u8))
                .or_insert((0, position));
            *count = count.saturating_add(1);
        }
    }

    let mut tallies = BTreeMap::<u32, Tally>::new();
    for ((number, ..), (count, position)) in groups {
        let origin = origins[position as usize];
        let original = ptx.instruction(number);
        // A load of a constant is safe to make anywhere.
        let has_role = origin.role.is_some() && origin.class != Class::Constant;
        let votes = match (original.opcode, origin.class) {
            _ if has_role => ROLE_VOTES,
            ("bra" | "brx", Class::Branch)
                if original.guard.is_some() || original.opcode == "brx" =>
            {
                STEERING_VOTES
            }
            ("call", Class::Branch) | ("setp", _) => STEERING_VOTES,
            ("bra" | "brx" | "call" | "ret" | "exit" | "mov" | "cvta", _) | (_, Class::Branch) => {
                continue;
            }
            ("ld" | "st", _) if origin.role.is_none() => continue,
            _ => ARITHMETIC_VOTES,
        };
        let tally = tallies.entry(ptx.piece_of(number)).or_default();
        tally.votes += votes;
        tally.has_role |= has_role;
        tally.has_fixed_role |= has_role && !ptx.is_read_only_load(number);

        let is_guarded = !disassembly.at(position).guard.is_empty();
        if original.guard.is_none() {
            tally.predicated += u32::from(is_guarded) * votes;
            tally.unpredicated += u32::from(!is_guarded) * votes;
            tally.has_unpredicated_role |= has_role && !is_guarded;
        }
        if count == 1 {
            let turns = turns_counted_by(disassembly.at(position), original);
            tally.counted_turns = tally.counted_turns.max(turns);
        }
        let is_float = original.types.last().is_some_and(|ty| ty.is_float());
        let is_narrow = original.types.iter().all(|ty| ty.bits() <= 32);
        let counts = match original.opcode {
            "wmma" | "tex" => continue,
            _ if origin.role.is_some() => &mut tally.sure_counts,
            "add" | "sub" | "mul" | "fma" if is_float => &mut tally.sure_counts,
            "wgmma" | "shfl" => &mut tally.sure_counts,
            _ if matches!(origin.class, Class::Sfu | Class::Tensor) => &mut tally.other_counts,
            opcode if is_narrow && SINGLE.contains(&opcode) => &mut tally.other_counts,
            opcode if !is_float && HALVED.contains(&opcode) => {
                let halves = tally.halves.entry(number).or_default();
                *halves = halves.saturating_add(count);
                continue;
            }
            _ => continue,
        };
        // An instruction that becomes several has at least one opcode once.
        let least = counts.entry(number).or_insert(count);
        *least = count.min(*least);
    }
    tallies
}

/// If both instructions step a counter on by a constant: how many of the original's steps the machine's one is.
fn turns_counted_by(instruction: &Instruction, original: &Original) -> Option<u16> {
    let [
        Operand::Register(target),
        Operand::Register(source),
        Operand::Integer(step),
    ] = original.operands[..]
    else {
        return None;
    };
    if target != source
        || !matches!(original.opcode, "add" | "sub")
        || !instruction.name.contains("IADD")
    {
        return None;
    }
    let mut operands = instruction
        .operands()
        .map(|operand| operand.trim_start_matches('-'));
    let constant = opcodes::hexadecimal(operands.find(|operand| operand.starts_with("0x"))?);
    // `VIADD` shows a negative constant as its 32 bits.
    let whole_step = u64::from(constant.cast_signed().unsigned_abs());
    let turns = whole_step.checked_div(step.unsigned_abs())?;
    let is_multiple = whole_step == turns * step.unsigned_abs();
    (is_multiple && (1..=MOST_TURNS).contains(&turns)).then_some(turns as u16)
}
