//! The programs to measure: the built-in ones, or those that a TOML file lists.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::ptx;
use crate::programs;
use crate::toolkit::Toolkit;

/// Stands for the suite file's folder in a program's arguments.
const FOLDER_PLACEHOLDER: &str = "{suite}";

/// How large a program's input is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Size {
    /// Seconds on GPGPU-Sim.
    Small,
    /// Hundreds of millions of thread-instructions.
    Medium,
    /// Billions of thread-instructions.
    Large,
}

impl Size {
    /// Its name on command lines and in suite files.
    pub fn name(self) -> String {
        self.to_possible_value()
            .expect("no size is hidden")
            .get_name()
            .to_owned()
    }
}

/// One program of a suite.
pub struct Program {
    /// Its name in the table.
    pub name: String,
    /// An absolute path.
    pub executable: PathBuf,
    /// What is known beyond that, if it is built on the harness.
    pub harness: Option<Harness>,
    arguments: BTreeMap<Size, Vec<String>>,
}

/// A program that is built on `benches/programs/harness.h`, so it has `cpu` and `check` modes too.
pub struct Harness {
    /// How many instructions its PTX has, if it was built here.
    pub ptx_instructions: Option<usize>,
    /// What it needs on `LD_LIBRARY_PATH` to start outside a simulator.
    pub library_path: OsString,
}

impl Program {
    /// Builds one of the benchmarks in `benches/programs/`.
    pub fn built_in(toolkit: &Toolkit, name: &str) -> Result<Self> {
        let built = programs::benchmark(toolkit, name)?;
        let ptx_instructions = ptx::count_instructions(&fs::read_to_string(built.ptx)?);
        let sizes = Size::value_variants().iter();
        Ok(Self {
            name: name.to_owned(),
            executable: built.executable,
            harness: Some(Harness {
                ptx_instructions: Some(ptx_instructions),
                library_path: toolkit.library_path()?,
            }),
            arguments: sizes
                .map(|&size| (size, vec![size.name(), "gpu".to_owned()]))
                .collect(),
        })
    }

    /// The arguments that make it run its CUDA version at this size.
    pub fn arguments(&self, size: Size) -> Result<&[String]> {
        let arguments = self.arguments.get(&size).map(Vec::as_slice);
        arguments.with_context(|| format!("the suite file gives it no `{}` arguments", size.name()))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SuiteFile {
    program: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    path: PathBuf,
    #[serde(default)]
    harness: bool,
    small: Option<Vec<String>>,
    medium: Option<Vec<String>>,
    large: Option<Vec<String>>,
}

/// Reads a suite file. Its paths are relative to its own folder.
pub fn load(file: &Path) -> Result<Vec<Program>> {
    let read = || {
        let suite: SuiteFile = toml::from_str(&fs::read_to_string(file)?)?;
        let file = std::path::absolute(file)?;
        let folder = file.parent().expect("a file has a folder");
        suite
            .program
            .into_iter()
            .map(|entry| entry.resolve(folder))
            .collect::<Result<_>>()
    };
    read().with_context(|| format!("cannot use the suite {}", file.display()))
}

impl Entry {
    fn resolve(self, folder: &Path) -> Result<Program> {
        let executable = folder.join(self.path);
        ensure!(
            executable.is_file(),
            "{}: there is no file {}",
            self.name,
            executable.display()
        );
        let expand =
            |argument: &String| argument.replace(FOLDER_PLACEHOLDER, &folder.to_string_lossy());
        let arguments = [
            (Size::Small, self.small),
            (Size::Medium, self.medium),
            (Size::Large, self.large),
        ]
        .into_iter()
        .filter_map(|(size, arguments)| Some((size, arguments?.iter().map(expand).collect())))
        .collect();
        Ok(Program {
            name: self.name,
            executable,
            harness: self.harness.then(|| Harness {
                ptx_instructions: None,
                library_path: std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default(),
            }),
            arguments,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_beside_app(text: &str) -> (PathBuf, Result<Vec<Program>>) {
        let folder = tempfile::Builder::new()
            .prefix("a suite")
            .tempdir()
            .unwrap();
        fs::write(folder.path().join("app"), "").unwrap();
        fs::write(folder.path().join("suite.toml"), text).unwrap();
        (
            folder.path().to_owned(),
            load(&folder.path().join("suite.toml")),
        )
    }

    #[test]
    fn paths_are_relative_to_a_file_saved_on_windows() {
        let text =
            "\u{feff}[[program]]\r\nname = 'a'\r\npath = 'app'\r\nsmall = ['{suite}/in', '2']\r\n";
        let (folder, programs) = load_beside_app(text);
        let program = &programs.unwrap()[0];
        assert_eq!(program.executable, folder.join("app"));
        assert_eq!(
            program.arguments(Size::Small).unwrap(),
            [folder.join("in").to_str().unwrap(), "2"]
        );
        assert!(
            program
                .arguments(Size::Large)
                .unwrap_err()
                .to_string()
                .contains("`large`")
        );
    }

    #[test]
    fn a_misspelt_key_or_missing_program_is_named() {
        for (entry, named) in [
            ("path = 'app'\nlrage = []", "lrage"),
            ("path = 'absent'", "absent"),
        ] {
            let error = load_beside_app(&format!("[[program]]\nname = 'a'\n{entry}"))
                .1
                .err()
                .unwrap();
            assert!(format!("{error:#}").contains(named), "{error:#}");
        }
    }
}
