//! The archive and the wheel, as a user without a toolkit gets them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{HEAT, MODES, RUNTIME, finish, required};

fn package(ending: &str) -> PathBuf {
    let files = required("WARPSTEP_PACKAGES")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.to_string_lossy().ends_with(ending));
    files
        .max_by_key(|file| file.metadata().unwrap().modified().unwrap())
        .unwrap()
}

/// What Accel-Sim's scripts need: the variables, a build's name in `libcudart.so`, and nothing on standard error.
fn suits_accel_sim(prefix: &Path) {
    const JOB: &str = r#"set -eu
source lib/warpstep/setup_environment
test "$GPGPUSIM_SETUP_ENVIRONMENT_WAS_RUN" = 1
strings "$GPGPUSIM_ROOT/lib/$GPGPUSIM_CONFIG/libcudart.so" | grep gpgpu-sim_git-commit
"$0" variables"#;
    std::fs::write(
        prefix.join("gpgpusim.config"),
        "-gpgpu_n_clusters 3\n-network_mode 1",
    )
    .unwrap();
    finish(
        Command::new("bash")
            .args(["-c", JOB])
            .arg(&*RUNTIME)
            .current_dir(prefix),
    )
    .is_clean()
    .shows("gpgpu-sim_git-commit-warpstep-")
    .shows("not modelled: -network_mode 1")
    .shows("GPGPU-Sim: *** exit detected ***");
}

fn works(prefix: &Path) {
    runs_a_plug_in(prefix);
    let bare = |program: &Path| {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", prefix).current_dir(prefix);
        command
    };
    let engine = if std::env::var_os("WARPSTEP_LLVM").is_some() {
        "--engine=llvm"
    } else {
        "--engine=cranelift"
    };
    for options in MODES.into_iter().chain([&[engine][..]]) {
        finish(
            bare(&prefix.join("bin/warpstep"))
                .arg("run")
                .args(options)
                .arg(&*HEAT),
        )
        .is_clean()
        .shows("at 99.");
    }
    finish(
        bare(&RUNTIME)
            .arg("variables")
            .env("LD_LIBRARY_PATH", prefix.join("lib/warpstep")),
    )
    .is_clean();
    suits_accel_sim(prefix);
}

fn runs_a_plug_in(prefix: &Path) {
    let scratch = tempfile::tempdir().unwrap();
    let warpstep = |arguments: &[&str]| {
        let mut command = Command::new(prefix.join("bin/warpstep"));
        command.args(arguments).current_dir(&scratch);
        command
    };
    finish(&mut warpstep(&["new", "idea"])).exits(0);
    let run = [
        "run",
        "--plugin=idea",
        "--set=sms=4",
        "--stats=stats.json",
        "--",
    ];
    finish(warpstep(&run).arg(&*crate::support::HEAT).arg("1")).exits(0);
    let launches = crate::support::launches(&scratch.path().join("stats.json"));
    assert_eq!(
        launches[0]["timing"]["observed"]["throttle.held_back"]["cycles"],
        0
    );
}

#[test]
fn the_archive_works_wherever_it_is_unpacked() {
    let folder = tempfile::Builder::new()
        .prefix("my tools")
        .tempdir()
        .unwrap();
    finish(
        Command::new("tar")
            .args(["--strip-components=1", "-xf"])
            .arg(package(".tar.gz"))
            .current_dir(&folder),
    )
    .is_clean();
    works(folder.path());
}

#[test]
fn pip_installs_the_wheel() {
    let folder = tempfile::tempdir().unwrap();
    finish(
        Command::new("python3")
            .args(["-m", "venv", "--without-pip"])
            .arg(folder.path()),
    )
    .is_clean();
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"])
        .arg(folder.path().join("bin/python"));
    finish(pip.args(["install", "--no-index"]).arg(package(".whl"))).exits(0);
    works(folder.path());
}
