//! Runs each case of `tests/ptx` in every mode.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};
use warpstep_tests::case::{Case, File, files_in};
use warpstep_tests::results::{Results, recording_of};
use warpstep_tests::simulator::{Mode, run, run_to_end};

fn main() -> Result<ExitCode> {
    let mut trials = Vec::new();
    for path in files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("ptx"))? {
        let file = Arc::new(File::read(&path)?);
        for case in file.cases.clone() {
            let name = format!("{}::{}", path.file_stem().unwrap_or_default().display(), case.name);
            let (file, recording) = (file.clone(), recording_of(&path));
            let check = move |mode| check(&file, &case, &recording, mode).context(format!("{mode:?}"));
            let test = move || Mode::all().try_for_each(check).map_err(|error| format!("{error:#}").into());
            trials.push(Trial::test(name, test));
        }
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn check(file: &File, case: &Case, recording: &Path, mode: Mode) -> Result<()> {
    if let Some(message) = &case.settings.fault {
        return check_fault(file, case, message, mode);
    }
    let (results, counts) = run_to_end(file, case, mode)?;
    if let Some(expected) = case.settings.instructions {
        ensure!(counts == expected, "expected {expected:?} warp and thread instructions, got {counts:?}");
        return Ok(());
    }
    let recording = std::fs::read_to_string(recording).unwrap_or_default();
    results.compare(&Results::from_text(case, &recording)?, case)
}

fn check_fault(file: &File, case: &Case, message: &str, mode: Mode) -> Result<()> {
    let fault =
        run(file, case, mode)?.1.fault.with_context(|| format!("expected {message}, got no fault"))?;
    let [width, height, depth] = case.block();
    let thread = fault.thread.map(|[block, [x, y, z]]| ((block[0] * depth + z) * height + y) * width + x);
    ensure!(fault.kind.to_string().starts_with(message), "expected {message}, got {fault}");
    ensure!(fault.kernel == case.name, "the wrong kernel is blamed: {fault}");
    ensure!(case.fault_line.is_none_or(|line| line == fault.line), "the wrong line is blamed: {fault}");
    ensure!(
        case.settings.thread.is_none_or(|own| Some(own) == thread),
        "the wrong thread is blamed: {fault}"
    );
    Ok(())
}
