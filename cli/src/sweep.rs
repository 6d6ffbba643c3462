//! `warpstep sweep`: runs what a sweep file asks for and its folder lacks.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread::available_parallelism;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use warpstep_device::Settings;
use warpstep_report::Status;
use warpstep_sweep::{Folder, Plan, Slurm, run_here, run_task};

use crate::environment;
use crate::options::Options;

const HELP: &str = r#"Examples:
  warpstep sweep study.toml && warpstep report study.toml
  warpstep sweep study.toml --slurm

study.toml:
  gpus = ["a100", "h100"]
  [parameters]
  core.scheduler = ["gto", "lrr"]
  [[program]]
  command = ["./bfs", "graph.txt"]"#;

/// Run programs over GPUs and parameter values; run it again to resume
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Sweep {
    /// The sweep, in TOML
    file: PathBuf,
    /// Run on a cluster, as a job array
    #[arg(long)]
    slurm: bool,
    /// Return once the array is submitted
    #[arg(long, requires = "slurm")]
    detach: bool,
    /// How many runs at once [default: all cores, or what Slurm allows]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Only list the runs that have no result yet
    #[arg(long, short = 'n', conflicts_with = "collect")]
    dry_run: bool,
    /// Only write the CSV, from the results so far
    #[arg(long)]
    collect: bool,
    /// Show only failures
    #[arg(long, short)]
    quiet: bool,
}

/// What a task of a sweep's job array runs
#[derive(clap::Args)]
pub struct Task {
    list: PathBuf,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct RunOptions {
    #[command(flatten)]
    options: Options,
}

impl Sweep {
    pub fn execute(self) -> Result<ExitCode> {
        let sweep = warpstep_sweep::Sweep::read(&self.file)?;
        let folder = Folder::at(&sweep.output())?;
        if self.collect {
            warn_if_behind(&sweep, &folder);
            return self.conclude(&folder);
        }
        let library = environment::library()?;
        let plan = run_options(&sweep).and_then(|options| Plan::new(&sweep, options, &library));
        let plan = plan.with_context(|| self.file.display().to_string())?;
        if self.dry_run {
            let pending = plan.pending(&folder);
            pending
                .iter()
                .try_for_each(|job| writeln!(io::stdout(), "{}", job.label))?;
            self.say(format!("{} runs, {} to do", plan.runs(), pending.len()));
            return Ok(ExitCode::SUCCESS);
        }

        let _lock = folder.lock()?;
        let slurm = Slurm::new(&folder)?;
        let cancel = || format!("`{}` stops them", slurm.cancel_command());
        let tidy = || {
            if !slurm.is_out_of_sight() {
                folder.tidy();
            }
        };
        if slurm.is_busy()? {
            ensure!(
                self.slurm && !self.detach,
                "the sweep still has jobs on Slurm; --slurm waits for them, and {}",
                cancel()
            );
            self.say(format!(
                "waiting for the jobs that were submitted earlier; {}",
                cancel()
            ));
            slurm.wait(&plan.pending(&folder), self.quiet)?;
        }
        folder.adopt(&plan)?;
        tidy();
        let pending = plan.pending(&folder);
        self.say(format!("{} runs, {} to do", plan.runs(), pending.len()));
        if !self.slurm {
            let at_once = self
                .jobs
                .or(available_parallelism().ok())
                .map_or(1, NonZeroUsize::get);
            run_here(&pending, &folder, at_once, self.quiet)?;
        } else if !pending.is_empty() {
            let array = slurm.submit(&sweep, &pending, self.jobs)?;
            self.say(format!(
                "submitted as array {array}; its jobs go on if this command ends, and {}",
                cancel()
            ));
            if self.detach {
                return Ok(ExitCode::SUCCESS);
            }
            slurm.wait(&pending, self.quiet)?;
        }
        tidy();
        self.conclude(&folder)
    }

    /// Writes the CSV. It is a success if every run has a result.
    fn conclude(&self, folder: &Folder) -> Result<ExitCode> {
        let study = folder.study()?;
        let (table, all) = (folder.export(&study)?, study.rows.len());
        let count =
            |is_so: fn(&Status) -> bool| study.rows.iter().filter(|row| is_so(&row.status)).count();
        let [failed, missing] = [
            count(|it| matches!(it, Status::Failed(_))),
            count(|it| matches!(it, Status::Missing)),
        ];
        let machine_code = study.machine_code();
        if machine_code == Some("mixed") {
            eprintln!(
                "warpstep: some launches were timed by real machine code, and some by the estimate; see `machine_code` in {}",
                table.display()
            );
        }
        ensure!(
            failed + missing == 0,
            "of {all} runs, {failed} failed and {missing} did not finish; {} lists them",
            table.display()
        );
        let kind = machine_code
            .map(|kind| format!("; machine code: {kind}"))
            .unwrap_or_default();
        self.say(format!("all {all} runs are in {}{kind}", table.display()));
        Ok(ExitCode::SUCCESS)
    }

    fn say(&self, message: String) {
        if !self.quiet {
            eprintln!("warpstep: {message}");
        }
    }
}

pub fn warn_if_behind(sweep: &warpstep_sweep::Sweep, folder: &Folder) {
    if folder.is_behind(sweep) {
        eprintln!(
            "warpstep: the sweep's file has changed since it was run; these are the results of the earlier one"
        );
    }
}

/// The options of each run, checked.
fn run_options(sweep: &warpstep_sweep::Sweep) -> Result<Vec<String>> {
    let mut options = sweep.options.clone();
    // Runs work in folders of their own.
    for (position, option) in options.iter_mut().enumerate() {
        let is_code = position > 0 && sweep.options[position - 1] == "--code";
        if let Some(start) = if is_code {
            Some(0)
        } else {
            option.starts_with("--code=").then_some("--code=".len())
        } {
            option.replace_range(
                start..,
                &sweep.here().join(&option[start..]).to_string_lossy(),
            );
        }
    }
    options.extend(sweep.timing.then(|| "--timing".into()));
    let parsed = RunOptions::try_parse_from(&options).map_err(|error| {
        anyhow!(
            "`options`: {}",
            error
                .to_string()
                .trim_start_matches("error: ")
                .lines()
                .next()
                .unwrap_or_default()
        )
    })?;
    let settings = parsed
        .options
        .over(Settings::default())
        .context(format!("`options`, with `timing = {}`", sweep.timing))?;
    let is_free = settings.gpu.is_none()
        && settings.overrides.is_empty()
        && settings.stats.is_none()
        && settings.plugins.is_empty();
    ensure!(
        is_free,
        "`options` cannot have --gpu, --set or --stats, nor --plugin; use `gpus`, [set] and `plugin`"
    );
    // The cores go to runs, not to the threads of one.
    options.extend(settings.threads.is_none().then(|| "--threads=1".into()));
    Ok(options)
}

impl Task {
    pub fn execute(self) -> Result<ExitCode> {
        Ok(if run_task(&self.list)? {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
