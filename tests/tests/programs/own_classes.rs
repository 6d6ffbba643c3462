//! Pipes and classes that a configuration defines.

use serde_json::Value;

use crate::plugins::RESEARCH;
use crate::support::{launches_of, run};

/// Each kernel makes this many operations, of which each needs the one before.
const TURNS: u64 = 100;
const CLASS: [&str; 5] = [
    "--timing",
    "--set=pipes=['wand']",
    "--set=classes.magic.pipe=wand",
    "--set=classes.magic.functions=['refine']",
    "--set=classes.magic.instructions=['popc']",
];

fn with_latency(latency: u64) -> Vec<Value> {
    let latency = format!("--set=classes.magic.latency={latency}");
    launches_of(&RESEARCH, "classes", &[&CLASS[..], &[&latency]].concat())
}

#[test]
fn a_function_a_marked_instruction_and_an_opcode_each_become_one_operation() {
    let usual = launches_of(&RESEARCH, "classes", &["--timing"]);
    let [quick, slow] = [100, 300].map(with_latency);
    let cycles = |launch: &Value| launch["cycles"].as_u64().unwrap();
    for kernel in 0..3 {
        assert_eq!(usual[kernel]["timing"]["mix"]["own"], 0);
        assert_eq!(quick[kernel]["timing"]["mix"]["own"], TURNS);
        assert_eq!(quick[kernel]["timing"]["mix"]["fp32"], 0);
        assert_eq!(quick[kernel]["machine_code"], "estimate");
        assert_eq!(cycles(&slow[kernel]) - cycles(&quick[kernel]), 200 * TURNS);
    }
    assert!(cycles(&quick[0]) < cycles(&usual[0]) / 2);
    // The function has twenty multiply-adds, which still compute its result.
    assert_eq!(quick[0]["timing"]["flops"]["fp32"], 32 * TURNS * 20 * 2);
}

#[test]
fn a_template_is_found_by_its_name_and_its_operation_waits_for_its_load() {
    let cycles = |memory_latency: u64| {
        let latency = format!("--set=l2.latency={memory_latency}");
        let class = [
            "--timing",
            "--set=classes.magic.functions=['fetch']",
            &latency,
        ];
        let launch = &launches_of(&RESEARCH, "classes", &class)[3];
        assert_eq!(launch["timing"]["mix"]["own"], TURNS);
        launch["cycles"].as_u64().unwrap()
    };
    assert!(cycles(300) - cycles(100) >= 200 * TURNS);
}

#[test]
fn what_a_class_cannot_be_is_refused() {
    for (change, words) in [
        ("--set=classes.magic.pipe=staff", "there is no pipe `staff`"),
        ("--set=classes.magic.latnecy=3", "classes.magic.latency"),
        ("--set=classes.magic.interval=0", "must be from 1"),
        (
            "--set=classes.magic.instructions=['st.global']",
            "the class `magic` cannot take `st.global.f32`",
        ),
        ("--machine-code=sass", "which ptxas does not know"),
    ] {
        let finished = run(&RESEARCH, "classes", &[&CLASS[..], &[change]].concat());
        assert!(!finished.status.success());
        finished.says(words);
    }
}
