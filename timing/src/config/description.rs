//! A configuration while it is put together from a preset, files and single changes.

use std::path::Path;

use rustc_hash::FxHashMap;
use toml::de::DeTable;
use toml::{Table, Value};
use warpstep_plugin::abi::{Definition, SWITCH};

use super::file::{Lines, leaves, read_file};
use super::{
    ConfigError, DEFAULT_PRESET, Gpu, Mechanisms, check, migration, preset_names, presets,
};

/// The key with which a file names the preset that it changes.
const EXTENDS: &str = "extends";

/// The table of the classes that a configuration defines, and an example of each key that such a class can have.
const CLASSES: &str = "classes";
const CLASS_KEYS: &str =
    "pipe = 'int'\nlatency = 4\ninterval = 1\ninstructions = ['popc']\nfunctions = ['intersect']";

/// A value for every key, not yet checked against the others. Many GPUs can be made from one quickly.
#[derive(Clone)]
pub struct Description {
    /// See [`Gpu::preset`].
    pub name: String,
    /// See [`Gpu::unmodelled`].
    pub unmodelled: Vec<String>,
    /// See [`Gpu::left_out`].
    pub left_out: Vec<&'static str>,
    values: Table,
    /// What has been set under names that the GPU does not have, which must turn out to be those of mechanisms.
    parameters: Table,
    mechanisms: Vec<Definition>,
    /// The latest change of each key that has been set.
    latest_changes: FxHashMap<String, Change>,
    change_count: usize,
}

/// Where a key was set, for the message if its value is refused.
#[derive(Clone)]
struct Change {
    /// How many changes came before it.
    number: usize,
    place: String,
}

impl Description {
    /// A preset by its name, or else a TOML file.
    pub fn read(source: &str) -> Result<Self, ConfigError> {
        if let Some(text) = presets::text(source) {
            return Self::parse(source, text);
        }
        if !Path::new(source).exists() {
            let presets = preset_names().collect::<Vec<_>>().join(", ");
            return Err(ConfigError::new(
                source,
                format!("there is no such file or preset; the presets are {presets}"),
            ));
        }
        Self::parse(source, &read_file(source.as_ref())?)
    }

    /// Reads the text of a TOML file with this name.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        let lines = Lines::new(name, text);
        let mut values: Table = text.parse().map_err(|error| lines.refuse(error))?;
        if name == DEFAULT_PRESET {
            return Ok(Self {
                name: name.into(),
                unmodelled: Vec::new(),
                left_out: Vec::new(),
                values,
                parameters: Table::new(),
                mechanisms: Vec::new(),
                latest_changes: FxHashMap::default(),
                change_count: 0,
            });
        }
        if values.is_empty() {
            let problem = format!(
                "this file has no keys, so it describes no GPU; `{EXTENDS}` alone names a preset"
            );
            return Err(ConfigError::new(name, problem));
        }

        // Any other preset or file is a list of changes to a preset.
        let spans = DeTable::parse(text).map_err(|error| lines.refuse(error))?;
        let find = |key: &str| lines.place_of_key(spans.get_ref(), key);
        let place_of = |key: &str| find(key).unwrap_or_else(|| lines.place(0));
        let base = match values.remove(EXTENDS) {
            Some(Value::String(preset)) => preset,
            Some(other) => other.to_string(),
            None => DEFAULT_PRESET.into(),
        };
        let Some(base_text) = presets::text(&base) else {
            let place = place_of(EXTENDS);
            return Err(ConfigError::unknown(
                &place,
                "preset",
                &base,
                preset_names(),
            ));
        };
        let mut description = Self::parse(&base, base_text)?;
        description.name = name.into();
        for (key, value) in leaves(&values) {
            description.set(&key, value.clone(), &place_of(&key))?;
        }
        migration::add_later_keys(&mut description, find)?;
        Ok(description)
    }

    /// The value of a key, such as `l2.cache.bytes`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let mut parts = key.split('.');
        let first = self.values.get(parts.next()?)?;
        parts.try_fold(first, Value::get)
    }

    /// Each key of a table such as `power`, with its value.
    pub(super) fn keys_under(&self, table: &str) -> Vec<(String, Value)> {
        let found = self.get(table).and_then(Value::as_table);
        let keys = found.map(leaves).unwrap_or_default().into_iter();
        keys.map(|(key, value)| (format!("{table}.{key}"), value.clone()))
            .collect()
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        let mut parts = key.split('.');
        let first = self.values.get_mut(parts.next()?)?;
        parts.try_fold(first, Value::get_mut)
    }

    /// Gives the GPU some mechanisms, whose parameters can be set before or after this.
    pub fn with_mechanisms(mut self, mechanisms: &[Definition]) -> Self {
        self.mechanisms.extend_from_slice(mechanisms);
        self
    }

    /// Sets a key. A problem with it will be reported at `place`.
    pub fn set(&mut self, key: &str, value: Value, place: &str) -> Result<(), ConfigError> {
        let refuse = |problem| ConfigError::new(place, problem);
        match key.split_once('.') {
            Some((first, _)) if !self.values.contains_key(first) => {
                insert(&mut self.parameters, key, value).map_err(refuse)?;
            }
            Some((CLASSES, rest)) => {
                let examples: Table = CLASS_KEYS.parse().expect("it is TOML");
                let (class, field) = rest.split_once('.').unwrap_or((rest, ""));
                let Some(example) = examples.get(field) else {
                    let keys = examples
                        .keys()
                        .map(|field| format!("{CLASSES}.{class}.{field}"));
                    return Err(ConfigError::unknown(place, "key", key, keys));
                };
                check::value(key, &value, example).map_err(refuse)?;
                insert(&mut self.values, key, value).map_err(refuse)?;
            }
            _ => {
                let Some(old) = self.get_mut(key).filter(|old| !old.is_table()) else {
                    return Err(self.unknown_key(key, place));
                };
                check::value(key, &value, old).map_err(refuse)?;
                *old = value;
            }
        }
        let change = Change {
            number: self.change_count,
            place: place.into(),
        };
        self.latest_changes.insert(key.into(), change);
        self.change_count += 1;
        Ok(())
    }

    fn unknown_key(&self, key: &str, place: &str) -> ConfigError {
        let keys = leaves(&self.values).into_iter().map(|(key, _)| key);
        let switches = self
            .mechanisms
            .iter()
            .map(|mechanism| format!("{}.{SWITCH}", mechanism.name));
        ConfigError::unknown(place, "key", key, keys.chain(switches))
    }

    /// The GPU that it describes, after `KEY=VALUE` changes.
    pub fn changed(mut self, changes: &[impl AsRef<str>]) -> Result<Gpu, ConfigError> {
        for change in changes {
            self.change(change.as_ref())?;
        }
        self.finish()
    }

    /// Makes a change written as `KEY=VALUE`. The value is TOML, but text needs no quotes.
    fn change(&mut self, change: &str) -> Result<(), ConfigError> {
        let place = format!("--set {change}");
        let Some((key, text)) = change.split_once('=') else {
            return Err(ConfigError::new(place, "write KEY=VALUE, as in sms=66"));
        };
        let text = text.trim();
        let value = text.parse().unwrap_or_else(|_| text.into());
        self.set(key.trim(), value, &place)
    }

    /// Checks the values against each other.
    fn finish(mut self) -> Result<Gpu, ConfigError> {
        let mechanisms = self.take_mechanisms()?;
        let values = std::mem::take(&mut self.values);
        let mut gpu: Gpu = serde_path_to_error::deserialize(values).map_err(|error| {
            // The path of a list's item ends in its index, which is no part of the key.
            let path = error.path().to_string();
            let key = path.split('[').next().unwrap_or_default();
            self.blame(&[key], format!("`{key}`: {}", error.inner().message()))
        })?;
        if let Some(conflict) = check::first_conflict(&gpu) {
            return Err(self.blame(conflict.keys, conflict.rule.into()));
        }
        if let Some((key, problem)) = check::first_unknown_pipe(&gpu) {
            return Err(self.blame(&[&key], format!("`{key}`: {problem}")));
        }
        gpu.mechanisms = mechanisms;
        if let Some((name, problem)) = gpu.first_refusal() {
            let keys = self.latest_changes.keys().map(String::as_str);
            let named = Vec::from_iter(keys.filter(|key| problem.contains(&format!("`{key}`"))));
            return Err(self.blame(&named, format!("the mechanism `{name}` {problem}")));
        }
        gpu.preset = self.name;
        gpu.unmodelled = self.unmodelled;
        gpu.left_out = self.left_out;
        Ok(gpu)
    }

    /// Gives each mechanism its parameters, and refuses any that are left over.
    fn take_mechanisms(&mut self) -> Result<Mechanisms, ConfigError> {
        let mut mechanisms = Mechanisms::default();
        for &definition in &self.mechanisms {
            let name = definition.name.as_str();
            let is_taken = self.values.contains_key(name)
                || name == EXTENDS
                || mechanisms.0.iter().any(|(other, _)| other.name == name);
            if is_taken || !check::is_name(name) {
                let problem = "it needs a name of lower-case letters, digits and `_`, which no key and no other mechanism has";
                return Err(ConfigError::new(format!("the mechanism `{name}`"), problem));
            }
            let mut parameters = match self.parameters.remove(name) {
                Some(Value::Table(parameters)) => parameters,
                _ => Table::new(),
            };
            if !parameters.entry(SWITCH).or_insert(true.into()).is_bool() {
                let key = format!("{name}.{SWITCH}");
                return Err(self.blame(&[&key], format!("`{key}` is true or false")));
            }
            mechanisms.0.push((definition, parameters));
        }
        match leaves(&self.parameters).first() {
            Some((key, _)) => {
                let change = self.latest_changes.get(key);
                let mut error =
                    self.unknown_key(key, change.map_or(&self.name, |change| &change.place));
                if self.mechanisms.is_empty() {
                    error.problem += " A mechanism's keys need its --plugin.";
                }
                Err(error)
            }
            None => Ok(mechanisms),
        }
    }

    /// Reports a problem with some keys at the place where the last of them was set.
    fn blame(&self, keys: &[&str], problem: String) -> ConfigError {
        let changes = keys.iter().filter_map(|&key| self.latest_changes.get(key));
        match changes.max_by_key(|change| change.number) {
            Some(latest) => ConfigError::new(&latest.place, problem),
            None => ConfigError::new(&self.name, problem),
        }
    }
}

/// Sets a dotted key, and makes the tables on the way to it.
fn insert(table: &mut Table, key: &str, value: Value) -> Result<(), String> {
    /// As deep as a file's tables can be, which bounds what walks through them.
    const DEEPEST: usize = 80;
    let mut parts = Vec::from_iter(key.split('.'));
    if parts.len() > DEEPEST {
        return Err(format!("a key has at most {DEEPEST} parts"));
    }
    let last = parts.pop().unwrap_or_default();
    let mut table = table;
    for part in parts {
        let inner = table.entry(part).or_insert_with(|| Table::new().into());
        let conflict = || format!("`{key}` lies within `{part}`, which has a value of its own");
        table = inner.as_table_mut().ok_or_else(conflict)?;
    }
    table.insert(last.into(), value);
    Ok(())
}
