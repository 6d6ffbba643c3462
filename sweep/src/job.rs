//! One run of a sweep.

use std::borrow::Cow;
use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use warpstep_common::LIBRARY_LOG;
use warpstep_gpgpusim::describe;
use warpstep_report::Run;

use crate::Folder;
use crate::folder::{FAILURE, GPU, STATISTICS};
use crate::libraries::LibraryLog;
use crate::local::Runner;
use crate::program::Program;
use crate::watched::Watched;

const ERRORS: &str = "stderr.txt";
/// The program's working directory.
const WORK: &str = "work";

/// The starts of the variables that would change a run without showing in its configuration.
const UNWANTED_VARIABLES: [&str; 6] = [
    "WARPSTEP_",
    "PTX_SIM_",
    "CUOBJDUMP_SIM_FILE",
    "PYTORCH_BIN",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_LAUNCH_BLOCKING",
];

/// All that is needed to make one run, on any machine that has the same files.
#[derive(Serialize, Deserialize)]
pub struct Job<'a> {
    /// What messages call it.
    pub label: String,
    /// Within the sweep's folder.
    pub(crate) path: String,
    pub(crate) program: Cow<'a, Program>,
    pub(crate) gpu: Cow<'a, str>,
    pub(crate) changes: Cow<'a, [String]>,
    pub(crate) options: Cow<'a, [String]>,
    #[serde(default)]
    pub(crate) plugins: Cow<'a, [PathBuf]>,
    /// The simulator, the plug-ins, and then the GPUs' files.
    pub(crate) watched: Cow<'a, [Watched]>,
}

impl Job<'_> {
    /// Runs it with the command that this process is, and leaves its files in the folder whether or not it succeeds.
    pub(crate) fn run(&self, folder: &Folder, runner: &Runner) -> Result<()> {
        let attempt = folder
            .attempt(&self.path)
            .with_context(|| format!("{}: cannot make its folder", self.label))?;
        match self.simulate(attempt.path(), runner) {
            Ok(run) => folder.keep_result(&self.path, attempt, run),
            Err(error) => {
                let kept = fs::write(attempt.path().join(FAILURE), format!("{error:#}\n"))
                    .and_then(|()| folder.keep_failure(&self.path, attempt));
                let place =
                    kept.map(|()| format!("; see {}", folder.failure(&self.path).display()));
                Err(anyhow!(
                    "{}: {error:#}{}",
                    self.label,
                    place.unwrap_or_default()
                ))
            }
        }
    }

    fn simulate(&self, attempt: &Path, runner: &Runner) -> Result<Run> {
        let check_files = || {
            self.watched
                .iter()
                .chain(&self.program.watched)
                .try_for_each(Watched::check)
        };
        check_files()?;
        let mechanisms = warpstep_plugin_loader::load(&self.plugins)?;
        fs::write(
            attempt.join(GPU),
            describe(&self.gpu)?
                .with_mechanisms(&mechanisms)
                .changed(&self.changes)?
                .to_toml(),
        )?;
        fs::create_dir(attempt.join(WORK))?;
        self.program.copy_inputs(&attempt.join(WORK))?;

        let mut command = self.command(attempt)?;
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args())
            .map(|word| word.as_encoded_bytes());
        fs::write(
            attempt.join("command.txt"),
            [shlex::bytes::try_join(words)?, b"\n".into()].concat(),
        )?;
        let libraries = LibraryLog::start(attempt)?;
        runner
            .guard
            .watch(command.env(LIBRARY_LOG, &libraries.path));
        let status = command.status().context("cannot start warpstep")?;
        self.program.remove_inputs(&attempt.join(WORK))?;
        ensure!(
            status.success(),
            "it ended with {status}{}",
            first_words(&attempt.join(ERRORS))
        );
        check_files().map_err(|error| {
            anyhow!("{error}, or if the program writes that file, give it a relative path")
        })?;

        let run = Run::read(&attempt.join(STATISTICS))?;
        if let Some(failure) = run.failure() {
            bail!(failure);
        }
        ensure!(
            !run.is_partial,
            "one of its processes was cut short, or could not finish its statistics"
        );
        ensure!(run.launches() > 0, "it launched no kernel");
        ensure!(
            run.timed_launches() > 0 || !self.options.iter().any(|option| option == "--timing"),
            "no launch was timed"
        );
        libraries.finish(
            &self.program,
            &self.watched[0].path,
            runner.is_remote,
            &runner.hashes,
        )?;
        Ok(run)
    }

    fn command(&self, attempt: &Path) -> io::Result<Command> {
        let (mut command, program) = (Command::new(env::current_exe()?), &self.program);
        command
            .args(["run", "--gpu", &self.gpu])
            .args(self.changes.iter().flat_map(|change| ["--set", change]));
        for plugin in self.plugins.iter() {
            command.arg("--plugin").arg(plugin);
        }
        command
            .args(&*self.options)
            .arg("--stats")
            .arg(Path::new("..").join(STATISTICS));
        command
            .arg("--")
            .arg(&program.executable)
            .args(&program.arguments)
            .current_dir(attempt.join(WORK));
        for (name, _) in env::vars_os().filter(|(name, _)| name != "WARPSTEP_LLVM") {
            if UNWANTED_VARIABLES
                .iter()
                .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
            {
                command.env_remove(name);
            }
        }
        command
            .env("WARPSTEP_QUIET", "1")
            .envs(&program.environment);
        command.stdin(
            program
                .stdin
                .as_ref()
                .map_or(Ok(Stdio::null()), |file| File::open(file).map(Into::into))?,
        );
        command
            .stdout(File::create(attempt.join("stdout.txt"))?)
            .stderr(File::create(attempt.join(ERRORS))?);
        Ok(command)
    }
}

/// The start of a file's first line, in brackets. It usually says why a run failed.
fn first_words(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(300).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes)
        .lines()
        .next()
        .map(|line| format!(" ({})", line.replace(char::is_control, " ")))
        .unwrap_or_default()
}
