//! The launches whose power is compared with a GPU's, and those to which energies are fitted.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::repeat::Subject;
use crate::bench::suite::{self, Size};
use crate::correlate::PlanName;
use crate::programs::{self, Arch};
use crate::toolkit::Toolkit;
use crate::{checkout, process};

pub const FILE: &str = "benches/power/plan.toml";
/// The only capability that these programs are built for.
pub const CAPABILITY: i64 = 90;
/// Ends the name of an AI case that is given zeros.
pub const ON_ZEROS: &str = ".zeros";
/// The readings of a board with no CUDA context, and of one with a context and no work.
pub const ASLEEP: &str = "board.asleep";
pub const IDLE: &str = "board.idle";
/// The set of the programs to which energies are fitted, beside the microbenchmarks.
pub const STUDIED: &str = "studied";
/// The set of the programs that `--suite` lists.
const LISTED: &str = "listed";

/// By set: programs, each perhaps with a colon and the number of a launch other than its first.
type Sets = BTreeMap<String, Vec<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    general: Sets,
    ai: Sets,
    /// The programs that the limits are for.
    pub quick: Vec<String>,
    pub limits: Limits,
}

/// Errors in percent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub mean_watts: f64,
    pub worst_watts: f64,
    pub worst_clock: f64,
}

/// A program's name, and the number of its launch.
fn split(entry: &str) -> Result<(&str, usize)> {
    let (name, launch) = entry.split_once(':').unwrap_or((entry, "0"));
    let launch = launch.parse();
    Ok((
        name,
        launch.with_context(|| format!("{entry} names no launch"))?,
    ))
}

impl Plan {
    pub fn load() -> Result<Self> {
        let text = fs::read_to_string(checkout::root().join(FILE))?;
        toml::from_str(&text).with_context(|| format!("cannot read {FILE}"))
    }

    /// Builds the programs that are wanted by name and set.
    pub fn build(
        &self,
        toolkit: &Toolkit,
        wants: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<Subject>> {
        let mut subjects = Vec::new();
        for (plan, sets) in [(PlanName::General, &self.general), (PlanName::Ai, &self.ai)] {
            for (set, entries) in sets {
                for entry in entries {
                    let (name, launch) = split(entry)?;
                    if !wants(name, set) {
                        continue;
                    }
                    let program = name.trim_end_matches(ON_ZEROS);
                    let mut case = plan.case(program, set, toolkit, CAPABILITY)?;
                    if program != name {
                        case.arguments.insert(0, "--zeros".into());
                    }
                    subjects.push(Subject {
                        name: name.into(),
                        set: case.set,
                        executable: case.executable,
                        arguments: case.arguments,
                        launch,
                        runs_before_idling: None,
                    });
                }
            }
        }
        Ok(subjects)
    }
}

/// The programs of a suite file, on their medium inputs. Their names can give a launch, as in the plan.
pub fn listed(file: &Path) -> Result<Vec<Subject>> {
    let subject = |program: suite::Program| {
        let (name, launch) = split(&program.name)?;
        let arguments = program.arguments(Size::Medium);
        Ok(Subject {
            name: name.into(),
            set: LISTED.into(),
            arguments: arguments.with_context(|| name.to_owned())?.to_vec(),
            executable: program.executable.clone(),
            launch,
            runs_before_idling: None,
        })
    };
    suite::load(file)?.into_iter().map(subject).collect()
}

/// Those of `benches/power/`, after the two readings with no work.
pub fn microbenchmarks(toolkit: &Toolkit) -> Result<Vec<Subject>> {
    let executable = programs::build(toolkit, "power", "power", Arch::Default)?.executable;
    let mut listing = Command::new(&executable);
    listing
        .arg("--list")
        .env("LD_LIBRARY_PATH", toolkit.library_path()?);
    let names = Vec::from_iter(process::capture(&mut listing)?.lines()?);
    let subject = |name: &str, benchmark: &str, runs_before_idling| Subject {
        name: name.into(),
        set: "micro".into(),
        executable: executable.clone(),
        arguments: vec![benchmark.into()],
        launch: 0,
        runs_before_idling,
    };
    let any = names.first().context("there is no microbenchmark")?;
    let mut subjects = vec![subject(ASLEEP, any, Some(0)), subject(IDLE, any, Some(1))];
    subjects.extend(names.iter().map(|name| subject(name, name, None)));
    Ok(subjects)
}
