//! Capture, graphs, stream-ordered memory and cooperative launches, in both modes.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::{MODES, build, cuda13, run};

static STREAMS: LazyLock<PathBuf> =
    LazyLock::new(|| build(&cuda13(), "streams.cu", "streams", &["--default-stream=per-thread"]));

fn check(scenario: &str) {
    MODES.iter().for_each(|mode| _ = run(&STREAMS, scenario, mode).exits(0));
}

#[test]
fn a_capture_runs_nothing_until_it_is_launched_and_refuses_misuse() {
    check("capture");
}

#[test]
fn nodes_run_in_the_order_of_their_dependencies() {
    check("nodes");
}

#[test]
fn pools_account_for_their_memory() {
    check("pools");
}

#[test]
fn only_a_cooperative_grid_can_synchronise_and_it_must_fit() {
    check("cooperative");
}
