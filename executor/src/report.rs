//! What a timed launch reports beyond its cycles.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpstep_timing::counters::{Accumulate, Misses, Profile, Units};
use warpstep_timing::energy::Consumption;
use warpstep_timing::history::History;
use warpstep_timing::{Counters, Ended, Ending, Flops, Gpu, OP_BYTES, UnmodelledSet};

use crate::Kernel;
use crate::machine_code::{CodeTable, MachineCode, MachineCodeKind};

/// The statistics of a timed launch.
#[derive(Debug, Serialize)]
pub struct Report {
    /// When it started, in SM cycles since the device was made.
    pub start_cycle: u64,
    /// Whether one of the configuration's limits cut it short.
    pub stopped_at_limit: bool,
    /// Whether it was cut short because another launch that was under way was.
    #[serde(skip)]
    pub is_dropped: bool,
    /// The PTX thread instructions whose guard was false.
    pub guarded_off: u64,
    /// What it used that the model does not time.
    #[serde(skip)]
    pub unmodelled: UnmodelledSet,
    /// Where its machine instructions came from.
    #[serde(skip)]
    pub machine_code: MachineCodeKind,
    /// PTX thread instructions per cycle, over the whole GPU.
    pub ipc: f64,
    /// See [`Counters::occupancy`].
    pub occupancy: f64,
    /// What the model counted.
    #[serde(flatten)]
    pub counters: Counters,
    /// Its energy by component, and its actions.
    #[serde(flatten)]
    pub consumption: Consumption,
    /// The floating-point operations of its threads' PTX instructions.
    pub flops: Flops,
    /// The reasons for its misses, if `statistics.misses` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misses: Option<Misses>,
    /// The counters of observers and mechanisms, by name and then by unit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub observed: BTreeMap<String, BTreeMap<&'static str, u64>>,
    /// Each unit's share of the counters, if `statistics.units` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub units: Option<Units>,
    /// See [`crate::Timer::keep_history`].
    #[serde(skip)]
    pub history: Option<Box<History>>,
    /// Only if that has issues.
    #[serde(skip)]
    pub code: Option<Box<CodeTable>>,
    /// The host's time while it was under way, if `statistics.host_time` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostTime>,
    /// The lines on which warps spent the most cycles, as many as `statistics.lines` says, and as many that miss most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<Line>,
}

/// The host's time in the timing model.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct HostTime {
    /// All of it, with the warps' steps.
    pub model_nanoseconds: u64,
    /// The part that was spent in phases which several host threads can share.
    pub shareable_nanoseconds: u64,
}

impl HostTime {
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            model_nanoseconds: self.model_nanoseconds - earlier.model_nanoseconds,
            // A fault makes the hardware start afresh, with this time too.
            shareable_nanoseconds: self
                .shareable_nanoseconds
                .saturating_sub(earlier.shareable_nanoseconds),
        }
    }
}

/// Where warps spent their time, for one line of PTX.
#[derive(Debug, Serialize)]
pub struct Line {
    /// The function that it is in, unless that is the kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Its number in that function's file.
    pub line: u32,
    /// Its instruction, without operands.
    pub instruction: String,
    /// The file and line that it was compiled from, if the PTX says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<(String, u32)>,
    /// Micro-operations issued for it, each of which takes a warp one cycle.
    pub issued: u64,
    /// The cycles that warps waited to issue them.
    pub stalled: u64,
    /// Those cycles by reason, without the reasons that have none.
    pub stalls: BTreeMap<&'static str, u64>,
    /// What came of its accesses, if it made any and `statistics.misses` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub misses: Option<Misses>,
    /// The real machine instructions that were issued for it, by address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<MachineInstruction>,
}

/// One instruction's part of a [`Line`].
#[derive(Debug, Serialize)]
pub struct MachineInstruction {
    /// Its distance in bytes from the kernel's start.
    pub address: u64,
    /// As nvdisasm prints it.
    pub text: String,
    /// How often it was issued.
    pub issued: u64,
    /// The cycles that warps waited to issue it.
    pub stalled: u64,
}

impl Report {
    pub(crate) fn new(
        gpu: &Gpu,
        kernel: &Kernel,
        code: &MachineCode,
        ended: Ended,
        instructions: u64,
    ) -> Self {
        let mut observed = BTreeMap::<_, BTreeMap<_, _>>::new();
        for counter in ended.observed {
            *observed
                .entry(counter.name)
                .or_default()
                .entry(counter.unit)
                .or_default() += counter.value;
        }
        let mut misses = Misses::default();
        ended.misses.iter().for_each(|own| misses.add(own));
        let lines = hottest_lines(
            kernel,
            code,
            &ended.profile,
            &ended.misses,
            gpu.statistics.lines as usize,
        );
        Self {
            flops: Flops::default(),
            misses: gpu.statistics.misses.then_some(misses),
            code: None,
            start_cycle: ended.start.0,
            stopped_at_limit: ended.ending == Ending::Limit,
            is_dropped: ended.ending == Ending::Dropped,
            guarded_off: 0,
            unmodelled: UnmodelledSet::new(),
            machine_code: code.kind(),
            ipc: instructions as f64 / ended.counters.cycles.max(1) as f64,
            occupancy: ended.counters.occupancy(gpu),
            counters: ended.counters,
            consumption: ended.consumption,
            observed,
            units: ended.units,
            history: ended.history,
            host: None,
            lines,
        }
    }
}

fn hottest_lines(
    kernel: &Kernel,
    code: &MachineCode,
    profiles: &[Profile],
    misses: &[Misses],
    count: usize,
) -> Vec<Line> {
    // By function and line: the micro-operations that were issued.
    let mut lines = BTreeMap::<_, Vec<usize>>::new();
    for (op, _) in profiles
        .iter()
        .enumerate()
        .filter(|(_, profile)| profile.issued > 0)
    {
        let place = code
            .listing
            .instruction(code.listing.code.ops[op].instruction);
        lines
            .entry((place.function, place.line))
            .or_default()
            .push(op);
    }
    let mut misses_by_line = BTreeMap::<_, Misses>::new();
    for (place, own) in code.listing.instructions.iter().zip(misses) {
        if *own != Misses::default() {
            misses_by_line
                .entry((place.function, place.line))
                .or_default()
                .add(own);
        }
    }
    let sum = |ops: &[usize]| {
        let mut sum = Profile::default();
        ops.iter().for_each(|&op| sum.add(&profiles[op]));
        sum
    };
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_cached_key(|(_, ops)| {
        let profile = sum(ops);
        Reverse(profile.issued + profile.stalled())
    });
    let machine_instruction = |&op: &usize| {
        Some(MachineInstruction {
            address: op as u64 * OP_BYTES,
            text: code.guide.as_ref()?.text(op).into(),
            issued: profiles[op].issued,
            stalled: profiles[op].stalled(),
        })
    };
    let describe = |((id, line), ops): (_, Vec<usize>)| {
        let function = kernel.function(id);
        let source = kernel.source_at(id, line);
        let profile = sum(&ops);
        let stalls = profile.stalls.into_iter().filter(|&(_, cycles)| cycles > 0);
        Line {
            function: (id != kernel.id()).then(|| function.name.clone()),
            line,
            instruction: kernel.mnemonic_at(id, line),
            source: source.map(|source| (source.file.to_string(), source.line)),
            issued: profile.issued,
            stalled: profile.stalled(),
            stalls: stalls
                .map(|(reason, cycles)| (reason.into(), cycles))
                .collect(),
            misses: misses_by_line.get(&(id, line)).copied(),
            machine: ops.iter().filter_map(machine_instruction).collect(),
        }
    };
    // A load is rarely hot itself, since the readers of its result take the stall.
    let mut most_missing = Vec::from_iter(misses_by_line.iter());
    most_missing.sort_by_key(|(_, misses)| Reverse(misses.l1.misses() + misses.l2.misses()));
    let most_missing =
        BTreeSet::from_iter(most_missing.iter().take(count).map(|&(&place, _)| place));
    let is_kept = |(rank, (place, _)): &(usize, (_, Vec<usize>))| {
        *rank < count || most_missing.contains(place)
    };
    lines
        .into_iter()
        .enumerate()
        .filter(is_kept)
        .map(|(_, line)| describe(line))
        .collect()
}
