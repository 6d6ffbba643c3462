//! Presets, TOML files and single changes.

use warpstep_machine_code::Subclass;
use warpstep_timing::Gpu;
use warpstep_timing::config::preset_names;

/// Loads text from a file with this name. An error has that name in place of the path.
pub fn load(name: &str, text: &str, changes: &[&str]) -> Result<Gpu, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    let path = path.to_str().unwrap();
    Gpu::load(path, changes).map_err(|error| error.to_string().replace(path, name))
}

#[test]
fn each_preset_has_its_product_s_bandwidth_and_loads_again_as_printed() {
    for (name, gigabytes) in preset_names().zip([898, 336, 448, 1555, 3352, 1792]) {
        let gpu = Gpu::load(name, &[]).unwrap();
        assert_eq!(
            (&*gpu.preset, gpu.dram_bytes_per_second() / 1_000_000_000),
            (name, gigabytes)
        );
        assert_eq!(
            load("all.toml", &gpu.to_toml(), &[]).unwrap().to_toml(),
            gpu.to_toml()
        );
    }
}

#[test]
fn a_file_changes_a_preset_and_changes_come_last() {
    let text = "\u{feff}extends = 'v100' # Volta\r\nsms = 7\r\n\r\n[l2]\r\n\tcache.ways = 4\r\nlatency = 9\r\n";
    let gpu = load(
        "my gpu.toml",
        text,
        &["l2.latency=1", " l2.latency = 2_0", "core.scheduler=lrr"],
    )
    .unwrap();
    assert_eq!(
        (gpu.capability, gpu.sms, gpu.l2.cache.ways, gpu.l2.latency),
        (70, 7, 4, 20)
    );
    assert_eq!(format!("{:?}", gpu.core.scheduler), "lrr");
}

#[test]
fn a_file_of_format_1_gets_the_halves_and_the_bursts_that_it_meant() {
    for name in preset_names() {
        let gpu = Gpu::load(name, &[]).unwrap();
        let whole = gpu.to_toml();
        let is_old = |line: &&str| !line.starts_with("burst_cycles") && !line.starts_with("halves");
        let mut old = whole.lines().filter(is_old).collect::<Vec<_>>().join("\n");
        if !gpu.l2.halves {
            old = old.replace(
                &format!("far_latency = {}", gpu.l2.far_latency),
                "far_latency = 0",
            );
        }
        // A preset is known by its name, and any other GPU by the width of its channels.
        for text in [old.clone(), old.replace(&gpu.name, "mine")] {
            let opened = load("old.toml", &text, &[]).unwrap();
            assert_eq!(
                (opened.l2.halves, opened.dram.burst_cycles),
                (gpu.l2.halves, gpu.dram.burst_cycles)
            );
        }
        let width = |bits| format!("channel_bits = {bits}");
        let wider = old.replace(
            &width(gpu.dram.channel_bits),
            &width(2 * gpu.dram.channel_bits),
        );
        assert_eq!(
            load("old.toml", &wider, &[])
                .unwrap()
                .dram_bytes_per_second(),
            2 * gpu.dram_bytes_per_second()
        );
    }
}

#[test]
fn a_file_from_before_the_tensor_subclasses_times_every_step_of_a_product_alike() {
    let times = |gpu: Gpu| {
        [Subclass::TensorHalf, Subclass::TensorFp64]
            .map(|subclass| gpu.subclasses[subclass])
            .map(|timing| (timing.latency, timing.interval))
    };
    let preset = Gpu::load("h100", &[]).unwrap();
    let mut old: toml::Table = preset.to_toml().parse().unwrap();
    let subclasses = old["subclasses"].as_table_mut().unwrap();
    subclasses.retain(|name, _| !name.starts_with("tensor_"));
    // With 0, a subclass takes the time of its class.
    let opened = load("old.toml", &old.to_string(), &[]).unwrap();
    assert_eq!(times(opened), [(0, 0); 2]);

    let untouched = load("new.toml", "extends = 'h100'\nsms = 7", &[]).unwrap();
    assert_ne!(times(preset.clone()), [(0, 0); 2]);
    assert_eq!(times(untouched), times(preset));
}

#[test]
fn a_mistake_in_a_file_is_refused_with_its_line() {
    for (text, message) in [
        (
            "\n[l2]\nlatancy = 1",
            "a.toml:3: there is no key `l2.latancy`; did you mean `l2.latency`?",
        ),
        ("# nothing\n", "a.toml: this file has no keys"),
        (
            "extends = 'a10'",
            "a.toml:1: there is no preset `a10`; did you mean `a100`?",
        ),
        ("\nsms = 0", "a.toml:2: `sms` must be from 1 to 1024, not 0"),
        (
            "sms = 'all'",
            "a.toml:1: `sms` takes a value like 132, not \"all\"",
        ),
        ("sms = 1\nsms = 2", "a.toml:2: duplicate key"),
        (
            "\n\nmax_block = [1, 2]",
            "a.toml:3: `max_block`: invalid length 2",
        ),
        (
            "[dram]\nqueue = 1\nbanks = 2",
            "a.toml:3: `dram.bank_groups` must be at most `dram.banks`",
        ),
        (
            "[operations]\nint.pipe = 'alu'",
            "a.toml:2: `operations.int.pipe`: there is no pipe `alu`",
        ),
    ] {
        let error = load("a.toml", text, &[]).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
    assert!(
        load("a.toml", &"#".repeat(2 << 20), &[])
            .unwrap_err()
            .contains("at most")
    );
    assert!(load("a.toml", &format!("a = {}", "[".repeat(100_000)), &[]).is_err());
}

#[test]
fn a_mistake_in_a_change_is_refused_by_name() {
    for (change, problem) in [
        ("sms", "write KEY=VALUE, as in sms=66"),
        (
            "channels=3",
            "there is no key `channels`; did you mean `dram.channels`?",
        ),
        (
            "l2.latency=-1",
            "`l2.latency` must be from 0 to 1000000, not -1",
        ),
        (
            "l1.cache.fetch_sectors=3",
            "`fetch_sectors` must be 1, 2 or 4",
        ),
        (
            "dram.scheduler=best",
            "`dram.scheduler`: there is no policy `best`; choose from fcfs, fr-fcfs",
        ),
    ] {
        assert_eq!(
            Gpu::load("h100", &[change]).unwrap_err().to_string(),
            format!("--set {change}: {problem}")
        );
    }
    assert!(
        Gpu::load("abacus", &[])
            .unwrap_err()
            .to_string()
            .ends_with("v100, rtx2060, rtx3070, a100, h100, rtx5090")
    );
}
