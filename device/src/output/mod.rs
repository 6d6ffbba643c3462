//! All that a run tells its user: statistics, a timeline, traces, findings, progress and a summary. It only observes.

mod files;
mod journal;
mod meter;
mod overwrite;
mod parquet_table;
mod power_report;
mod range_spans;
mod stats;
mod summary;
mod timeline;
mod traces;

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use warpstep_executor::checker::Finding;
use warpstep_executor::{MakeObserver, Report};
use warpstep_gpgpusim::printed::{self, Totals};

pub use self::files::start_files;
use self::files::{File, Files};
use self::journal::Journal;
pub(crate) use self::meter::{Meter, Metered};
pub use self::overwrite::{Editable, Signature, head_of};
use self::power_report::PowerReport;
pub(crate) use self::stats::Entry;
use self::stats::Statistics;
use self::summary::Summary;
use self::timeline::Timeline;
use self::traces::Traces;
use crate::focus::Mode;
use crate::{Console, Device, Gpu, Result, Settings, Transfer};

/// A timed launch, as GPGPU-Sim's statistics count it.
fn printed_launch<'a>(entry: &'a Entry, report: &'a Report) -> printed::Launch<'a> {
    printed::Launch {
        id: entry.id,
        name: entry.name,
        stream: entry.stream,
        warp_instructions: entry.warp_instructions,
        thread_instructions: entry.thread_instructions.saturating_sub(report.guarded_off),
        counters: &report.counters,
        occupancy: report.occupancy,
        unmodelled: entry
            .unmodelled
            .iter()
            .flatten()
            .map(AsRef::as_ref)
            .collect(),
        error: entry.error.map(|error| error.name()),
        stopped_at_limit: report.stopped_at_limit,
    }
}

/// What all devices of a process write to.
pub(crate) struct Outputs {
    console: Arc<dyn Console>,
    statistics: Option<Statistics>,
    timeline: Option<Timeline>,
    traces: Option<Traces>,
    sarif: Option<Arc<Journal>>,
    power_report: Mutex<PowerReport>,
    pub meter: Option<Arc<Meter>>,
    summary: Option<Mutex<Summary>>,
    /// Whether this is a timed run.
    timing: bool,
    /// Whether it times only what the program asks to have profiled.
    only_profiled: bool,
    /// Whether any launch was timed.
    has_timed: AtomicBool,
    /// Whether any launch was not.
    has_skipped: AtomicBool,
    /// Whether a launch has failed, other than at a limit of the configuration.
    has_failed: AtomicBool,
    /// By device; empty unless GPGPU-Sim's statistics are being printed.
    drop_in: Mutex<Vec<Totals>>,
}

impl Outputs {
    /// `gpus` describes the devices, of which there is at least one.
    pub fn new(settings: &Settings, gpus: &[&Gpu], console: Arc<dyn Console>) -> Result<Arc<Self>> {
        let is_drop_in = settings.drop_in && settings.timing;
        let mut drop_in = Vec::new();
        if is_drop_in {
            console.print(printed::OPENING.as_bytes());
            drop_in.resize_with(settings.count(), Totals::start);
        }
        let files = Files::named_by(settings, gpus[0]);
        let statistics = files.statistics.map(File::open).transpose()?;
        let timeline = files.timeline.map(File::open).transpose()?;
        let sarif = files.sarif.map(File::open).transpose()?;
        let shows_progress = settings.talks && io::stderr().is_terminal();
        let has_summary = settings.talks && !is_drop_in;
        Ok(Arc::new(Self {
            timing: settings.timing,
            only_profiled: settings.focus.only_profiled,
            has_timed: false.into(),
            has_skipped: false.into(),
            has_failed: false.into(),
            statistics: statistics.map(|journal| Statistics::new(journal, gpus)),
            timeline: timeline.map(Timeline::new),
            traces: Traces::named_by(settings, console.clone()),
            sarif,
            power_report: Mutex::default(),
            meter: shows_progress.then(|| Meter::new(console.clone())),
            summary: has_summary.then(|| Summary::new(gpus).into()),
            drop_in: drop_in.into(),
            console,
        }))
    }

    /// A launch has run, in this time by its device's clock.
    pub fn add_launch(&self, device: &Device, entry: &Entry, time: Range<Duration>) {
        if entry.mode == Mode::Timed {
            self.has_timed.store(true, Relaxed);
        } else {
            self.has_skipped.store(true, Relaxed);
        }
        self.add_entry(entry);
        if let Some(timeline) = &self.timeline {
            self.check(timeline.add_launch(device, entry, time));
        }
        if device.gpu().statistics.accelwattch
            && let Err(problem) = self.power_report.lock().add(entry)
        {
            self.console.fail(&problem);
        }
        if let Some(report) = entry.timing
            && let Some(totals) = self.drop_in.lock().get_mut(device.ordinal() as usize)
        {
            let text = totals.after(device.gpu(), &printed_launch(entry, report));
            self.console.print(text.as_bytes());
        }
    }

    /// Counts a launch in the statistics and the summary, which is all that one that never started is in.
    pub fn add_entry(&self, entry: &Entry) {
        if entry.error.is_some() && !entry.timing.is_some_and(|report| report.stopped_at_limit) {
            self.has_failed.store(true, Relaxed);
        }
        if let Some(summary) = &self.summary {
            summary.lock().add(entry);
        }
        if let Some(statistics) = &self.statistics {
            self.check(statistics.add(entry));
        }
    }

    pub fn has_statistics(&self) -> bool {
        self.statistics.is_some()
    }

    /// What writes the traces of the launch with this number, if it is to have any.
    pub fn tracer(&self, launch: u64) -> Option<MakeObserver> {
        self.traces.as_ref()?.tracer(launch)
    }

    pub fn has_timeline(&self) -> bool {
        self.timeline.is_some()
    }

    /// A copy or a fill takes this time on its device's clock.
    pub fn add_transfer(&self, device: &Device, transfer: &Transfer, time: Range<Duration>) {
        if let Some(timeline) = &self.timeline {
            self.check(timeline.add_transfer(device, transfer, time));
        }
    }

    /// Adds to the timeline the NVTX ranges that a device's latest launches are in.
    pub fn end_ranges(&self, device: &Device) {
        if let Some(timeline) = &self.timeline {
            self.check(timeline.end_ranges(device));
        }
    }

    /// Writes out what is left, with the findings that are new since the last call. More can be added afterwards.
    pub fn finish(&self, findings: &[Finding], is_complete: bool) {
        if let Some(sarif) = &self.sarif {
            let program = std::env::current_exe().unwrap_or_else(|_| "program".into());
            let results = findings
                .iter()
                .map(|finding| finding.to_sarif(&program.to_string_lossy()));
            self.check(sarif.add(results));
        }
        if let Some(statistics) = &self.statistics {
            self.check(statistics.journal.finish(is_complete));
        }
        if let Some(timeline) = &self.timeline {
            self.check(timeline.journal.finish(is_complete));
        }
        if let Some(sarif) = &self.sarif {
            self.check(sarif.finish(is_complete));
        }
        if is_complete && !std::mem::take(&mut *self.drop_in.lock()).is_empty() {
            let closing = if self.has_failed.load(Relaxed) {
                printed::CLOSING_AFTER_FAILURE
            } else {
                printed::CLOSING
            };
            self.console.print(closing.as_bytes());
        }
        if self.timing && self.has_skipped.swap(false, Relaxed) && !self.has_timed.load(Relaxed) {
            let advice = if self.only_profiled {
                "--time-profiled needs the program to call cudaProfilerStart before them"
            } else {
                "--stats gives their numbers and names"
            };
            self.console.warn(&format!("no launch was timed; {advice}"));
        }
        if let Some(traces) = &self.traces
            && is_complete
            && self.has_timed.load(Relaxed)
        {
            traces.warn_if_none();
        }
        if let Some(summary) = &self.summary
            && let Some(text) = summary.lock().take()
        {
            self.console.warn(&text);
        }
    }

    /// Reports a write that has failed.
    fn check(&self, result: Result<()>) {
        if let Err(error) = result {
            self.console.fail(&error.to_string());
        }
    }
}
