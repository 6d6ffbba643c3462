//! A checked PTX module: what the rest of warpstep reads.

use smallvec::SmallVec;

use crate::{FunctionId, Space, Type, VariableId};

/// An index into [`Function::locals`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalId(pub u32);

/// An index into [`Function::registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterId(pub u32);

/// A branch target: an index into the function's instructions, or their count for a label at the very end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

/// One PTX file, or several linked together.
#[derive(Clone, Debug, Default)]
pub struct Module {
    /// The number in `.target`: 90 for `sm_90a`.
    pub target: u32,
    /// The letter after that number: `a`, `f` or none.
    pub target_suffix: Option<char>,
    /// The major and minor number in `.version`.
    pub version: (u32, u32),
    /// Whether it comes with machine code for its target. A GPU then runs what the ptxas of its own toolkit made of it,
    /// and otherwise what the driver's makes.
    pub has_machine_code: bool,
    /// Every `.global`, `.const` and `.shared` variable, also those declared inside a function.
    pub variables: Vec<Variable>,
    /// Kernels and device functions. A declaration, its definition and its aliases share one entry.
    pub functions: Vec<Function>,
}

/// Who can see a module-level name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    /// This module alone.
    #[default]
    Internal,
    /// `.visible`
    Visible,
    /// `.weak` or `.common`
    Weak,
    /// Declared `.extern` and not defined here. In the shared space, this is dynamic shared memory.
    Extern,
}

/// A variable in memory.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The name as written.
    pub name: String,
    /// Where it lives.
    pub space: Space,
    /// Who can see it.
    pub linkage: Linkage,
    /// The type of its elements.
    pub element: Type,
    /// Its size in bytes; 0 for an array of unknown size.
    pub size: u64,
    /// Its alignment in bytes, a power of two.
    pub align: u32,
    /// Whether it has the `.managed` attribute.
    pub managed: bool,
    /// Its first bytes at load time. The rest are zero.
    pub initial: Vec<u8>,
    /// Addresses to write over `initial`.
    pub relocations: Vec<Relocation>,
}

/// Some bytes of an address in an initialiser.
#[derive(Clone, Debug)]
pub struct Relocation {
    /// Where they go in the variable.
    pub offset: u64,
    /// Whose address it is: never a [`Symbol::Local`].
    pub symbol: Symbol,
    /// What is added to the address.
    pub addend: i64,
    /// Which of the address's eight little-endian bytes are written.
    pub bytes: std::ops::Range<u8>,
}

/// Something that has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// A global, constant or shared variable.
    Variable(VariableId),
    /// A local or parameter variable of the current function.
    Local(LocalId),
    /// A kernel or device function.
    Function(FunctionId),
}

/// A parameter or result of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// Declared `.param`, as all of a kernel's are.
    Memory(LocalId),
    /// Declared `.reg`.
    Register(RegisterId),
}

/// A kernel or a device function.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// The mangled name.
    pub name: String,
    /// The name of the PTX file that it came from, for messages.
    pub file: std::sync::Arc<str>,
    /// Whether it is an `.entry`.
    pub is_kernel: bool,
    /// Who can see it.
    pub linkage: Linkage,
    /// Its parameters, in order.
    pub parameters: Vec<Parameter>,
    /// Its results, in order.
    pub results: Vec<Parameter>,
    /// What its directives say about launches.
    pub bounds: LaunchBounds,
    /// The type of each register that is used, from all scopes. A vector register is one entry per element.
    pub registers: Vec<Type>,
    /// Its `.param` and `.local` variables: the results and the parameters in order, and then those of all scopes.
    pub locals: Vec<Variable>,
    /// Its instructions; `None` if it is only declared.
    pub body: Option<Vec<Instruction>>,
    /// Its other names, from `.alias`.
    pub aliases: Vec<String>,
    /// Its `.loc` directives, in order. [`Function::source_at`] searches them.
    pub sources: Vec<Source>,
    /// The lines of its `.pragma "nounroll"` statements, each of which starts a loop.
    pub rolled_loops: Vec<u32>,
    /// Each `.pragma "warpstep NAME"`: the index of the instruction that follows it, and the name.
    pub marks: Vec<(u32, String)>,
}

/// Where a run of instructions came from, according to `.loc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The PTX line on which the run starts.
    pub ptx_line: u32,
    /// The code that was compiled.
    pub position: SourcePosition,
    /// The call that this code was inlined into.
    pub inlined_at: Option<SourcePosition>,
}

/// A place in the program that PTX was compiled from. It displays as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourcePosition {
    /// The path in `.file`.
    pub file: std::sync::Arc<str>,
    /// The line, from 1; 0 for code that the compiler made up.
    pub line: u32,
    /// The column, from 1; 0 if it is not known.
    pub column: u32,
}

/// A kernel's performance-tuning and cluster directives.
#[derive(Clone, Debug, Default)]
pub struct LaunchBounds {
    /// `.maxntid`
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`
    pub required_threads: Option<[u32; 3]>,
    /// `.minnctapersm`
    pub min_blocks: Option<u32>,
    /// `.maxnreg`
    pub max_registers: Option<u32>,
    /// `.reqnctapercluster`
    pub cluster: Option<[u32; 3]>,
    /// `.maxclusterrank`
    pub max_cluster_blocks: Option<u32>,
    /// `.explicitcluster`
    pub explicit_cluster: bool,
    /// `.blocksareclusters`
    pub blocks_are_clusters: bool,
}

/// `@guard opcode.modifiers.types operands;`
#[derive(Clone, Debug)]
pub struct Instruction {
    /// The text before the first dot.
    pub opcode: &'static str,
    /// Each suffix that is not a [`Type`], without its dot, in the order written: `global`, `v4`, `shared::cta`.
    pub modifiers: SmallVec<[&'static str; 3]>,
    /// Each suffix that is a [`Type`], in the order written.
    pub types: SmallVec<[Type; 4]>,
    /// The predicate register that guards it, and whether that is negated.
    pub guard: Option<(RegisterId, bool)>,
    /// The operands in the order written. Those of `call` are always three: a [`Operand::List`] of results, the
    /// callee, and a list of arguments.
    pub operands: Vec<Operand>,
    /// Its line in the PTX file, from 1.
    pub line: u32,
}

/// An operand, with names resolved and constant expressions folded.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A scalar register, or one element of a vector register.
    Register(RegisterId),
    /// `!p`, or `-r` in a video instruction.
    Negated(Box<Operand>),
    /// A register with a video selector such as `b0` or `h10`.
    Selected(RegisterId, String),
    /// A special register without its `%`: `tid.x`, `laneid`.
    Special(&'static str),
    /// An integer constant.
    Integer(i64),
    /// A `0f` constant, as its bits.
    Single(u32),
    /// A decimal or `0d` constant, as its bits.
    Double(u64),
    /// The address of a symbol plus a constant.
    Symbol(Symbol, i64),
    /// `[base + offset]`, where the base is a register, a symbol or an integer.
    Address(Box<Operand>, i64),
    /// `[handle, coordinates]`, in texture, surface and tensor instructions.
    Tuple(Vec<Operand>),
    /// `{a, b}`; also a whole vector register, special or not.
    Vector(Vec<Operand>),
    /// `(a, b)` in a call.
    List(Vec<Operand>),
    /// `d|p`
    Pair(Box<Operand>, Box<Operand>),
    /// `_`
    Sink,
    /// The target of `bra`.
    Label(Label),
    /// The `.branchtargets` list that `brx.idx` names.
    Labels(Vec<Label>),
}
