//! Warps that wait for bulk copies, `mbarrier`s and timers wait as long as they should, and see the right data.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{MODES, build, cuda13, launches, run};

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    build(
        &cuda13(),
        "waiting.cu",
        "waiting",
        &["-cudart=shared", "-arch=sm_90"],
    )
});

/// How many copies the scenarios with a chain make.
const LINKS: u64 = 20;
/// It makes what a program has cleared come from DRAM.
const COLD: &str = "--set=copy.fills_l2=false";

/// The one launch of a scenario, which must succeed.
fn timed(scenario: &str, options: &[&str]) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let timing = ["--timing", "--stats", file.path().to_str().unwrap()];
    run(&PROGRAM, scenario, &[&timing, options].concat()).is_clean();
    launches(file.path()).remove(0)
}

fn cycles(scenario: &str, options: &[&str]) -> u64 {
    timed(scenario, options)["cycles"].as_u64().unwrap()
}

/// The cycles that a scenario gains when DRAM's latency grows by 10,000 of them.
fn cost_of_slow_dram(scenario: &str) -> u64 {
    let given = [
        COLD,
        "--set=instruction_cache.perfect=true",
        "--set=sm_clock_khz=1000000",
        "--set=l2.clock_khz=1000000",
    ];
    let with = |latency| cycles(scenario, &[&given[..], &[latency]].concat());
    with("--set=dram.latency=10200") - with("--set=dram.latency=200")
}

#[test]
fn a_chain_of_bulk_copies_waits_for_dram_at_each_link() {
    let waits = cost_of_slow_dram("chain") as f64 / 10_000.0;
    assert!((waits - LINKS as f64).abs() < 0.5, "{waits}");
}

#[test]
fn ten_sleeps_of_a_millisecond_take_about_ten() {
    let milliseconds = cycles("sleeps", &["--set=sm_clock_khz=1000000"]) as f64 / 1e6;
    assert!((9.0..11.0).contains(&milliseconds), "{milliseconds}");
}

#[test]
fn a_warp_that_sleeps_on_an_mbarrier_executes_few_instructions() {
    let instructions = |scenario| {
        let launch = timed(scenario, &[COLD, "--set=dram.latency=2000"]);
        launch["warp_instructions"].as_u64().unwrap()
    };
    let [sleeping, spinning] = ["chain", "spinning_chain"].map(instructions);
    assert!(sleeping < 50 * LINKS, "{sleeping}");
    assert!(spinning > 5 * sleeping, "{spinning}");
}

#[test]
fn try_wait_gives_up_at_the_configured_time() {
    for nanoseconds in [1 << 16, 1 << 18] {
        let limit = format!("--set=core.try_wait_ns={nanoseconds}");
        let taken = cycles("time_limit", &["--set=sm_clock_khz=1000000", &limit]);
        assert!(
            (nanoseconds / 2..nanoseconds + 5000).contains(&taken),
            "{taken}"
        );
    }
}

#[test]
fn a_wait_for_a_phase_that_nothing_ends_is_a_deadlock_even_after_a_slow_copy() {
    for scenario in ["deadlock", "spinning_deadlock"] {
        for latency in ["--set=dram.latency=200", "--set=dram.latency=1000000"] {
            run(&PROGRAM, scenario, &["--timing", COLD, latency])
                .exits(99)
                .says("deadlock")
                .says("wait_once_too_often");
        }
    }
}

#[test]
fn a_spin_on_a_very_slow_copy_is_no_deadlock() {
    let slow = [
        COLD,
        "--set=instruction_cache.perfect=true",
        "--set=dram.latency=1000000",
    ];
    assert!(cycles("one_spin", &slow) > 1_000_000);
}

#[test]
fn lanes_of_one_warp_can_wait_for_each_other() {
    for mode in MODES {
        run(&PROGRAM, "lanes", mode).is_clean();
    }
}

#[test]
fn an_arrival_after_copies_waits_for_them_with_or_without_noinc() {
    for scenario in ["copies_arrive", "copies_arrive_noinc"] {
        run(&PROGRAM, scenario, &[]).is_clean();
        let cost = cost_of_slow_dram(scenario);
        assert!(cost > 9_000, "{scenario}: {cost}");
    }
}

#[test]
fn plain_and_bulk_loads_see_their_block_s_bulk_store() {
    for mode in MODES {
        run(&PROGRAM, "read_back", mode).is_clean();
    }
}

#[test]
fn a_copy_to_another_block_has_landed_when_its_phase_ends_even_if_they_share_an_sm() {
    for options in [&[][..], &["--timing"], &["--timing", "--set=sms=1"]] {
        run(&PROGRAM, "peers", options).is_clean();
    }
}

#[test]
fn the_signals_that_a_warp_s_lanes_send_together_all_count() {
    for options in [&[][..], &["--timing"]] {
        run(&PROGRAM, "together", options).is_clean();
    }
}

#[test]
fn the_global_timer_keeps_real_time_while_tensor_cores_lower_the_clock() {
    let launch = timed("lowered_clock", &["--set=core.tensor_clock_percent=50"]);
    let microseconds = 1e6 * launch["seconds"].as_f64().unwrap();
    assert!((200.0..205.0).contains(&microseconds), "{microseconds}");
    let megahertz = launch["cycles"].as_f64().unwrap() / microseconds;
    assert!((990.0..1020.0).contains(&megahertz), "{megahertz}");
}

#[test]
fn a_block_that_waits_holds_back_none_of_its_atomics() {
    run(
        &PROGRAM,
        "logged_arrivals",
        &["--threads=2", "--timeout=60"],
    )
    .is_clean();
}
