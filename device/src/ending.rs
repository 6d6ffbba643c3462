//! The end of a run: how long unfinished work may go on, and what is written out.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use crate::Device;
use crate::queue::Ticket;

/// How long work may go on after the program has given up on it.
const GRACE: Duration = Duration::from_secs(1);
/// Otherwise it goes on until no block, launch or copy has ended for this long.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_micros(200);

/// How far the work of a program that is exiting has got.
#[derive(Clone, Copy)]
struct Headway {
    jobs_left: usize,
    /// The launches and the blocks that have started.
    launches: u64,
    blocks: u64,
}

impl Device {
    /// Ends the run: lets the work that can end do so, and then does [`Device::close`]. Dropping the device does this
    /// too. It can still be used afterwards.
    pub fn finish(&self) {
        self.queue.settle();
        self.close();
    }

    /// Waits for the work of a program that is exiting. Hardware would drop it, but a program that succeeds without
    /// a last wait is usually run for the statistics of that very work.
    pub fn await_at_exit(&self, has_succeeded: bool) {
        // Other threads may go on submitting work for ever.
        let last = self.queue.start_settling();
        let is_patient = has_succeeded && !self.queue.has_waiter();
        let limit = if is_patient { PATIENCE } else { GRACE };
        let mut at_last_job = self.headway(last);
        let mut latest = at_last_job;
        let mut since = Instant::now();
        while latest.jobs_left > 0 && !self.queue.is_settled() {
            if since.elapsed() > limit {
                self.console.warn(
                    "the program has ended before its kernels; to run them to their end, call cudaDeviceSynchronize", );
                return;
            }
            thread::sleep(POLL_PERIOD);
            let now = self.headway(last);
            let has_ended_job = now.jobs_left < latest.jobs_left;
            if has_ended_job {
                at_last_job = now;
            }
            // More launches than jobs come from a graph's loop or from kernels that launch kernels. Those may never end.
            let is_looping = now.launches - at_last_job.launches > now.jobs_left as u64;
            let has_run_block = now.blocks != latest.blocks && !is_looping;
            if is_patient && (has_ended_job || has_run_block) {
                since = Instant::now();
            }
            latest = now;
        }
    }

    fn headway(&self, last: Ticket) -> Headway {
        let progress = self.watcher.watch.progress.get_or_init(Default::default);
        Headway {
            jobs_left: self.queue.jobs_through(last),
            launches: self.launches.load(Ordering::Relaxed),
            blocks: progress.blocks.load(Ordering::Relaxed),
        }
    }

    /// Writes out the statistics, and reports leaks and an override that had no effect. It waits for nothing.
    pub fn close(&self) {
        self.record_held_launches();
        self.close_as(self.queue.has_done_all());
    }

    pub(crate) fn close_as(&self, is_complete: bool) {
        self.watcher.note_leaks(|| self.memory.allocations());
        self.write_out(is_complete);
        if let Some(edit) = &self.edit {
            edit.report_unused(&*self.console);
        }
    }

    /// Writes out only what is known so far, for a process that is ending without its exit handlers.
    pub fn flush(&self) {
        self.record_held_launches();
        self.write_out(self.queue.has_done_all());
    }

    /// Like [`Self::flush`], for a process whose work is known to be cut short.
    pub fn flush_partial(&self) {
        self.record_held_launches();
        self.write_out(false);
    }

    fn write_out(&self, is_complete: bool) {
        self.outputs.end_ranges(self);
        self.outputs.finish(&self.watcher.finish(), is_complete);
    }

    /// In a timed run, a launch that has ended waits for its turn in the statistics, which may now never come.
    fn record_held_launches(&self) {
        if let Some(timeline) = self.queue.timeline() {
            timeline.record_held_launches();
        }
    }

    /// Ends the process in the middle of its work. The user has asked for that, so it does not [fail](crate::Console::fail)
    /// a script that goes on.
    pub(crate) fn stop_at_limit(&self, reason: &str, write_out: impl FnOnce(&Self)) -> ! {
        self.console
            .print_error(format!("warpstep: {reason}\n").as_bytes());
        write_out(self);
        self.console.end_program()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.finish();
    }
}
