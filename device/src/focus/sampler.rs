//! Estimates the cycles of one kernel's launches from those of them that were timed.
//!
//! A launch's work is its warp instructions, which a functional run gives too. Each timed launch also tests the estimate
//! that it would have got. While those are right, ever more launches are skipped; after a wrong one, fewer or none.

use std::collections::VecDeque;

/// An estimate from one sample is right within this share of the timed cycles. Noise averages out over more samples.
const TOLERANCE: f64 = 0.02;
/// An error beyond this means that the kernel now behaves differently.
const CHANGE: f64 = 0.1;
/// The most launches that are skipped in a row. Gaps are odd, so that samples fall on both of two alternating buffers.
const LONGEST_GAP: u32 = 255;
/// A launch is skipped only if a timed one is expected to be within this factor of its work.
const NEAR: f64 = 1.25;
/// No estimate is made for more than this many times the work of the largest sample.
const REACH: f64 = 2.0;
/// Work within this factor counts as the same.
const SAME: f64 = 1.01;
const MOST_SAMPLES: usize = 32;

#[derive(Clone, Copy)]
struct Sample {
    work: f64,
    cycles: f64,
}

/// The factor, of at least 1, between two amounts of work.
fn apart(a: f64, b: f64) -> f64 {
    (a / b).max(b / a)
}

#[derive(Default)]
pub(super) struct Sampler {
    samples: VecDeque<Sample>,
    timed: u64,
    /// How many launches may be skipped after the latest timed one, and how many have been.
    gap: u32,
    skipped: u32,
    /// That of the latest launch.
    work_per_block: f64,
}

impl Sampler {
    /// Decides on a launch that is about to run.
    pub fn skips(&mut self, blocks: u64) -> bool {
        let skips = self.skipped < self.gap && self.has_near(self.work_per_block * blocks as f64);
        self.skipped += u32::from(skips);
        skips
    }

    /// Learns from a timed launch, of whose cycles `latency` do not depend on its work.
    pub fn learn(&mut self, blocks: u64, work: u64, cycles: u64, latency: u32) {
        let (work, cycles) = (work.max(1) as f64, cycles as f64);
        let error = self.predict(work, latency).map_or(f64::INFINITY, |guess| (guess / cycles - 1.0).abs());
        let is_alike = |old: &Sample| apart(old.work, work) <= SAME;
        let tolerance =
            TOLERANCE * (self.samples.iter().filter(|old| is_alike(old)).count().max(1) as f64).sqrt();
        self.gap = match error {
            CHANGE.. => 0,
            _ if error < tolerance => (4 * self.gap + 3).min(LONGEST_GAP),
            _ => self.gap / 4,
        };
        self.skipped = 0;
        // The first launch found the caches cold, and after a change the older ones of this size mislead.
        self.samples.retain(|old| self.timed != 1 && (error < CHANGE || !is_alike(old)));
        self.samples.push_front(Sample { work, cycles });
        self.samples.truncate(MOST_SAMPLES);
        (self.timed, self.work_per_block) = (self.timed + 1, work / blocks as f64);
    }

    /// The cycles of a launch that was skipped, unless it has turned out far larger than any sample.
    pub fn estimate(&mut self, blocks: u64, work: u64, latency: u32) -> Option<u64> {
        let work = work.max(1) as f64;
        self.work_per_block = work / blocks as f64;
        if !self.has_near(work) {
            self.gap = 0;
        }
        let is_in_reach = self.samples.iter().any(|sample| work <= REACH * sample.work);
        self.predict(work, latency).filter(|_| is_in_reach).map(|cycles| cycles.round() as u64)
    }

    fn has_near(&self, work: f64) -> bool {
        self.samples.iter().any(|sample| apart(sample.work, work) <= NEAR)
    }

    /// Goes along a line from the samples with the nearest work, towards the next that differs enough to give a slope.
    fn predict(&self, work: f64, latency: u32) -> Option<f64> {
        let by_distance = |a: &&Sample, b: &&Sample| apart(a.work, work).total_cmp(&apart(b.work, work));
        let nearest = self.samples.iter().min_by(by_distance)?;
        let alike: Vec<_> =
            self.samples.iter().filter(|other| apart(other.work, nearest.work) <= SAME).collect();
        let mean = |of: fn(&&Sample) -> f64| alike.iter().map(of).sum::<f64>() / alike.len() as f64;
        let base = Sample { work: mean(|sample| sample.work), cycles: mean(|sample| sample.cycles) };

        let steepest = (base.cycles - f64::from(latency)).max(0.0) / base.work;
        let other = self
            .samples
            .iter()
            .filter(|other| apart(other.work, base.work) > NEAR.sqrt())
            .min_by(by_distance);
        let slope = other.map_or(steepest, |other| (other.cycles - base.cycles) / (other.work - base.work));
        Some(base.cycles + slope.clamp(0.0, steepest) * (work - base.work))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of some launches are timed, and the error of the sum. Each has its blocks, its work and its cycles.
    fn sample(launches: impl Iterator<Item = [u64; 3]>) -> (u64, f64) {
        let (mut sampler, mut sum, mut truth) = (Sampler::default(), 0, 0);
        for [blocks, work, cycles] in launches {
            truth += cycles;
            sum += if sampler.skips(blocks) {
                sampler.estimate(blocks, work, 1000).unwrap()
            } else {
                sampler.learn(blocks, work, cycles, 1000);
                cycles
            };
        }
        (sampler.timed, (sum as f64 / truth as f64 - 1.0).abs())
    }

    #[test]
    fn equal_launches_are_seldom_timed_and_a_cold_first_one_does_not_count_again() {
        let (timed, error) = sample((0..500).map(|turn| [8, 9000, if turn == 0 { 9000 } else { 5000 }]));
        assert!(timed < 15 && error == 0.0, "{timed} {error}");
    }

    #[test]
    fn shrinking_launches_follow_their_line() {
        let (timed, error) = sample((1..500).rev().map(|blocks| [blocks, 100 * blocks, 3000 + 20 * blocks]));
        assert!(timed < 50 && error < 0.01, "{timed} {error}");
    }

    #[test]
    fn a_launch_far_beyond_the_samples_gets_no_estimate() {
        let mut sampler = Sampler::default();
        (0..3).for_each(|_| sampler.learn(1, 100, 2000, 1000));
        assert!(sampler.skips(1));
        assert_eq!([100, 10_000].map(|work| sampler.estimate(1, work, 1000)), [Some(2000), None]);
        assert!(!sampler.skips(1));
    }

    #[test]
    fn launches_that_work_does_not_explain_mostly_stay_timed() {
        let (timed, error) = sample((0..100).map(|turn| [8, 9000, 4000 + turn * turn % 7 * 1000]));
        assert!(timed > 50 && error < 0.03, "{timed} {error}");
    }
}
