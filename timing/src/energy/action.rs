//! The things that take energy, and the parts of a GPU that they belong to.

use enum_map::Enum;
use serde::{Deserialize, Serialize};

/// A part of the board, as its energy is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Component {
    /// Fetching, scheduling and issuing instructions, branches, and the uniform datapath.
    FrontEnd,
    /// The register files.
    RegisterFile,
    /// The integer pipe.
    Int,
    /// The integer multiplier.
    Multiply,
    /// Arithmetic on 16-bit floats.
    Fp16,
    /// The FP32 pipe.
    Fp32,
    /// The FP64 pipe.
    Fp64,
    /// The special function unit.
    Sfu,
    /// Tensor cores, on `f16`.
    TensorFp16,
    /// On `bf16`.
    TensorBf16,
    /// On `tf32`.
    TensorTf32,
    /// On floats of 8 bits or fewer.
    TensorFp8,
    /// On integers.
    TensorInt8,
    /// On `f64`.
    TensorFp64,
    /// Shared memory, and shuffles.
    SharedMemory,
    /// The L1 data caches and the texture units.
    L1,
    /// The constant caches.
    ConstantCache,
    /// The instruction caches.
    InstructionCache,
    /// The crossbar, any mesh or package, and the clusters' network.
    Interconnect,
    /// The L2 cache.
    L2,
    /// DRAM and its controllers.
    Dram,
    /// The links to the host and to other GPUs.
    Links,
    /// The clock trees of the SMs that hold a block, and of their units that have worked of late.
    Clock,
    /// What plug-ins have charged, and the configuration's own operations.
    Mechanisms,
    /// What the chip draws at its voltage when it does nothing.
    Leakage,
    /// What the rest of the board then draws, with its DRAM.
    Idle,
}

/// Something that takes the same energy each time, but for its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "the h100 preset describes each, under `energy.actions`"
)]
pub enum Action {
    Issue,
    WarpStart,
    RegisterAccess,
    Int,
    IntMultiply,
    WideMultiply,
    Fp16,
    Fp32Sum,
    Fp32Product,
    Fp64Sum,
    Fp64Product,
    Sfu,
    Shuffle,
    Own,
    L1Access,
    Texture,
    ConstantAccess,
    TensorFp16,
    TensorBf16,
    TensorTf32,
    TensorFp8,
    TensorInt8,
    TensorFp64,
    MmaOperands,
    OperandLine,
    SharedPass,
    SharedReplay,
    L1Pass,
    L1Replay,
    InstructionSector,
    Packet,
    CrossbarSector,
    HopByte,
    L2Read,
    L2Write,
    DramRead,
    DramWrite,
    DramActivation,
    DramAwake,
    HostByte,
    PeerByte,
    SmCycle,
    PipeCycle,
    LoadStoreCycle,
}

impl Action {
    /// Where it happens.
    pub fn component(self) -> Component {
        match self {
            Self::Issue | Self::WarpStart => Component::FrontEnd,
            Self::RegisterAccess | Self::MmaOperands => Component::RegisterFile,
            Self::Int => Component::Int,
            Self::IntMultiply | Self::WideMultiply => Component::Multiply,
            Self::Fp16 => Component::Fp16,
            Self::Fp32Sum | Self::Fp32Product => Component::Fp32,
            Self::Fp64Sum | Self::Fp64Product => Component::Fp64,
            Self::Sfu => Component::Sfu,
            Self::Shuffle | Self::OperandLine | Self::SharedPass | Self::SharedReplay => {
                Component::SharedMemory
            }
            Self::Own => Component::Mechanisms,
            Self::L1Access | Self::Texture | Self::L1Pass | Self::L1Replay => Component::L1,
            Self::ConstantAccess => Component::ConstantCache,
            Self::TensorFp16 => Component::TensorFp16,
            Self::TensorBf16 => Component::TensorBf16,
            Self::TensorTf32 => Component::TensorTf32,
            Self::TensorFp8 => Component::TensorFp8,
            Self::TensorInt8 => Component::TensorInt8,
            Self::TensorFp64 => Component::TensorFp64,
            Self::InstructionSector => Component::InstructionCache,
            Self::Packet | Self::CrossbarSector | Self::HopByte => Component::Interconnect,
            Self::L2Read | Self::L2Write => Component::L2,
            Self::DramRead | Self::DramWrite | Self::DramActivation | Self::DramAwake => {
                Component::Dram
            }
            Self::HostByte | Self::PeerByte => Component::Links,
            Self::SmCycle | Self::PipeCycle | Self::LoadStoreCycle => Component::Clock,
        }
    }
}

impl Component {
    /// Whether it has the voltage that follows the SM clock.
    pub(super) fn is_on_core_rail(self) -> bool {
        !matches!(self, Self::Dram | Self::Links | Self::Idle)
    }
}
