//! Loads, stores and fences.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use warpstep_frontend::{self as ptx, Instruction, Operand, Symbol, Type};

use super::operands::{sign, width};
use super::syntax::{Syntax, elements};
use super::{Built, Family, NotBuilt, Translator, special, touches};
use crate::Variant;
use crate::abi::{Context, LOCAL_WINDOW, PARAM_BYTES, PARAM_WINDOW, SHARED_WINDOW};
use crate::ir::{IntTest, Op, Pure, Sign, Ty, Value};
use crate::probe::{Event, Touch};
use crate::service::{Access, Addressing, Element, Loads, Service, Space};
use crate::step::Area;

pub(super) const FAMILY: Family = Family {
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

const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("const", Space::Global),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("shared::cluster", Space::Shared),
    ("local", Space::Local),
    ("param", Space::Param),
    ("param::entry", Space::Param),
    ("param::func", Space::Param),
];

/// Modifiers with which an access is meant to see, or be seen by, another thread while the kernel runs.
pub(super) const STRONG: &[&str] = &["volatile", "relaxed", "acquire", "release", "acq_rel", "mmio", "cv"];

pub(super) fn space(s: &Syntax) -> Space {
    s.choose(SPACES).unwrap_or(Space::Generic)
}

/// Where a narrow space lies in the generic one.
pub(super) fn window(space: Space) -> Option<u64> {
    match space {
        Space::Shared => Some(SHARED_WINDOW),
        Space::Local => Some(LOCAL_WINDOW),
        Space::Param => Some(PARAM_WINDOW),
        Space::Global | Space::Generic => None,
    }
}

/// Whether an instruction can give rise to a generic address of local memory.
pub(super) fn exposes_locals(instruction: &Instruction) -> bool {
    let names_local = |operand: &Operand| matches!(operand, Operand::Address(base, _) if matches!(**base, Operand::Symbol(Symbol::Local(_), _)));
    let is_generic = || !SPACES.iter().any(|(name, _)| instruction.modifiers.contains(name));
    instruction.opcode == "cvta" && instruction.modifiers.contains(&"local")
        || instruction.operands.iter().any(names_local) && is_generic()
}

/// Whether an instruction's result or effect depends on when it runs.
pub(crate) fn depends_on_order(instruction: &Instruction) -> bool {
    let reads_clock =
        |operand: &Operand| matches!(operand, Operand::Special(name) if special::clock(name).is_some());
    matches!(instruction.opcode, "atom" | "red" | "membar" | "fence" | "nanosleep" | "mbarrier")
        || instruction.opcode == "barrier" && instruction.modifiers.contains(&"cluster")
        || instruction.modifiers.iter().any(|modifier| modifier.starts_with("mbarrier"))
        || instruction.modifiers.iter().any(|modifier| STRONG.contains(modifier))
        || instruction.operands.iter().any(reads_clock)
}

/// Accepts scopes and cache hints, and tells what ordering the instruction needs before and after its access.
pub(super) fn ordering(s: &Syntax) -> (bool, bool) {
    s.ignore(&["weak", "cta", "cluster", "gpu", "sys", "ca", "cg", "cs", "lu", "wb", "wt"]);
    s.ignore(STRONG);
    s.has_any(|modifier| modifier.starts_with("L1::") || modifier.starts_with("L2::"));
    (s.has("release") || s.has("acq_rel"), s.has("acquire") || s.has("acq_rel"))
}

/// A decoded address operand.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub space: Space,
    pub base: Value,
    pub offset: i64,
}

impl Translator<'_> {
    /// An address in the space that the instruction names.
    pub fn address(&mut self, s: &Syntax, operand: &Operand) -> Built<Address> {
        let is_local = !self.ptx.is_kernel && !s.has("param::entry");
        self.address_in(if space(s) == Space::Param && is_local { Space::Local } else { space(s) }, operand)
    }

    /// Like [`Self::address`], for an instruction whose generic addresses must be those of shared memory.
    pub fn shared_address(&mut self, s: &Syntax, operand: &Operand) -> Built<Address> {
        space(s);
        self.address_in(Space::Shared, operand)
    }

    /// The generic address that a register holds or a symbol has.
    pub fn generic_address(&mut self, operand: &Operand) -> Built<Value> {
        let start =
            if let &Operand::Symbol(symbol, _) = operand { window(self.space_of(symbol)) } else { None };
        let address = self.read(operand, Type::U64)?;
        Ok(self.g.imm(Pure::Add, address, start.unwrap_or(0)))
    }

    pub fn address_in(&mut self, space: Space, operand: &Operand) -> Built<Address> {
        let Operand::Address(base, offset) = operand else { return Err(NotBuilt::default()) };
        // A symbol says where it is, also in a generic access.
        let space = if let Operand::Symbol(symbol, _) = **base { self.space_of(symbol) } else { space };
        let base = self.read(base, if space.is_narrow() { Type::U32 } else { Type::U64 })?;
        // Keeping offsets small lets them be added and compared without a thought for overflow.
        let small = i64::from(*offset as i32);
        Ok(Address {
            space,
            base: self.g.imm(Pure::Add, base, offset.wrapping_sub(small) as u64),
            offset: small,
        })
    }

    fn space_of(&self, symbol: Symbol) -> Space {
        match symbol {
            Symbol::Local(_) if self.kernel_parameter(symbol).is_some() => Space::Param,
            Symbol::Local(_) => Space::Local,
            Symbol::Variable(id)
                if self.source.module.variables[id.0 as usize].space == ptx::Space::Shared =>
            {
                Space::Shared
            }
            _ => Space::Global,
        }
    }

    /// Describes an access of `size` bytes by the current instruction, and reports it in traced or checked code.
    pub fn access(&mut self, address: Address, size: u32) -> Access {
        self.inspect(address, size, &[], 32);
        self.trace(address, size)
    }

    /// Like [`Self::access`], but reports only in traced code.
    pub fn trace(&mut self, address: Address, size: u32) -> Access {
        let access = Access { offset: address.offset, size };
        if self.variant == Variant::Traced {
            self.call(
                Service::TraceAccess(Addressing::plain(address.space), access, self.index),
                &[address.base],
            );
        }
        access
    }

    /// In checked code, reports an access by the first `lanes` lanes, with the values that it stores.
    pub fn inspect(&mut self, address: Address, size: u32, values: &[Value], lanes: u32) {
        let Some(touch) = self.touches.as_ref().map(|touches| touches.of(self.index as usize, &self.locals))
        else {
            return;
        };
        // The arguments of calls are laid out by the compiler.
        let is_argument =
            self.ptx.body.as_ref().is_some_and(|body| body[self.index as usize].modifiers.contains(&"param"));
        if !is_argument {
            let touch = Touch { idle_lanes: u32::MAX.unbounded_shl(lanes), ..touch };
            let service = Service::Inspect(
                Addressing::plain(address.space),
                Access { offset: address.offset, size },
                touch,
            );
            self.call(service, &[&[address.base], values].concat());
        }
    }

    /// In checked code, reports an event.
    pub fn notice(&mut self, event: Event, operands: &[Value]) {
        if self.variant == Variant::Checked {
            self.call(Service::Notice(event), operands);
        }
    }

    /// Like [`Self::access`] in shared memory, where only the first `lanes` lanes give an address.
    pub fn access_by(&mut self, address: Address, size: u32, lanes: u32) {
        self.inspect(address, size, &[], lanes);
        if self.variant == Variant::Traced {
            // The others are sent to an address that does not exist, which is not reported.
            let (lane, nowhere) = (self.g.leaf(Op::LaneId, Ty::B32), self.g.word(1 << 23));
            let takes_part = self.g.imm(Pure::Compare(IntTest::Less(Sign::Unsigned)), lane, lanes.into());
            let base = self.g.select(takes_part, address.base, nowhere);
            self.trace(Address { base, ..address }, size);
        }
    }

    /// Reads `width` bytes from `start` within an access.
    pub fn load(&mut self, address: Address, access: Access, start: u32, ty: Type, read_only: bool) -> Value {
        if address.space == Space::Local && ty.bits() == 64 {
            // The words of local memory are not next to each other.
            let words =
                [start, start + 4].map(|start| self.load(address, access, start, Type::B32, read_only));
            return self.g.pack(&words, 32, Ty::B64);
        }
        let element = Element { access, start, width: ty.bytes(), sign: sign(ty), line: self.line };
        let addressing = Addressing::plain(address.space);
        let loads = Loads { addressing, elements: vec![element], read_only, group: 0, range: 0 };
        self.ask(Service::Load(loads), &[address.base], width(ty))
    }

    /// Writes values that fill an access between them.
    pub fn store(&mut self, address: Address, access: Access, values: &[Value]) {
        let mut args = vec![address.base];
        for &value in values {
            match address.space {
                Space::Local => args.extend(self.g.words(value)),
                _ => args.push(value),
            }
        }
        self.call(Service::Store(Addressing::plain(address.space), access), &args);
    }

    /// An aligned parameter at a fixed offset needs no check.
    fn fixed_parameter(&self, address: Address, size: u32) -> Option<usize> {
        let offset = usize::try_from(self.g.as_constant(address.base)? as i64 + address.offset).ok()?;
        (offset % size as usize == 0 && offset < PARAM_BYTES)
            .then_some(offset_of!(Context, parameters) + offset)
    }

    fn parameter(&mut self, offset: usize, ty: Type) -> Value {
        let word = self.g.field(Area::Context, offset & !3, width(ty));
        self.g.extract(word, offset as u32 % 4 * 8, ty.bits(), sign(ty))
    }
}

/// The type and number of the values that a load or store moves. 128 bits move as two halves.
fn shape(s: &Syntax, operand: &Operand) -> Built<(Type, u32)> {
    match (s.ty(), s.elements()) {
        (Type::B128, 1) => Ok((Type::B64, 2)),
        (Type::B128 | Type::Pred, _) => Err(NotBuilt::default()),
        (ty, count) => {
            (count == elements(operand).len()).then_some((ty, count as u32)).ok_or_else(NotBuilt::default)
        }
    }
}

/// A vector of narrow elements moves as words. Gives their type, and how many elements each holds.
fn in_words(ty: Type, count: u32) -> Option<(Type, u32)> {
    let word = if count * ty.bytes() == 2 { Type::U16 } else { Type::U32 };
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
pub(super) fn load_from(t: &mut Translator, s: &Syntax, address: Address) -> Built {
    let (ty, count) = shape(s, &s[0])?;
    let (read_only, (_, acquires)) = (s.has("nc") || s.has("const"), ordering(s));
    if depends_on_order(s.instruction) || s.has("cg") {
        t.polls();
    }
    let starts = (0..count).map(|element| element * ty.bytes());
    let fixed =
        (address.space == Space::Param).then(|| t.fixed_parameter(address, count * ty.bytes())).flatten();
    let values: Vec<Value> = if let Some(offset) = fixed {
        starts.map(|start| t.parameter(offset + start as usize, ty)).collect()
    } else {
        let access = t.access(address, count * ty.bytes());
        match in_words(ty, count) {
            _ if moves_as_one(s, address, ty, count) => t.move_as_one(address, access, ty, &[]),
            Some((word, per_word)) => {
                let mut values = Vec::new();
                for start in (0..access.size).step_by(4) {
                    let word = t.load(address, access, start, word, read_only);
                    values.extend(
                        (0..per_word).map(|index| t.g.extract(word, index * ty.bits(), ty.bits(), sign(ty))),
                    );
                }
                values
            }
            None => starts.map(|start| t.load(address, access, start, ty, read_only)).collect(),
        }
    };
    if acquires {
        t.call(Service::Fence(Ordering::Acquire), &[]);
    }
    if s.ty() == Type::B128 {
        return t.write_parts(&s[0], &values, Type::B128);
    }
    elements(&s[0]).iter().zip(values).try_for_each(|(target, value)| t.write(target, value, ty))
}

pub(super) fn store(t: &mut Translator, s: &Syntax) -> Built {
    let mut address = t.address(s, &s[0])?;
    if address.space == Space::Param {
        // A kernel's own parameters cannot be written, so this is an argument of a call.
        address.space = Space::Local;
    }
    store_to(t, s, address)
}

/// Stores the instruction's second operand.
pub(super) fn store_to(t: &mut Translator, s: &Syntax, address: Address) -> Built {
    let (ty, count) = shape(s, &s[1])?;
    let values: Vec<Value> = match s.ty() {
        Type::B128 => t.read_parts(&s[1], Type::B128)?,
        _ => elements(&s[1]).iter().map(|source| t.read(source, ty)).collect::<Built<_>>()?,
    };
    if ordering(s).0 {
        t.call(Service::Fence(Ordering::Release), &[]);
    }
    t.inspect(address, count * ty.bytes(), &values, 32);
    let access = t.trace(address, count * ty.bytes());
    match in_words(ty, count) {
        _ if moves_as_one(s, address, ty, count) => _ = t.move_as_one(address, access, ty, &values),
        Some((_, per_word)) => {
            let words = values.chunks(per_word as usize).map(|word| t.g.pack(word, ty.bits(), Ty::B32));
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
    t.call(Service::Fence(if within_block { Ordering::AcqRel } else { Ordering::SeqCst }), &[]);
    Ok(())
}

/// Advice to the caches changes no result.
fn hint(_: &mut Translator, s: &Syntax) -> Built {
    s.has_any(|_| true);
    Ok(())
}
