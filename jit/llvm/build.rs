//! Links the few parts of LLVM that are used statically, so that an installation can move to a machine without LLVM.

use std::env;
use std::path::Path;
use std::process::Command;

/// The variable by which the bindings find LLVM.
const PREFIX: &str = "LLVM_SYS_191_PREFIX";

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    if env::var_os("CARGO_FEATURE_ENGINE").is_none() {
        return;
    }
    let llvm_config = env::var_os(PREFIX).map_or("llvm-config-19".into(), |prefix| {
        Path::new(&prefix).join("bin/llvm-config")
    });
    let ask = |question: &[&str]| {
        let output = Command::new(&llvm_config)
            .arg("--link-static")
            .args(question)
            .output();
        let output = output.ok().filter(|output| output.status.success());
        String::from_utf8_lossy(&output.expect("LLVM's static libraries are needed").stdout)
            .trim()
            .to_owned()
    };
    println!("cargo::rustc-link-search=native={}", ask(&["--libdir"]));
    let libraries = ask(&["--libs", "executionengine", "passes", "x86"])
        + " -l:libz.so.1 -l:libzstd.so.1 -lstdc++ -lm -lc";
    libraries
        .split_whitespace()
        .for_each(|library| println!("cargo::rustc-link-arg-bins={library}"));
    // At a fixed address, it starts without relocating LLVM's tables.
    println!("cargo::rustc-link-arg-bins=-no-pie");
    println!("cargo::rustc-link-arg-bins=-Wl,--strip-all");
}
