//! Watches one host thread's part of one launch.

mod access;
mod deferred;
mod events;
mod races;
mod unwritten;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use warpstep_frontend::FunctionId;

pub use access::{Accesses, Alike, Location};

use self::deferred::{DeferredReads, Granules};
use self::unwritten::Suspect;
use crate::block::{Block, Release};
use crate::meetings::{Meetings, Misuse};
use crate::order::{Order, View};
use crate::shadow::{Record, Shadow};
use crate::subject::Line;
use crate::{Checker, Checks, Finding, Side, Subject};

/// The shared memory that belongs to the system. Cooperative groups keep their state there.
const RESERVED_SHARED: Range<u64> = 0..warpstep_lowering::abi::SHARED_START as u64;

/// The lanes that a probe is about.
#[derive(Clone, Copy)]
pub struct Who {
    /// The warp's number in the running block.
    pub warp: usize,
    /// Its active lanes.
    pub mask: u32,
    /// What [`Inspector::site`] gave for the probe.
    pub site: usize,
}

/// A place in the code that has a probe.
struct Site {
    line: Line,
    /// What its accesses do, as in `read of 4 bytes`.
    action: String,
    /// The allocation that it touched last.
    latest: Option<Arc<Shadow>>,
    /// Likewise the shared memory.
    latest_shared: Option<Arc<Shadow>>,
    /// The bytes that its latest access was allowed to touch.
    bounds: Range<u64>,
    /// The bytes of the shared variable that its addresses are computed from, if there is one.
    variable: OnceCell<Option<Range<u64>>>,
}

/// What strong writes to one address have passed on: to any thread, and to those of one block.
#[derive(Clone, Copy, Default)]
struct Signal {
    release: Release,
    block: u32,
}

struct Resident {
    block: Block,
    meetings: Meetings,
    /// By shared address.
    signals: FxHashMap<u64, Signal>,
    /// By warp: the barrier for only some threads at which it waits.
    waits_at: [Option<usize>; 32],
    /// By word of its shared memory: the origin of the latest undefined value that was stored there.
    origins: FxHashMap<usize, u32>,
    /// The shared memory with writes that no barrier has ordered yet.
    written: Granules,
}

/// Watches one host thread's part of one launch.
pub struct Inspector {
    checker: Arc<Checker>,
    checks: Checks,
    subject: Arc<dyn Subject>,
    /// Idle unless `checks.race` is set.
    order: Order,
    /// By global address.
    signals: FxHashMap<u64, Signal>,
    /// By its first block: what the threads that have come to a cluster's barrier know.
    clusters: FxHashMap<u32, View>,
    residents: Vec<Resident>,
    /// The running block's position among them, and its rank in its cluster.
    running: usize,
    rank: u32,
    /// Whether blocks can reach each other's shared memory.
    is_clustered: bool,
    deferred: DeferredReads,
    spare_shadows: Vec<Arc<Shadow>>,
    sites: Vec<Site>,
    site_numbers: FxHashMap<usize, usize>,
    /// The checker's generation when the sites looked their allocations up.
    generation: u64,
    paths: FxHashMap<(Line, Line), bool>,
    /// By origin: the latest of each thread at each site.
    suspects: FxHashMap<u32, Suspect>,
    /// By problem and the lines of its sides.
    findings: FxHashMap<(&'static str, Line, Option<Line>), (usize, Finding)>,
}

impl Inspector {
    /// Gets ready for a launch.
    pub fn new(checker: Arc<Checker>, subject: Arc<dyn Subject>) -> Self {
        let order = checker.checks.race.then(|| checker.take_order()).flatten();
        let (signals, clusters, residents, spare_shadows, sites, site_numbers, paths, findings) =
            Default::default();
        Self {
            checks: Checks {
                race: order.is_some(),
                ..checker.checks
            },
            order: order.unwrap_or_default(),
            generation: checker.generation(),
            is_clustered: subject.is_clustered(),
            deferred: DeferredReads::default(),
            checker,
            subject,
            signals,
            clusters,
            residents,
            running: 0,
            rank: 0,
            spare_shadows,
            sites,
            site_numbers,
            paths,
            suspects: FxHashMap::default(),
            findings,
        }
    }

    /// Which checks it makes.
    pub fn checks(&self) -> Checks {
        self.checks
    }

    /// The number of the probe that has this key. `describe` gives its function, its line and what it does.
    #[inline]
    pub fn site(
        &mut self,
        key: usize,
        describe: impl FnOnce() -> (FunctionId, u32, String),
    ) -> usize {
        *self.site_numbers.entry(key).or_insert_with(|| {
            let (function, line, action) = describe();
            self.sites.push(Site {
                line: (function, line),
                action,
                latest: None,
                latest_shared: None,
                bounds: 0..0,
                variable: OnceCell::new(),
            });
            self.sites.len() - 1
        })
    }

    /// The block with this number starts.
    pub fn start_block(&mut self, number: u64) {
        let new = || Arc::new(Shadow::new(0..self.subject.shared().end, self.checks.init));
        let (shared, warps) = (
            self.spare_shadows.pop().unwrap_or_else(new),
            self.subject.threads().div_ceil(32),
        );
        shared.forget_writes();
        shared.mark(RESERVED_SHARED);
        let warps = if self.checks.follow_order() { warps } else { 0 };
        let block = Block::new(number as u32, warps, shared, self.order.tick());
        self.residents.push(Resident {
            block,
            meetings: Meetings::new(warps),
            signals: FxHashMap::default(),
            waits_at: [None; 32],
            origins: FxHashMap::default(),
            written: Granules::default(),
        });
    }

    fn position(&self, number: u32) -> Option<usize> {
        self.residents
            .iter()
            .rposition(|resident| resident.block.number == number)
    }

    /// A block that has started is the one whose warps run from now on.
    pub fn enter_block(&mut self, number: u64, rank: u32) {
        let position = self.position(number as u32).expect("it has started");
        if position != self.running {
            self.record_deferred_reads();
        }
        self.running = position;
        self.rank = rank;
    }

    /// The running block has finished.
    pub fn end_block(&mut self) {
        let Resident { block, .. } = self.residents.swap_remove(self.running);
        self.deferred.clear();
        for bytes in block.copies_in_flight() {
            Block::land(&block.shared, bytes.clone(), 0);
        }
        if self.residents.is_empty() && self.signals.is_empty() {
            self.clusters.clear();
            self.order.forget_views();
        }
        self.spare_shadows.push(block.shared);
    }

    /// Counts a finding. `details` gives its sides and where it is in memory, and is asked only the first time.
    #[cold]
    fn report(
        &mut self,
        (check, problem): (&'static str, &'static str),
        (line, other): (Line, Option<Line>),
        details: impl FnOnce(&Self) -> (Vec<Side>, Option<String>),
    ) {
        let key = (
            problem,
            line.min(other.unwrap_or(line)),
            other.map(|other| other.max(line)),
        );
        if let Some((_, finding)) = self.findings.get_mut(&key) {
            finding.count += 1;
            return;
        }
        let ((sides, memory), kernel) = (details(self), Some(self.subject.kernel_name()));
        self.findings.insert(
            key,
            (
                self.findings.len(),
                Finding {
                    check,
                    problem: problem.into(),
                    kernel,
                    memory,
                    sides,
                    count: 1,
                },
            ),
        );
    }

    fn side(&self, record: Record) -> Side {
        let Site { line, action, .. } = &self.sites[record.site()];
        self.subject
            .side(action.clone(), *line, record.block, record.thread())
    }

    fn report_misuse(&mut self, misuse: Option<Misuse>) {
        let Some(Misuse {
            problem,
            waiting,
            other,
        }) = misuse.filter(|_| self.checks.sync)
        else {
            return;
        };
        self.report(
            ("sync", problem),
            (waiting.0, other.map(|other| other.0)),
            |inspector| {
                let block = inspector.residents[inspector.running].block.number;
                let sides = [("reached", waiting)]
                    .into_iter()
                    .chain(other.map(|other| ("other code reached", other)));
                let side = |(action, (line, thread)): (&str, _)| {
                    inspector.subject.side(action.into(), line, block, thread)
                };
                (sides.map(side).collect(), None)
            },
        );
    }

    /// Reports what has ended the launch, at a line of a function, in a thread of the running block.
    pub fn report_fault(
        &mut self,
        check: &'static str,
        problem: &'static str,
        line: Line,
        thread: usize,
        text: String,
    ) {
        let is_known = self
            .findings
            .iter()
            .any(|(key, (_, finding))| key.1 == line && finding.check == check);
        if !is_known && !self.residents.is_empty() {
            self.report((check, problem), (line, None), |inspector| {
                let block = inspector.residents[inspector.running].block.number;
                (
                    vec![
                        inspector
                            .subject
                            .side("reached".into(), line, block, thread),
                    ],
                    Some(text),
                )
            });
        }
    }

    /// What it found, in order.
    pub fn finish(self) -> Vec<Finding> {
        if self.checks.race {
            self.checker.return_order(self.order);
        }
        let mut findings: Vec<_> = self.findings.into_values().collect();
        findings.sort_by_key(|&(position, _)| position);
        findings.into_iter().map(|(_, finding)| finding).collect()
    }
}
