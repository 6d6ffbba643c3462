//! The kernels of a large module, each of which is parsed when it is first asked for.

use std::sync::Arc;

use parking_lot::Mutex;
use warpstep_executor::Image;
use warpstep_frontend::{Diagnostic, Module, Operand, Outline, parse};

use super::module::kind;
use super::tools::Source;

/// A shorter text is parsed whole in a few milliseconds.
const SHORTEST_TEXT: usize = 256 << 10;

/// When the kernels of a module are parsed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bodies {
    Now,
    /// Where that pays, the module comes with empty kernels and a [`DeferredKernels`].
    WhenUsed,
}

/// The outline of a text, if parsing its kernels one by one is likely to pay.
pub(super) fn outline_of(text: &str) -> Option<Outline> {
    if text.len() < SHORTEST_TEXT {
        return None;
    }
    Some(Outline::of(text)).filter(|outline| outline.body_bytes() > text.len() / 2)
}

/// Gives each kernel a module of its own, in which the other kernels are empty.
pub(super) struct DeferredKernels {
    /// What messages call the text.
    name: String,
    source: Arc<Source>,
    outline: Outline,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    parsed_bytes: usize,
    /// The module with all its kernels, once that has been needed.
    whole: Option<Arc<Image>>,
}

impl DeferredKernels {
    pub fn new(name: String, source: Arc<Source>, outline: Outline) -> Self {
        Self {
            name,
            source,
            outline,
            progress: Mutex::default(),
        }
    }

    /// A module in which a kernel has its body. Its functions have the numbers of those in `loaded`, the module with
    /// empty kernels, and its variables have their memory.
    pub fn image_with(&self, kernel: &str, loaded: &Image) -> Result<Arc<Image>, Diagnostic> {
        let mut progress = self.progress.lock();
        if let Some(whole) = &progress.whole {
            return Ok(whole.clone());
        }
        let text = self.source.text();
        // Each part repeats all that is outside the kernels, so many would take longer than the whole.
        if progress.parsed_bytes < text.len() {
            let part = self.outline.keep_only(text, Some(kernel));
            progress.parsed_bytes += part.len();
            let module = parse(&self.name, &part)?;
            // Any other kernel may take the address of the function that such a call leads to.
            if !calls_through_pointer(&module) {
                return Ok(beside(loaded, module));
            }
        }
        let whole = beside(loaded, parse(&self.name, text)?);
        progress.whole = Some(whole.clone());
        Ok(whole)
    }
}

fn calls_through_pointer(module: &Module) -> bool {
    let functions = module.functions.iter();
    let mut instructions = functions.flat_map(|function| function.body.iter().flatten());
    instructions.any(|instruction| {
        instruction.opcode == "call" && matches!(instruction.operands[1], Operand::Register(_))
    })
}

/// Gives a module the memory of another that is made from the same text.
fn beside(loaded: &Image, mut module: Module) -> Arc<Image> {
    module.has_machine_code = loaded.module.has_machine_code;
    // Kernels add only shared variables, so those with memory are the same, and in the same order.
    let placed = loaded.module.variables.iter().zip(&loaded.addresses);
    let mut placed = placed.filter(|(variable, _)| kind(variable).is_some());
    let mut addresses = Vec::new();
    for variable in &module.variables {
        let twin = kind(variable).and_then(|_| placed.next());
        addresses.push(twin.map_or(0, |(_, &address)| address));
    }
    Arc::new(Image { module, addresses })
}
