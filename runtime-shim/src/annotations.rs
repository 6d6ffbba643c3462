//! The NVTX ranges that are open, and whether the program has asked to be profiled.
//!
//! A range that is pushed belongs to its thread. One that is started belongs to the process, since any thread may end it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::RwLock;
use warpstep_device::{Annotations, NvtxRange};

use crate::call::ThreadStack;
use crate::handles::Handle;

/// A launch carries only so many of the latest ranges. A program that never closes its ranges has ever more.
const MOST_RANGES: usize = 64;

static IS_PROFILED: AtomicBool = AtomicBool::new(false);
/// By their numbers.
static STARTED: RwLock<BTreeMap<u64, NvtxRange>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// The stacks of all domains, interleaved.
    static PUSHED: ThreadStack<Pushed> = ThreadStack::default();
}

struct Pushed {
    domain: Handle,
    /// How many ranges of its domain are below it.
    level: i32,
    range: NvtxRange,
}

/// What holds for the calling thread.
pub fn current() -> Annotations {
    let mut ranges = Vec::new();
    PUSHED.with_borrow(|stack| {
        let latest = stack.iter().rev().take(MOST_RANGES);
        ranges.extend(latest.map(|pushed| pushed.range.clone()));
    });
    ranges.extend(STARTED.read().values().rev().take(MOST_RANGES).cloned());

    let mut annotations = Annotations {
        is_profiled: IS_PROFILED.load(Ordering::Relaxed),
        ..Annotations::default()
    };
    // Most calls are in no range, and are spared the allocation.
    if !ranges.is_empty() {
        ranges.sort_by_key(|range| range.id);
        let surplus = ranges.len().saturating_sub(MOST_RANGES);
        annotations.ranges = ranges.drain(surplus..).collect();
    }
    annotations
}

pub fn set_profiled(is_profiled: bool) {
    IS_PROFILED.store(is_profiled, Ordering::Relaxed);
}

fn new_range(name: Arc<str>) -> NvtxRange {
    // NVTX's users take 0 for no range.
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    NvtxRange { id, name }
}

/// Opens a range on this thread's stack for a domain, and gives its level there, from 0.
pub fn push(domain: Handle, name: Arc<str>) -> i32 {
    PUSHED.with_borrow_mut(|stack| {
        let below = stack.iter().rfind(|pushed| pushed.domain == domain);
        let level = below.map_or(0, |below| below.level + 1);
        stack.push(Pushed {
            domain,
            level,
            range: new_range(name),
        });
        level
    })
}

/// Closes the top range of that stack, if it has one, and gives its level.
pub fn pop(domain: Handle) -> Option<i32> {
    PUSHED.with_borrow_mut(|stack| {
        let top = stack.iter().rposition(|pushed| pushed.domain == domain)?;
        Some(stack.remove(top).level)
    })
}

/// Opens a range for the whole process, and gives its number.
pub fn start(name: Arc<str>) -> u64 {
    let range = new_range(name);
    let id = range.id;
    STARTED.write().insert(id, range);
    id
}

/// Closes the range with this number, if it is open.
pub fn end(id: u64) {
    STARTED.write().remove(&id);
}
