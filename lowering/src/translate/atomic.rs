//! `atom` and `red`.

use std::sync::atomic::Ordering;

use warpstep_frontend::{Operand, Type};

use super::memory::ordering;
use super::operands::width;
use super::syntax::{Syntax, elements};
use super::{Built, Family, Translator};
use crate::service::{Access, Addressing, AtomicOp, Service};

pub(super) const FAMILY: Family =
    Family { takes: |ty| ty != Type::B128, pure: false, instructions: &[("atom", atomic), ("red", atomic)] };

pub(super) const OPERATIONS: &[(&str, AtomicOp)] = &[
    ("add", AtomicOp::Add),
    ("and", AtomicOp::And),
    ("or", AtomicOp::Or),
    ("xor", AtomicOp::Xor),
    ("min", AtomicOp::Min),
    ("max", AtomicOp::Max),
    ("inc", AtomicOp::Inc),
    ("dec", AtomicOp::Dec),
    ("exch", AtomicOp::Exch),
    ("cas", AtomicOp::Cas),
];

pub(super) fn atomic(t: &mut Translator, s: &Syntax) -> Built {
    let (ty, op, first) = (s.ty(), s.require(OPERATIONS)?, usize::from(s.opcode() == "atom"));
    let (address, (releases, acquires)) = (t.address(s, &s[first])?, ordering(s));
    s.ignore(&["noftz"]);
    if releases {
        t.call(Service::Fence(Ordering::Release), &[]);
    }
    t.access(address, s.elements() as u32 * ty.bytes());
    // Each element of a vector is atomic on its own.
    let mut results = Vec::new();
    for (offset, operand) in (address.offset..).step_by(ty.bytes() as usize).zip(elements(&s[first + 1])) {
        let operand = t.read(operand, ty)?;
        let second = if op == AtomicOp::Cas { t.read(&s[first + 2], ty)? } else { operand };
        let service =
            Service::Atomic(Addressing::plain(address.space), Access { offset, size: ty.bytes() }, op, ty);
        results.push(t.ask(service, &[address.base, operand, second], width(ty)));
    }
    if acquires {
        t.call(Service::Fence(Ordering::Acquire), &[]);
    }
    let targets = elements(if first == 1 { &s[0] } else { &Operand::Sink });
    if targets
        .iter()
        .any(|target| matches!(target, Operand::Register(register) if t.ever_read[register.0 as usize]))
    {
        t.polls();
    }
    targets.iter().zip(results).try_for_each(|(target, result)| t.write(target, result, ty))
}
