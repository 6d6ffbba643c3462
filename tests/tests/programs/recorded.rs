//! Programs that must print what they printed on a GPU.

use warpstep_tests::RECORDED_PROGRAM_OPTIONS;

use crate::support::{MODES, build, cuda12, cuda13, run, sources};

fn check(name: &str) {
    let program = build(
        &cuda13(),
        &format!("recorded/{name}.cu"),
        name,
        &RECORDED_PROGRAM_OPTIONS,
    );
    let recording =
        std::fs::read_to_string(sources().join(format!("recorded/{name}.recorded"))).unwrap();
    MODES
        .iter()
        .for_each(|mode| _ = run(&program, "", mode).exits(0).prints(&recording));
}

#[test]
fn textures_and_surfaces_match_hardware() {
    check("textures");
}

#[test]
fn hopper_features_match_hardware() {
    check("hopper");
}

#[test]
fn fp8_sums_and_runs_of_wgmma_match_hardware() {
    check("products");
}

/// On an H100, the builds of both toolkits print this line.
#[test]
fn a_maps_stride_is_replaced_in_the_unit_of_each_toolkit() {
    let options = [
        "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]",
        "-ldl",
    ];
    for (toolkit, name) in [
        (Some(cuda13()), "map-strides"),
        (cuda12(), "map-strides-12"),
    ] {
        let Some(toolkit) = toolkit else {
            return eprintln!("skipped: WARPSTEP_CUDA12 is not set");
        };
        let program = build(&toolkit, "map_strides.cu", name, &options);
        run(&program, "", &[])
            .exits(0)
            .prints("rows at 0 512 1024 1536\n");
    }
}

#[test]
fn a_maps_stride_is_in_bytes_if_the_driver_assembles_early_ptx() {
    let Some(toolkit) = cuda12() else {
        return eprintln!("skipped: WARPSTEP_CUDA12 is not set");
    };
    let options = [
        "-gencode=arch=compute_90a,code=compute_90a",
        "-DUNIT=1",
        "-ldl",
    ];
    let program = build(&toolkit, "map_strides.cu", "map-strides-ptx", &options);
    run(&program, "", &[])
        .exits(0)
        .prints("rows at 0 512 1024 1536\n");
}

#[test]
fn what_the_headers_leave_open_matches_hardware() {
    check("rules");
}
