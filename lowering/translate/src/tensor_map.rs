//! Instructions that change a [`TensorMap`] in memory.

use std::mem::offset_of;

use warpstep_frontend::{Operand, Type};
use warpstep_ir::service::{Access, Space};
use warpstep_ir::{Op, Pure, Sign, TensorMap, Ty};

use crate::access::Address;
use crate::memory::ordering;
use crate::syntax::Syntax;
use crate::{Built, Family, NotBuilt, Translator};

pub(crate) const FAMILY: Family = Family {
    takes: |_| true,
    pure: false,
    instructions: &[("tensormap", |t, s| {
        if s.has("replace") {
            replace(t, s)
        } else {
            publish(t, s)
        }
    })],
};

/// By PTX's number for an element type, lowest first: CUDA's, in four bits each.
const DATA_TYPES: u64 = 0xc_b98a_7654_3210;

/// The PTX version of CUDA 12.5. The ptxas of earlier toolkits takes a stride in units of 16 bytes, and CUTLASS
/// passes it so when it is built with one.
const STRIDES_IN_BYTES_FROM: (u32, u32) = (8, 5);

fn replace(t: &mut Translator, s: &Syntax) -> Built {
    s.ignore(&["tile", "b1024"]);
    // Where each field starts, the size of its entries, and their number.
    let (start, size, entries) = s.require(&[
        ("global_address", (offset_of!(TensorMap, address), 8, 1)),
        ("global_dim", (offset_of!(TensorMap, sizes), 8, 5)),
        ("global_stride", (offset_of!(TensorMap, strides), 8, 4)),
        ("box_dim", (offset_of!(TensorMap, box_sizes), 2, 5)),
        ("element_stride", (offset_of!(TensorMap, steps), 1, 5)),
        ("rank", (offset_of!(TensorMap, rank), 1, 1)),
        ("elemtype", (offset_of!(TensorMap, data_type), 1, 1)),
        (
            "interleave_layout",
            (offset_of!(TensorMap, interleave), 1, 1),
        ),
        ("swizzle_mode", (offset_of!(TensorMap, swizzle), 1, 1)),
        ("fill_mode", (offset_of!(TensorMap, fill), 1, 1)),
    ])?;
    let (entry, operand) = match (&s[1], entries) {
        (operand, 1) => (0, operand),
        (&Operand::Integer(entry), _) if (0..entries).contains(&entry) => (entry, &s[2]),
        _ => return Err(NotBuilt::default()),
    };
    let (map, mut value) = (t.address(s, &s[0])?, t.read(operand, s.ty())?);
    let module = t.source.module;
    let has_early_ptxas = module.has_machine_code && module.version < STRIDES_IN_BYTES_FROM;
    if s.has("rank") {
        value = t.g.imm(Pure::Add, value, 1);
    } else if s.has("global_stride") && has_early_ptxas {
        value = t.g.imm(Pure::Mul, value, 16);
    } else if s.has("elemtype") {
        let (table, position) = (
            t.g.constant(Ty::B64, DATA_TYPES),
            t.g.imm(Pure::Shl, value, 2),
        );
        value = t.g.op(Pure::Shr(Sign::Unsigned), &[table, position]);
        value = t.g.imm(Pure::And, value, 15);
    }
    let value = t.g.resize(
        value,
        if size == 8 { Ty::B64 } else { Ty::B32 },
        Sign::Unsigned,
    );
    let field = Address {
        offset: map.offset + start as i64 + entry * size,
        ..map
    };
    let access = t.access(field, size as u32);
    t.store(field, access, &[value]);
    Ok(())
}

/// A warp copies a map from shared to global memory, a word for each lane.
fn publish(t: &mut Translator, s: &Syntax) -> Built {
    s.ignore(&[
        "cp_fenceproxy",
        "global",
        "shared::cta",
        "tensormap::generic",
        "sync",
        "aligned",
    ]);
    ordering(s);
    t.converge();
    let lane = t.g.leaf(Op::LaneId, Ty::B32);
    let mut word_of = |space, operand| -> Built<Address> {
        let map = t.address_in(space, operand)?;
        let distance = t.g.imm(Pure::Mul, lane, 4);
        let distance = t.g.resize(distance, t.g[map.base].ty, Sign::Unsigned);
        Ok(Address {
            base: t.g.op(Pure::Add, &[map.base, distance]),
            ..map
        })
    };
    let (target, source) = (
        word_of(Space::Global, &s[0])?,
        word_of(Space::Shared, &s[1])?,
    );
    let word = t.load(
        source,
        Access {
            offset: source.offset,
            size: 4,
        },
        0,
        Type::B32,
        false,
    );
    let access = t.access(target, 4);
    t.store(target, access, &[word]);
    Ok(())
}
