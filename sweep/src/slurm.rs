//! Runs jobs as a Slurm job array. The nodes must see the sweep's files and warpstep under the same paths.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use crate::progress::progress_bar;
use crate::{Folder, Job, Sweep, run_here};

/// The subcommand that calls [`run_task`].
pub const TASK_COMMAND: &str = "sweep-task";
/// Slurm allows arrays of 1,001 unless it is told otherwise.
const MOST_TASKS: usize = 1000;
/// The controller is asked ever more seldom, and may fail to answer for a while.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MOST_SILENCE: Duration = Duration::from_secs(600);

/// One sweep's jobs on the cluster. They are known by their name, so nothing has to be recorded when they start.
pub struct Slurm<'a> {
    folder: &'a Folder,
    /// The name that its jobs have.
    pub name: String,
}

impl<'a> Slurm<'a> {
    /// Those of a folder that exists.
    pub fn new(folder: &'a Folder) -> Result<Self> {
        let name =
            format!("warpstep-{:016x}", xxh3_64(folder.root.canonicalize()?.as_os_str().as_encoded_bytes()));
        Ok(Self { folder, name })
    }

    /// Where its tasks' lists and logs are.
    pub fn files(&self) -> PathBuf {
        self.folder.root.join("slurm")
    }

    /// Whether any job is waiting or running. Without Slurm's commands, or without a submission, none is.
    pub fn is_busy(&self) -> Result<bool> {
        let has_slurm = || Command::new("squeue").arg("--help").output().is_ok();
        if !self.files().exists() || !has_slurm() {
            return Ok(false);
        }
        Ok(!ask(Command::new("squeue").args(["--noheader", "--format=%i", "--name", &self.name]))?.is_empty())
    }

    /// Shares the jobs out among the tasks of one array, of which so many may run at once. Gives the array's number.
    pub fn submit(&self, sweep: &Sweep, jobs: &[Job], at_once: Option<NonZeroUsize>) -> Result<String> {
        let tasks = sweep.slurm.tasks.map_or(MOST_TASKS, NonZeroUsize::get).min(jobs.len());
        fs::create_dir_all(self.files())?;
        for task in 0..tasks {
            let own: Vec<_> = jobs.iter().skip(task).step_by(tasks).collect();
            fs::write(self.files().join(format!("{task}.json")), serde_json::to_vec(&(self.folder, own))?)?;
        }
        jobs.iter().for_each(|job| self.folder.forget_failure(&job.path));
        let quote =
            |path: PathBuf| shlex::bytes::try_quote(path.as_os_str().as_encoded_bytes()).map(Vec::from);
        let (warpstep, files) = (quote(env::current_exe()?)?, quote(self.files())?);
        let script = [
            b"#!/bin/sh\nexec ",
            &*warpstep,
            b" ",
            TASK_COMMAND.as_bytes(),
            b" ",
            &files,
            b"/$SLURM_ARRAY_TASK_ID.json\n",
        ];
        fs::write(self.files().join("task.sh"), script.concat())?;

        let array =
            format!("--array=0-{}{}", tasks - 1, at_once.map(|most| format!("%{most}")).unwrap_or_default());
        let mut sbatch = Command::new("sbatch");
        sbatch.current_dir(self.files()).arg("--output=%A_%a.log").args(&sweep.slurm.options);
        ask(sbatch.args(["--parsable", "--job-name", &self.name, &array, "task.sh"]))
            .context("cannot submit the sweep; `options` and `tasks` of [slurm] adapt it to a cluster")
    }

    /// Waits until no job is left, and shows meanwhile how many of these have come to an end.
    pub fn wait(&self, jobs: &[Job], is_quiet: bool) -> Result<()> {
        let (bar, mut left, mut answered) =
            (progress_bar(jobs.len(), is_quiet), Vec::from_iter(jobs), Instant::now());
        loop {
            match self.is_busy() {
                Ok(false) => break,
                Ok(true) => answered = Instant::now(),
                Err(error) if answered.elapsed() > MOST_SILENCE => return Err(error),
                Err(_) => {}
            }
            left.retain(|job| !self.folder.has_result(&job.path) && !self.folder.failure(&job.path).exists());
            bar.set_position((jobs.len() - left.len()) as u64);
            thread::sleep((bar.elapsed() / 20).clamp(Duration::from_secs(1), LONGEST_PAUSE));
        }
        bar.finish_and_clear();
        Ok(())
    }
}

fn ask(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}; is Slurm on PATH?"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Runs the jobs in one task's list, and tells whether all have results. A task that Slurm starts again goes on
/// where it was.
pub fn run_task(list: &Path) -> Result<bool> {
    let (folder, mut jobs): (Folder, Vec<Job>) = serde_json::from_slice(&fs::read(list)?)?;
    jobs.retain(|job| !folder.has_result(&job.path));
    run_here(&jobs, &folder, 1, true)?;
    Ok(jobs.iter().all(|job| folder.has_result(&job.path)))
}
