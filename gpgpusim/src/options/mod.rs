//! Describes a GPU from GPGPU-Sim's options.
//!
//! Each option is mapped to keys, in one of the modules here, or is listed in `unmapped.txt`. No part of a value that
//! would change GPGPU-Sim's results is dropped: what no key can express is noted as not modelled.
//!
//! Where GPGPU-Sim's own files leave an option out, its default is GPGPU-Sim's. For any other, the default preset's
//! value stays.

mod cache;
mod core;
mod dram;
mod memory;
mod power;
mod renamed;
mod units;

use std::collections::BTreeSet;
use std::fmt::Display;

use toml::Value;
use warpstep_timing::config::{ConfigError, DEFAULT_PRESET, Description};

use crate::OptionFile;
use crate::option_file::whole_number;

type Mapped<T = ()> = Result<T, ConfigError>;

const UNMAPPED: &str = include_str!("unmapped.txt");
/// The options that say most about a GPU. A timed run names those that its file lacks.
const MAIN_OPTIONS: [&str; 11] = [
    "-gpgpu_n_clusters",
    "-gpgpu_clock_domains",
    "-gpgpu_shader_core_pipeline",
    "-ptx_opcode_latency_fp",
    "-gpgpu_cache:dl1",
    "-gpgpu_cache:dl2",
    "-gpgpu_n_mem",
    "-gpgpu_dram_timing_opt",
    "-gpgpu_coalesce_arch",
    "-gpgpu_flush_l1_cache",
    "-network_mode",
];

/// Sets keys from a file's options.
struct Mapper<'a> {
    file: &'a OptionFile,
    description: Description,
    /// Every option that has been asked for.
    known: BTreeSet<&'static str>,
    /// The latest of them. Keys that are set, notes and errors are put down to it.
    current: &'static str,
}

/// The default preset, changed by a file's options.
pub(crate) fn describe(name: &str, file: &OptionFile) -> Mapped<Description> {
    if file.names().next().is_none() {
        return Err(ConfigError::new(
            name,
            "this file has no options, so it describes no GPU",
        ));
    }
    renamed::refuse_old_names(file)?;
    let mut description = Description::read(DEFAULT_PRESET)?;
    description.name = name.into();
    description.left_out = MAIN_OPTIONS
        .into_iter()
        .filter(|option| file.text(option).is_none())
        .collect();
    let mut mapper = Mapper {
        file,
        description,
        known: BTreeSet::new(),
        current: "",
    };
    core::map(&mut mapper)?;
    units::map(&mut mapper)?;
    dram::map(&mut mapper)?;
    memory::map(&mut mapper)?;

    power::map(&mut mapper)?;
    mapper.check_unmapped()?;
    Ok(mapper.description)
}

/// A row of `unmapped.txt`.
struct Unmapped {
    /// An option, or the start of some and then `*`.
    pattern: &'static str,
    /// The values that mean what the model does, between spaces. If there are none, no value matters.
    harmless: &'static str,
}

impl Unmapped {
    fn all() -> Vec<Self> {
        let rows = UNMAPPED.lines().filter(|line| line.starts_with('-'));
        let parse = |row: &'static str| {
            let (pattern, harmless) = row.split_once(' ').unwrap_or((row, ""));
            Self { pattern, harmless }
        };
        rows.map(parse).collect()
    }

    fn names(&self, option: &str) -> bool {
        match self.pattern.strip_suffix('*') {
            Some(start) => option.starts_with(start),
            None => option == self.pattern,
        }
    }

    fn is_harmless(&self, value: &str) -> bool {
        let plain = match whole_number(value) {
            Ok(number) => number.to_string(),
            Err(_) => value.into(),
        };
        self.harmless.is_empty() || self.harmless.split(' ').any(|harmless| harmless == plain)
    }
}

impl<'a> Mapper<'a> {
    /// Goes through the options that no module has asked for. Notes those that would matter, and refuses unknown ones.
    fn check_unmapped(&mut self) -> Mapped {
        let rows = Unmapped::all();
        for option in self.file.names() {
            if self.known.contains(option) {
                continue;
            }
            let Some(row) = rows.iter().find(|row| row.names(option)) else {
                let listed = rows.iter().map(|row| row.pattern);
                let known = self.known.iter().copied().chain(listed);
                let place = self.file.place(option);
                return Err(ConfigError::unknown(&place, "option", option, known));
            };
            let value = self.file.text(option).unwrap_or_default();
            if !row.is_harmless(value) {
                self.description
                    .unmodelled
                    .push(format!("{option} {value}"));
            }
        }
        Ok(())
    }

    /// An option's value as written. The option becomes the current one.
    fn text(&mut self, option: &'static str) -> Option<&'a str> {
        self.known.insert(option);
        self.current = option;
        self.file.text(option)
    }

    fn number(&mut self, option: &'static str) -> Mapped<Option<i64>> {
        self.text(option);
        Ok(self.file.get::<u32>(option)?.map(i64::from))
    }

    fn flag(&mut self, option: &'static str) -> Mapped<Option<bool>> {
        self.text(option);
        self.file.flag(option)
    }

    /// At least `count` numbers, between colons or commas.
    fn numbers(&mut self, option: &'static str, count: usize) -> Mapped<Option<Vec<i64>>> {
        let Some(text) = self.text(option) else {
            return Ok(None);
        };
        let numbers: Vec<i64> = text
            .split([':', ','])
            .map(|part| self.parse(part))
            .collect::<Mapped<_>>()?;
        if numbers.len() < count {
            return Err(self.refuse(&format!("it needs {count} numbers")));
        }
        Ok(Some(numbers))
    }

    /// A number within the current option's value.
    fn parse(&self, part: &str) -> Mapped<i64> {
        part.trim()
            .parse::<u32>()
            .map(i64::from)
            .map_err(|_| self.refuse(&format!("`{part}` is not a whole number")))
    }

    fn refuse(&self, problem: &str) -> ConfigError {
        self.file.refuse(self.current, problem)
    }

    /// Notes that a part of the current option's value has no counterpart.
    fn note(&mut self, part: &str) {
        self.description
            .unmodelled
            .push(format!("{part} in {}", self.current));
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) -> Mapped {
        self.description
            .set(key, value.into(), &self.file.quote(self.current))
    }

    /// Sets an index to linear, or to the one hash that stands for all of GPGPU-Sim's.
    fn set_hash(&mut self, key: &str, hash: Option<impl Display>) -> Mapped {
        let Some(hash) = hash else {
            return self.set(key, "linear");
        };
        self.note(&format!("the exact hash {hash}"));
        self.set(key, "scrambled")
    }

    /// Sets keys to an option's number, if the file has it.
    fn copy(&mut self, option: &'static str, keys: &[&str]) -> Mapped {
        let Some(number) = self.number(option)? else {
            return Ok(());
        };
        for key in keys {
            self.set(key, number)?;
        }
        Ok(())
    }

    /// Sets a key that counts cycles of the L2 cache to an option's number of SM cycles, if the file has it.
    fn copy_as_l2_cycles(&mut self, option: &'static str, key: &str) -> Mapped {
        let Some(cycles) = self.number(option)? else {
            return Ok(());
        };
        let ratio = self.get("l2.clock_khz") as f64 / self.get("sm_clock_khz") as f64;
        self.set(key, (cycles as f64 * ratio).round() as i64)
    }

    /// The number that a key has now.
    fn get(&self, key: &str) -> i64 {
        self.description
            .get(key)
            .and_then(Value::as_integer)
            .unwrap_or(0)
    }
}
