//! `warpstep report`: one HTML page from statistics or from a sweep.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use warpstep_device::{Signature, replace_file};
use warpstep_report::{Options, Study, kernels_csv, ranges_csv};
use warpstep_sweep::{Folder, Sweep};

use crate::sweep::warn_if_behind;

const HELP: &str = "Examples:
  warpstep report stats.json
  warpstep report before.json after.json -o change.html
  warpstep report study.toml --baseline core.scheduler=lrr --svg figures
  warpstep report study.toml --plot l1_hit_rate --plot 'sectors per cycle = dram_read_sectors / cycles' --against l1.cache.bytes";

const PAGE: Signature = Signature {
    name: "a report",
    start: "<!DOCTYPEhtml>",
    marks: &["–warpstep</title>"],
};
const FIGURE: Signature = Signature {
    name: "a figure",
    start: r#"<svgclass="warpstep"#,
    marks: &[],
};
/// A figure as releases up to 0.4.0 drew it.
const OLD_FIGURE: Signature = Signature {
    name: "a figure",
    start: r#"<svgwidth="960"height=""#,
    marks: &[],
};
const TABLE: Signature = Signature {
    name: "a table of kernels",
    start: "program,",
    marks: &["kernel,symbol,status,"],
};
const RANGE_TABLE: Signature = Signature {
    name: "a table of ranges",
    start: "program,",
    marks: &["range_name,range_path,status,"],
};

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
    /// Plot a column, a counter or a formula of them, as in 'LABEL = dram.row_hits / cycles'; repeatable
    #[arg(long, value_name = "FORMULA", allow_hyphen_values = true)]
    plot: Vec<String>,
    /// What plots are against: an axis, or `program` [default: the first varied axis, a numeric one if possible]
    #[arg(long, value_name = "AXIS")]
    against: Option<String>,
    /// Draw all figures for one column of a paper, as plots are
    #[arg(long)]
    column: bool,
    /// Also save each figure in this folder
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
    /// Also write a table with a row for each kernel of each run
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write a table with a row for each NVTX range of each run
    #[arg(long, value_name = "FILE")]
    ranges_csv: Option<PathBuf>,
    /// Do not say where the page is
    #[arg(long, short)]
    quiet: bool,
}

impl Report {
    pub fn execute(self) -> Result<ExitCode> {
        let of_sweep =
            |folder: &Path| anyhow::Ok((Folder::at(folder)?.study()?, folder.join("report.html")));
        let (study, default_page) = match &self.inputs[..] {
            [folder] if folder.is_dir() => of_sweep(folder)?,
            [file]
                if file
                    .extension()
                    .is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) =>
            {
                let sweep = Sweep::read(file)?;
                warn_if_behind(&sweep, &Folder::at(&sweep.output())?);
                of_sweep(&sweep.output())?
            }
            files => (read_files(files)?, files[0].with_extension("html")),
        };
        let options = Options {
            baseline: &self.baseline,
            plots: &self.plot,
            against: self.against.as_deref(),
            fits_column: self.column,
        };
        let report = warpstep_report::Report::new(&study, &options)?;
        let page = self.output.as_ref().unwrap_or(&default_page);
        ensure!(
            self.csv.as_ref() != Some(page),
            "the page and the CSV need a file each"
        );
        if let Some(path) = &self.ranges_csv {
            ensure!(
                path != page && self.csv.as_ref() != Some(path),
                "the CSV of ranges needs a file of its own"
            );
        }
        let range_table = self
            .ranges_csv
            .as_ref()
            .map(|_| ranges_csv(&study))
            .transpose()?;
        let table = self.csv.as_ref().map(|_| kernels_csv(&study)).transpose()?;
        let mut files = vec![(page.clone(), PAGE, report.html.as_bytes())];
        if let Some(folder) = &self.svg {
            files.extend(
                report
                    .figures
                    .iter()
                    .map(|(name, svg)| (folder.join(name), FIGURE, svg.as_bytes())),
            );
        }
        files.extend(
            self.csv
                .clone()
                .zip(table.as_deref())
                .map(|(path, bytes)| (path, TABLE, bytes)),
        );
        if let (Some(path), Some(bytes)) = (&self.ranges_csv, &range_table) {
            files.push((path.clone(), RANGE_TABLE, bytes));
        }
        for (path, signature, _) in &files {
            self.check(path, signature)?;
        }
        if let Some(folder) = &self.svg {
            fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        for (path, _, bytes) in &files {
            replace_file(path, bytes)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if !self.quiet {
            eprintln!("warpstep: wrote {}", page.display());
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Fails if writing to `path` would destroy one of the user's files.
    fn check(&self, path: &Path, signature: &Signature) -> Result<()> {
        let is_input = path.canonicalize().is_ok_and(|path| {
            self.inputs
                .iter()
                .flat_map(fs::canonicalize)
                .any(|input| input == path)
        });
        ensure!(
            !is_input,
            "{} is an input; name another file",
            path.display()
        );
        if signature.start == FIGURE.start && OLD_FIGURE.check(path).is_ok() {
            return Ok(());
        }
        signature
            .check(path)
            .with_context(|| format!("cannot write {}", path.display()))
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
