//! Loads, stores and fences.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use warpstep_frontend::{Instruction, Operand, Type};
use warpstep_ir::abi::{Context, PARAM_BYTES};
use warpstep_ir::probe::Event;
use warpstep_ir::service::{Service, Space};
use warpstep_ir::step::Area;
use warpstep_ir::{Ty, Value};

use crate::access::Address;
use crate::operands::{sign, width};
use crate::syntax::{Syntax, elements};
use crate::{Built, Family, NotBuilt, Translator, ensure, special, touches};

pub(crate) const FAMILY: Family = Family {
    takes: |_| true,
    pure: false,
    instructions: &[
        ("ld", load),
        ("ldu", load),
        ("st", store),
        ("membar", fence),
        ("fence", fence),
        ("prefetch", hint),
        ("prefetchu", hint),
        ("applypriority", hint),
        ("discard", hint),
    ],
};

/// Modifiers with which an access is meant to see, or be seen by, another thread while the kernel runs.
pub(crate) const STRONG: &[&str] = &[
    "volatile", "relaxed", "acquire", "release", "acq_rel", "mmio", "cv",
];

/// Whether an instruction's result or effect depends on when it runs.
pub fn depends_on_order(instruction: &Instruction) -> bool {
    let reads_clock = |operand: &Operand| matches!(operand, Operand::Special(name) if special::clock(name).is_some());
    matches!(
        instruction.opcode,
        "atom" | "red" | "membar" | "fence" | "nanosleep" | "mbarrier"
    ) || instruction.opcode == "barrier" && instruction.modifiers.contains(&"cluster")
        || instruction
            .modifiers
            .iter()
            .any(|modifier| modifier.starts_with("mbarrier"))
        || instruction
            .modifiers
            .iter()
            .any(|modifier| STRONG.contains(modifier))
        || instruction.operands.iter().any(reads_clock)
}

/// Accepts scopes and cache hints, and tells what ordering the instruction needs before and after its access.
pub(crate) fn ordering(s: &Syntax) -> (bool, bool) {
    s.ignore(&[
        "weak", "cta", "cluster", "gpu", "sys", "ca", "cg", "cs", "lu", "wb", "wt",
    ]);
    s.ignore(STRONG);
    s.has_any(|modifier| modifier.starts_with("L1::") || modifier.starts_with("L2::"));
    (
        s.has("release") || s.has("acq_rel"),
        s.has("acquire") || s.has("acq_rel"),
    )
}

impl Translator<'_> {
    /// An aligned parameter at a fixed offset needs no check.
    fn fixed_parameter(&self, address: Address, size: u32) -> Option<usize> {
        let offset =
            usize::try_from(self.g.as_constant(address.base)? as i64 + address.offset).ok()?;
        (offset % size as usize == 0 && offset < PARAM_BYTES)
            .then_some(offset_of!(Context, parameters) + offset)
    }

    fn parameter(&mut self, offset: usize, ty: Type) -> Value {
        let word = self.g.field(Area::Context, offset & !3, width(ty));
        self.g
            .extract(word, offset as u32 % 4 * 8, ty.bits(), sign(ty))
    }
}

/// The type and number of the values that a load or store moves. 128 bits move as two halves.
fn shape(s: &Syntax, operand: &Operand) -> Built<(Type, u32)> {
    match (s.ty(), s.elements()) {
        (Type::B128, 1) => Ok((Type::B64, 2)),
        (Type::B128 | Type::Pred, _) => Err(NotBuilt::default()),
        (ty, count) => {
            ensure(count == elements(operand).len())?;
            Ok((ty, count as u32))
        }
    }
}

/// A vector of narrow elements moves as words. Gives their type, and how many elements each holds.
fn in_words(ty: Type, count: u32) -> Option<(Type, u32)> {
    let word = if count * ty.bytes() == 2 {
        Type::U16
    } else {
        Type::U32
    };
    (count > 1 && ty.bytes() < 4).then(|| (word, word.bytes() / ty.bytes()))
}

/// Whether an access has several parts, and is meant to meet one from another block.
fn moves_as_one(s: &Syntax, address: Address, ty: Type, count: u32) -> bool {
    let has = |name| s.instruction.modifiers.contains(name);
    let strong = match address.space {
        Space::Global => STRONG.iter().any(has),
        // Only a scope rules out local memory.
        Space::Generic => ["cluster", "gpu", "sys"].iter().any(has),
        _ => false,
    };
    strong && count > 1 && matches!(count * ty.bytes(), 8 | 16)
}

fn load(t: &mut Translator, s: &Syntax) -> Built {
    let address = t.address(s, &s[1])?;
    load_from(t, s, address)
}

/// Loads the instruction's first operand.
pub(crate) fn load_from(t: &mut Translator, s: &Syntax, address: Address) -> Built {
    let (ty, count) = shape(s, &s[0])?;
    // Programs do read their own stores with `.nc`, and in a timed run those may still be in the store buffer.
    let is_non_coherent = s.has("nc") && !t.variant.is_traced();
    let read_only = is_non_coherent || s.has("const");
    let (_, acquires) = ordering(s);
    if depends_on_order(s.instruction) || s.has("cg") {
        t.polls();
    }
    let starts = (0..count).map(|element| element * ty.bytes());
    let fixed = (address.space == Space::Param)
        .then(|| t.fixed_parameter(address, count * ty.bytes()))
        .flatten();
    let values: Vec<Value> = if let Some(offset) = fixed {
        starts
            .map(|start| t.parameter(offset + start as usize, ty))
            .collect()
    } else {
        let access = t.access(address, count * ty.bytes());
        match in_words(ty, count) {
            _ if moves_as_one(s, address, ty, count) => t.move_as_one(address, access, ty, &[]),
            Some((word, per_word)) => {
                let mut values = Vec::new();
                for start in (0..access.size).step_by(4) {
                    let word = t.load(address, access, start, word, read_only);
                    values
                        .extend((0..per_word).map(|index| {
                            t.g.extract(word, index * ty.bits(), ty.bits(), sign(ty))
                        }));
                }
                values
            }
            None => starts
                .map(|start| t.load(address, access, start, ty, read_only))
                .collect(),
        }
    };
    t.offer_moved(address.space, false, values[0], ty.bits());
    if acquires {
        t.call(Service::Fence(Ordering::Acquire), &[]);
    }
    if s.ty() == Type::B128 {
        return t.write_parts(&s[0], &values, Type::B128);
    }
    elements(&s[0])
        .iter()
        .zip(values)
        .try_for_each(|(target, value)| t.write(target, value, ty))
}

pub(crate) fn store(t: &mut Translator, s: &Syntax) -> Built {
    let mut address = t.address(s, &s[0])?;
    if address.space == Space::Param {
        // A kernel's own parameters cannot be written, so this is an argument of a call.
        address.space = Space::Local;
    }
    store_to(t, s, address)
}

/// Stores the instruction's second operand.
pub(crate) fn store_to(t: &mut Translator, s: &Syntax, address: Address) -> Built {
    let (ty, count) = shape(s, &s[1])?;
    let values: Vec<Value> = match s.ty() {
        Type::B128 => t.read_parts(&s[1], Type::B128)?,
        _ => elements(&s[1])
            .iter()
            .map(|source| t.read(source, ty))
            .collect::<Built<_>>()?,
    };
    if ordering(s).0 {
        t.call(Service::Fence(Ordering::Release), &[]);
    }
    t.offer_moved(address.space, true, values[0], ty.bits());
    t.inspect(address, count * ty.bytes(), &values, 32);
    let access = t.trace(address, count * ty.bytes());
    match in_words(ty, count) {
        _ if moves_as_one(s, address, ty, count) => _ = t.move_as_one(address, access, ty, &values),
        Some((_, per_word)) => {
            let words = values
                .chunks(per_word as usize)
                .map(|word| t.g.pack(word, ty.bits(), Ty::B32));
            let words: Vec<Value> = words.collect();
            t.store(address, access, &words);
        }
        None => t.store(address, access, &values),
    }
    Ok(())
}

fn fence(t: &mut Translator, s: &Syntax) -> Built {
    // A block never leaves its host thread, so within one it is enough to keep the order of the code.
    let within_block = s.has("cta") || s.has_any(|modifier| modifier.starts_with("proxy"));
    s.has_any(|_| true);
    if !s.has("proxy") {
        t.notice(Event::Fence(touches::scope(s.instruction)), &[]);
    }
    t.polls();
    t.call(
        Service::Fence(if within_block {
            Ordering::AcqRel
        } else {
            Ordering::SeqCst
        }),
        &[],
    );
    Ok(())
}

/// Advice to the caches changes no result.
fn hint(t: &mut Translator, s: &Syntax) -> Built {
    if s.has("tensormap") {
        crate::copies::map_prefetch(t, s)?;
    } else if s.opcode().starts_with("prefetch") && t.variant.is_traced() {
        let address = t.address(s, &s[0])?;
        t.trace(address, 1);
    }
    s.has_any(|_| true);
    Ok(())
}
