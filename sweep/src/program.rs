//! A program of a sweep, and the files that it needs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_128;

use crate::file::ProgramEntry;
use crate::watched::{Watched, hash};

/// Stands for the sweep file's folder.
const HERE: &str = "{here}";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Program {
    pub name: String,
    pub executable: PathBuf,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub stdin: Option<PathBuf>,
    /// The sweep file's folder, and the files below it that each run gets a copy of, with their hashes.
    here: PathBuf,
    copies: BTreeMap<PathBuf, u64>,
    pub watched: Vec<Watched>,
    /// Of all that. It stays the same if the sweep's folder is moved.
    pub hash: u128,
}

/// Whether a path stays within the folder that it starts from.
fn is_below(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn find_executable(name: &str, here: &Path) -> Result<PathBuf> {
    let search_path = env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
    let folders =
        [here.into()].into_iter().chain(env::split_paths(&search_path).filter(|folder| folder.is_absolute()));
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("there is no program {}", here.join(name).display()))
}

impl Program {
    /// `results` is the sweep's own folder, which is no input.
    pub fn new(entry: &ProgramEntry, here: &Path, results: &Path) -> Result<Self> {
        let expand = |text: &String| text.replace(HERE, &here.to_string_lossy());
        let (first, arguments) = entry.command.split_first().context("a `command` is empty")?;
        let (executable, stdin) =
            (find_executable(&expand(first), here)?, entry.stdin.as_ref().map(|file| here.join(file)));
        let (mut arguments, mut inputs): (Vec<_>, _) =
            (arguments.iter().map(expand).collect(), entry.inputs.clone());
        let environment: BTreeMap<_, _> =
            entry.env.iter().map(|(name, value)| (name.clone(), expand(value))).collect();

        // An argument can name a file, also after an `=`. One that a run's folder cannot hold is read where it is.
        let mut in_place: Vec<PathBuf> = [executable.clone()].into_iter().chain(stdin.clone()).collect();
        for argument in &mut arguments {
            let starts = [0].into_iter().chain(argument.find('=').map(|at| at + 1));
            let Some(start) = starts.into_iter().find(|&start| here.join(&argument[start..]).is_file())
            else {
                continue;
            };
            let file = PathBuf::from(&argument[start..]);
            if is_below(&file) {
                inputs.push(file);
            } else {
                argument.replace_range(start.., &here.join(&file).to_string_lossy());
                in_place.push(here.join(file));
            }
        }
        in_place.extend(
            environment.values().map(PathBuf::from).filter(|path| path.is_absolute() && path.is_file()),
        );
        let mut watched = in_place.iter().map(|file| Watched::new(file)).collect::<Result<Vec<_>>>()?;

        let mut copies = BTreeMap::new();
        for input in inputs {
            ensure!(is_below(&input), "the input {} is not within the sweep file's folder", input.display());
            let all = WalkDir::new(here.join(input)).follow_links(true).sort_by_file_name().into_iter();
            for found in all.filter_entry(|found| found.path() != results) {
                if let Some(file) = Some(found?).filter(|found| !found.file_type().is_dir()) {
                    let own = watched.push_mut(Watched::new(file.path())?);
                    copies.insert(file.path().strip_prefix(here)?.to_owned(), own.hash);
                }
            }
        }
        let hashes: Vec<_> = watched.iter().map(|file| file.hash).collect();
        Ok(Self {
            name: entry
                .name
                .clone()
                .unwrap_or_else(|| executable.file_name().unwrap_or_default().display().to_string()),
            hash: xxh3_128(&serde_json::to_vec(&(
                &entry.command,
                &entry.env,
                stdin.is_some(),
                hashes,
                &copies,
            ))?),
            here: here.into(),
            executable,
            arguments,
            environment,
            stdin,
            copies,
            watched,
        })
    }

    /// They are copies, since a run may write to them.
    pub fn copy_inputs(&self, to: &Path) -> io::Result<()> {
        self.copies.keys().try_for_each(|file| {
            fs::create_dir_all(to.join(file).with_file_name(""))?;
            fs::copy(self.here.join(file), to.join(file)).map(drop)
        })
    }

    /// Removes the copies that the run has not changed.
    pub fn remove_inputs(&self, from: &Path) -> io::Result<()> {
        let copies = self.copies.iter().map(|(file, &old)| (from.join(file), old));
        copies
            .filter(|(file, old)| hash(file).is_ok_and(|now| now == *old))
            .try_for_each(|(file, _)| fs::remove_file(file))
    }
}
