//! The machine code that a kernel is timed by: what ptxas makes of it, or else an estimate of that.

use serde::Serialize;
use warpstep_lowering::machine::{Listing, Target};
use warpstep_lowering::sass::{self, Guide};

use crate::kernel::Kernel;

/// Where a timed launch's machine instructions come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MachineCodeKind {
    /// ptxas.
    Sass,
    /// warpstep's reading of the PTX.
    Estimate,
}

pub(crate) struct MachineCode {
    pub listing: Listing,
    /// With one, the listing's instructions name pieces of PTX as their blocks, and this leads from those to the code's.
    pub guide: Option<Guide>,
}

impl MachineCode {
    pub fn of(kernel: &Kernel, target: Target) -> Result<Self, String> {
        let module = &kernel.image.module;
        if let Some(assembler) = kernel.assembler.get() {
            let mapped = assembler.disassembly().and_then(|disassembly| {
                let outline =
                    Listing::outline(module, kernel.id(), &kernel.layout, target.capability);
                sass::map(module, kernel.id(), outline, &disassembly)
            });
            match mapped {
                Ok((listing, guide)) => {
                    let guide = Some(guide);
                    return Ok(Self { listing, guide });
                }
                Err(reason) => assembler.excuse(&reason)?,
            }
        }
        Ok(Self {
            listing: Listing::of(module, kernel.id(), &kernel.layout, target),
            guide: None,
        })
    }

    pub fn kind(&self) -> MachineCodeKind {
        match self.guide {
            Some(_) => MachineCodeKind::Sass,
            None => MachineCodeKind::Estimate,
        }
    }
}
