//! Keeps the tools' answers in the user's cache folder.

use std::hash::Hash;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

use super::Tool;

/// The file for one answer, if there is a cache folder and the tools are found.
pub(super) struct Answer(Option<PathBuf>);

impl Answer {
    /// Its name is a hash of the question, and of which programs are asked.
    pub fn to(question: impl Hash, tools: &[&Tool]) -> Self {
        Self(place(question, tools))
    }

    pub fn read(&self) -> Option<String> {
        fs::read_to_string(self.0.as_ref()?).ok()
    }

    /// A cache that cannot be written costs only time.
    pub fn write(&self, text: &str) {
        if let Some(place) = &self.0 {
            _ = store(place, text);
        }
    }
}

fn place(question: impl Hash, tools: &[&Tool]) -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let folder = chosen
        .or_else(|| Some(env::home_dir()?.join(".cache")))?
        .join("warpstep/ptxas");
    let mut key = Xxh3::new();
    for tool in tools {
        let program = tool.find()?;
        let version = program.metadata().ok()?;
        program.hash(&mut key);
        version.len().hash(&mut key);
        version.modified().ok()?.hash(&mut key);
    }
    question.hash(&mut key);
    Some(folder.join(format!("{:032x}", key.digest128())))
}

/// Renames the file into place, so that other runs never read half of it.
fn store(place: &Path, text: &str) -> io::Result<()> {
    let folder = place.parent().unwrap_or(place);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(place)?;
    Ok(())
}
