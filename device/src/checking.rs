//! The checks and limits of a run: their settings, and what becomes of their findings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use warpstep_executor::checker::{Checker, Checks, Finding};
use warpstep_executor::{Progress, Watch};

use crate::variables::{file, parse, text};
use crate::{Console, Error, Kind, Result};

const CHECK: &str = "WARPSTEP_CHECK";
pub(crate) const SARIF: &str = "WARPSTEP_SARIF";
const SCHEDULE_SEED: &str = "WARPSTEP_SCHEDULE_SEED";
const MAX_INSTRUCTIONS: &str = "WARPSTEP_MAX_INSTRUCTIONS";
const MAX_CYCLES: &str = "WARPSTEP_MAX_CYCLES";
const TIMEOUT: &str = "WARPSTEP_TIMEOUT";

/// The most leaks that are named one by one.
const LEAKS_LISTED: usize = 10;

/// The checks and limits that the user has asked for. `None` means no such check or limit.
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
        [
            (CHECK, text(self.checks)),
            (SARIF, self.sarif.clone().map(Into::into)),
            (SCHEDULE_SEED, text(self.schedule_seed)),
            (MAX_INSTRUCTIONS, text(self.max_instructions)),
            (MAX_CYCLES, text(self.max_cycles)),
            (TIMEOUT, text(self.timeout)),
        ]
    }

    /// Refuses what makes no sense in a timed or a functional run.
    pub(crate) fn suits(&self, timing: bool) -> Result<()> {
        let refusal = if timing && (self.checks.is_some() || self.schedule_seed.is_some()) {
            "--check and --schedule-seed need a functional run; a timed one has --set seed=N"
        } else if !timing && self.max_cycles.is_some() {
            "--max-cycles needs --timing"
        } else if self.sarif.is_some() && self.checks.is_none() {
            "--sarif needs --check"
        } else {
            return Ok(());
        };
        Err(Error::Settings(refusal.into()))
    }
}

/// Applies the checks and limits, for all devices of a process, and reports the findings.
pub(crate) struct Watcher {
    pub watch: Arc<Watch>,
    console: Arc<dyn Console>,
    /// How many findings [`Self::finish`] has dealt with.
    finished: AtomicUsize,
}

impl Watcher {
    pub fn new(
        settings: &Vigilance,
        progress: Option<Arc<Progress>>,
        console: Arc<dyn Console>,
    ) -> Arc<Self> {
        let watch = Arc::new(Watch {
            checker: settings.checks.map(Checker::new),
            schedule_seed: settings.schedule_seed,
            instructions_left: settings.max_instructions.map(Into::into),
            last_cycle: settings.max_cycles,
            deadline: settings
                .timeout
                .map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
            progress: progress.map_or_else(OnceLock::new, OnceLock::from),
        });
        Arc::new(Self {
            watch,
            console,
            finished: 0.into(),
        })
    }

    pub fn checker(&self) -> Option<&Arc<Checker>> {
        self.watch.checker.as_ref()
    }

    /// The checker, if it checks memory.
    fn memory_checker(&self) -> Option<&Arc<Checker>> {
        self.checker().filter(|checker| checker.checks.memory)
    }

    /// Tells the user of a finding, unless it repeats an earlier one.
    pub fn report(&self, finding: &Finding) {
        let Some(checker) = self.checker() else {
            return;
        };
        let is_new = checker.add(finding);
        if is_new {
            self.console.fail(&finding.to_string());
        }
    }

    /// Reports that the host has given an address that CUDA refuses, if memory is being checked.
    pub fn report_call(&self, problem: &str, address: u64) {
        if let Some(checker) = self.memory_checker() {
            self.report(&Finding::on_host(problem, Some(checker.describe(address))));
        }
    }

    /// Reports an address that cannot be freed, if memory is being checked.
    pub fn report_free(&self, address: u64) {
        let is_double = self
            .checker()
            .is_some_and(|checker| checker.is_freed(address));
        let problem = if is_double {
            "double free"
        } else {
            "invalid free"
        };
        self.report_call(problem, address);
    }

    /// Notes the allocations that the program never freed, which is no failure.
    pub fn note_leaks(&self, left: impl FnOnce() -> Vec<crate::Allocation>) {
        if self.memory_checker().is_none() {
            return;
        }
        let mut leaks = left();
        leaks.retain(|leak| matches!(leak.kind, Kind::Device | Kind::Managed | Kind::Pinned));
        for leak in leaks.iter().take(LEAKS_LISTED) {
            let note = format!(
                "note: {} of {} bytes was never freed",
                leak.name(),
                leak.bytes
            );
            self.console.warn(&note);
        }
        if leaks.len() > LEAKS_LISTED {
            let unlisted = leaks.len() - LEAKS_LISTED;
            self.console
                .warn(&format!("note: nor were {unlisted} more"));
        }
    }

    /// Sums up the findings that are new since the last call, and gives them.
    pub fn finish(&self) -> Vec<Finding> {
        let mut findings = self
            .checker()
            .map(|checker| checker.findings())
            .unwrap_or_default();
        let old = self.finished.fetch_max(findings.len(), Ordering::Relaxed);
        findings.drain(..old.min(findings.len()));
        if !findings.is_empty() {
            let count: u64 = findings.iter().map(|finding| finding.count).sum();
            self.console.fail(&format!(
                "findings: {}, which happened {count} times in all",
                findings.len()
            ));
        }
        findings
    }
}
