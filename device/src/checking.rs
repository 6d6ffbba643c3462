//! The checks and limits of a run: their settings, and what becomes of their findings.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use warpstep_executor::Watch;
use warpstep_executor::checker::{Checker, Checks, Finding, sarif};

use crate::settings::{file, parse};
use crate::{Console, Error, Kind, Result};

const CHECK: &str = "WARPSTEP_CHECK";
const SARIF: &str = "WARPSTEP_SARIF";
const SCHEDULE_SEED: &str = "WARPSTEP_SCHEDULE_SEED";
const MAX_INSTRUCTIONS: &str = "WARPSTEP_MAX_INSTRUCTIONS";
const MAX_CYCLES: &str = "WARPSTEP_MAX_CYCLES";
const TIMEOUT: &str = "WARPSTEP_TIMEOUT";

/// What to look out for in a run. `None` means nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vigilance {
    /// The bugs to find.
    pub checks: Option<Checks>,
    /// The SARIF file that findings are added to.
    pub sarif: Option<PathBuf>,
    /// Decides the order of blocks and warps.
    pub schedule_seed: Option<u64>,
    /// The most thread instructions that a process may execute.
    pub max_instructions: Option<u64>,
    /// The most cycles that may be simulated.
    pub max_cycles: Option<u64>,
    /// The seconds after the start of CUDA by which kernels must have ended.
    pub timeout: Option<u32>,
}

impl Vigilance {
    pub(crate) fn from_environment() -> Result<Self> {
        Ok(Self {
            checks: parse(CHECK)?,
            sarif: file(SARIF),
            schedule_seed: parse(SCHEDULE_SEED)?,
            max_instructions: parse(MAX_INSTRUCTIONS)?,
            max_cycles: parse(MAX_CYCLES)?,
            timeout: parse(TIMEOUT)?,
        })
    }

    pub(crate) fn to_environment(&self) -> [(&'static str, Option<OsString>); 6] {
        let text = |number: Option<u64>| number.map(|number| number.to_string().into());
        [
            (CHECK, self.checks.map(|checks| checks.to_string().into())),
            (SARIF, self.sarif.clone().map(Into::into)),
            (SCHEDULE_SEED, text(self.schedule_seed)),
            (MAX_INSTRUCTIONS, text(self.max_instructions)),
            (MAX_CYCLES, text(self.max_cycles)),
            (TIMEOUT, text(self.timeout.map(Into::into))),
        ]
    }

    /// Refuses what makes no sense in a timed or a functional run.
    pub(crate) fn suits(&self, timing: bool) -> Result<()> {
        let refusal = match timing {
            true if self.checks.is_some() || self.schedule_seed.is_some() => {
                "--check and --schedule-seed need a functional run"
            }
            false if self.max_cycles.is_some() => "--max-cycles needs --timing",
            _ if self.sarif.is_some() && self.checks.is_none() => "--sarif needs --check",
            _ => return Ok(()),
        };
        Err(Error::Settings(refusal.into()))
    }

    /// Replaces the SARIF file, if there is to be one, with a log that has no findings yet.
    pub fn start_log(&self) -> Result<()> {
        self.sarif.iter().try_for_each(|path| {
            fs::write(path, sarif(&[]).to_string()).map_err(|error| explain(path, error))
        })
    }
}

fn explain(path: &Path, error: io::Error) -> Error {
    Error::Settings(format!("cannot write findings to {}: {error}", path.display()))
}

/// What all devices of a process share of that.
pub(crate) struct Watcher {
    pub watch: Arc<Watch>,
    sarif: Option<PathBuf>,
    console: Arc<dyn Console>,
    /// How many findings [`Self::finish`] has dealt with.
    finished: AtomicU64,
}

impl Watcher {
    pub fn new(settings: &Vigilance, console: Arc<dyn Console>) -> Arc<Self> {
        let watch = Arc::new(Watch {
            checker: settings.checks.map(Checker::new),
            schedule_seed: settings.schedule_seed,
            instructions_left: settings.max_instructions.map(Into::into),
            last_cycle: settings.max_cycles,
            deadline: settings.timeout.map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
        });
        Arc::new(Self { watch, sarif: settings.sarif.clone(), console, finished: 0.into() })
    }

    pub fn checker(&self) -> Option<&Arc<Checker>> {
        self.watch.checker.as_ref()
    }

    /// Tells the user of a finding, unless it repeats an earlier one.
    pub fn report(&self, finding: &Finding) {
        if self.checker().is_some_and(|checker| checker.add(finding)) {
            self.console.fail(&finding.to_string());
        }
    }

    /// Reports that the host has given an address that CUDA refuses, if memory is being checked.
    pub fn report_call(&self, problem: &str, address: u64) {
        if let Some(checker) = self.checker().filter(|checker| checker.checks.memory) {
            self.report(&Finding::on_host(problem, Some(checker.describe(address))));
        }
    }

    /// Likewise for an address that cannot be freed.
    pub fn report_free(&self, address: u64) {
        let is_double = self.checker().is_some_and(|checker| checker.is_freed(address));
        self.report_call(if is_double { "double free" } else { "invalid free" }, address);
    }

    /// Notes the allocations that the program never freed, which is no failure.
    pub fn note_leaks(&self, left: impl FnOnce() -> Vec<crate::Allocation>) {
        if self.checker().is_some_and(|checker| checker.checks.memory) {
            let mut leaks = left();
            leaks.retain(|leak| matches!(leak.kind, Kind::Device | Kind::Managed | Kind::Pinned));
            for leak in leaks.iter().take(LEAKS_LISTED) {
                self.console.warn(&format!("note: {} of {} bytes was never freed", leak.name(), leak.bytes));
            }
            if leaks.len() > LEAKS_LISTED {
                self.console.warn(&format!("note: nor were {} more", leaks.len() - LEAKS_LISTED));
            }
        }
    }

    /// Sums up the findings that are new since the last call, and adds them to the SARIF file.
    pub fn finish(&self) {
        let findings = self.checker().map(|checker| checker.findings()).unwrap_or_default();
        let new = &findings[(self.finished.fetch_max(findings.len() as u64, Ordering::Relaxed) as usize)
            .min(findings.len())..];
        if new.is_empty() {
            return;
        }
        let count: u64 = new.iter().map(|finding| finding.count).sum();
        self.console.fail(&format!("findings: {}, which happened {count} times in all", new.len()));
        if let Some(path) = &self.sarif
            && let Err(error) = add_to_log(path, new)
        {
            self.console.fail(&explain(path, error).to_string());
        }
    }
}

/// The most leaks that are named one by one.
const LEAKS_LISTED: usize = 10;

/// Every process of a run adds to one log.
fn add_to_log(path: &Path, findings: &[Finding]) -> io::Result<()> {
    let mut file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    // Some cluster file systems have no locks. One process alone needs none.
    let _ = file.lock();
    let (mut log, old) =
        (sarif(findings), serde_json::from_reader::<_, serde_json::Value>(io::BufReader::new(&file)));
    let earlier = old.ok().and_then(|old| old["runs"][0]["results"].as_array().cloned()).unwrap_or_default();
    log["runs"][0]["results"]
        .as_array_mut()
        .into_iter()
        .for_each(|results| _ = results.splice(..0, earlier.clone()));
    file.rewind()?;
    let text = format!("{log:#}\n");
    io::Write::write_all(&mut file, text.as_bytes())?;
    file.set_len(text.len() as u64)
}
