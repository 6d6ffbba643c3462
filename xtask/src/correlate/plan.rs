//! The collections of programs that are compared with hardware, and how each is built.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Deserialize;

use super::Case;
use super::report::{Limits, Pair};
use crate::bench::suite::Size;
use crate::programs::{self, Arch};
use crate::simulator::Simulator;
use crate::toolkit::Toolkit;
use crate::{checkout, triton};

/// Starts the names of the cases that are written in Triton.
const TRITON_PREFIX: &str = "triton_";

/// A collection of programs with a committed recording.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum PlanName {
    /// The benchmarks, and the small programs of benches/kernels/.
    #[default]
    General,
    /// The CUDA and Triton kernels of benches/ai/. Each program runs its kernels twice, and the second run counts.
    Ai,
}

impl PlanName {
    /// Where the plan is in the checkout.
    pub(super) fn file(self) -> &'static str {
        match self {
            Self::General => "benches/accuracy.toml",
            Self::Ai => "benches/ai/plan.toml",
        }
    }

    pub(super) fn recording(self) -> PathBuf {
        checkout::root().join(match self {
            Self::General => "benches/recordings/h100.csv",
            Self::Ai => "benches/recordings/h100-ai.csv",
        })
    }

    /// See [`Case::warms_up`].
    pub(super) fn warms_up(self) -> bool {
        self == Self::Ai
    }
}

/// A plan's file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    #[serde(skip)]
    name: PlanName,
    #[serde(default)]
    pub pairs: Vec<Pair>,
    /// The sets whose programs are configurations of one kernel.
    #[serde(default)]
    pub rankings: Vec<String>,
    quick: Option<Vec<String>>,
    sets: BTreeMap<String, Vec<String>>,
    pub limits: Limits,
}

impl Plan {
    pub fn load(name: PlanName) -> Result<Self> {
        let text = fs::read_to_string(checkout::root().join(name.file()))?;
        let plan = toml::from_str(&text).with_context(|| format!("cannot read {}", name.file()))?;
        Ok(Self { name, ..plan })
    }

    /// Each program, with its set.
    fn programs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.sets
            .iter()
            .flat_map(|(set, names)| names.iter().map(move |name| (name, set)))
    }

    /// The programs that the limits are for: those that the plan lists as quick, or else all but the benchmarks.
    pub fn quick_programs(&self) -> Result<Vec<String>> {
        if let Some(quick) = &self.quick {
            return Ok(quick.clone());
        }
        let benchmarks = programs::benchmark_names()?;
        let names = self.programs().map(|(name, _)| name.clone());
        Ok(names.filter(|name| !benchmarks.contains(name)).collect())
    }

    /// Builds the programs that are wanted by name and set, for a GPU.
    pub(super) fn build(
        &self,
        toolkit: &Toolkit,
        installed: &Simulator,
        gpu: &str,
        wants: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<Case>> {
        let arch = match self.name {
            PlanName::General => Arch::Sm(installed.describe(gpu)?.integer("capability")?),
            // Its source asks for Hopper.
            PlanName::Ai => Arch::Default,
        };
        let benchmarks = programs::benchmark_names()?;
        let build = |(name, set): (&String, &String)| {
            let (group, source, arguments) = match self.name {
                PlanName::General if benchmarks.contains(name) => (
                    "programs",
                    name.as_str(),
                    vec![Size::Medium.name(), "gpu".into()],
                ),
                PlanName::General => ("kernels", "kernels", vec![name.clone()]),
                PlanName::Ai if name.starts_with(TRITON_PREFIX) => (
                    "ai",
                    "ai",
                    vec![triton::compile(name)?.display().to_string()],
                ),
                PlanName::Ai => ("ai", "ai", vec![name.clone()]),
            };
            Ok(Case {
                name: name.clone(),
                set: set.clone(),
                executable: programs::build(toolkit, group, source, arch)?.executable,
                arguments,
                libraries: Some(toolkit.library_path()?),
                warms_up: self.name.warms_up(),
                launches: None,
            })
        };
        self.programs()
            .filter(|(name, set)| wants(name, set))
            .map(build)
            .collect()
    }
}
