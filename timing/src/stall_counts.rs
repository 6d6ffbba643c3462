//! Times real machine code by its stall counts, on a GPU whose latencies need not be those that ptxas assumed.
//!
//! Where a class of fixed latency is slower than that, the scoreboard holds back the readers of its results. Where it is
//! faster, the stall before each reader is cut by the difference. Either way the order of instructions stays ptxas's.

use warpstep_machine_code::{Class, MicroOp, Register, SOURCES, Subclass};

use crate::Gpu;
use crate::program::Op;

/// How many instructions back a result can be for which a stall count waits.
const NEAR_WRITER: usize = 4;

/// The latency in the default preset of a class that stall counts cover.
fn assumed_latency(op: &MicroOp) -> Option<u32> {
    if op.control?.write_barrier.is_some() {
        return None;
    }
    Some(match (op.class, op.subclass) {
        (Class::Int | Class::IntMultiply | Class::Fp32, _) => 4,
        (Class::WideMultiply, _) => 5,
        (Class::Uniform, _) => 6,
        (Class::Fp16 | Class::Fp64, _) => 8,
        (Class::Tensor, Some(Subclass::TensorHalf)) => 17,
        (Class::Tensor, Some(Subclass::TensorFp64)) => 26,
        (Class::Tensor, _) => 24,
        _ => return None,
    })
}

/// By how many cycles a result of fixed latency comes later on this GPU than ptxas assumed.
fn lateness(gpu: &Gpu, op: &MicroOp) -> i64 {
    let latency = gpu.timing(op).latency;
    assumed_latency(op).map_or(0, |assumed| i64::from(latency) - i64::from(assumed))
}

/// Changes the decoded `ops` of those micro-operations that ptxas has scheduled.
pub(crate) fn apply(gpu: &Gpu, code: &[MicroOp], ops: &mut [Op]) {
    let needs_scoreboard = code.iter().any(|op| lateness(gpu, op) > 0);
    for (position, (original, op)) in code.iter().zip(ops).enumerate() {
        let Some(control) = original.control else {
            continue;
        };
        let near = &code[(position + 1).saturating_sub(NEAR_WRITER)..=position];
        let is_awaited = |writer: &&MicroOp| {
            let reads = |next: &MicroOp| {
                next.guard == writer.target || next.sources.contains(&writer.target)
            };
            writer.target != Register::NONE && code.get(position + 1).is_some_and(reads)
        };
        let awaited = near
            .iter()
            .filter(is_awaited)
            .map(|writer| lateness(gpu, writer));
        let saved = awaited
            .max()
            .map_or(0, |lateness| (-lateness).max(0) as u32);
        let stall = u32::from(control.stall).max(1 + u32::from(control.yields));
        op.hold = op.hold.max(stall.saturating_sub(saved) + op.dispatch_stall);

        op.guard_latency = 0;
        if lateness(gpu, original) <= 0 {
            op.target = Register::NONE;
        }
        if !needs_scoreboard {
            op.uses_scoreboard = false;
            op.sources = [Register::NONE; SOURCES];
            op.guard = Register::NONE;
        }
    }
}
