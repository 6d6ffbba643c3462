//! warpstep's own cuBLAS, cuBLASLt, cuDNN, cuRAND and NVML, through the programs in `tests/cuda/libraries`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{build, cuda13, finish, launches, libraries, run};

static CUBLAS: LazyLock<PathBuf> = LazyLock::new(|| linked("cublas"));
static CUBLAS_LT: LazyLock<PathBuf> = LazyLock::new(|| linked("cublas_lt"));
static CUDNN: LazyLock<PathBuf> = LazyLock::new(|| linked("cudnn"));
static CURAND: LazyLock<PathBuf> = LazyLock::new(|| linked("curand"));
static LOADED: LazyLock<PathBuf> =
    LazyLock::new(|| build(&cuda13(), "libraries/loaded.cpp", "loaded", &[]));

/// Each GPU, and the kernel that multiplies halves on it.
const GPUS: [(&str, &str); 4] = [
    ("--gpu=h100", "gemm_wgmma_f16"),
    ("--gpu=a100", "gemm_mma_f16"),
    ("--gpu=rtx5090", "gemm_mma_f16"),
    ("--gpu=v100", "gemm_simt_f16"),
];

fn linked(name: &str) -> PathBuf {
    let source = format!("libraries/{name}.cpp");
    let folder = format!("-L{}", libraries().display());
    build(&cuda13(), &source, name, &[&folder, "-lwarpstep_libraries"])
}

fn passes(program: &Path, scenarios: &[&str], options: &[&str]) {
    for scenario in scenarios {
        run(program, scenario, options).is_clean();
    }
}

fn passes_on_each_gpu(program: &Path, scenarios: &[&str]) {
    for (gpu, _) in GPUS {
        passes(program, scenarios, &[gpu]);
    }
}

/// The launches of a scenario of cuBLAS, which must pass.
fn cublas_launches(scenario: &str, option: &str) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let statistics = format!("--stats={}", file.path().display());
    passes(&CUBLAS, &[scenario], &[option, &statistics]);
    launches(file.path())
}

fn has_kernel(launches: &[Value], name: &str) -> bool {
    let mut names = launches.iter().filter_map(|launch| launch["name"].as_str());
    names.any(|launched| launched.contains(name))
}

#[test]
fn each_gpu_multiplies_each_type_with_its_own_kernels() {
    for (gpu, kernel) in GPUS {
        let launches = cublas_launches("each_type", gpu);
        assert!(has_kernel(&launches, kernel), "{gpu} has not run {kernel}");
    }
}

#[test]
fn products_take_transposes_batches_and_both_pointer_modes() {
    passes_on_each_gpu(&CUBLAS, &["transposes", "batches", "scalars"]);
}

#[test]
fn a_batch_can_be_longer_than_a_grid() {
    passes(&CUBLAS, &["long_batches"], &[]);
}

#[test]
fn skinny_products_have_their_own_kernel_and_deep_ones_are_split() {
    for (gpu, _) in GPUS {
        let launches = cublas_launches("skinny_and_deep", gpu);
        assert!(has_kernel(&launches, "gemm_skinny"), "{gpu}");
        assert!(has_kernel(&launches, "finish"), "{gpu}");
    }
}

#[test]
fn large_tiles_multiply_too() {
    for (gpu, _) in GPUS {
        passes(&CUBLAS, &["large"], &[gpu, "--set=sms=2"]);
    }
}

#[test]
fn floats_are_rounded_to_tf32_only_on_request() {
    passes(&CUBLAS, &["math_modes"], &[]);
}

#[test]
fn the_routines_for_vectors_agree_with_the_host() {
    let scenarios = ["vector_updates", "vector_reductions", "matrix_and_vectors"];
    passes(&CUBLAS, &scenarios, &[]);
}

#[test]
fn matrices_are_added_solved_for_and_copied() {
    let scenarios = ["matrix_sums", "triangular_solves", "transfers"];
    passes(&CUBLAS, &scenarios, &[]);
}

#[test]
fn products_outlive_a_reset_of_the_gpu() {
    passes(&CUBLAS, &["reset"], &[]);
}

#[test]
fn each_epilogue_agrees_with_the_host() {
    passes_on_each_gpu(&CUBLAS_LT, &["epilogues", "pointer_modes", "other_types"]);
    passes(&CUBLAS_LT, &["epilogues_by_shape"], &[]);
}

#[test]
fn eight_bit_floats_are_scaled_and_measured() {
    for gpu in ["--gpu=h100", "--gpu=rtx5090"] {
        passes(&CUBLAS_LT, &["fp8"], &[gpu]);
    }
}

#[test]
fn convolutions_agree_with_the_host_in_both_apis() {
    passes_on_each_gpu(&CUDNN, &["graph_convolutions"]);
    passes(&CUDNN, &["legacy_convolutions"], &[]);
}

#[test]
fn a_graph_that_is_not_one_convolution_has_no_engine() {
    passes(&CUDNN, &["other_graphs"], &[]);
}

#[test]
fn batch_norm_agrees_with_the_host() {
    passes(&CUDNN, &["batch_norm"], &[]);
}

#[test]
fn random_numbers_are_those_of_nvidias_generators() {
    passes(&CURAND, &["sequences"], &[]);
}

#[test]
fn nvml_describes_the_gpu_that_cuda_has() {
    passes(&LOADED, &["nvml"], &[]);
}

#[test]
fn calls_can_be_captured() {
    passes(&CUBLAS, &["capture"], &[]);
    passes(&CURAND, &["capture"], &[]);
}

#[test]
fn bad_arguments_get_each_librarys_status() {
    for program in [&CUBLAS, &CUBLAS_LT, &CUDNN, &CURAND] {
        passes(program, &["bad_arguments"], &["--gpu=v100"]);
    }
}

#[test]
fn what_is_not_built_is_named_and_fails_the_run() {
    run(&LOADED, "refused", &[])
        .exits(1)
        .prints("15 3000 999 16\n")
        .says("cublasSgetrfBatched is not supported")
        .says("cufftPlan1d is not supported");
    run(&CUBLAS_LT, "block_scales", &[])
        .exits(1)
        .prints("15\n")
        .says("cublasLtMatmul with scales by block is not supported");
    run(&CURAND, "other_generator", &[])
        .exits(1)
        .prints("999\n")
        .says("curandCreateGenerator with the generator MRG32k3a is not supported");
}

#[test]
fn the_libraries_are_opened_by_nvidias_names() {
    passes(&LOADED, &["versions"], &[]);
}

#[test]
fn a_library_on_the_programs_rpath_is_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let shared = ["-shared", "-Xcompiler=-fPIC", "-cudart=none"];
    let decoy = build(&cuda13(), "libraries/decoy.cpp", "decoy.so", &shared);
    fs::copy(decoy, folder.path().join("libcublas.so.12")).unwrap();
    // The loader searches an RPATH, unlike a RUNPATH, even before `LD_LIBRARY_PATH`.
    let rpath = format!(
        "-Xlinker=--disable-new-dtags,-rpath={}",
        folder.path().display()
    );
    let program = build(&cuda13(), "libraries/loaded.cpp", "decoyed", &[&rpath]);

    finish(Command::new(&program).arg("property")).prints("42\n");
    run(&program, "property", &[]).is_clean().prints("0\n");
}

#[test]
fn the_checker_finds_nothing_in_their_kernels() {
    for gpu in ["--gpu=h100", "--gpu=a100"] {
        passes(&CUBLAS, &["small"], &[gpu, "--check=all"]);
        passes(&CUDNN, &["small"], &[gpu, "--check=all"]);
    }
    passes(&CURAND, &["sequences"], &["--check=all"]);
}

#[test]
fn a_timed_run_models_their_kernels_and_marks_them() {
    let launches = cublas_launches("small", "--timing");
    assert!(has_kernel(&launches, "gemm_wgmma"));
    for launch in launches {
        assert_eq!(launch["own_library"], true);
        assert_eq!(launch["unmodelled"], Value::Array(Vec::new()));
        assert!(launch["cycles"].as_u64().unwrap() > 0);
    }
}
