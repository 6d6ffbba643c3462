//! The class of each opcode of sm_70 to sm_120, and what else the timing model needs to know of it.

use warpstep_estimate::{FP64_STEP_WORK, STEP_WORK};
use warpstep_machine_code::Class::{self, *};
use warpstep_machine_code::{Factors, MicroOp, Product, Queue, Subclass};

use crate::listing::Instruction;

/// What an instruction does that shows beyond registers. ptxas neither invents nor speculates such work, so it tells
/// best which PTX a machine instruction is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Load,
    Store,
    Atomic,
    Prefetch,
    AsyncCopy,
    BulkCopy,
    Mbarrier,
    Barrier,
    ClusterBarrier,
    Fence,
    Sleep,
    SetRegisters,
    /// A wait for groups of asynchronous operations.
    Await,
    Clock,
}

impl Role {
    /// Whether a step record gives it addresses or commands.
    pub fn has_records(self) -> bool {
        use Role::*;
        matches!(
            self,
            Load | Store | Atomic | Prefetch | AsyncCopy | BulkCopy | Mbarrier
        )
    }
}

/// `None` for an opcode that is not known.
pub(crate) fn class(instruction: &Instruction) -> Option<Class> {
    let has = |modifier| instruction.has(modifier);
    let reaches_far = || has("GPU") || has("SYS");
    Some(
        match instruction
            .name
            .trim_end_matches("32I")
            .trim_end_matches('_')
        {
            "IADD" | "IADD3" | "ISCADD" | "LEA" | "IABS" | "ISETP" | "IMNMX" | "VIMNMX"
            | "VIMNMX3" => Int,
            "VIADDMNMX" | "VABSDIFF" | "VABSDIFF4" | "LOP" | "LOP3" | "SHF" | "SHL" | "SHR" => Int,
            "PRMT" | "BMSK" | "SGXT" | "MOV" | "SEL" | "CS2R" | "LEPC" | "RPCMOV" => Int,
            "PLOP3" | "PSETP" | "P2R" | "R2P" | "VOTE" | "ELECT" => Int,
            "FSEL" | "FSET" | "FSETP" | "FMNMX" | "FMNMX3" | "HMNMX2" | "VHMNMX" => Int,
            "F2FP" | "F2IP" | "I2FP" | "I2I" | "I2IP" => Int,
            "IMAD" | "IMUL" if has("WIDE") || has("HI") => WideMultiply,
            "IMAD" | "IMUL" | "IDP" | "IDP4A" | "VIADD" => IntMultiply,
            "FADD" | "FMUL" | "FFMA" | "FADD2" | "FMUL2" | "FFMA2" | "FSWZADD" | "FHADD"
            | "FHFMA" => Fp32,
            "HADD2" | "HMUL2" | "HFMA2" | "HSET2" | "HSETP2" => Fp16,
            "DADD" | "DMUL" | "DFMA" | "DSETP" | "DMNMX" => Fp64,
            "MUFU" | "FCHK" | "F2F" | "F2I" | "I2F" | "FRND" | "POPC" | "FLO" | "BREV" => Sfu,
            "HMMA" | "IMMA" | "BMMA" | "DMMA" | "QMMA" | "OMMA" => Tensor,
            "HGMMA" | "IGMMA" | "QGMMA" | "BGMMA" => Wgmma,
            "S2R" | "S2UR" | "B2R" | "R2B" | "BMOV" | "QSPC" | "GETLMEMBASE" | "SETLMEMBASE" => {
                Special
            }
            "LDC" | "LDCU" => Parameter,
            "SHFL" | "REDUX" | "CREDUX" | "MATCH" | "MOVM" => Shuffle,

            "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "CALL" | "RET" | "EXIT" | "BPT"
            | "KILL" => Branch,
            "BSYNC" => Reconverge,
            "BSSY" | "BREAK" | "WARPSYNC" | "ENDCOLLECTIVE" | "YIELD" | "NOP" | "PMTRIG" => {
                Converge
            }
            "CCTL" | "CCTLL" if has("PF1") || has("PF2") => Prefetch,
            "ERRBAR" | "CGAERRBAR" | "CCTL" | "CCTLL" | "CCTLT" | "ACQBULK" | "PREEXIT" => Converge,
            "BAR" => Barrier,
            "UCGABAR_ARV" | "UCGABAR_WAIT" => ClusterBarrier,
            "NANOSLEEP" => Sleep,
            "USETMAXREG" => SetRegisters,
            "MEMBAR" if reaches_far() => Fence,
            "MEMBAR" => BlockFence,
            "FENCE" => Converge,

            "LDS" | "STS" | "LDSM" | "STSM" | "STAS" => Shared,
            "ATOMS" | "REDAS" => SharedAtomic,
            "LDG" | "LD" if has("STRONG") && reaches_far() || has("MMIO") => StrongLoad,
            "LDG" | "LD" | "LDL" => Load,
            "TEX" | "TLD" | "TLD4" | "TXD" | "TXQ" | "TMML" | "SULD" | "SUQUERY" => Texture,
            "STG" | "ST" | "STL" | "SUST" => Store,
            "ATOMG" | "ATOM" | "RED" | "REDG" | "SUATOM" | "SURED" => Atomic,

            "LDGSTS" => AsyncCopy,
            "UTMACCTL" if !has("PF") => Converge,
            "UTMALDG" | "UTMASTG" | "UTMAREDG" | "UTMAPF" | "UTMACCTL" => BulkCopy,
            "UBLKCP" | "UBLKRED" | "UBLKPF" => BulkCopy,
            "SYNCS" | "ARRIVES" => Mbarrier,
            "LDGDEPBAR" | "UTMACMDFLUSH" => CommitCopies,
            "DEPBAR" => AwaitCopies,
            "WARPGROUP" if has("DEPBAR") => AwaitCopies,
            "WARPGROUP" | "WARPGROUPSET" => Converge,

            "R2UR" | "VOTEU" | "CS2UR" => Uniform,
            // Those drive the tensor memory of sm_100, which the model does not have.
            name if name.starts_with("UTC") => return None,
            name if name.starts_with('U') => Uniform,
            _ => return None,
        },
    )
}

pub(crate) fn role(instruction: &Instruction, class: Class) -> Option<Role> {
    Some(match class {
        Shared if instruction.name.starts_with("ST") => Role::Store,
        Shared | Load | StrongLoad | Texture | Parameter => Role::Load,
        Prefetch => Role::Prefetch,
        Store => Role::Store,
        Atomic | SharedAtomic => Role::Atomic,
        AsyncCopy => Role::AsyncCopy,
        BulkCopy => Role::BulkCopy,
        Mbarrier => Role::Mbarrier,
        Barrier => Role::Barrier,
        ClusterBarrier => Role::ClusterBarrier,
        Fence | BlockFence => Role::Fence,
        Sleep => Role::Sleep,
        SetRegisters => Role::SetRegisters,
        AwaitCopies => Role::Await,
        _ if instruction.mentions("SR_CLOCK") || instruction.mentions("SR_GLOBALTIMER") => {
            Role::Clock
        }
        _ => return None,
    })
}

/// Whether it only moves values or lanes about. ptxas puts such instructions anywhere, and gives them any line.
pub(crate) fn is_bookkeeping(instruction: &Instruction, class: Class) -> bool {
    matches!(class, Converge | Reconverge | Parameter | Special)
        || matches!(instruction.name, "MOV" | "UMOV" | "ULDC" | "CS2R" | "R2UR")
        || instruction.has("MOV")
        || instruction.name == "HFMA2" && instruction.mentions("-RZ, RZ")
}

/// The bytes that a load or a store moves for each lane, if that is a word or more.
pub(crate) fn access_bytes(instruction: &Instruction) -> u8 {
    let bytes_of = |modifier| match modifier {
        "64" => Some(8),
        "128" => Some(16),
        "256" => Some(32),
        "U8" | "S8" => Some(1),
        "U16" | "S16" => Some(2),
        _ => None,
    };
    instruction.modifiers().find_map(bytes_of).unwrap_or(4)
}

/// Sets what the opcode decides of a micro-operation that has its class.
pub(crate) fn describe(instruction: &Instruction, op: &mut MicroOp) {
    let mut control = instruction.control;
    op.subclass = subclass(instruction);
    op.factors = factors(instruction);
    op.words = words(instruction);
    op.signals = matches!(instruction.name, "STAS" | "REDAS");
    op.invalidates_l1 = instruction.name == "CCTL" && instruction.has("IVALL");
    match op.class {
        Tensor => describe_mma(instruction, op),
        Wgmma => describe_wgmma(instruction, op),
        Atomic => {
            let is_float = |modifier: &str| modifier.starts_with('F') || modifier.starts_with("BF");
            op.adds_floats = instruction.modifiers().any(is_float);
        }
        SharedAtomic => op.adds_floats = instruction.has("SPIN"),
        CommitCopies if instruction.name == "UTMACMDFLUSH" => op.queue = Queue::BulkCopies,
        AwaitCopies => {
            op.groups = instruction.operands().nth(1).map_or(0, hexadecimal) as u8;
            if instruction.name == "WARPGROUP" {
                op.queue = Queue::Products;
            }
        }
        // A `DEPBAR` that is from no wait for groups waits for the barriers that it names.
        Converge if instruction.name == "DEPBAR" => {
            control.wait_mask |= named_barriers(instruction)
        }
        _ => {}
    }
    op.control = Some(control);
}

fn factors(instruction: &Instruction) -> Factors {
    match instruction.name {
        "DMMA" => Factors::Fp64,
        "IMMA" | "BMMA" | "IGMMA" | "BGMMA" => Factors::Int8,
        "QMMA" | "OMMA" | "QGMMA" => Factors::Fp8,
        "HMMA" | "HGMMA" if instruction.has("TF32") => Factors::Tf32,
        "HMMA" | "HGMMA" if instruction.has("BF16") => Factors::Bf16,
        _ => Factors::Fp16,
    }
}

/// See [`MicroOp::words`].
fn words(instruction: &Instruction) -> u8 {
    match instruction.name {
        "LDSM" | "STSM" if instruction.has("4") => 4,
        "LDSM" | "STSM" if instruction.has("2") => 2,
        _ => access_bytes(instruction).div_ceil(4),
    }
}

/// A number such as `0x1f`; 0 for anything else.
pub(crate) fn hexadecimal(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or(0)
}

/// The mask of the barriers in `SB0, 0x0` or `{5,4,3}`.
fn named_barriers(depbar: &Instruction) -> u8 {
    let numbers = depbar.operands().filter_map(|operand| {
        let number = operand.trim_start_matches("SB").trim_matches(['{', '}']);
        number.parse::<u8>().ok()
    });
    numbers.fold(0, |mask, number| mask | 1 << (number % 8))
}

fn subclass(instruction: &Instruction) -> Option<Subclass> {
    let adds_nothing = || instruction.operands().last() == Some("RZ") && !instruction.has("MOV");
    Some(match instruction.name {
        "IMNMX" | "VIMNMX" => Subclass::IntMinMax,
        "IMAD" if adds_nothing() && !instruction.has("SHL") => Subclass::IntProduct,
        "UMOV" | "ULDC" => Subclass::UniformMove,
        "MEMBAR" if instruction.has("SYS") => Subclass::SystemFence,
        "TEX" | "TLD4" | "TXD" => Subclass::TextureSample,
        "FADD" => Subclass::Fp32Sum,
        "FMNMX" => Subclass::Fp32MinMax,
        "FMUL" => Subclass::Fp32Product,
        "DADD" => Subclass::Fp64Sum,
        "DMNMX" => Subclass::Fp64MinMax,
        "DMUL" => Subclass::Fp64Product,
        _ => return None,
    })
}

/// m, n and k, which are written as `16x8x16` or as `16816`.
fn shape(instruction: &Instruction) -> [usize; 3] {
    let is_shape = |modifier: &&str| modifier.starts_with(|first: char| first.is_ascii_digit());
    let text = instruction.modifiers().find(is_shape).unwrap_or_default();
    let number = |digits: &str| digits.parse().unwrap_or(1);
    if text.contains('x') {
        let mut extents = text.split('x').map(number);
        return [(); 3].map(|()| extents.next().unwrap_or(1));
    }
    match (text.strip_prefix("168"), text.strip_prefix("88")) {
        (Some(k), _) => [16, 8, number(k)],
        (_, k) => [8, 8, number(k.unwrap_or_default())],
    }
}

fn describe_mma(instruction: &Instruction, op: &mut MicroOp) {
    let factor_bits = match instruction.name {
        "DMMA" => 64,
        "HMMA" if instruction.has("TF32") => 32,
        "HMMA" => 16,
        "IMMA" if instruction.has("S4") || instruction.has("U4") => 4,
        "OMMA" => 4,
        "BMMA" => 1,
        _ => 8,
    };
    let dense_work = shape(instruction).iter().product::<usize>() * factor_bits;
    let work = dense_work >> usize::from(instruction.has("SP"));
    let steps = if instruction.name == "DMMA" {
        op.subclass = Some(Subclass::TensorFp64);
        work / FP64_STEP_WORK
    } else {
        op.subclass = (work < STEP_WORK).then_some(Subclass::TensorHalf);
        work / STEP_WORK
    };
    op.product.steps = steps as u8;
}

fn describe_wgmma(instruction: &Instruction, op: &mut MicroOp) {
    const A_REGISTERS: usize = 4;
    let [_, columns, _] = shape(instruction);
    // The type of the sums comes first. A lane has one for each two columns.
    let has_wide_sums =
        instruction.has("F32") || instruction.name != "HGMMA" && !instruction.has("F16");
    let sum_registers = columns / if has_wide_sums { 2 } else { 4 };
    let a = instruction.operands().nth(1).unwrap_or_default();
    let a_registers = if a.starts_with('R') { A_REGISTERS } else { 0 };
    op.product = Product::new(columns, instruction.has("SP"), sum_registers, a_registers);
    op.queue = Queue::Products;
    op.closes_group = instruction.mentions("gsb");
}
