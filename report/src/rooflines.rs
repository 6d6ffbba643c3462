//! The rooflines: one in floating-point operations, and one in instructions of all kinds.

use warpstep_statistics::Peaks;

use crate::chart::{Layout, Level, Point, Roof, Roofline};
use crate::figures::Subject;
use crate::labels::{rate, words};
use crate::run::share;

const LEVELS: [&str; 2] = ["L2", "DRAM"];

pub(crate) fn in_instructions(subjects: &[Subject], peaks: Peaks, layout: Layout) -> String {
    let point = |subject: &Subject| {
        let sums = &subject.sums;
        point(subject, sums.slots[0] as f64, sums.timed.cycles as f64)
    };
    let roofline = Roofline {
        axes: ["warp instructions per byte", "warp instructions per cycle"],
        roofs: vec![Roof {
            name: format!("{} per cycle", peaks.issued),
            rate: peaks.issued,
        }],
        levels: levels(peaks, 1.0, "B/cycle"),
        points: subjects.iter().filter_map(point).collect(),
    };
    roofline.draw(layout)
}

/// `None` if no subject has counted flops, or the GPU's peaks have none.
pub(crate) fn in_flops(subjects: &[Subject], peaks: Peaks, layout: Layout) -> Option<String> {
    let kinds = peaks.flops?.by_kind();
    let timed = subjects.first()?.sums.timed;
    let cycles_per_second = timed.cycles as f64 / timed.time()?;

    // Kinds that have the same peak share a roof.
    let mut roofs = Vec::<Roof>::new();
    for (kind, per_cycle) in kinds {
        if per_cycle <= 0.0 || subjects.iter().all(|subject| flops(subject, kind) == 0.0) {
            continue;
        }
        let peak = per_cycle * cycles_per_second;
        match roofs.iter_mut().find(|roof| roof.rate == peak) {
            Some(roof) => roof.name += &format!(", {}", words(kind)),
            None => roofs.push(Roof {
                name: words(kind),
                rate: peak,
            }),
        }
    }
    for roof in &mut roofs {
        roof.name += &format!(" {}", rate(roof.rate, "FLOP/s"));
    }

    let point = |subject: &Subject| {
        let all = kinds.iter().map(|(kind, _)| flops(subject, kind)).sum();
        point(subject, all, subject.sums.timed.time()?)
    };
    let roofline = Roofline {
        axes: ["FLOP per byte", "FLOP/s"],
        roofs,
        levels: levels(peaks, cycles_per_second, "B/s"),
        points: subjects.iter().filter_map(point).collect(),
    };
    (!roofline.points.is_empty()).then(|| roofline.draw(layout))
}

fn flops(subject: &Subject, kind: &str) -> f64 {
    let path = format!("timing.flops.{kind}");
    subject
        .counters
        .get(subject.counter_names, &path)
        .unwrap_or(0.0)
}

/// The bandwidths in a unit of time that has some `cycles`.
fn levels(peaks: Peaks, cycles: f64, unit: &str) -> Vec<Level> {
    let level = |(name, per_cycle): (&str, f64)| Level {
        name: format!("{name} {}", rate(per_cycle * cycles, unit)),
        bandwidth: per_cycle * cycles,
    };
    LEVELS
        .into_iter()
        .zip([peaks.l2_bytes, peaks.dram_bytes])
        .map(level)
        .collect()
}

/// `None` for a subject that did no such work, since the axes are logarithmic.
fn point(subject: &Subject, work: f64, time: f64) -> Option<Point> {
    let bytes = [subject.sums.l2.bytes(), subject.sums.dram_bytes()];
    (work > 0.0 && time > 0.0).then(|| Point {
        name: subject.label.clone(),
        rate: work / time,
        intensities: bytes.map(|bytes| share(work, bytes)).into(),
    })
}
