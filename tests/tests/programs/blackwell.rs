//! The preset of capability 12.0, and its instructions.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::{build, cuda13, run};

static BLACKWELL: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = "-gencode=arch=compute_120a,code=compute_120a";
    build(&cuda13(), "blackwell.cu", "blackwell", &[target])
});

const GPU: &str = "--gpu=rtx5090";

#[test]
fn the_preset_describes_its_product() {
    run(&BLACKWELL, "properties", &[GPU])
        .is_clean()
        .prints("NVIDIA GeForce RTX 5090 12.0 170 101376\n");
}

#[test]
fn the_new_instructions_run_in_each_mode() {
    for scenario in ["conversions", "pairs", "tiles", "products"] {
        for mode in [
            &["--engine=cranelift"][..],
            &["--engine=llvm"],
            &["--check=init,race,sync"],
            &["--timing", "--machine-code=sass"],
            &["--timing", "--machine-code=estimate"],
        ] {
            run(&BLACKWELL, scenario, &[&[GPU], mode].concat()).is_clean();
        }
    }
}

#[test]
fn a_product_with_block_scales_is_refused_by_name() {
    run(&BLACKWELL, "block_scaled", &[GPU])
        .exits(1)
        .says("kind::mxf8f6f4.block_scale");
}

#[test]
fn ptx_that_is_too_new_names_the_preset_that_runs_it() {
    run(&BLACKWELL, "block_scaled", &[])
        .exits(1)
        .says("run with `--gpu rtx5090`, or build it with");

    // With this cap, that preset would not help.
    let capped = run(&BLACKWELL, "block_scaled", &["--max-capability=80"]);
    assert!(!capped.exits(1).stderr.contains("rtx5090"));
}
