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

    /// Builds one of its programs, for a GPU of some capability.
    pub fn case(self, name: &str, set: &str, toolkit: &Toolkit, capability: i64) -> Result<Case> {
        let is_benchmark = programs::benchmark_names()?.iter().any(|own| own == name);
        let (group, source, arguments) = match self {
            Self::General if is_benchmark => {
                ("programs", name, vec![Size::Medium.name(), "gpu".into()])
            }
            Self::General => ("kernels", "kernels", vec![name.into()]),
            Self::Ai if name.starts_with(TRITON_PREFIX) => {
                let description = triton::compile(name)?;
                ("ai", "ai", vec![description.display().to_string()])
            }
            Self::Ai => ("ai", "ai", vec![name.into()]),
        };
        let arch = match self {
            Self::General => Arch::Sm(capability),
            // Its source asks for Hopper.
            Self::Ai => Arch::Default,
        };
        Ok(Case {
            name: name.into(),
            set: set.into(),
            executable: programs::build(toolkit, group, source, arch)?.executable,
            arguments,
            libraries: Some(toolkit.library_path()?),
            warms_up: self.warms_up(),
            launches: None,
        })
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
        let capability = installed.describe(gpu)?.integer("capability")?;
        self.programs()
            .filter(|(name, set)| wants(name, set))
            .map(|(name, set)| self.name.case(name, set, toolkit, capability))
            .collect()
    }
}
