//! `warpstep new`: writes a crate for the user's own mechanisms.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use warpstep_plugin::abi::{SOURCES, VERSION};

const HELP: &str = "Examples:
  warpstep new idea
  warpstep run --plugin idea --set throttle.warps=2 --stats stats.json -- ./app
  warpstep new --update idea      # after upgrading warpstep";

/// The crate's folder for its copy of what mechanisms are written against.
const INTERFACE: &str = "warpstep-plugin";

/// The files that are the user's to change. `CRATE` stands for the crate's name.
const TEMPLATE: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    ("src/lib.rs", include_str!("../template/lib.rs")),
    ("study.toml", include_str!("../template/study.toml")),
    (".gitignore", "/target\n/study.results\n"),
];

/// Write a crate for mechanisms of your own, which --plugin runs
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct New {
    /// The crate's folder, which must be new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Only replace DIR/warpstep-plugin with this warpstep's, or add it
    #[arg(long)]
    update: bool,
}

impl New {
    pub fn execute(self) -> Result<ExitCode> {
        let folder = self.folder.display();
        if self.update {
            let is_crate = self.folder.join("Cargo.toml").is_file();
            ensure!(
                is_crate,
                "{folder} holds no crate; leave out --update to make one"
            );
        } else {
            let is_empty = self
                .folder
                .read_dir()
                .map_or(true, |mut entries| entries.next().is_none());
            ensure!(
                is_empty,
                "{folder} is not empty; name a new folder, or add --update for a crate that you have"
            );
            let name = crate_name(&self.folder);
            for (file, text) in TEMPLATE {
                self.write(file, &text.replace("CRATE", &name))?;
            }
        }

        let manifest =
            include_str!("../template/interface.toml").replace("VERSION", &VERSION.release);
        self.write(&format!("{INTERFACE}/Cargo.toml"), &manifest)?;
        for (file, text) in SOURCES {
            self.write(&format!("{INTERFACE}/src/{file}"), text)?;
        }
        eprintln!(
            "warpstep: {folder} is ready; its mechanisms are in src/lib.rs, and --plugin {folder} builds and runs them"
        );
        Ok(ExitCode::SUCCESS)
    }

    fn write(&self, file: &str, text: &str) -> Result<()> {
        let path = self.folder.join(file);
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A name that cargo takes, whatever the folder is called.
fn crate_name(folder: &Path) -> String {
    let own = folder
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let words = own.split(|next: char| !next.is_ascii_alphanumeric());
    let words = ["plugin"]
        .into_iter()
        .chain(words.filter(|word| !word.is_empty()));
    Vec::from_iter(words).join("_")
}
