//! All the runs that a sweep asks for.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use warpstep_gpgpusim::{OptionFile, describe};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::file::{Axis, check_list};
use crate::folder::{Index, Listed};
use crate::program::Program;
use crate::watched::{Hashes, Watched};
use crate::{Folder, Job, Sweep, libraries};

const MOST_RUNS: usize = 1_000_000;

/// A GPU with one value of each parameter.
struct Configuration {
    /// The GPU's name and each value's label.
    labels: Vec<String>,
    /// A preset or a file's whole path.
    gpu: String,
    changes: Vec<String>,
    /// Of the GPU that results.
    hash: u128,
}

/// Programs times configurations, all of them checked.
pub struct Plan {
    source: u64,
    title: String,
    axes: Vec<String>,
    programs: Vec<Program>,
    configurations: Vec<Configuration>,
    options: Vec<String>,
    plugins: Vec<PathBuf>,
    /// The simulator, the plug-ins, and then the GPUs' files.
    watched: Vec<Watched>,
    hashes: Hashes,
}

impl Plan {
    /// `options` are those of every run, and `simulator` is the library whose every change makes results stale.
    pub fn new(sweep: &Sweep, options: Vec<String>, simulator: &Path) -> Result<Self> {
        let (gpus, axes, fixed) = (sweep.gpus()?, sweep.axes()?, sweep.fixed_changes());
        let combinations = axes
            .iter()
            .fold(1, |count, axis| axis.values.len().saturating_mul(count));
        let runs = combinations.saturating_mul(gpus.len() * sweep.programs.len());
        ensure!(
            runs <= MOST_RUNS,
            "a sweep has at most {MOST_RUNS} runs, and this one has {runs}"
        );

        let programs = sweep
            .programs
            .par_iter()
            .map(|entry| Program::new(entry, sweep.here(), &sweep.output()));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        check_list(
            "the programs' `name`",
            &programs
                .iter()
                .map(|program| program.name.as_str())
                .collect::<Vec<_>>(),
        )?;

        let (mut watched, mut configurations) = (vec![Watched::new(simulator)?], Vec::new());
        let plugins = sweep.plugins()?;
        let mechanisms = warpstep_plugin_loader::load(&plugins)?;
        for plugin in &plugins {
            watched.push(Watched::new(plugin)?);
        }
        for (name, file) in gpus {
            let gpu = file
                .as_ref()
                .map_or(name.into(), |file| file.display().to_string());
            let description = describe(&gpu)?.with_mechanisms(&mechanisms);
            watched.extend(file.as_deref().map(Watched::new).transpose()?);
            // GPGPU-Sim's file also says how to load PTX, which is no part of the GPU.
            let loading = watched
                .last()
                .filter(|_| OptionFile::is_named_as_one(gpu.as_ref()))
                .map(|file| file.hash);
            let configure = |number: usize| {
                let (labels, own): (Vec<_>, Vec<_>) = combination(&axes, number).cloned().unzip();
                let (labels, changes) = (
                    [vec![name.into()], labels].concat(),
                    [fixed.clone(), own.concat()].concat(),
                );
                let resolved = description
                    .clone()
                    .changed(&changes)
                    .with_context(|| format!("with {}", labels.join(", ")))?;
                let hash = xxh3_128(&serde_json::to_vec(&(resolved, loading))?);
                Ok(Configuration {
                    labels,
                    gpu: gpu.clone(),
                    changes,
                    hash,
                })
            };
            configurations.extend(
                (0..combinations)
                    .into_par_iter()
                    .map(configure)
                    .collect::<Result<Vec<_>>>()?,
            );
        }
        Ok(Self {
            source: sweep.hash,
            title: sweep
                .path
                .file_stem()
                .unwrap_or_default()
                .display()
                .to_string(),
            axes: ["gpu".into()]
                .into_iter()
                .chain(axes.into_iter().map(|axis| axis.name))
                .collect(),
            programs,
            configurations,
            options,
            plugins,
            watched,
            hashes: Hashes::default(),
        })
    }

    /// How many rows its results have.
    pub fn runs(&self) -> usize {
        self.programs.len() * self.configurations.len()
    }

    /// The path of a run within the sweep's folder: the first of its name that is free or has the same libraries.
    fn path(&self, folder: &Folder, program: &Program, configuration: &Configuration) -> String {
        let name = self.name(program, configuration);
        let mut path = name.clone();
        let mut number = 1;
        while folder.has_result(&path)
            && !libraries::are_unchanged(&folder.root.join(&path), program, &self.hashes)
        {
            number += 1;
            path = format!("{name}-{number}");
        }
        path
    }

    /// Stands for all that is known of a run before it is made.
    fn name(&self, program: &Program, configuration: &Configuration) -> String {
        let libraries = self.watched[..=self.plugins.len()].iter();
        let libraries = Vec::from_iter(libraries.map(|library| library.hash));
        let key = format!(
            "{libraries:?} {} {} {:?}",
            program.hash, configuration.hash, self.options
        );
        let safe = |next: char| {
            if next.is_ascii_alphanumeric() || next == '-' {
                next
            } else {
                '_'
            }
        };
        format!(
            "runs/{}/{:016x}",
            program.name.chars().map(safe).take(64).collect::<String>(),
            xxh3_64(key.as_bytes())
        )
    }

    pub(crate) fn index(&self, folder: &Folder) -> Index {
        let of_program = |program| {
            let listed = move |configuration: &Configuration| Listed {
                path: self.path(folder, program, configuration),
                program: program.name.clone(),
                values: configuration.labels.clone(),
            };
            self.configurations.iter().map(listed)
        };
        Index::new(
            self.source,
            self.title.clone(),
            self.axes.clone(),
            self.programs.iter().flat_map(of_program).collect(),
        )
    }

    /// The runs that have no result in a folder. Configurations that give the same GPU share theirs. Programs take
    /// turns, so that the early runs say how long the rest will take.
    pub fn pending(&self, folder: &Folder) -> Vec<Job<'_>> {
        let mut seen = BTreeSet::new();
        let pairs = self
            .configurations
            .iter()
            .flat_map(|own| self.programs.iter().map(move |program| (program, own)));
        let jobs = pairs.map(|(program, configuration)| Job {
            label: format!("{} on {}", program.name, configuration.labels.join(", ")),
            path: self.path(folder, program, configuration),
            program: Cow::Borrowed(program),
            gpu: Cow::Borrowed(&configuration.gpu),
            changes: Cow::Borrowed(&configuration.changes),
            options: Cow::Borrowed(&self.options),
            plugins: Cow::Borrowed(&self.plugins),
            watched: Cow::Borrowed(&self.watched),
        });
        jobs.filter(|job| seen.insert(job.path.clone()) && !folder.has_result(&job.path))
            .collect()
    }
}

/// One value of each axis. The last axis changes fastest.
fn combination(axes: &[Axis], mut number: usize) -> impl Iterator<Item = &(String, Vec<String>)> {
    let mut values = Vec::new();
    for axis in axes.iter().rev() {
        values.push(&axis.values[number % axis.values.len()]);
        number /= axis.values.len();
    }
    values.into_iter().rev()
}
