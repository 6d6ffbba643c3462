//! The machine code that a kernel is timed by: what ptxas makes of it, or else an estimate of that.

use std::sync::Arc;

use serde::Serialize;
use warpstep_lowering::machine::{ClassRule, FlopTable, Listing, OwnClasses, Target};
use warpstep_lowering::sass::{self, Guide};
use warpstep_timing::{Gpu, Program};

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

/// What the numbers in a launch's events stand for.
#[derive(Debug)]
pub struct CodeTable {
    /// By position in the code.
    pub ops: Vec<ListedOp>,
    /// By an origin's `instruction`: its line in the PTX.
    pub lines: Vec<u32>,
}

/// One machine instruction of a [`CodeTable`].
#[derive(Debug)]
pub struct ListedOp {
    /// The name of its class.
    pub class: String,
    /// As nvdisasm prints it, or else the PTX instruction that it is part of, without operands.
    pub text: String,
}

pub(crate) struct MachineCode {
    pub listing: Listing,
    /// With one, the listing's instructions name pieces of PTX as their blocks, and this leads from those to the code's.
    pub guide: Option<Guide>,
    /// Only if flops are counted.
    pub flops: Option<FlopTable>,
}

impl MachineCode {
    pub fn of(kernel: &Kernel, gpu: &Gpu, target: Target) -> Result<Self, String> {
        let module = &kernel.image.module;
        let rules = gpu.classes.iter().map(|(name, class)| ClassRule {
            name,
            instructions: &class.instructions,
            functions: &class.functions,
        });
        let own = OwnClasses::find(
            module,
            kernel.id(),
            &Vec::from_iter(rules),
            target.capability,
        )?;
        if let Some(assembler) = kernel.assembler.get() {
            let map = |disassembly: Arc<str>| {
                let outline =
                    Listing::outline(module, kernel.id(), &kernel.layout, target.capability);
                sass::map(module, kernel.id(), outline, &disassembly)
            };
            let mapped = if own.is_empty() {
                assembler.disassembly().and_then(map)
            } else {
                Err("it uses the configuration's `classes`, which ptxas does not know".into())
            };
            match mapped {
                Ok((listing, guide)) => {
                    return Ok(Self {
                        listing,
                        guide: Some(guide),
                        flops: None,
                    });
                }
                Err(reason) => assembler.excuse(&reason)?,
            }
        }
        Ok(Self {
            listing: Listing::with_own_classes(module, kernel.id(), &kernel.layout, target, &own),
            guide: None,
            flops: None,
        })
    }

    /// By instruction: its line in the PTX.
    pub fn lines(&self) -> Vec<u32> {
        self.listing
            .instructions
            .iter()
            .map(|listed| listed.line)
            .collect()
    }

    /// `program` is this code, as the model has it.
    pub fn table(&self, kernel: &Kernel, program: &Program) -> CodeTable {
        let list = |position: usize| {
            let listed = self
                .listing
                .instruction(self.listing.code.ops[position].instruction);
            ListedOp {
                class: program.class_name(position as u32).into(),
                text: match &self.guide {
                    Some(guide) => guide.text(position).into(),
                    None => kernel.mnemonic_at(listed.function, listed.line),
                },
            }
        };
        CodeTable {
            ops: (0..self.listing.code.ops.len()).map(list).collect(),
            lines: self.lines(),
        }
    }

    pub fn kind(&self) -> MachineCodeKind {
        match self.guide {
            Some(_) => MachineCodeKind::Sass,
            None => MachineCodeKind::Estimate,
        }
    }
}
