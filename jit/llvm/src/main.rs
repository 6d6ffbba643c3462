//! Step code to native code with LLVM, at the host's full vector width.
//!
//! `warpstep-llvm STAGE CPU` reads a serialised plan on standard input, and writes that stage of its code. Since it is
//! a program of its own, a simulated program never loads LLVM, cannot clash with it through a copy of
//! its own, and outlives any fault in it.
//!
//! Invariants: the code leaves the frame as Cranelift's does at every pause, so that a warp can change engines there.
//! It holds no host address and calls nothing but its sites.

mod arithmetic;
mod builder;
mod calls;
mod collectives;
mod emitter;
mod flatten;
mod heat;
mod moves;
mod places;
mod prefetch;
mod relay;
mod ternary_logic;
mod vectors;

use std::ffi::CStr;
use std::io::{Read, Write, stdin, stdout};
use std::process::ExitCode;

use anyhow::{Context as _, Result, anyhow, bail};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine,
};
use warpstep_ir::step::Plan;

/// The name of the step function in an object.
const SYMBOL: &str = "step";

/// The code is in vectors and unrolled already, so this is only what tidies it.
const PASSES: &str = "function(mem2reg,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),dse,sink)";

/// These passes of the code generator take a sixth of its time, and gain nothing on such code.
const OPTIONS: [&CStr; 4] = [
    c"warpstep-llvm",
    c"-disable-x86-domain-reassignment",
    c"-disable-post-ra",
    c"-disable-lsr",
];

/// LLVM makes many small allocations, so the heap grows in steps of this many bytes.
const HEAP_STEP: i32 = 16 << 20;

/// Gives a function as `llvm-ir`, `asm`, an `object`, or `flat` code that starts at its first byte and runs anywhere.
fn compile(plan: &Plan, stage: &str, cpu: &str) -> Result<Vec<u8>> {
    let failure = |message: inkwell::support::LLVMString| anyhow!("{}", message.to_string_lossy());
    Target::initialize_x86(&InitializationConfig::default());
    let triple = TargetMachine::get_default_triple();
    let machine = Target::from_triple(&triple)
        .map_err(failure)?
        .create_target_machine(
            &triple,
            cpu,
            "+fast-gather",
            OptimizationLevel::Default,
            RelocMode::PIC,
            CodeModel::Small,
        )
        .context("LLVM does not know this CPU")?;

    let context = Context::create();
    let module = context.create_module(SYMBOL);
    module.set_triple(&triple);
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let has_avx512 = cpu == "x86-64-v4";
    let width = if has_avx512 { 16 } else { 8 };
    emitter::emit(&context, &module, plan, width);
    module.verify().map_err(failure)?;
    module
        .run_passes(PASSES, &machine, PassBuilderOptions::create())
        .map_err(failure)?;
    if has_avx512 {
        ternary_logic::fence_from_selects(&context, &module);
    }
    let write = |kind| {
        anyhow::Ok(
            machine
                .write_to_memory_buffer(&module, kind)
                .map_err(failure)?
                .as_slice()
                .to_vec(),
        )
    };
    match stage {
        "llvm-ir" => Ok(module.to_string().into()),
        "asm" => write(FileType::Assembly),
        "object" => write(FileType::Object),
        "flat" => flatten::flatten(&write(FileType::Object)?),
        _ => bail!("no stage is called {stage}"),
    }
}

fn run() -> Result<()> {
    let [_, stage, cpu] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("this program is warpstep's own; see `warpstep compile --help`")
    };
    let mut request = Vec::new();
    stdin().read_to_end(&mut request)?;
    Ok(stdout().write_all(&compile(&postcard::from_bytes(&request)?, stage, cpu)?)?)
}

fn main() -> ExitCode {
    // SAFETY: the call touches no memory. It ends this process with the one that wants its code.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    // SAFETY: no other thread is allocating.
    unsafe { libc::mallopt(libc::M_TOP_PAD, HEAP_STEP) };
    let options = OPTIONS.map(CStr::as_ptr);
    // SAFETY: the list has so many C strings, and nothing else has used LLVM yet.
    unsafe { LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr()) };
    run()
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
