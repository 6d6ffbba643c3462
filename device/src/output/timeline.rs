//! The timeline, in the JSON trace format that Perfetto opens.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use warpstep_executor::CodeTable;
use warpstep_frontend::demangle;
use warpstep_timing::event::{self as model, Record};
use warpstep_timing::history::{History, MOST_ISSUES, Sample};
use warpstep_timing::{Cycle, SECTOR_BYTES};

use super::journal::{Journal, Layout};
use super::range_spans::{OpenSpans, Span};
use super::{Entry, Signature};
use crate::focus::Mode;
use crate::{Device, Result, Transfer};

/// The most blocks that a process shows, which keeps the file within what a browser can load.
const MOST_BLOCKS: usize = 1_000_000;
/// The same for issues.
const MOST_SHOWN_ISSUES: usize = 500_000;
/// As many launches as a GPU can be configured to have under way.
const MOST_ROWS: u64 = 256;

pub(super) fn layout() -> Layout {
    Layout {
        contents: "a timeline",
        signature: Signature {
            name: "a timeline",
            start: r#"{"displayTimeUnit":"ns","traceEvents":["#,
            marks: &[],
        },
        opening: r#"{"displayTimeUnit":"ns","traceEvents":["#.into(),
        closing: |_| "\n]}\n".into(),
    }
}

/// A row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    /// A stream has more rows where its launches overlap, as a graph's branches and a kernel's children do.
    Stream {
        stream: u64,
        row: u64,
    },
    /// The NVTX ranges of a stream's launches that have `depth` others around them.
    Ranges {
        stream: u64,
        depth: u64,
    },
    /// By whether its destination and its source are on the host.
    Copies([bool; 2]),
    Seat {
        sm: usize,
        seat: usize,
    },
    /// One of the warps whose instructions are shown. Launches that overlap are in different rows of their streams.
    Warp {
        stream: u64,
        row: u64,
        block: u32,
        warp: u8,
    },
}

/// A set of tracks that Perfetto can fold away.
#[derive(Clone, Copy)]
enum Group {
    Streams,
    Blocks,
    Warps,
    Ranges,
}

impl Track {
    /// Its group, its place there, and its name. A warp's place is `order`, that in which tracks have appeared.
    fn describe(self, order: usize) -> (Group, u64, String) {
        match self {
            Self::Warp {
                stream,
                row,
                block,
                warp,
            } => {
                let row = if row > 0 {
                    format!(", row {row}")
                } else {
                    String::new()
                };
                (
                    Group::Warps,
                    (100_000_000 + order) as u64,
                    format!("stream {stream}{row}, block {block}, warp {warp:02}"),
                )
            }
            Self::Copies([true, _]) => (Group::Streams, 1, "copies to the host".into()),
            Self::Copies([false, true]) => (Group::Streams, 2, "copies from the host".into()),
            Self::Copies([false, false]) => {
                (Group::Streams, 3, "copies and fills on the device".into())
            }
            Self::Stream { stream, row: 0 } => (
                Group::Streams,
                4 + stream * MOST_ROWS,
                format!("stream {stream}"),
            ),
            Self::Stream { stream, row } => (
                Group::Streams,
                4 + stream * MOST_ROWS + row,
                format!("stream {stream}, row {row}"),
            ),
            Self::Ranges { stream, depth } => (
                Group::Ranges,
                200_000_000 + stream * MOST_ROWS + depth,
                format!("stream {stream}, depth {depth:02}"),
            ),
            Self::Seat { sm, seat } => (
                Group::Blocks,
                (1_000_000 + 1000 * sm + seat) as u64,
                format!("SM {sm:03}, place {seat:02}"),
            ),
        }
    }
}

/// The format's processes are groups of tracks here, and its threads are tracks. Times are in microseconds.
#[derive(Default, Serialize)]
struct Event {
    ph: char,
    name: Cow<'static, str>,
    pid: u32,
    tid: u64,
    ts: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    args: Value,
}

pub(super) struct Timeline {
    pub journal: Arc<Journal>,
    shown: Mutex<Shown>,
}

#[derive(Default)]
struct Shown {
    /// By device: the order in which they have appeared.
    tracks: FxHashMap<(u32, Track), usize>,
    blocks: usize,
    issues: usize,
    /// When each row's latest launch ends, by device and stream.
    row_ends: FxHashMap<(u32, u64), Vec<Duration>>,
    /// By device and stream.
    spans: BTreeMap<(u32, u64), OpenSpans>,
}

impl Shown {
    /// Takes the first of a stream's rows that is free at this time.
    fn free_row(&mut self, device: u32, stream: u64, time: &Range<Duration>) -> u64 {
        let ends = self.row_ends.entry((device, stream)).or_default();
        let free = ends.iter().position(|&end| end <= time.start);
        let row = free.unwrap_or(ends.len().min(MOST_ROWS as usize - 1));
        ends.resize(ends.len().max(row + 1), Duration::ZERO);
        ends[row] = time.end;
        row as u64
    }
}

/// Events of one device, on their way to the file.
struct Events<'a> {
    device: &'a Device,
    shown: &'a mut Shown,
    list: Vec<Event>,
}

impl Timeline {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self {
            journal,
            shown: Mutex::default(),
        }
    }

    fn add(&self, device: &Device, fill: impl FnOnce(&mut Events)) -> Result<()> {
        let mut events = Events {
            device,
            shown: &mut self.shown.lock(),
            list: Vec::new(),
        };
        fill(&mut events);
        self.journal.add(events.list)
    }

    pub fn add_transfer(
        &self,
        device: &Device,
        transfer: &Transfer,
        time: Range<Duration>,
    ) -> Result<()> {
        let name = if transfer.source().is_ok() {
            "copy"
        } else {
            "fill"
        };
        let (track, time) = (
            Track::Copies(transfer.ends_on_host()),
            microseconds(time.start)..microseconds(time.end),
        );
        self.add(device, |events| {
            events.slice(
                track,
                name.into(),
                time,
                json!({ "bytes": transfer.bytes() }),
            )
        })
    }

    /// Shows the ranges that the device's latest launches are in, as far as they have got.
    pub fn end_ranges(&self, device: &Device) -> Result<()> {
        self.add(device, |events| {
            let mut ended = Vec::new();
            for (&(ordinal, stream), spans) in &mut events.shown.spans {
                if ordinal == device.ordinal() {
                    ended.push((stream, spans.close_from(0)));
                }
            }
            for (stream, spans) in ended {
                events.spans(stream, spans);
            }
        })
    }

    pub fn add_launch(&self, device: &Device, entry: &Entry, time: Range<Duration>) -> Result<()> {
        self.add(device, |events| {
            let row = events.shown.free_row(device.ordinal(), entry.stream, &time);
            let key = (device.ordinal(), entry.stream);
            let spans = events.shown.spans.entry(key).or_default();
            let ended = spans.add_launch(entry.ranges, &time);
            events.spans(entry.stream, ended);

            let start = microseconds(time.start);
            let remark = match entry.mode {
                Mode::Functional if device.is_timed() => " (not timed)",
                Mode::Estimated => " (estimated)",
                _ => "",
            };
            let args = json!({
                "id": entry.id,
                "grid": entry.grid,
                "block": entry.block,
                "thread_instructions": entry.thread_instructions,
                "cycles": entry.cycles,
                "error": entry.error,
            });
            events.slice(
                Track::Stream {
                    stream: entry.stream,
                    row,
                },
                (demangle(entry.name) + remark + entry.error.map_or("", |_| " (failed)")).into(),
                start..microseconds(time.end),
                args,
            );
            if let Some(history) = entry.timing.and_then(|report| report.history.as_deref()) {
                events.blocks(entry, history);
                events.counters(entry.stream, start, &history.samples);
                if let Some(code) = entry.timing.and_then(|report| report.code.as_deref()) {
                    events.issues((entry.stream, row), &history.issues, code);
                }
            }
        })
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

impl Events<'_> {
    /// It is in whole nanoseconds, so that one slice does not seem to overlap the next.
    fn time(&self, cycle: Cycle) -> f64 {
        self.device.gpu().nanoseconds(cycle.0) as f64 / 1000.0
    }

    /// Each process of a run has its own groups for each device.
    fn group(&self, group: Group) -> u32 {
        (std::process::id() << 8) + 4 * self.device.ordinal() + group as u32
    }

    fn slice(&mut self, track: Track, name: Cow<'static, str>, time: Range<f64>, args: Value) {
        let ordinal = self.device.ordinal();
        let count = self.shown.tracks.len();
        let order = *self.shown.tracks.entry((ordinal, track)).or_insert(count);
        let (group, tid, label) = track.describe(order);
        let pid = self.group(group);
        if order == count {
            let group = match group {
                Group::Streams => format!("GPU {ordinal}"),
                Group::Blocks => format!("GPU {ordinal}: blocks"),
                Group::Warps => format!("GPU {ordinal}: warps"),
                Group::Ranges => format!("GPU {ordinal}: NVTX ranges"),
            };
            for (name, label) in [("process_name", group), ("thread_name", label)] {
                let args = json!({ "name": label });
                self.list.push(Event {
                    ph: 'M',
                    name: name.into(),
                    pid,
                    tid,
                    args,
                    ..Event::default()
                });
            }
        }
        let length = ((time.end - time.start) * 1000.0).round() / 1000.0;
        self.list.push(Event {
            ph: 'X',
            name,
            pid,
            tid,
            ts: time.start,
            dur: Some(length),
            args,
        });
    }

    fn spans(&mut self, stream: u64, spans: Vec<Span>) {
        for span in spans {
            let depth = span.depth as u64;
            let name = span.range.name.to_string();
            let time = microseconds(span.time.start)..microseconds(span.time.end);
            let args = json!({ "launches": span.launches });
            self.slice(Track::Ranges { stream, depth }, name.into(), time, args);
        }
    }

    fn blocks(&mut self, entry: &Entry, history: &History) {
        let shown = &history.blocks[..history.blocks.len().min(MOST_BLOCKS - self.shown.blocks)];
        self.shown.blocks += shown.len();
        for block in shown {
            let (track, time) = (
                Track::Seat {
                    sm: block.sm,
                    seat: block.slot,
                },
                self.time(block.cycles.start)..self.time(block.cycles.end),
            );
            self.slice(
                track,
                format!("launch {}", entry.id).into(),
                time,
                json!({ "block": block.block }),
            );
        }
        if entry
            .timing
            .is_some_and(|report| report.counters.blocks > shown.len() as u64)
        {
            self.device.console.warn(
                "the timeline leaves out some blocks; choose fewer launches with --time-launches",
            );
        }
    }

    /// Shows each instruction from its warp's issue before until its own, and within that its stall.
    fn issues(&mut self, (stream, row): (u64, u64), issues: &[Record], code: &CodeTable) {
        let shown = &issues[..issues.len().min(MOST_SHOWN_ISSUES - self.shown.issues)];
        self.shown.issues += shown.len();
        // A lowered clock stretches the cycles of issues and not their stalls, so each starts where the one before has ended.
        let mut ends = FxHashMap::default();
        for &Record {
            cycle,
            origin,
            event,
        } in shown
        {
            let model::Event::Issue {
                op,
                lanes,
                stalled,
                reason,
                ..
            } = event
            else {
                continue;
            };
            let track = Track::Warp {
                stream,
                row,
                block: origin.block,
                warp: origin.warp,
            };
            let start = ends
                .insert(track, cycle + 1)
                .unwrap_or(Cycle(cycle.0 - stalled));
            let start = self.time(start);
            let reason: &str = reason.into();
            let args = json!({
                "cycle": cycle.0,
                "stalled": stalled,
                "reason": reason,
                "line": code.lines[origin.instruction as usize],
                "lanes": lanes.count_ones(),
                "sm": origin.sm.index(),
            });
            let text = code.ops[op as usize].text.clone();
            self.slice(track, text.into(), start..self.time(cycle + 1), args);
            if stalled > 0 && self.time(cycle) > start {
                self.slice(track, reason.into(), start..self.time(cycle), json!({}));
            }
        }
        if shown.len() < issues.len() || issues.len() == MOST_ISSUES {
            self.device
                .console
                .warn("the timeline leaves out some instructions; --trace writes all");
        }
    }

    /// Each rate holds from one sample to the next.
    fn counters(&mut self, stream: u64, start: f64, samples: &[Sample]) {
        let cycles_per_nanosecond = f64::from(self.device.gpu().sm_clock_khz) / 1e6;
        let ends = samples.iter().skip(1).map(Some).chain([None]);
        for (from, to) in samples.iter().zip(ends) {
            let rate = |count: fn(&Sample) -> u64| {
                to.map_or(0.0, |to| {
                    count(to).saturating_sub(count(from)) as f64 / (to.cycle - from.cycle) as f64
                })
            };
            let values = [
                ("blocks", from.blocks as f64),
                ("issued per cycle", rate(|sample| sample.issued)),
                (
                    "L1 bytes per cycle",
                    rate(|sample| sample.l1_sectors * SECTOR_BYTES),
                ),
                (
                    "L2 bytes per cycle",
                    rate(|sample| sample.l2_sectors * SECTOR_BYTES),
                ),
                (
                    "DRAM bytes per cycle",
                    rate(|sample| sample.dram_sectors * SECTOR_BYTES),
                ),
                (
                    "watts",
                    rate(|sample| sample.nanojoules) * cycles_per_nanosecond,
                ),
            ];
            let args = values
                .into_iter()
                .map(|(name, value)| (name, (value * 100.0).round() / 100.0))
                .collect();
            let (name, ts) = (
                format!("stream {stream}").into(),
                self.time(from.cycle).max(start),
            );
            self.list.push(Event {
                ph: 'C',
                name,
                pid: self.group(Group::Streams),
                ts,
                args,
                ..Event::default()
            });
        }
    }
}
