//! `warpstep run` and its options.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::support::{RUNTIME, finish, launches, prefix, sources, warpstep};

#[test]
fn the_program_keeps_its_arguments_streams_exit_code_and_signals() {
    let script = r#"head -n 1; printf '[%s]' "$@"; exit 7"#;
    let mut command = warpstep(&["run", "sh", "-c", script, "sh", "--stats", "a b"]);
    command.stdin(File::open(sources().join("scale.ptx")).unwrap());
    finish(&mut command)
        .exits(7)
        .prints(".version 7.0\n[--stats][a b]");
    let killed = finish(&mut warpstep(&["run", "--", "sh", "-c", "kill -PIPE $$"]));
    assert_eq!(killed.status.signal(), Some(13));
}

#[test]
fn an_installation_works_from_a_path_with_spaces_with_or_without_the_wrapper() {
    let folder = tempfile::tempdir().unwrap();
    let moved = folder.path().join("it's moved");
    finish(
        Command::new("cp")
            .arg("-a")
            .arg(prefix().join("."))
            .arg(&moved),
    )
    .is_clean();
    finish(
        Command::new(moved.join("bin/warpstep"))
            .arg("run")
            .arg(&*RUNTIME)
            .arg("heap"),
    )
    .is_clean();
    let script = r#"eval "$("$0" env --max-capability 75)" && "$1" ask_without_ptx"#;
    let mut shell = Command::new("sh");
    finish(
        shell
            .args(["-c", script])
            .arg(moved.join("bin/warpstep"))
            .arg(&*RUNTIME),
    )
    .exits(0)
    .says("cap: 75");
}

#[test]
fn a_program_that_launches_nothing_has_empty_statistics() {
    let file = tempfile::NamedTempFile::new().unwrap();
    finish(warpstep(&["run", "--stats"]).arg(file.path()).arg("true")).is_clean();
    assert!(launches(file.path()).is_empty());
}

#[test]
fn what_cannot_work_is_refused_before_the_program_starts() {
    for (options, code, words) in [
        (["--gpu", "abacus"], 1, "abacus"),
        (["--threads", "0"], 2, "--threads"),
        (
            ["--stats", "absent/stats.json"],
            1,
            "cannot write statistics to",
        ),
    ] {
        finish(warpstep(&["run"]).args(options).args(["echo", "started"]))
            .exits(code)
            .says(words)
            .prints("");
    }
    finish(warpstep(&["run", "true"]).env("WARPSTEP_THREADS", "many"))
        .exits(1)
        .says("WARPSTEP_THREADS=many");
    finish(&mut warpstep(&["run", "./absent"]))
        .exits(127)
        .says("cannot run ./absent");
}

#[test]
fn a_program_that_is_still_being_written_is_waited_for_but_not_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    let open = || {
        File::options()
            .create(true)
            .append(true)
            .mode(0o755)
            .open(&path)
            .unwrap()
    };
    let mut file = open();
    file.write_all(b"#!/bin/sh\nexit 7\n").unwrap();
    finish(warpstep(&["run"]).arg(&path))
        .exits(126)
        .says("Text file busy");
    drop(file);

    let runs_once_closed = || {
        let file = open();
        let mut child = warpstep(&["run"]).arg(&path).spawn().unwrap();
        let status = format!("/proc/{}/status", child.id());
        let is_asleep = || fs::read_to_string(&status).unwrap().contains("State:\tS");
        while child.try_wait().unwrap().is_none() && !is_asleep() {
            std::thread::yield_now();
        }
        drop(file);
        child.wait().unwrap().code() == Some(7)
    };
    // A busy host can hold this thread up for longer than the command waits. Without the wait, no attempt succeeds.
    assert!((0..20).any(|_| runs_once_closed()));
}
