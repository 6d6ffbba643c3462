//! Where a warp routine finds its registers, which is worked out once for each site.

use warpstep_lowering::service::Service;
use warpstep_lowering::step::{Area, Place, Site};
use warpstep_lowering::{Level, Location};

use crate::collective::Words;

/// The area of the *spare* registers, which follows the two of [`Area`].
const SPARE_AREA: u32 = 2;

/// A routine takes whole registers. So a host thread has spare ones, for each operand that the step function keeps
/// only once for a warp or a row, and for the results that nothing reads.
pub(crate) struct RegisterMap {
    pub inputs: Vec<Location>,
    pub outputs: Vec<Location>,
    /// The operands that must be spread over the first spare registers before each call.
    pub spread: Vec<Place>,
}

impl RegisterMap {
    /// The map of a site that calls a warp routine.
    pub fn of(site: &Site) -> Option<Self> {
        let Service::Warp(routine) = &site.service else {
            return None;
        };
        let mut spread = Vec::new();
        let mut inputs = Vec::new();
        for &place in &site.inputs {
            if place.level == Level::Lane {
                inputs.push(locate(place));
                continue;
            }
            let known = spread.iter().position(|&other| other == place);
            inputs.push(spare(known.unwrap_or(spread.len())));
            if known.is_none() {
                spread.push(place);
            }
        }
        let mut outputs = vec![spare(spread.len()); routine.outputs()];
        for (&place, &number) in site.outputs.iter().zip(&site.output_numbers) {
            outputs[number as usize] = locate(place);
        }
        Some(Self {
            inputs,
            outputs,
            spread,
        })
    }

    /// How many spare registers it needs.
    pub fn spare_count(&self) -> usize {
        self.spread.len() + 1
    }
}

fn locate(place: Place) -> Location {
    let area = match place.area {
        Area::Context => 0,
        Area::Frame => 1,
    };
    Location {
        area,
        offset: place.offset,
    }
}

fn spare(index: usize) -> Location {
    Location {
        area: SPARE_AREA,
        offset: (index * size_of::<Words>()) as u32,
    }
}
