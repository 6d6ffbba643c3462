//! `warpstep report`: one HTML page from statistics or from a sweep.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use warpstep_device::replace_file;
use warpstep_report::{Study, kernels_csv};
use warpstep_sweep::{Folder, Sweep};

use crate::sweep::warn_if_behind;

const HELP: &str = "Examples:
  warpstep report stats.json
  warpstep report before.json after.json -o change.html
  warpstep report study.toml --baseline core.scheduler=lrr --svg figures";

/// Make an HTML page from statistics or from a sweep
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Report {
    /// Statistics files of one program, or a sweep's TOML file, or its folder
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// The page [default: beside the first file, or report.html in the sweep's folder]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What speed-ups are against; repeatable [default: the first file, or each axis's first value]
    #[arg(long, value_name = "AXIS=VALUE")]
    baseline: Vec<String>,
    /// Also save each figure in this folder
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// Also write a table with a row for each kernel of each run
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Do not say where the page is
    #[arg(long, short)]
    quiet: bool,
}

impl Report {
    pub fn execute(self) -> Result<ExitCode> {
        let of_sweep = |folder: &Path| anyhow::Ok((Folder::at(folder)?.study()?, folder.join("report.html")));
        let (study, default_page) = match &self.inputs[..] {
            [folder] if folder.is_dir() => of_sweep(folder)?,
            [file] if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) => {
                let sweep = Sweep::read(file)?;
                warn_if_behind(&sweep, &Folder::at(&sweep.output())?);
                of_sweep(&sweep.output())?
            }
            files => (read_files(files)?, files[0].with_extension("html")),
        };
        let (report, page) = (
            warpstep_report::Report::new(&study, &self.baseline)?,
            self.output.as_ref().unwrap_or(&default_page),
        );
        ensure!(self.csv.as_ref() != Some(page), "the page and the CSV need a file each");
        self.write(page, report.html.as_bytes())?;
        if let Some(folder) = &self.svg {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            report
                .figures
                .iter()
                .try_for_each(|(name, svg)| self.write(&folder.join(name), svg.as_bytes()))?;
        }
        if let Some(file) = &self.csv {
            self.write(file, &kernels_csv(&study)?)?;
        }
        if !self.quiet {
            eprintln!("warpstep: wrote {}", page.display());
        }
        Ok(ExitCode::SUCCESS)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let is_input = path
            .canonicalize()
            .is_ok_and(|path| self.inputs.iter().flat_map(fs::canonicalize).any(|input| input == path));
        ensure!(!is_input, "{} is an input; name another file", path.display());
        replace_file(path, bytes).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Tells the user of runs that have failed, as a sweep does when it makes them.
fn read_files(files: &[PathBuf]) -> Result<Study> {
    let study = Study::of_files(files)?;
    for row in &study.rows {
        if let Some(failure) = row.failure() {
            eprintln!("warpstep: {} is in no figure, since {failure}", row.path);
        }
    }
    Ok(study)
}
