//! The end of a run: how long unfinished work may go on, and what is written out.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use crate::Device;

/// How long work may go on after the program has given up on it.
const GRACE: Duration = Duration::from_secs(1);
/// Otherwise it goes on until no block, launch or copy has ended for this long.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_micros(200);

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
        let progress = self.watcher.watch.progress.get_or_init(Default::default);
        let count_ended = || self.queue.ended_jobs() + progress.blocks.load(Ordering::Relaxed);
        let is_patient = has_succeeded && !self.queue.has_waiter();
        let limit = if is_patient { PATIENCE } else { GRACE };
        let mut ended = count_ended();
        let mut since = Instant::now();
        while !self.queue.is_settled() {
            if is_patient && count_ended() != ended {
                ended = count_ended();
                since = Instant::now();
            }
            if since.elapsed() > limit {
                return self.console.warn(
                    "the program has ended before its kernels; to run them to their end, call cudaDeviceSynchronize",
                );
            }
            thread::sleep(POLL_PERIOD);
        }
    }

    /// Writes out the statistics, and reports leaks and an override that had no effect. It waits for nothing.
    pub fn close(&self) {
        self.close_as(self.queue.has_done_all());
    }

    pub(crate) fn close_as(&self, is_complete: bool) {
        self.watcher.note_leaks(|| self.memory.allocations());
        self.outputs.finish(&self.watcher.finish(), is_complete);
        if let Some(edit) = &self.edit {
            edit.report_unused(&*self.console);
        }
    }

    /// Writes out only what is known so far, for a process that is ending without its exit handlers.
    pub fn flush(&self) {
        self.outputs.finish(&self.watcher.finish(), self.queue.has_done_all());
    }

    /// The same, for a process whose work is known to be cut short.
    pub fn flush_partial(&self) {
        self.outputs.finish(&self.watcher.finish(), false);
    }

    /// Ends the process in the middle of its work, with what is known so far written out.
    pub(crate) fn abandon(&self) -> ! {
        self.flush_partial();
        self.console.end_program()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.finish();
    }
}
