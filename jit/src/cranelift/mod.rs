//! The just-in-time engine.

mod arithmetic;
mod emitter;
mod memory;

use std::mem::ManuallyDrop;

use cranelift_codegen::ir::{AbiParam, types};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, ModuleError, default_libcall_names};
use warpstep_lowering::abi::StepFunction;
use warpstep_lowering::step::Code;

use crate::Error;

/// Lowering has already folded constants, shared values and hoisted scalars out of the lanes. Cranelift's own
/// optimiser would double the time to compile, and move scalars back in.
const FLAGS: &[(&str, &str)] = &[
    ("opt_level", "none"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ("unwind_info", "false"),
];

/// A native step function, which lives as long as this does.
pub struct Compiled {
    function: StepFunction,
    module: ManuallyDrop<JITModule>,
}

// SAFETY: the module is only kept in order to be freed; no shared reference reaches it.
unsafe impl Sync for Compiled {}

impl Compiled {
    /// The function to call.
    pub fn function(&self) -> StepFunction {
        self.function
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and callers keep `self` alive while they run its function.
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
    let ra = std::env::var("WS_RA").unwrap_or("backtracking".into()); let mut fl = FLAGS.to_vec(); fl.push(("regalloc_algorithm", &ra));
    let mut module = JITModule::new(JITBuilder::with_flags(&fl, default_libcall_names())?);
    let mut context = module.make_context();
    context.func.signature.params = [types::I64, types::I64, types::I32].map(AbiParam::new).into();
    context.func.signature.returns.push(AbiParam::new(types::I32));
    let id = module.declare_anonymous_function(&context.func.signature)?;
    emitter::emit(code, &mut context.func);
    if std::env::var_os("WS_ASM").is_some() { context.set_disasm(true); eprintln!("{}", context.func); }
    module.define_function(id, &mut context)?;
    if let Some(text) = &context.compiled_code().unwrap().vcode {
        eprintln!("{text}");
    }
    module.finalize_definitions()?;
    // SAFETY: the function was emitted with this signature, in the host's C calling convention.
    let function =
        unsafe { std::mem::transmute::<*const u8, StepFunction>(module.get_finalized_function(id)) };
    Ok(Compiled { function, module: ManuallyDrop::new(module) })
}
