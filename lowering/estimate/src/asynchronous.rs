//! The micro-operations of the instructions that start asynchronous work, or wait for it or for other threads.

use warpstep_frontend::{Instruction, Operand};
use warpstep_machine_code::Class::*;
use warpstep_machine_code::Queue;

use crate::recipes::{Recipe, steps};

/// The recipe of such an instruction.
pub(crate) fn recipe(instruction: &Instruction) -> Option<Recipe> {
    let has = |name: &str| instruction.modifiers.contains(&name);
    Some(match instruction.opcode {
        "cp" | "wgmma" if has("commit_group") => steps![CommitCopies],
        "cp" | "wgmma" if has("wait_group") => steps![AwaitCopies],
        "cp" if has("wait_all") => steps![CommitCopies, AwaitCopies],
        "cp" if has("bulk") => steps![BulkCopy],
        "prefetch" if has("tensormap") => steps![BulkCopy],
        "cp" if has("mbarrier") => steps![Mbarrier],
        "cp" => steps![AsyncCopy],
        "wgmma" if has("mma_async") => steps![Wgmma],
        "wgmma" => steps![Converge],
        "mbarrier" if has("pending_count") => steps![Int],
        "mbarrier" => steps![Mbarrier],
        "st" if has("async") => steps![Shared, Mbarrier 0],
        "red" if has("async") => steps![SharedAtomic, Mbarrier 0],
        "barrier" if has("cluster") && (has("wait") || has("relaxed")) => steps![ClusterBarrier],
        "barrier" if has("cluster") => steps![Fence, ClusterBarrier],
        "nanosleep" => steps![Sleep],
        "setmaxnreg" => steps![SetRegisters],
        "membar" | "fence" => fence(instruction),
        _ => return None,
    })
}

/// Whether later loads must see what other SMs have written, for which the L1 cache drops its lines.
pub(crate) fn acquires_beyond_block(instruction: &Instruction) -> bool {
    let has = |name: &str| instruction.modifiers.contains(&name);
    let is_full_fence = matches!(instruction.opcode, "membar" | "fence") && !has("release");
    (is_full_fence || has("acquire") || has("acq_rel")) && !has("proxy") && !has("cta")
}

fn fence(instruction: &Instruction) -> Recipe {
    let has = |name: &str| instruction.modifiers.contains(&name);
    if has("mbarrier_init") {
        steps![Converge]
    } else if has("cta") || has("shared::cta") {
        steps![BlockFence]
    } else {
        steps![Fence]
    }
}

/// Whether its warp may sleep after it, or wait there for the rest of its warpgroup.
pub(crate) fn may_wait(instruction: &Instruction) -> bool {
    let has = |name: &str| instruction.modifiers.contains(&name);
    match instruction.opcode {
        "mbarrier" => has("try_wait"),
        "wgmma" => has("wait_group"),
        opcode => matches!(opcode, "nanosleep" | "setmaxnreg"),
    }
}

/// The kind of operation whose groups an instruction commits or waits for.
pub fn queue(instruction: &Instruction) -> Queue {
    match instruction.opcode {
        "wgmma" => Queue::Products,
        _ if instruction.modifiers.contains(&"bulk") => Queue::BulkCopies,
        _ => Queue::Copies,
    }
}

/// How many of those groups it lets be incomplete.
pub(crate) fn groups_left(instruction: &Instruction) -> u8 {
    match (instruction.opcode, &instruction.operands[..]) {
        ("cp" | "wgmma", &[Operand::Integer(groups)]) => groups.try_into().unwrap_or(u8::MAX),
        _ => 0,
    }
}
