//! The line that closes a run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use warpstep_executor::{MachineCodeKind, Unmodelled, UnmodelledSet};

use super::Entry;
use crate::Gpu;
use crate::focus::Mode;

/// Some launches, added up.
#[derive(Default)]
struct Sum {
    launches: u64,
    instructions: u64,
    cycles: u64,
    seconds: f64,
    joules: f64,
}

impl Sum {
    fn add(&mut self, entry: &Entry) {
        self.launches += 1;
        self.instructions += entry.thread_instructions;

        // Time that the launch shared with an earlier one has been counted with that one.
        let cycles = entry.cycles.or(entry.estimated_cycles).unwrap_or(0);
        let seconds = entry.seconds.or(entry.estimated_seconds).unwrap_or(0.0);
        let overlapped = entry
            .timing
            .map_or(0, |report| report.counters.overlapped_cycles);
        let own_cycles = cycles - overlapped;
        self.cycles += own_cycles;
        let own_share = own_cycles as f64 / cycles.max(1) as f64;
        self.seconds += seconds * own_share;
        let joules = entry.joules.or(entry.estimated_joules).unwrap_or(0.0);
        let overlapped_joules = entry
            .timing
            .map_or(0.0, |report| report.consumption.overlapped_joules);
        self.joules += joules - overlapped_joules;
    }
}

/// The launches since the last closing line.
pub(super) struct Summary {
    started: Instant,
    all: Sum,
    timed: Sum,
    estimated: Sum,
    /// How many launches were timed by real machine code.
    sass_launches: u64,
    /// Whether the energies of some GPU have not been fitted to hardware.
    has_estimated_energies: bool,
    /// How many timed launches had a clock that the governor had lowered.
    throttled_launches: u64,
    /// How many launches failed, by the name of their error.
    errors: BTreeMap<&'static str, u64>,
    /// What timed launches used that the model does not time.
    unmodelled: UnmodelledSet,
    /// How many of them used any of that.
    unmodelled_launches: u64,
}

/// As in `1 launch` or `1,000 launches`.
fn launches(count: u64) -> String {
    let noun = if count == 1 { "launch" } else { "launches" };
    format!("{} {noun}", HumanCount(count))
}

impl Summary {
    pub fn new(gpus: &[&Gpu]) -> Self {
        Self {
            started: Instant::now(),
            all: Sum::default(),
            timed: Sum::default(),
            estimated: Sum::default(),
            sass_launches: 0,
            has_estimated_energies: gpus.iter().any(|gpu| gpu.energy.is_estimate),
            throttled_launches: 0,
            errors: BTreeMap::new(),
            unmodelled: UnmodelledSet::new(),
            unmodelled_launches: 0,
        }
    }

    pub fn add(&mut self, entry: &Entry) {
        self.all.add(entry);
        match entry.mode {
            Mode::Timed => self.timed.add(entry),
            Mode::Estimated => self.estimated.add(entry),
            Mode::Functional | Mode::Refused => {}
        }
        self.sass_launches += u64::from(entry.machine_code == Some(MachineCodeKind::Sass));
        let is_throttled = entry
            .timing
            .is_some_and(|report| report.counters.throttled_cycles > 0);
        self.throttled_launches += u64::from(is_throttled);
        if let Some(error) = entry.error {
            *self.errors.entry(error.name()).or_default() += 1;
        }
        if let Some(report) = entry.timing.filter(|report| !report.unmodelled.is_empty()) {
            self.unmodelled |= report.unmodelled;
            self.unmodelled_launches += 1;
        }
    }

    /// Describes the launches since the last call, if there were any.
    pub fn take(&mut self) -> Option<String> {
        let all = std::mem::take(&mut self.all);
        if all.launches == 0 {
            return None;
        }
        let instructions = HumanCount(all.instructions);
        let mut text = format!(
            "{}, {instructions} thread instructions",
            launches(all.launches)
        );
        text += &self.take_cycles(all.launches);
        text += &self.take_errors();
        text += &self.take_unmodelled();
        let seconds = self.started.elapsed().as_secs_f64();
        Some(format!("{text}; took {seconds:.2} s"))
    }

    fn take_cycles(&mut self, all_launches: u64) -> String {
        let timed = std::mem::take(&mut self.timed);
        let estimated = std::mem::take(&mut self.estimated);
        if timed.cycles == 0 {
            return String::new();
        }
        let cycles = timed.cycles + estimated.cycles;
        let ipc = (timed.instructions + estimated.instructions) as f64 / cycles as f64;
        let time = Duration::from_secs_f64(timed.seconds + estimated.seconds);
        let is_estimate = estimated.launches > 0;
        let about = if is_estimate { "an estimated " } else { "" };
        let mut text = format!(
            ", {about}{} cycles (IPC {ipc:.1}) or {time:.2?}",
            HumanCount(cycles)
        );
        let covered = timed.launches + estimated.launches;
        if covered < all_launches {
            text += &format!(" for {} only", launches(covered));
        }
        if is_estimate {
            text += &format!(" from {} timed", HumanCount(timed.launches));
        }
        match std::mem::take(&mut self.sass_launches) {
            0 => text += "; machine code: estimate",
            all if all == timed.launches => text += "; machine code: sass",
            some => {
                text += &format!(
                    "; machine code: sass, but the estimate for {}",
                    launches(timed.launches - some)
                )
            }
        }
        text += &self.energy(
            timed.joules + estimated.joules,
            timed.seconds + estimated.seconds,
        );
        if let count @ 1.. = std::mem::take(&mut self.throttled_launches) {
            let at_least = if is_estimate { "at least " } else { "" };
            text += &format!(", with {at_least}{} throttled", launches(count));
        }
        text
    }

    fn energy(&self, joules: f64, seconds: f64) -> String {
        let about = if self.has_estimated_energies {
            "roughly "
        } else {
            ""
        };
        let (amount, unit) = match joules {
            ..1e-3 => (joules * 1e6, "µJ"),
            ..1.0 => (joules * 1e3, "mJ"),
            _ => (joules, "J"),
        };
        format!("; {about}{amount:.2} {unit} at {:.0} W", joules / seconds)
    }

    fn take_unmodelled(&mut self) -> String {
        let names: Vec<_> = std::mem::take(&mut self.unmodelled)
            .iter()
            .map(Unmodelled::name)
            .collect();
        match std::mem::take(&mut self.unmodelled_launches) {
            0 => String::new(),
            count => format!(
                "; the cycles of {} may be far off (unmodelled: {})",
                launches(count),
                names.join("; ")
            ),
        }
    }

    fn take_errors(&mut self) -> String {
        let errors = std::mem::take(&mut self.errors);
        if errors.is_empty() {
            return String::new();
        }
        let failed = launches(errors.values().sum());
        let names = Vec::from_iter(errors.into_keys()).join(", ");
        format!("; {failed} failed with {names}, so these are not the whole program's figures")
    }
}
