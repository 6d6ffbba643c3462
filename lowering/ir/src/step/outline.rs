//! What an emitter may know about a site, in order to keep values in registers around it or to do without the call.

use serde::{Deserialize, Serialize};

use super::{HostLoad, Place, Site};
use crate::abi::KNOWN_RANGES;
use crate::service::{Collective, Service, Space};
use crate::{Level, Pattern, Pure, Rounding, Variant};

/// A site without its service. The service touches no place but these, and reads the running mask.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outline {
    /// See [`Site::inputs`].
    pub inputs: Vec<Place>,
    /// See [`Site::outputs`].
    pub outputs: Vec<Place>,
    /// Whether it also reads the context's counts of instructions.
    pub reads_counts: bool,
    /// What it comes to in the usual case.
    pub shortcut: Option<Shortcut>,
}

/// Work that an emitter is free to do by itself.
#[derive(Debug, Serialize, Deserialize)]
pub enum Shortcut {
    /// A function of each lane's operands.
    Compute(Native),
    /// A load or a store, for aligned addresses in local memory, in the block's own shared memory or in a known range. The site deals
    /// with the lanes that have any other.
    Move {
        /// Its addresses.
        pattern: Pattern,
        /// The index of that range in the context.
        known: usize,
        /// For each output of a load, or each value of a store: where it lies from a lane's lowest address.
        elements: Vec<HostLoad>,
    },
    /// What a site that resolves a row has checked. Each lane may read its whole span, and is about to read at these
    /// distances from its pointer.
    Row {
        /// Its addresses.
        pattern: Pattern,
        /// The distances.
        offsets: Vec<i32>,
    },
    /// A shuffle for which no lane is missing.
    Shuffle,
    /// A vote, likewise.
    Vote,
    /// A meeting that only waits, likewise.
    Sync,
}

/// A routine that some hosts have an instruction for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Native {
    /// This operation, with a shift amount for each lane.
    Pure(Pure),
    /// The `f16` in the low bits as a single. A NaN keeps its sign.
    FromHalf,
    /// A single as the nearest `f16`. Every NaN gives `0x7fff`.
    ToHalf,
    /// A fused multiply-add of singles, with a rounding other than to nearest.
    DirectedFma(Rounding),
}

impl Site {
    /// Which of the context's known ranges the site with this number uses.
    pub fn known_range(&self, number: usize) -> usize {
        match &self.service {
            Service::Load(loads) | Service::Resolve(loads) => loads.range,
            _ => KNOWN_RANGES - 1 - number % KNOWN_RANGES,
        }
    }

    pub(super) fn outline(&self, number: usize, variant: Variant) -> Outline {
        let pattern = Pattern::of(&self.service);
        let moves = |elements: &mut dyn Iterator<Item = HostLoad>| {
            (pattern.addressing.space != Space::Param).then(|| Shortcut::Move {
                pattern,
                known: self.known_range(number),
                elements: elements.collect(),
            })
        };
        let at = |offset: i64, width, sign| HostLoad {
            offset: offset as i32,
            step: 0,
            width,
            sign,
        };
        let shortcut = match &self.service {
            service if variant.is_buffered(service) => None,
            Service::Routine(routine) => routine.stands_for.map(Shortcut::Compute),
            Service::Load(loads) => moves(&mut self.output_numbers.iter().map(|&number| {
                let element = loads.elements[number as usize];
                at(
                    element.offset() - pattern.lowest,
                    element.width,
                    element.sign,
                )
            })),
            Service::Store(addressing, access) => {
                let width = access.size / (self.inputs.len() as u32 - 2);
                moves(
                    &mut (0..access.size / width)
                        .map(|index| at((index * width).into(), width, addressing.sign)),
                )
            }
            Service::Resolve(loads) => {
                let offsets = loads.elements.iter().map(|element| element.offset() as i32);
                Some(Shortcut::Row {
                    pattern,
                    offsets: offsets.collect(),
                })
            }
            // The first input names the lanes that meet.
            Service::Collective(kind) if self.inputs[0].level == Level::Warp => match kind {
                Collective::Shuffle(_) => Some(Shortcut::Shuffle),
                Collective::Vote => Some(Shortcut::Vote),
                Collective::Sync => Some(Shortcut::Sync),
                Collective::Match | Collective::Reduce(..) => None,
            },
            _ => None,
        };
        let reads_counts = matches!(self.service, Service::Clock(_));
        Outline {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            reads_counts,
            shortcut,
        }
    }
}
