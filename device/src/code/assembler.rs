//! Gets a kernel's real machine code for the timing model, and decides what happens if there is none.

use std::sync::Arc;

use warpstep_executor::{Assembler, Kernel};
use warpstep_frontend::Module;

use super::loader::Loader;
use super::tools::Source;

pub(super) struct KernelAssembler {
    name: String,
    loader: Arc<Loader>,
    /// The text that has the kernel and all that it may call, or why there is none.
    source: Result<Arc<Source>, String>,
}

impl KernelAssembler {
    pub fn new(loader: Arc<Loader>, source: Arc<Source>, module: &Module, kernel: &Kernel) -> Self {
        let own = &module.functions[kernel.id().0 as usize];
        let callees = kernel
            .reachable()
            .iter()
            .map(|id| &module.functions[id.0 as usize]);
        let mut defined = callees.filter(|callee| callee.body.is_some());
        let foreign =
            defined.find(|callee| callee.file != own.file || !source.defines(&callee.name));
        Self {
            name: own.name.clone(),
            loader,
            source: match foreign {
                Some(callee) => Err(format!(
                    "it may call {}, which is in another file",
                    callee.name
                )),
                None => Ok(source),
            },
        }
    }
}

impl Assembler for KernelAssembler {
    fn disassembly(&self) -> Result<Arc<str>, String> {
        self.loader
            .ptxas
            .disassemble(self.source.as_ref()?, &self.name)
    }

    fn excuse(&self, reason: &str) -> Result<(), String> {
        if self.loader.requires_sass {
            return Err(format!(
                "timing by machine code, as --machine-code sass asks: {reason}"
            ));
        }
        // The reason is mostly the same for all kernels of a program.
        if self.loader.excuses.lock().insert(reason.into()) {
            let message = format!("the machine code of {} is estimated: {reason}", self.name);
            self.loader.console.warn(&message);
        }
        Ok(())
    }
}
