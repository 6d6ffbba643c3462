//! `wgmma`: four warps multiply 16 rows each by the same matrix in shared memory. The result is there by the next commit or wait.

mod run;

use std::mem::offset_of;

use warpstep_frontend::{Operand, Type};
use warpstep_ir::abi::{FrameHeader, NAMED_BARRIERS};
use warpstep_ir::service::{Data, Pause, effects};
use warpstep_ir::step::Area;
use warpstep_ir::{Pure, Sign, Ty, Value};
use warpstep_numerics::group::GroupProduct;
use warpstep_numerics::matrix::Sum;
use warpstep_numerics::tiles::Descriptor;
use warpstep_numerics::whole::{InPlace, WarpRoutine};

use crate::matrix::{product, shape};
use crate::syntax::Syntax;
use crate::{Built, Family, Translator, ensure};

pub(crate) const FAMILY: Family = Family {
    takes: |_| true,
    pure: false,
    instructions: &[("wgmma", wgmma)],
};

const WARPS_IN_GROUP: u32 = 4;
/// The registers that hold A, or the half of a sparse A that is stored.
const A_WORDS: usize = 4;
const READS_SHARED: (u8, u8) = (effects::SHARED, effects::NONE);

fn wgmma(t: &mut Translator, s: &Syntax) -> Built {
    s.ignore(&["sync", "aligned", "fence", "commit_group"]);
    if s.has("wait_group") {
        // One thread may now free the operands' memory for the whole group, so all its warps must have read them.
        let warp =
            t.g.field(Area::Frame, offset_of!(FrameHeader, warp), Ty::B32);
        let group = t.g.imm(
            Pure::Shr(Sign::Unsigned),
            warp,
            WARPS_IN_GROUP.ilog2().into(),
        );
        let operands = vec![
            t.g.imm(Pure::Add, group, NAMED_BARRIERS as u64),
            t.g.word(32 * WARPS_IN_GROUP),
            t.g.word(0),
        ];
        t.pause(
            Pause::Barrier {
                fixed: None,
                waits: true,
                counts: false,
            },
            operands,
            None,
        );
    }
    if s.has("mma_async") {
        multiply(t, s)
    } else {
        Ok(())
    }
}

fn multiply(t: &mut Translator, s: &Syntax) -> Built {
    t.converge();
    let [_, n, k] = shape(s)?;
    let product = product(s, [16, n, k])?;
    let sparse = s.has("sp");
    ensure(product.tiles[2] == 2 << usize::from(sparse) && product.d != Sum::Double)?;

    let scale = if sparse { 5 } else { 3 };
    // The two signs, and then whether each matrix that is in memory is transposed.
    let option = |index: usize| match s[scale + 1 + index] {
        Operand::Integer(value) => value,
        _ => 0,
    };
    let (a, b_transposed) = match s[1] {
        Operand::Vector(_) => (t.fragment(&s[1], A_WORDS)?, option(2) == 1),
        _ => (fetch_a(t, &s[1], option(2) == 1)?, option(3) == 1),
    };
    t.offer(Data::MatrixA, a[0], 32);
    offer_b(t, &s[2])?;
    let a = if sparse {
        t.spread_sparse(a, product, [&s[3], &s[4]])?
    } else {
        a
    };
    let adds = t.read(&s[scale], Type::Pred)?;
    let adds = t.g.flag(adds, Ty::B32, 1);
    let operands = [vec![adds], t.fragment(&s[2], 2)?, a].concat();
    let group = GroupProduct {
        product,
        b_transposed,
        negated: (option(0) < 0) != (option(1) < 0),
    };
    t.add_in_run(group, &s[0], scale, operands)
}

/// This warp's rows of an A that is in shared memory, as if they were in registers.
fn fetch_a(t: &mut Translator, descriptor: &Operand, transposed: bool) -> Built<Vec<Value>> {
    let run = move |warp: &mut InPlace| {
        let low = warp.registers.input(0)[0];
        let high = warp.registers.input(1)[0];
        let descriptor = Descriptor::new(low, high, transposed);
        let first = warp.number % WARPS_IN_GROUP as usize * 2;
        descriptor.read_a(warp, first)
    };
    let inputs = t.fragment(descriptor, 2)?;
    Ok(t.on_warp(WarpRoutine::in_place(A_WORDS, READS_SHARED, run), &inputs))
}

/// Notes some of the elements of B, which are read only if they are chosen as a specimen.
fn offer_b(t: &mut Translator, descriptor: &Operand) -> Built {
    if !t.variant.is_traced() {
        return Ok(());
    }
    let run = |warp: &mut InPlace| {
        let descriptor = Descriptor::new(warp.registers.input(0)[0], 0, false);
        *warp.registers.output(0) = descriptor.first_words(warp.shared);
        Ok(())
    };
    let inputs = t.fragment(descriptor, 2)?;
    let words = t.on_warp(WarpRoutine::in_place(1, READS_SHARED, run), &inputs[..1]);
    t.offer(Data::MatrixB, words[0], 32);
    Ok(())
}
