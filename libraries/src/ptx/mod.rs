//! Writes a kernel's PTX from Rust.
//!
//! Rust's loops and conditions run while the kernel is written, so they unroll and specialise it. [`Ptx::repeat`] and
//! [`Ptx::when`] are those of the kernel itself. Arithmetic on a [`Value`] adds an instruction.

mod divisor;
mod elementary;
mod number;
mod value;

use std::cell::{Cell, RefCell};
use std::fmt::{Display, Write};
use std::hash::Hash;
use std::ops::Range;

use strum::{EnumCount, IntoEnumIterator};

pub use self::divisor::Divisor;
pub use self::number::{Access, Number, Type};
pub use self::value::{Kind, Operand, Value};
use crate::driver::TensorMap;

pub const WARP: u32 = 32;

/// One launch's description. What it hashes decides its code. The fields that it leaves out of that, such as addresses
/// and sizes, may only be read by [`Ptx::argument`].
pub trait Kernel: Hash + 'static {
    /// What statistics call it, after `warpstep_`.
    fn name(&self) -> String;

    /// The threads of a block, in x and y.
    fn block(&self) -> [u32; 2];

    fn shared_bytes(&self) -> u32 {
        0
    }

    /// How many blocks an SM's registers must have room for.
    fn blocks_per_sm(&self) -> u32 {
        1
    }

    /// Whether it uses what only sm_90 has.
    fn is_hopper_only(&self) -> bool {
        false
    }

    fn write(&self, ptx: &Ptx);
}

/// A type that a kernel's parameter can have.
pub trait Argument {
    const KIND: Kind;
}

impl Argument for u32 {
    const KIND: Kind = Kind::S32;
}

impl Argument for i32 {
    const KIND: Kind = Kind::S32;
}

impl Argument for u64 {
    const KIND: Kind = Kind::S64;
}

impl Argument for i64 {
    const KIND: Kind = Kind::S64;
}

impl Argument for f64 {
    const KIND: Kind = Kind::F64;
}

/// A module with one kernel.
pub struct Source {
    pub name: String,
    pub text: String,
    /// Where each parameter lies in the [`Kernel`].
    pub offsets: Vec<usize>,
}

/// A kernel while it is being written.
pub struct Ptx {
    /// The host addresses of its description.
    fields: Range<usize>,
    /// Each parameter's offset in that, and its declaration.
    parameters: RefCell<Vec<(usize, String)>>,
    body: RefCell<String>,
    /// By kind.
    registers: [Cell<u32>; Kind::COUNT],
    labels: Cell<u32>,
}

impl Ptx {
    pub fn generate<K: Kernel>(kernel: &K, capability: u32) -> Source {
        let start = std::ptr::from_ref(kernel).addr();
        let ptx = Self {
            fields: start..start + size_of::<K>(),
            parameters: RefCell::default(),
            body: RefCell::default(),
            registers: Default::default(),
            labels: Cell::new(0),
        };
        kernel.write(&ptx);

        let name = format!("warpstep_{}", kernel.name());
        let target = capability.min(90);
        let suffix = if kernel.is_hopper_only() { "a" } else { "" };
        let (offsets, parameters): (_, Vec<_>) = ptx.parameters.take().into_iter().unzip();
        let parameters = parameters.join(",\n");
        let declare = |kind: Kind| {
            let count = ptx.registers[kind as usize].get() + 1;
            // Words also hold pairs of halves, which a register of integers cannot.
            let ty = match kind {
                Kind::S32 => "b32".into(),
                _ => kind.to_string(),
            };
            format!(".reg .{ty} {}<{count}>;\n", kind.prefix())
        };
        let registers: String = Kind::iter().map(declare).collect();
        let [x, y] = kernel.block();
        let blocks = kernel.blocks_per_sm();
        let body = ptx.body.take();
        // The variable tells the simulator that the module is one of its own.
        let text = format!(
            ".version 8.4\n.target sm_{target}{suffix}\n.address_size 64\n\
             .visible .global .b8 warpstep_library;\n\
             .extern .shared .align 1024 .b8 shared[];\n\
             .visible .entry {name}(\n{parameters})\n\
             .maxntid {x}, {y}, 1\n.minnctapersm {blocks}\n\
             {{\n{registers}{body}ret;\n}}\n"
        );
        Source {
            name,
            text,
            offsets,
        }
    }

    /// Adds an instruction.
    pub fn emit(&self, instruction: impl Display) {
        writeln!(self.body.borrow_mut(), "{instruction};").expect("a string takes any text");
    }

    /// A register that has not been set.
    pub fn register(&self, kind: Kind) -> Value<'_> {
        let count = &self.registers[kind as usize];
        Value::new(self, kind, count.replace(count.get() + 1))
    }

    /// Adds an instruction that sets a new register from some operands.
    pub fn compute(&self, kind: Kind, opcode: impl Display, operands: impl Display) -> Value<'_> {
        let result = self.register(kind);
        self.emit(format_args!("{opcode} {result}, {operands}"));
        result
    }

    /// A new register that starts as a constant, or as a copy.
    pub fn variable(&self, kind: Kind, start: impl Operand) -> Value<'_> {
        let variable = self.register(kind);
        variable.set(start);
        variable
    }

    /// A special register, such as `tid.x`.
    pub fn special(&self, name: &str) -> Value<'_> {
        self.compute(Kind::S32, "mov.u32", format_args!("%{name}"))
    }

    /// The thread's number in a block that is a warp wide, or has one row.
    pub fn thread(&self) -> Value<'_> {
        self.special("tid.y") * WARP + self.special("tid.x")
    }

    /// The address of the block's shared memory.
    pub fn shared(&self) -> Value<'_> {
        self.compute(Kind::S32, "mov.u32", "shared")
    }

    /// What a field of the kernel's description is at each launch.
    pub fn argument<T: Argument>(&self, field: &T) -> Value<'_> {
        let kind = T::KIND;
        let name = self.parameter(field, |name| format!(".param .{kind} {name}"));
        self.compute(
            kind,
            format_args!("ld.param.{kind}"),
            format_args!("[{name}]"),
        )
    }

    /// The generic address of such a field that is a tensor map.
    pub fn tensor_map(&self, field: &TensorMap) -> Value<'_> {
        let name = self.parameter(field, |name| format!(".param .align 64 .b8 {name}[128]"));
        let address = self.compute(Kind::S64, "mov.b64", name);
        self.compute(Kind::S64, "cvta.param.u64", address)
    }

    fn parameter<T>(&self, field: &T, declare: impl Fn(&str) -> String) -> String {
        let address = std::ptr::from_ref(field).addr();
        assert!(
            self.fields.contains(&address),
            "an argument is a field of its kernel, and no copy"
        );
        let offset = address - self.fields.start;
        let mut parameters = self.parameters.borrow_mut();
        let known = parameters.iter().position(|(other, _)| *other == offset);
        let name = format!("p{}", known.unwrap_or(parameters.len()));
        if known.is_none() {
            parameters.push((offset, declare(&name)));
        }
        name
    }

    fn label(&self) -> String {
        format!("L{}", self.labels.replace(self.labels.get() + 1))
    }

    fn place(&self, label: &str) {
        writeln!(self.body.borrow_mut(), "{label}:").expect("a string takes any text");
    }

    /// Code that only the threads with a true condition run.
    pub fn when(&self, condition: Value, body: impl FnOnce()) {
        let end = self.label();
        self.emit(format_args!("@!{condition} bra {end}"));
        body();
        self.place(&end);
    }

    /// Code that runs once, and again while it gives a true condition.
    pub fn do_while<'k>(&'k self, body: impl FnOnce() -> Value<'k>) {
        let start = self.label();
        self.place(&start);
        let goes_on = body();
        self.emit(format_args!("@{goes_on} bra {start}"));
    }

    /// Code that runs for each index from `start`, in steps, while that is below `end`.
    pub fn repeat<'k>(
        &'k self,
        start: impl Operand,
        end: impl Operand,
        step: impl Operand,
        body: impl FnOnce(Value<'k>),
    ) {
        let index = self.variable(Kind::S32, start);
        self.when(index.below(end), || {
            self.do_while(|| {
                body(index);
                // Without its sign, the sum of two sizes cannot overflow.
                index.set(index + step);
                index.compare("lt.u32", end)
            });
        });
    }

    /// Waits for the block's first so many threads.
    pub fn barrier(&self, threads: u32) {
        self.emit(format_args!("bar.sync 1, {threads}"));
    }

    /// Waits for the whole block.
    pub fn synchronize(&self) {
        self.emit("bar.sync 0");
    }
}

/// Registers as a vector operand: `{a, b}`.
pub fn vector(values: &[Value]) -> String {
    let names = Vec::from_iter(values.iter().map(Value::to_string));
    format!("{{{}}}", names.join(", "))
}
