//! The choice of engine, the code cache, and `warpstep compile`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Finished, build, cuda13, finish, launches, sources, warpstep};

/// A folder with a cache of its own.
struct Home(tempfile::TempDir);

impl Home {
    /// `None` if this installation has no LLVM engine.
    fn new() -> Option<Self> {
        let home = Self(tempfile::Builder::new().prefix("a home").tempdir().unwrap());
        fs::copy(sources().join("engines.ptx"), home.path("engines.ptx")).unwrap();
        std::env::var_os("WARPSTEP_LLVM").map(|_| home)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = warpstep(&arguments.split_whitespace().collect::<Vec<_>>());
        command
            .current_dir(&self.0)
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env_remove("WARPSTEP_LLVM");
        command
    }

    fn launch_command(&self, options: &str) -> Command {
        self.command(&format!(
            "launch engines.ptx -k count -b 4 --stats stats.json {options} u32:4/print"
        ))
    }

    fn launch(&self, options: &str) -> Finished {
        finish(&mut self.launch_command(options))
    }

    /// Launches the short kernel, and gives its statistics.
    fn statistics(&self, options: &str) -> serde_json::Value {
        self.launch(options).is_clean().prints(COUNTED);
        launches(&self.path("stats.json")).remove(0)
    }

    fn engine(&self, options: &str) -> serde_json::Value {
        self.statistics(options)["engine"].take()
    }
}

const COUNTED: &str = "100 101 102 103\n";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[test]
fn cached_code_is_used_unless_it_is_damaged() {
    let Some(home) = Home::new() else { return };
    assert_eq!(home.engine(""), "cranelift");
    assert_eq!(home.engine("--engine llvm"), "llvm");
    assert_eq!(home.engine(""), "llvm");
    assert_eq!(home.engine("--engine cranelift"), "cranelift");

    let [entry] = &files_under(&home.path("cache/warpstep/code"))[..] else {
        panic!("one function ran")
    };
    let whole = fs::read(entry).unwrap();
    fs::write(
        entry,
        [&whole[..16], &vec![0xcc; whole.len() - 16]].concat(),
    )
    .unwrap();
    assert_eq!(home.engine(""), "cranelift");
    assert_eq!(home.engine("--engine llvm"), "llvm");
    assert_eq!(fs::read(entry).unwrap(), whole);
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_time() {
    let Some(home) = Home::new() else { return };
    fs::write(home.path("cache"), "not a folder").unwrap();
    assert_eq!(home.engine("--engine llvm"), "llvm");
}

#[test]
fn counts_and_cycles_do_not_depend_on_the_engine() {
    let Some(home) = Home::new() else { return };
    let [first, second] =
        ["cranelift", "llvm"].map(|engine| home.statistics(&format!("--timing --engine {engine}")));
    assert_ne!(first["engine"], second["engine"]);
    for field in [
        "warp_instructions",
        "thread_instructions",
        "cycles",
        "timing",
    ] {
        assert!(
            !first[field].is_null() && first[field] == second[field],
            "{field}"
        );
    }
}

#[test]
fn a_long_launch_changes_engines_on_its_way() {
    let Some(home) = Home::new() else { return };
    // However fast the kernel and however slow LLVM, some length is enough.
    let changed = (24..32).any(|power| {
        _ = fs::remove_dir_all(home.path("cache"));
        let turns = 1_u32 << power;
        let mut command = home.command(&format!(
            "launch engines.ptx -k spin -b 2 --stats stats.json u32={turns} u32:2/print"
        ));
        finish(&mut command)
            .is_clean()
            .prints(&format!("0 {turns}\n"));
        launches(&home.path("stats.json"))[0]["engine"] == "llvm"
    });
    assert!(changed);
}

#[test]
fn a_chosen_copy_of_a_sign_is_right_on_llvm() {
    let Some(home) = Home::new() else { return };
    let program = build(&cuda13(), "remainder.cu", "remainder", &[]);
    finish(home.command("run --engine llvm --").arg(program)).is_clean();
}

#[test]
fn without_llvm_only_that_engine_is_refused() {
    let Some(home) = Home::new() else { return };
    let launch = |options| finish(home.launch_command(options).env("WARPSTEP_LLVM", "absent"));
    launch("--engine llvm")
        .exits(1)
        .says("no LLVM engine")
        .says("llvm-19-dev");
    launch("").is_clean().prints(COUNTED);
}

#[test]
fn a_compiled_folder_can_move_and_says_what_it_lacks() {
    let Some(home) = Home::new() else { return };
    finish(&mut home.command("compile engines.ptx --block 4 -o first"))
        .exits(0)
        .says("2 functions");
    fs::rename(home.path("first"), home.path("second")).unwrap();
    assert_eq!(home.engine("--code second"), "given");
    home.launch("--code second --timing")
        .exits(0)
        .says("nothing for count in this mode with --block 4,1,1");
    home.launch("--code absent")
        .exits(1)
        .says("--code must be a folder or a library");
}

#[test]
fn a_kernel_that_reads_a_second_axis_is_compiled_for_two_dimensional_blocks() {
    let Some(home) = Home::new() else { return };
    for read in [
        "mov.u32 %r1, %tid.y;",
        "mov.v4.u32 {%r0, %r1, %r2, %r3}, %tid;",
    ] {
        let kernel = format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n.global .u32 row;\n\
             .entry rows() {{ .reg .u32 %r<4>; {read} st.global.u32 [row], %r1; }}"
        );
        fs::write(home.path("rows.ptx"), kernel).unwrap();
        finish(&mut home.command("compile rows.ptx -o code")).exits(0);
        for block in ["8,8", "16,16", "32,4", "64"] {
            finish(&mut home.command(&format!("launch rows.ptx --code code --block {block}")))
                .is_clean();
        }
        fs::remove_dir_all(home.path("code")).unwrap();
    }
}

#[test]
fn a_program_is_compiled_as_a_run_would_load_it() {
    let Some(home) = Home::new() else { return };
    let program = &*crate::support::RUNTIME;
    finish(
        home.command("compile -o code -k use_variables")
            .arg(program),
    )
    .exits(0);
    finish(
        home.command("run --code code --stats stats.json --")
            .arg(program)
            .arg("variables"),
    )
    .exits(0);
    assert!(
        launches(&home.path("stats.json"))
            .iter()
            .any(|launch| launch["engine"] == "given")
    );
}

#[test]
fn each_stage_is_shown_or_saved() {
    let Some(home) = Home::new() else { return };
    for (stage, words) in [
        ("warp-ir", "for lanes"),
        ("clif", "i32x4"),
        ("llvm-ir", "<8 x i32>"),
        ("asm", "%ymm"),
    ] {
        finish(&mut home.command(&format!(
            "compile engines.ptx -k count --cpu x86-64-v3 --emit {stage}"
        )))
        .is_clean()
        .shows(words);
    }
    finish(&mut home.command("compile engines.ptx -k count --cpu x86-64-v4 --emit asm"))
        .is_clean()
        .shows("%zmm");
    finish(&mut home.command("compile engines.ptx -k count --emit object -o objects")).exits(0);
    assert!(
        fs::read(&files_under(&home.path("objects"))[0])
            .unwrap()
            .starts_with(b"\x7fELF")
    );
    finish(&mut home.command("compile engines.ptx -k absent"))
        .exits(1)
        .says("no kernel's name contains `absent`");
}

#[test]
fn emitted_rust_can_be_instrumented_and_is_never_overwritten() {
    let Some(home) = Home::new() else { return };
    let emit = || {
        finish(&mut home.command("compile engines.ptx -k count --block 4 --emit rust -o kernels"))
    };
    emit().exits(0);
    let probe = home.path("kernels/src/probe.rs");
    let report = r#"line: u32) { eprintln!("{function}:{line} for lanes {:b}", warp.mask()) }"#;
    fs::write(
        &probe,
        fs::read_to_string(&probe)
            .unwrap()
            .replace("line: u32) {}", report),
    )
    .unwrap();
    emit().exits(1).says("holds a crate already");
    finish(
        Command::new(env!("CARGO"))
            .args(["build", "--target-dir=target"])
            .current_dir(home.path("kernels")),
    )
    .exits(0);
    home.launch("--code kernels/target/debug/libkernels.so")
        .exits(0)
        .prints(COUNTED)
        .says("count:16 for lanes 1111");
}
