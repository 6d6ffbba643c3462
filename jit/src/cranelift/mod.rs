//! The just-in-time engine.

mod arithmetic;
mod emitter;
mod memory;
mod pieces;

use std::mem::ManuallyDrop;

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};
use warpstep_lowering::abi::Context;
use warpstep_lowering::step::Code;

use crate::Error;

/// Lowering has already folded constants, shared values and hoisted scalars out of the lanes. Cranelift's own
/// optimiser would double the time to compile, and move scalars back in.
const FLAGS: &[(&str, &str)] = &[
    ("opt_level", "none"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ("unwind_info", "false"),
];

/// Takes the context, the frame and one of its own entries.
type PieceFunction = unsafe extern "C" fn(*mut Context, *mut u8, u32) -> u32;

/// A native step function.
pub struct Compiled {
    /// By entry: the piece to call, and its own number for the entry. Jumps between pieces follow the code's own.
    entries: Vec<(PieceFunction, u32)>,
    first_jump: u32,
    module: ManuallyDrop<JITModule>,
}

// SAFETY: the module is only kept in order to be freed; no shared reference reaches it.
unsafe impl Sync for Compiled {}

impl Compiled {
    /// Runs a warp from `entry` until it pauses or ends.
    ///
    /// Entry 0 is the function's start. The result is 0 if every lane has returned. Otherwise it is one more than an
    /// index into [`Code::pauses`], and also the entry from which to go on.
    ///
    /// # Safety
    /// The frame must be laid out for this code, and be new if the entry is 0, or else as it was left when that
    /// entry was returned. The context must describe the warp, its block and its launch.
    #[inline(always)]
    pub unsafe fn step(&self, context: *mut Context, frame: *mut u8, mut entry: u32) -> u32 {
        loop {
            let (function, own) = self.entries[entry as usize];
            // SAFETY: the caller vouches for the arguments.
            entry = unsafe { function(context, frame, own) };
            if entry < self.first_jump {
                return entry;
            }
        }
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and none of its functions is running.
        unsafe { ManuallyDrop::take(&mut self.module).free_memory() }
    }
}

impl From<ModuleError> for Error {
    fn from(error: ModuleError) -> Self {
        Error(format!("{error:?}"))
    }
}

/// Compiles a function for this host.
pub fn compile(code: &Code) -> Result<Compiled, Error> {
    let mut module = JITModule::new(JITBuilder::with_flags(FLAGS, default_libcall_names())?);
    let (mut context, mut signature) = (module.make_context(), module.make_signature());
    signature.params = [types::I64, types::I64, types::I32].map(AbiParam::new).into();
    signature.returns.push(AbiParam::new(types::I32));
    let ((pieces, entries), mut ids) = (pieces::cut(code), Vec::new());
    for piece in &pieces {
        let id = module.declare_anonymous_function(&signature)?;
        context.clear();
        context.func.signature = signature.clone();
        emitter::emit(code, piece, &mut context.func);
        module.define_function(id, &mut context)?;
        ids.push(id);
    }
    module.finalize_definitions()?;
    // SAFETY: each was emitted with this signature, in the host's C calling convention.
    let function =
        |id| unsafe { std::mem::transmute::<*const u8, PieceFunction>(module.get_finalized_function(id)) };
    let entries = entries.into_iter().map(|(piece, own)| (function(ids[piece]), own)).collect();
    Ok(Compiled { entries, first_jump: code.entries.len() as u32, module: ManuallyDrop::new(module) })
}
