//! What one micro-operation does that takes energy, as far as the code alone decides that.

use enum_map::Enum;
use warpstep_machine_code::{Class, Data, Factors, MicroOp, Register, Subclass};

use super::Action;

/// The multiply-adds of each lane in one step of a matrix product on 16-bit factors, `m16n8k16`.
const MULTIPLY_ADDS_OF_STEP: u32 = 64;

/// A part of an SM whose clock stops while it has no work.
#[derive(Clone, Copy, PartialEq, Eq, Enum)]
pub(crate) enum Unit {
    Int,
    Multiply,
    Fp32,
    Fp64,
    Sfu,
    LoadStore,
}

/// The actions of a micro-operation, besides its issue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    /// The kind of its operands, if it has any for each lane.
    pub data: Option<Data>,
    /// What it wakes.
    pub unit: Option<Unit>,
    /// What it does once for its warp, and how often.
    pub of_warp: Option<(Action, u32)>,
    /// The same for each active lane.
    pub of_lane: Option<(Action, u32)>,
    /// The words that each of those reads from the register file, or writes there.
    pub register_words: u32,
}

impl Work {
    pub fn of(op: &MicroOp) -> Self {
        use Class::*;
        let arithmetic = |action, data, unit| Self::of_arithmetic(op, action, data, unit);
        let access = |action, data| Self::of_access(op, action, data);
        let is_sum = matches!(
            op.subclass,
            Some(
                Subclass::Fp32Sum | Subclass::Fp32MinMax | Subclass::Fp64Sum | Subclass::Fp64MinMax
            )
        );
        match op.class {
            Int | Special => arithmetic(Action::Int, Data::Int, Unit::Int),
            IntMultiply => arithmetic(Action::IntMultiply, Data::Int, Unit::Multiply),
            WideMultiply => arithmetic(Action::WideMultiply, Data::Int, Unit::Multiply),
            Fp16 => arithmetic(Action::Fp16, Data::Fp16, Unit::Multiply),
            Fp32 if is_sum => arithmetic(Action::Fp32Sum, Data::Fp32, Unit::Fp32),
            Fp32 => arithmetic(Action::Fp32Product, Data::Fp32, Unit::Fp32),
            Fp64 if is_sum => arithmetic(Action::Fp64Sum, Data::Fp64, Unit::Fp64),
            Fp64 => arithmetic(Action::Fp64Product, Data::Fp64, Unit::Fp64),
            Sfu => arithmetic(Action::Sfu, Data::Fp32, Unit::Sfu),
            Own => arithmetic(Action::Own, Data::Fp32, Unit::Sfu),
            Shuffle => arithmetic(Action::Shuffle, Data::Fp32, Unit::LoadStore),
            Tensor | Wgmma => Self::of_product(op),
            Shared | SharedAtomic => access(None, Data::Shared),
            Load | StrongLoad | Store | Atomic | Prefetch | AsyncCopy => {
                access(Some(Action::L1Access), Data::Global)
            }
            Texture => access(Some(Action::Texture), Data::Global),
            Constant | Parameter => Self {
                unit: None,
                ..access(Some(Action::ConstantAccess), Data::Int)
            },
            Uniform | BulkCopy | Branch | Skip | Converge | Reconverge | Barrier
            | ClusterBarrier | Sleep | SetRegisters | BlockFence | Fence | Mbarrier
            | CommitCopies | AwaitCopies => Self::default(),
        }
    }

    fn of_arithmetic(op: &MicroOp, action: Action, data: Data, unit: Unit) -> Self {
        // What the reuse cache has does not come from the banks.
        let reads = op.banked.count_ones() + (op.banked & op.paired).count_ones();
        let writes = match op.class {
            _ if op.target == Register::NONE => 0,
            Class::Fp64 | Class::WideMultiply => 2,
            _ => 1,
        };
        Self {
            data: Some(data),
            unit: Some(unit),
            of_warp: None,
            of_lane: Some((action, 1)),
            register_words: reads + writes,
        }
    }

    /// The load/store unit counts its passes itself.
    fn of_access(op: &MicroOp, action: Option<Action>, data: Data) -> Self {
        Self {
            data: Some(data),
            unit: Some(Unit::LoadStore),
            of_warp: None,
            of_lane: action.map(|action| (action, 1)),
            register_words: match op.class {
                Class::Prefetch | Class::AsyncCopy => 0,
                _ => op.words.into(),
            },
        }
    }

    fn of_product(op: &MicroOp) -> Self {
        let (action, of_step) = match op.factors {
            Factors::Fp16 => (Action::TensorFp16, MULTIPLY_ADDS_OF_STEP),
            Factors::Bf16 => (Action::TensorBf16, MULTIPLY_ADDS_OF_STEP),
            Factors::Tf32 => (Action::TensorTf32, MULTIPLY_ADDS_OF_STEP / 2),
            Factors::Fp8 => (Action::TensorFp8, MULTIPLY_ADDS_OF_STEP * 2),
            Factors::Int8 => (Action::TensorInt8, MULTIPLY_ADDS_OF_STEP * 2),
            Factors::Fp64 => (Action::TensorFp64, MULTIPLY_ADDS_OF_STEP / 8),
        };
        let steps = u32::from(op.product.steps.max(1));
        let halving = u32::from(op.subclass == Some(Subclass::TensorHalf));
        // Each of a warpgroup's four warps gets every line of operands, which shared memory reads once.
        let operands = match op.class {
            Class::Wgmma => (
                Action::OperandLine,
                u32::from(op.product.operand_lines).div_ceil(4),
            ),
            _ => (Action::MmaOperands, steps),
        };
        Self {
            data: Some(Data::MatrixA),
            unit: None,
            of_warp: Some(operands),
            of_lane: Some((action, (steps * of_step) >> halving)),
            register_words: op.product.a_registers.into(),
        }
    }
}
