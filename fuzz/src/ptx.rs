//! PTX text: whatever parses must also link and lower, or be refused.
#![no_main]

use warpstep_frontend::{FunctionId, link, parse};
use warpstep_lowering::machine::{Listing, Target};
use warpstep_lowering::{
    Geometry, KernelLayout, Options, Source, Variant, lower, reachable_functions,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = match parse("input.ptx", &String::from_utf8_lossy(bytes)) {
        Ok(module) => module,
        Err(diagnostic) => return assert!(diagnostic.to_string().starts_with("input.ptx")),
    };
    let _ = link(vec![module.clone(), module.clone()]);
    let _ = module.clone().override_kernels(module.clone());

    let variant = [
        Variant::Functional,
        Variant::Traced,
        Variant::Checked,
        Variant::Bounded,
        Variant::Sampled,
        Variant::Valued,
    ][bytes.len() % 5];
    let options = Options {
        geometry: Geometry::of([16, 16, 1]),
        variant,
        optimise: true,
    };
    let is_defined = |id: &FunctionId| module.functions[id.0 as usize].body.is_some();
    let ids = (0..)
        .zip(&module.functions)
        .filter(|(_, function)| function.is_kernel)
        .map(|(id, _)| FunctionId(id));
    for kernel in ids.filter(is_defined) {
        let layout = KernelLayout::of(&module, kernel);
        let lowers = |function| {
            lower(
                Source {
                    module: &module,
                    function,
                    is_defined: &|_| true,
                    kernel: &layout,
                },
                options,
            )
            .is_ok()
        };
        if reachable_functions(&module, kernel)
            .into_iter()
            .filter(is_defined)
            .all(lowers)
            && variant == Variant::Traced
        {
            Listing::of(
                &module,
                kernel,
                &layout,
                Target {
                    spilled_registers: 8,
                    capability: 90,
                    registers: 32,
                },
            );
        }
    }
});
