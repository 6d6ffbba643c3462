//! The closing summary, progress and completions.

use std::process::Command;

use crate::support::{Finished, HEAT, finish, has, prefix, warpstep};

fn talking(options: &[&str]) -> Finished {
    finish(
        warpstep(&["run"])
            .args(options)
            .arg(&*HEAT)
            .arg("20")
            .env("WARPSTEP_QUIET", "0"),
    )
}

#[test]
fn a_run_closes_with_a_summary_that_says_what_its_cycles_cover() {
    let functional = talking(&[]);
    assert!(
        !functional
            .exits(0)
            .says("warpstep: 21 launches, ")
            .stderr
            .contains("cycles")
    );
    talking(&["--time-launches=2-3"])
        .says("µs for 2 launches only; machine code: sass; ")
        .says(" W; took ");
    talking(&["--sample"]).says("an estimated ");
    talking(&["--quiet"]).is_clean();
}

#[test]
fn a_long_kernel_shows_progress_only_at_a_terminal() {
    if !has("script") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("a.ptx"),
        ".version 7.0\n.target sm_70\n.address_size 64\n.entry spin() { again: bra again; }",
    )
    .unwrap();
    let launch = "\"$WARPSTEP\" launch a.ptx --timeout 3";
    let at_terminal = |line: &str| {
        let mut script = Command::new("script");
        script
            .args(["--quiet", "--command", line, "/dev/null"])
            .current_dir(&folder)
            .env("SHELL", "/bin/sh");
        finish(
            script
                .env("WARPSTEP", prefix().join("bin/warpstep"))
                .env("WARPSTEP_QUIET", "0"),
        )
    };
    at_terminal(launch)
        .shows("warpstep: spin: running for ")
        .shows("\r\x1b[Kwarpstep: stopped by --timeout");
    assert!(
        !at_terminal(&format!("{launch} 2>&1 | cat"))
            .shows("stopped by")
            .stdout
            .contains("running for")
    );
}

#[test]
fn completions_know_the_options_and_each_subcommand_has_an_example() {
    finish(&mut warpstep(&["completions", "bash"]))
        .is_clean()
        .shows("--time-launches");
    for subcommand in [
        "run",
        "sweep",
        "report",
        "launch",
        "compile",
        "inspect",
        "gpus",
        "env",
        "completions",
    ] {
        finish(&mut warpstep(&[subcommand, "--help"]))
            .is_clean()
            .shows(&format!("warpstep {subcommand}"))
            .shows("Example");
    }
}
