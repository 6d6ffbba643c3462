//! The archive and the wheel, as a user without a toolkit gets them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{HEAT, MODES, RUNTIME, finish, required};

fn package(ending: &str) -> PathBuf {
    let files = required("WARPSTEP_PACKAGES").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.to_string_lossy().ends_with(ending));
    files.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap()
}

fn works(prefix: &Path) {
    let bare = |program: &Path| {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", prefix).current_dir(prefix);
        command
    };
    let engine =
        if std::env::var_os("WARPSTEP_LLVM").is_some() { "--engine=llvm" } else { "--engine=cranelift" };
    for options in MODES.into_iter().chain([&[engine][..]]) {
        finish(bare(&prefix.join("bin/warpstep")).arg("run").args(options).arg(&*HEAT))
            .is_clean()
            .shows("at 99.");
    }
    finish(bare(&RUNTIME).arg("variables").env("LD_LIBRARY_PATH", prefix.join("lib/warpstep"))).is_clean();
}

#[test]
fn the_archive_works_wherever_it_is_unpacked() {
    let folder = tempfile::Builder::new().prefix("my tools").tempdir().unwrap();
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
    finish(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(folder.path())).is_clean();
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(folder.path().join("bin/python"));
    finish(pip.args(["install", "--no-index"]).arg(package(".whl"))).exits(0);
    works(folder.path());
}
