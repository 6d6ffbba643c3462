//! Runs jobs on this machine.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result};

use crate::guard::Guard;
use crate::progress::progress_bar;
use crate::{Folder, Job};

/// Runs so many at once, in order. Failures are told as they happen, and do not stop the rest.
pub fn run_here(jobs: &[Job], folder: &Folder, at_once: usize, is_quiet: bool) -> Result<()> {
    let guard = Guard::start().context("cannot start warpstep")?;
    let (bar, next) = (progress_bar(jobs.len(), is_quiet), AtomicUsize::new(0));
    let work = || {
        while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(error) = job.run(folder, &guard) {
                bar.suspend(|| eprintln!("warpstep: {error:#}"));
            }
            bar.inc(1);
        }
    };
    thread::scope(|scope| (0..at_once.min(jobs.len())).for_each(|_| _ = scope.spawn(work)));
    bar.finish_and_clear();
    Ok(())
}
