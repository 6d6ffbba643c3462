//! The line that closes a run.

use std::time::Instant;

use indicatif::HumanCount;

use super::Entry;

/// Some launches, added up.
#[derive(Default)]
struct Sum {
    launches: u64,
    instructions: u64,
    cycles: u64,
}

pub(super) struct Summary {
    started: Instant,
    /// By [`crate::focus::Mode`].
    sums: [Sum; 3],
}

fn launches(count: u64) -> String {
    format!("{} launch{}", HumanCount(count), if count == 1 { "" } else { "es" })
}

impl Summary {
    pub fn new() -> Self {
        Self { started: Instant::now(), sums: Default::default() }
    }

    pub fn add(&mut self, entry: &Entry) {
        let sum = &mut self.sums[entry.mode as usize];
        sum.launches += 1;
        sum.instructions += entry.thread_instructions;
        sum.cycles += entry.cycles.or(entry.estimated_cycles).unwrap_or(0)
            - entry.timing.map_or(0, |report| report.counters.overlapped_cycles);
    }

    /// Describes the launches since the last call, if there were any.
    pub fn take(&mut self) -> Option<String> {
        let [functional, timed, estimated] = std::mem::take(&mut self.sums);
        let all = Some(functional.launches + timed.launches + estimated.launches).filter(|&all| all > 0)?;
        let instructions = HumanCount(functional.instructions + timed.instructions + estimated.instructions);
        let mut text = format!("{}, {instructions} thread instructions", launches(all));
        if timed.launches > 0 {
            let cycles = timed.cycles + estimated.cycles;
            let ipc = (timed.instructions + estimated.instructions) as f64 / cycles as f64;
            let about = if estimated.launches > 0 { "an estimated " } else { "" };
            text += &format!(", {about}{} cycles (IPC {ipc:.1})", HumanCount(cycles));
            if functional.launches > 0 {
                text += &format!(" for {} only", launches(all - functional.launches));
            }
            if estimated.launches > 0 {
                text += &format!(" from {} timed", HumanCount(timed.launches));
            }
        }
        Some(format!("{text}; took {:.2} s", self.started.elapsed().as_secs_f64()))
    }
}
