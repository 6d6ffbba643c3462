//! The ways in which a program can be linked to CUDA.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use goblin::elf::Elf;

use crate::support::{MODES, build, built, cuda12, cuda13, finish, libraries, run, sources};

/// `caller.cu` and `callee.cu`, built with `-rdc`.
pub static SEPARATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let callee = sources().join("callee.cu");
    build(
        &cuda13(),
        "caller.cu",
        "separate",
        &["-rdc=true", "-lineinfo", callee.to_str().unwrap()],
    )
});
pub const SEPARATE_OUTPUT: &str = "9049\noffset 7\n";

pub fn exported_functions(library: &Path) -> BTreeSet<String> {
    let bytes = fs::read(library).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let defined = elf
        .dynsyms
        .iter()
        .filter(|symbol| symbol.is_function() && symbol.st_shndx != 0);
    defined
        .map(|symbol| elf.dynstrtab[symbol.st_name].to_owned())
        .collect()
}

/// The symbols that the driver's header declares or maps names to.
fn declared_functions(header: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(header).unwrap();
    let name = |rest: &str| {
        rest.chars()
            .take_while(|&c| c.is_ascii_alphanumeric() || c == '_')
            .collect::<String>()
    };
    let after = |marker| {
        text.split(marker)
            .skip(1)
            .map(name)
            .filter(|name| name.starts_with("cu"))
    };
    let suffixed = |marker, suffix| after(marker).map(move |name| name + suffix);
    after("CUDAAPI ")
        .chain(suffixed("_API_PTSZ(", "_ptsz"))
        .chain(suffixed("_API_PTDS(", "_ptds"))
        .collect()
}

#[test]
fn every_function_of_the_toolkits_is_exported() {
    let mut wanted = declared_functions(&cuda13().join("include/cuda.h"));
    wanted.extend(exported_functions(&cuda13().join("lib/libcudart.so.13")));
    wanted.extend(
        cuda12()
            .iter()
            .flat_map(|root| exported_functions(&root.join("lib/libcudart.so.12"))),
    );
    assert!(wanted.contains("cuLaunchKernel_ptsz") && wanted.contains("cudaMalloc"));
    let exported = exported_functions(&libraries().join("libcuda.so.1"));
    assert_eq!(wanted.difference(&exported).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn static_runtimes_are_redirected_in_executables_libraries_and_plugins() {
    let shared = ["-shared", "-Xcompiler=-fPIC,-fno-gnu-unique"];
    build(&cuda13(), "plugin.cu", "libplugin.so", &shared);
    let library = build(
        &cuda12().unwrap_or_else(cuda13),
        "plugin.cu",
        "other-toolkit.so",
        &shared,
    );
    let plugin = built().join("a \"plug-in\".so");
    fs::copy(library, &plugin).unwrap();
    let options = [
        "-Xcompiler=-fno-pie,-no-pie",
        "-L.",
        "-lplugin",
        "-Xlinker=-rpath=$ORIGIN",
        "-ldl",
    ];
    let program = build(&cuda13(), "plugin_host.cu", "plugin-host", &options);
    run(&program, plugin.to_str().unwrap(), &[])
        .is_clean()
        .prints("41\n103\n");

    let without_ptx = [&shared[..], &["-gencode=arch=compute_80,code=sm_80"]].concat();
    let without_ptx = build(&cuda13(), "plugin.cu", "machine-code.so", &without_ptx);
    run(&program, without_ptx.to_str().unwrap(), &[])
        .exits(1)
        .prints("20\n40\n")
        .says("cannot launch _Z7advancePi")
        .says("machine-code.so has no PTX");

    let stripped = built().join("plugin-host-stripped");
    finish(Command::new("strip").arg(&program).arg("-o").arg(&stripped)).is_clean();
    run(&stripped, "", &[])
        .exits(99)
        .says("`nvcc -cudart shared`");
}

#[test]
fn linked_code_runs_with_an_rpath_to_the_toolkit_and_an_object_without_ptx() {
    let rpath = format!(
        "-Xlinker=--disable-new-dtags,-rpath={}",
        cuda13().join("lib").display()
    );
    build(
        &cuda13(),
        "callee.cu",
        "callee.o",
        &["-dc", "-gencode=arch=compute_80,code=sm_80"],
    );
    let program = build(
        &cuda13(),
        "runtime.cu",
        "runtime-rdc",
        &["-cudart=shared", "-rdc=true", "callee.o", &rpath],
    );
    run(&program, "variables", &[])
        .exits(0)
        .says("(PTX: none; machine code: sm_80; cap: 90)");
}

#[test]
fn objects_share_variables_weak_functions_and_function_addresses() {
    run(&SEPARATE, "", &[]).is_clean().prints(SEPARATE_OUTPUT);
    run(&SEPARATE, "", &["--timing"])
        .exits(0)
        .prints(SEPARATE_OUTPUT)
        .says("combine is estimated: it may call _Z6squarei, which is in another file");
}

#[test]
fn cuda_11_programs_get_their_own_functions_and_structures() {
    let Some(wheels) = std::env::var_os("WARPSTEP_CUDA11").map(PathBuf::from) else {
        return eprintln!("skipped: WARPSTEP_CUDA11 is not set");
    };
    let runtime = wheels.join("nvidia/cuda_runtime/lib/libcudart.so.11.0");
    assert!(
        exported_functions(&runtime)
            .is_subset(&exported_functions(&libraries().join("libcuda.so.1")))
    );

    build(&cuda13(), "plugin.cu", "for-cuda11.fatbin", &["-fatbin"]);
    let compile = |source: &str, output: &str| {
        let mut compiler = Command::new("c++");
        compiler
            .current_dir(built())
            .arg(sources().join(source))
            .arg(&runtime)
            .args(["-o", output]);
        for wheel in ["cuda_runtime", "cuda_nvcc"] {
            compiler
                .arg("-I")
                .arg(wheels.join("nvidia").join(wheel).join("include"));
        }
        finish(&mut compiler).exits(0);
        built().join(output)
    };
    let program = compile("cuda11.cpp", "cuda11");
    MODES
        .iter()
        .for_each(|mode| _ = run(&program, "", mode).exits(0));
    run(&compile("layouts.cpp", "layouts-11"), "", &[]).is_clean();
}

#[test]
fn structures_and_parameters_are_as_each_toolkits_headers_have_them() {
    for (toolkit, name) in [(cuda13(), "layouts-13")]
        .into_iter()
        .chain(cuda12().map(|root| (root, "layouts-12")))
    {
        run(&build(&toolkit, "layouts.cpp", name, &[]), "", &[]).is_clean();
    }
}

#[test]
fn run_time_compilers_are_asked_to_keep_ptx_however_they_are_called() {
    fs::create_dir_all(built()).unwrap();
    let compile = |options: &[&str]| {
        finish(
            Command::new("c++")
                .current_dir(built())
                .arg(sources().join("compiler.cpp"))
                .args(options),
        )
        .is_clean();
    };
    compile(&["-DLIBRARY", "-shared", "-fPIC", "-o", "libnvrtc.so.13"]);
    for binding in ["-Wl,-z,lazy", "-Wl,-z,now"] {
        compile(&[
            "libnvrtc.so.13",
            "-Wl,-rpath=$ORIGIN",
            "-ldl",
            binding,
            "-o",
            "compiler",
        ]);
        run(&built().join("compiler"), "", &[])
            .is_clean()
            .prints("-arch=sm_90 -lineinfo \n-lineinfo \n-arch=sm_90 -G \n");
    }
}

#[test]
fn the_kernels_of_a_large_module_share_its_variables_and_keep_their_lines() {
    let options = ["-gencode=arch=compute_90,code=compute_90", "-lineinfo"];
    let program = build(&cuda13(), "many_kernels.cu", "many_kernels", &options);
    for mode in MODES {
        run(&program, "all", mode).is_clean();
        run(&program, "pointer", mode).is_clean();
    }
    let source = fs::read_to_string(sources().join("many_kernels.cu")).unwrap();
    let marked = source.lines().position(|line| line.ends_with("// faults"));
    let place = format!("many_kernels.cu:{}", marked.unwrap() + 1);
    run(&program, "fault", &[]).says(&place);
}
