//! The sweep file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::{Table, Value};
use warpstep_plugin_loader::library_of;
use warpstep_timing::config::{DEFAULT_PRESET, is_preset, leaves};
use xxhash_rust::xxh3::xxh3_64;

const LARGEST_FILE: u64 = 16 << 20;
/// The key that names a value which sets several keys.
const LABEL: &str = "label";
/// The configuration's key that `seeds` varies.
const SEED: &str = "seed";

/// What a sweep file says.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    #[serde(skip)]
    pub(crate) path: PathBuf,
    /// Of its text.
    #[serde(skip)]
    pub(crate) hash: u64,
    /// Further options for `warpstep run`.
    #[serde(default)]
    pub options: Vec<String>,
    /// Whether the runs are timed.
    #[serde(default = "yes")]
    pub timing: bool,
    output: Option<PathBuf>,
    gpus: Option<Vec<String>>,
    plugin: Option<Plugins>,
    seeds: Option<NonZeroU16>,
    #[serde(default)]
    set: Table,
    #[serde(default)]
    parameters: Table,
    #[serde(rename = "program")]
    pub(crate) programs: Vec<ProgramEntry>,
    #[serde(default)]
    pub(crate) slurm: SlurmEntry,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path, or a list of paths")]
enum Plugins {
    One(PathBuf),
    Several(Vec<PathBuf>),
}

fn yes() -> bool {
    true
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProgramEntry {
    pub name: Option<String>,
    pub command: Vec<String>,
    #[serde(default)]
    pub inputs: Vec<PathBuf>,
    pub stdin: Option<PathBuf>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlurmEntry {
    #[serde(default)]
    pub options: Vec<String>,
    pub tasks: Option<NonZeroUsize>,
}

/// A parameter, and the values that it takes.
pub(crate) struct Axis {
    pub name: String,
    /// Each one's label and its `KEY=VALUE` changes.
    pub values: Vec<(String, Vec<String>)>,
}

impl Sweep {
    /// Reads one.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let about = fs::metadata(path)?;
            ensure!(
                about.is_file() && about.len() <= LARGEST_FILE,
                "it is not a file of at most {} MiB",
                LARGEST_FILE >> 20
            );
            let text = fs::read_to_string(path)?;
            let sweep: Self = toml::from_str(&text)?;
            ensure!(!sweep.programs.is_empty(), "it has no [[program]]");
            Ok(Self {
                path: path::absolute(path)?,
                hash: xxh3_64(text.as_bytes()),
                ..sweep
            })
        };
        read().with_context(|| format!("cannot read the sweep {}", path.display()))
    }

    /// What its paths are relative to.
    pub fn here(&self) -> &Path {
        self.path.parent().expect("a file has a folder")
    }

    /// The folder of its results.
    pub fn output(&self) -> PathBuf {
        self.output.as_ref().map_or_else(
            || self.path.with_extension("results"),
            |output| self.here().join(output),
        )
    }

    /// Each GPU as it is written, and its file unless it is a preset.
    pub(crate) fn gpus(&self) -> Result<Vec<(&str, Option<PathBuf>)>> {
        let names: Vec<&str> = self.gpus.as_ref().map_or(vec![DEFAULT_PRESET], |gpus| {
            gpus.iter().map(String::as_str).collect()
        });
        check_list("`gpus`", &names)?;
        let file = |name: &str| (!is_preset(name)).then(|| self.here().join(name));
        Ok(names.into_iter().map(|name| (name, file(name))).collect())
    }

    /// The libraries of its plug-ins, which are first built if they are crates.
    pub(crate) fn plugins(&self) -> Result<Vec<PathBuf>> {
        let named = match &self.plugin {
            None => return Ok(Vec::new()),
            Some(Plugins::One(plugin)) => std::slice::from_ref(plugin),
            Some(Plugins::Several(plugins)) => plugins,
        };
        ensure!(self.timing, "a `plugin` needs timed runs");
        named
            .iter()
            .map(|plugin| library_of(&self.here().join(plugin)))
            .collect()
    }

    /// The changes that every run has.
    pub(crate) fn fixed_changes(&self) -> Vec<String> {
        changes(&self.set)
    }

    pub(crate) fn axes(&self) -> Result<Vec<Axis>> {
        let mut axes = leaves(&self.parameters)
            .into_iter()
            .map(|(name, values)| Axis::new(name, values))
            .collect::<Result<Vec<_>>>()?;
        if let Some(count) = self.seeds {
            ensure!(self.timing, "`seeds` needs timed runs");
            let seeds = Vec::from_iter(0..i64::from(count.get()));
            axes.push(Axis::new(SEED.into(), &seeds.into())?);
        }
        // Of two changes to one key the later would win, and the runs would not be what their rows say.
        let keys = |changes: &mut dyn Iterator<Item = &String>| {
            changes
                .filter_map(|change| Some(change.split_once('=')?.0.to_owned()))
                .collect::<BTreeSet<_>>()
        };
        let mut taken = keys(&mut self.fixed_changes().iter());
        for key in axes
            .iter()
            .flat_map(|axis| keys(&mut axis.values.iter().flat_map(|(_, changes)| changes)))
        {
            ensure!(!taken.contains(&key), "`{key}` is set in two places");
            taken.insert(key);
        }
        Ok(axes)
    }
}

impl Axis {
    fn new(name: String, values: &Value) -> Result<Self> {
        ensure!(
            name != "gpu" && !warpstep_report::is_column(&name),
            "a parameter cannot be called `{name}`, as a column of the results is"
        );
        let Value::Array(values) = values else {
            bail!("the parameter `{name}` needs a list; a single value goes in [set]")
        };
        let describe = |value: &Value| {
            let Value::Table(table) = value else {
                return Ok((plain(value), vec![format!("{name}={value}")]));
            };
            let mut table = table.clone();
            let label = table
                .remove(LABEL)
                .with_context(|| format!("each table of `{name}` needs a `{LABEL}`"))?;
            Ok((plain(&label), changes(&table)))
        };
        let values = values.iter().map(describe).collect::<Result<Vec<_>>>()?;
        check_list(
            &format!("`{name}`"),
            &values
                .iter()
                .map(|(label, _)| label.as_str())
                .collect::<Vec<_>>(),
        )?;
        Ok(Self { name, values })
    }
}

/// Refuses a list that is empty, or has something twice.
pub(crate) fn check_list(what: &str, items: &[&str]) -> Result<()> {
    ensure!(!items.is_empty(), "{what} is empty");
    let mut seen = BTreeSet::new();
    items
        .iter()
        .find(|item| !seen.insert(*item))
        .map_or(Ok(()), |item| bail!("{what} has `{item}` twice"))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn changes(table: &Table) -> Vec<String> {
    leaves(table)
        .into_iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect()
}
