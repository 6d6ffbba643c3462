//! The ways in which a program can be linked to CUDA.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use goblin::elf::Elf;

use crate::support::{build, built, cuda12, cuda13, finish, libraries, run, sources};

fn exported_functions(library: &Path) -> BTreeSet<String> {
    let bytes = fs::read(library).unwrap();
    let elf = Elf::parse(&bytes).unwrap();
    let defined = elf.dynsyms.iter().filter(|symbol| symbol.is_function() && symbol.st_shndx != 0);
    defined.map(|symbol| elf.dynstrtab[symbol.st_name].to_owned()).collect()
}

/// The symbols that the driver's header declares or maps names to.
fn declared_functions(header: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(header).unwrap();
    let name =
        |rest: &str| rest.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '_').collect::<String>();
    let after = |marker| text.split(marker).skip(1).map(name).filter(|name| name.starts_with("cu"));
    let suffixed = |marker, suffix| after(marker).map(move |name| name + suffix);
    after("CUDAAPI ").chain(suffixed("_API_PTSZ(", "_ptsz")).chain(suffixed("_API_PTDS(", "_ptds")).collect()
}

#[test]
fn every_function_of_the_toolkits_is_exported() {
    let mut wanted = declared_functions(&cuda13().join("include/cuda.h"));
    wanted.extend(exported_functions(&cuda13().join("lib/libcudart.so.13")));
    wanted.extend(cuda12().iter().flat_map(|root| exported_functions(&root.join("lib/libcudart.so.12"))));
    assert!(wanted.contains("cuLaunchKernel_ptsz") && wanted.contains("cudaMalloc"));
    let exported = exported_functions(&libraries().join("libcuda.so.1"));
    assert_eq!(wanted.difference(&exported).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn static_runtimes_are_redirected_in_executables_libraries_and_plugins() {
    let library =
        build(&cuda13(), "plugin.cu", "libplugin.so", &["-shared", "-Xcompiler=-fPIC,-fno-gnu-unique"]);
    let plugin = built().join("a \"plug-in\".so");
    fs::copy(library, &plugin).unwrap();
    let options = ["-Xcompiler=-fno-pie,-no-pie", "-L.", "-lplugin", "-Xlinker=-rpath=$ORIGIN", "-ldl"];
    let program = build(&cuda13(), "plugin_host.cu", "plugin-host", &options);
    run(&program, plugin.to_str().unwrap(), &[]).is_clean().prints("41\n103\n");

    let stripped = built().join("plugin-host-stripped");
    finish(Command::new("strip").arg(&program).arg("-o").arg(&stripped)).is_clean();
    run(&stripped, "", &[]).exits(99).says("`nvcc -cudart shared`");
}

#[test]
fn separately_compiled_code_runs_even_with_an_rpath_to_the_toolkit() {
    let rpath = format!("-Xlinker=--disable-new-dtags,-rpath={}", cuda13().join("lib").display());
    let plugin = sources().join("plugin.cu");
    let options = ["-cudart=shared", "-rdc=true", plugin.to_str().unwrap(), &rpath];
    run(&build(&cuda13(), "runtime.cu", "runtime-rdc", &options), "variables", &[]).is_clean();
}
