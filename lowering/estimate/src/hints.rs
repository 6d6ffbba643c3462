//! The cache hints that an instruction's modifiers and its cache policy give.

use warpstep_frontend::{Instruction, Operand};
use warpstep_machine_code::{Hints, Priority};

use crate::analysis::Analysis;

const SIXTEENTHS: u8 = 16;

/// An instruction's hints; `None` if they cannot be known before the kernel runs, or are of a kind that is not timed.
pub(crate) fn of(
    instruction: &Instruction,
    body: &[Instruction],
    analysis: &Analysis,
) -> Option<Hints> {
    match instruction.opcode {
        "applypriority" | "discard" => return None,
        "ld" | "st" | "atom" | "red" | "cp" | "prefetch" => {}
        _ => return Some(Hints::default()),
    }
    let mut hints = Hints::default();
    for &modifier in instruction.modifiers.iter() {
        match modifier {
            // A line that is the next to go displaces no more than one that is never kept. An H100 takes these
            // modifiers to be about both caches.
            "cs" | "lu" | "L1::evict_first" | "L1::no_allocate" => {
                hints.l1 = Priority::EvictFirst;
                hints.l2 = Priority::EvictFirst;
            }
            "L1::evict_last" => hints.l1 = Priority::EvictLast,
            "L2::128B" => hints.l2_fetch_lines = 1,
            "L2::256B" => hints.l2_fetch_lines = 2,
            "L2::cache_hint" => {
                let policy = policy(instruction.operands.last()?, body, analysis)?;
                hints.l2 = policy.priority;
                hints.exempt_sixteenths = SIXTEENTHS - policy.sixteenths;
            }
            other => hints.l2 = l2_priority(other).unwrap_or(hints.l2),
        }
    }
    Some(hints)
}

/// A priority in the L2 cache, for so many in sixteen lines.
struct Policy {
    priority: Priority,
    sixteenths: u8,
}

fn l2_priority(modifier: &str) -> Option<Priority> {
    match modifier {
        "L2::evict_first" => Some(Priority::EvictFirst),
        "L2::evict_last" => Some(Priority::EvictLast),
        "L2::evict_normal" | "L2::evict_unchanged" => Some(Priority::Normal),
        _ => None,
    }
}

/// The policy that an operand always holds.
fn policy(operand: &Operand, body: &[Instruction], analysis: &Analysis) -> Option<Policy> {
    if let Some(bits) = analysis.constant(body, operand) {
        return decode(bits.cast_unsigned());
    }
    let creator = analysis.writer(body, operand)?;
    if creator.opcode != "createpolicy" {
        return None;
    }
    if creator.modifiers.contains(&"cvt") {
        return decode(
            analysis
                .constant(body, creator.operands.get(1)?)?
                .cast_unsigned(),
        );
    }
    if !creator.modifiers.contains(&"fractional") {
        return None;
    }
    let fraction = match creator.operands.get(1) {
        Some(fraction) => analysis.float_constant(body, fraction)?,
        None => 1.0,
    };
    let mut priorities = creator
        .modifiers
        .iter()
        .filter_map(|name| l2_priority(name));
    Some(Policy {
        priority: priorities.next()?,
        sixteenths: (fraction.clamp(0.0, 1.0) * f64::from(SIXTEENTHS)).ceil() as u8,
    })
}

/// A policy as hardware has it. CUTLASS and `cuda::access_property` write such numbers into their code.
fn decode(bits: u64) -> Option<Policy> {
    const FRACTIONAL: u64 = 0b10;
    if bits >> 59 != FRACTIONAL {
        return None;
    }
    let priority = match bits >> 57 & 0b11 {
        1 => Priority::EvictFirst,
        2 => Priority::EvictLast,
        _ => Priority::Normal,
    };
    Some(Policy {
        priority,
        sixteenths: 1 + (bits >> 52 & 0xf) as u8,
    })
}
