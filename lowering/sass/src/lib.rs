//! The machine code (SASS) that ptxas really makes of a kernel, for the timing model to issue.
//!
//! What runs is always the PTX. The listing computes nothing here, so the way that a warp takes through it is inferred
//! from the way that it took through the PTX, and from the PTX line that nvdisasm gives each machine instruction.
//!
//! | file | job |
//! |---|---|
//! | `text.rs`, `listing.rs` | what ptxas is given, and what nvdisasm says of it |
//! | `opcodes.rs`, `operands.rs` | a machine instruction as a micro-operation |
//! | `ptx.rs` | the PTX in *pieces*, which are what a warp is seen to go through |
//! | `origins.rs` | the PTX instruction that each machine instruction comes from |
//! | `flow.rs` | the listing in *units*: stretches that a warp issues whole |
//! | `covers.rs`, `loops.rs` | which pieces a unit does the work of, and how many times |
//! | `segments.rs` | where in a unit a warp can pause, and which instruction makes which access |
//! | `routes.rs` | the ways from one unit to those near it |
//! | `guide.rs`, `follow.rs` | all that together, and its use while a kernel runs |

#![forbid(unsafe_code)]

mod covers;
mod flow;
mod follow;
mod guide;
mod listing;
mod loops;
mod opcodes;
mod operands;
mod origins;
mod ptx;
mod routes;
mod segments;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeSet;

use warpstep_estimate::Listing;
use warpstep_frontend::{FunctionId, Module};
use warpstep_machine_code::{Class, MicroOp};

use self::flow::Flow;
pub use self::follow::{Cursor, Follower, Sink, Stop, Visit};
pub use self::guide::{Guide, StandIn};
use self::guide::{Source, Unit};
use self::listing::Disassembly;
use self::opcodes::Role;
use self::origins::Origin;
use self::ptx::Ptx;
pub use self::text::{Spread, is_whole};

/// Gives a kernel's outline the machine code in `disassembly`, which [`Spread::condense`] has made.
///
/// # Errors
///
/// The disassembly lacks some of the kernel, or has an instruction that is not known. The text says which.
pub fn map(
    module: &Module,
    kernel: FunctionId,
    mut outline: Listing,
    disassembly: &str,
) -> Result<(Listing, Guide), String> {
    let ptx = Ptx::new(module, kernel, &mut outline);
    let disassembly = Disassembly::read(disassembly, &ptx.function_names)?;
    let origins = origins::find(&disassembly, &ptx)?;
    let flow = Flow::of(&disassembly, &origins, &ptx);
    let (pieces, covers) = covers::find(&disassembly, &flow, &origins, &ptx);

    outline.code.ops = micro_ops(&disassembly, &origins, &ptx);
    let mut cutter = segments::Cutter::new(&disassembly, &origins, &ptx, &mut outline);
    let mut units: Vec<Unit> = (flow.units.iter().zip(covers))
        .map(|(stretch, covers)| cutter.unit(stretch, covers))
        .collect();
    routes::add(&flow, &mut units);

    let mut texts: Vec<Box<str>> = (disassembly.instructions.iter())
        .map(|instruction| instruction.text.into())
        .collect();
    let filler = add_stand_in(&mut outline, Class::Converge, 0);
    let stand_ins = stand_ins(&ptx, &units, &mut outline);
    outline.give_hints();
    texts.resize(outline.code.ops.len(), "(none)".into());
    let guide = Guide {
        pieces,
        reloaded: reloaded_pieces(&units),
        most_copies: units
            .iter()
            .map(|unit| unit.copies.len())
            .max()
            .unwrap_or(0),
        units,
        filler: filler.block,
        stand_ins,
        texts,
    };
    Ok((outline, guide))
}

/// See [`Guide::reloaded_pieces`].
fn reloaded_pieces(units: &[Unit]) -> Vec<u32> {
    let slots = units.iter().flat_map(|unit| &unit.slots);
    let pieces = slots.filter_map(|slot| match slot.source {
        Source::Earlier(piece) => Some(piece),
        _ => None,
    });
    Vec::from_iter(BTreeSet::from_iter(pieces))
}

/// See [`Guide::stand_in`].
fn stand_ins(ptx: &Ptx, units: &[Unit], listing: &mut Listing) -> Vec<Option<StandIn>> {
    let mut stand_ins = vec![None; ptx.instructions.len()];
    for slot in units.iter().flat_map(|unit| &unit.slots) {
        // A load that ptxas has moved out of a loop is made less often than the PTX says.
        let may_be_hoisted = matches!(slot.source, Source::Elsewhere(piece) if ptx.repeats(piece))
            && ptx.role(slot.instruction) == Some(Role::Load);
        if !may_be_hoisted && !matches!(slot.source, Source::Earlier(_)) {
            stand_ins[slot.instruction as usize] = Some(StandIn {
                block: slot.own_block,
                number: slot.number,
            });
        }
    }
    for (number, stand_in) in (0..).zip(&mut stand_ins) {
        if ptx.role(number) == Some(Role::BulkCopy) {
            *stand_in = Some(add_stand_in(listing, Class::BulkCopy, number));
        } else if ptx.may_signal(number) {
            *stand_in = Some(add_stand_in(listing, Class::Mbarrier, number));
        }
    }
    stand_ins
}

fn micro_ops(disassembly: &Disassembly, origins: &[Origin], ptx: &Ptx) -> Vec<MicroOp> {
    let mut ops = Vec::new();
    let mut previous = None;
    for (instruction, origin) in disassembly.instructions.iter().zip(origins) {
        let mut op = MicroOp::new(origin.class, origin.nearest);
        op.spill = origin.spill;
        opcodes::describe(instruction, &mut op);
        operands::describe(instruction, previous, &mut op);
        if origin.role == Some(Role::Await) {
            op.queue = warpstep_estimate::queue(ptx.instruction(origin.nearest));
        }
        ops.push(op);
        previous = Some(instruction);
    }
    ops
}

/// Adds a block of one micro-operation that the listing does not have, for a PTX instruction.
fn add_stand_in(listing: &mut Listing, class: Class, instruction: u32) -> StandIn {
    let position = listing.code.ops.len() as u32;
    listing.code.ops.push(MicroOp::new(class, instruction));
    StandIn {
        number: instruction,
        block: listing.code.add_block(position..position + 1),
    }
}
