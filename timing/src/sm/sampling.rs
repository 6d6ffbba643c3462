//! Samples how much data toggles: the share of its bits in which a value differs from the one before it on the same wires.
//!
//! Only a few of an SM's steps are looked at. A pipe's previous operand is mostly another warp's, or another
//! instruction's. So each value is compared with one of its kind from the SM's previous sampled step, and not with its own
//! loop's last turn.

use enum_map::EnumMap;
use warpstep_machine_code::{Class, Data};

use super::{Context, Sm};
use crate::cache::LINE_BYTES;
use crate::counters::Toggles;
use crate::index::WarpSlot;
use crate::launch::Grid;
use crate::program::Op;
use crate::trace::{LineAccess, Route};
use crate::{Command, DataSample, Direction, LaunchId, SmId, Space, WARP_SIZE};

/// One in so many steps is sampled. The number is prime, so that it does not fall in with a loop or a number of warps.
const PERIOD: u32 = 31;

type Words = [u32; WARP_SIZE as usize];

/// What an SM keeps for one launch.
#[derive(Default)]
pub(super) struct Sampler {
    steps: u32,
    /// What values are compared with.
    references: Option<Box<EnumMap<Data, Option<Words>>>>,
}

/// A line of global memory that is to be sampled, and how many it stands for.
pub(super) struct ChosenLine {
    launch: LaunchId,
    address: u64,
    weight: u32,
}

impl Sampler {
    /// Counts a step, and tells whether it is to be sampled. SMs take turns, so that even a short launch has samples.
    #[inline]
    pub fn wants_step(&mut self, sm: SmId) -> bool {
        let is_due = self.steps % PERIOD == sm.index() as u32 % PERIOD;
        self.steps = self.steps.wrapping_add(1);
        is_due
    }

    fn reference_for(&mut self, sample: &DataSample) -> &mut Words {
        self.references.get_or_insert_default()[sample.data].get_or_insert_with(|| {
            // The first sample has only its own lanes to be compared with.
            let first_lane = sample.lanes.trailing_zeros() % WARP_SIZE;
            [sample.words[first_lane as usize]; _]
        })
    }

    /// The bits of each lane in which a sample differs from its reference. The wires of an idle lane keep their levels.
    fn changes(&mut self, sample: &DataSample) -> Words {
        let mut reference = *self.reference_for(sample);
        if matches!(sample.data, Data::MatrixA | Data::MatrixB) {
            // The elements of one operand follow each other through a tensor core, even if that operand never changes.
            reference = sample.words;
            reference.rotate_left(1);
        }
        let counted_bits = u32::MAX >> (u32::BITS - u32::from(sample.bits));
        std::array::from_fn(|lane| match sample.lanes >> lane & 1 {
            1 => (reference[lane] ^ sample.words[lane]) & counted_bits,
            _ => 0,
        })
    }

    /// Counts the toggles of some samples. One of each kind then becomes the reference, and a different one each time.
    fn count(&mut self, samples: &[DataSample], toggles: &mut EnumMap<Data, Toggles>) {
        for sample in samples {
            let flipped: u32 = self.changes(sample).map(u32::count_ones).iter().sum();
            let bits = sample.lanes.count_ones() * u32::from(sample.bits);
            toggles[sample.data].bits += u64::from(bits) * u64::from(sample.weight);
            toggles[sample.data].flipped += u64::from(flipped) * u64::from(sample.weight);
        }
        let (earlier, later) =
            samples.split_at((self.steps / PERIOD) as usize % samples.len().max(1));
        let mut is_renewed = EnumMap::<Data, bool>::default();
        for sample in later.iter().chain(earlier) {
            if !std::mem::replace(&mut is_renewed[sample.data], true) {
                let changes = self.changes(sample);
                for (word, change) in self.reference_for(sample).iter_mut().zip(changes) {
                    *word ^= change;
                }
            }
        }
    }
}

impl Sm {
    /// Takes the samples that have come with a warp's step.
    #[cold]
    pub(super) fn take_samples(&mut self, slot: WarpSlot) {
        let warp = &mut self.warps[slot.index()];
        let (sampler, counters) = self.accounts.sampler(warp.launch);
        sampler.count(&warp.trace.samples, &mut counters.toggles);
        // Few steps have any, so the memory is not kept for each warp.
        warp.trace.samples = Vec::new();
    }

    /// Chooses a line of global memory that a micro-operation of a sampled step loads or copies.
    #[cold]
    pub(super) fn choose_line(&mut self, slot: WarpSlot, op: &Op, context: &mut Context) {
        let warp = &self.warps[slot.index()];
        let trace = &warp.trace;
        let lines: Option<&[LineAccess]> =
            match op.class {
                Class::Load | Class::StrongLoad | Class::Texture | Class::AsyncCopy => {
                    let mut accesses = trace.accesses(warp.step(), op.instruction).iter();
                    let global = accesses.find(|access| access.route == Route::Own(Space::Global));
                    global.map(|access| trace.lines(access))
                }
                Class::BulkCopy => trace.commands(warp.step(), op.instruction).find_map(
                    |(command, lines)| {
                        matches!(command, Command::Copy(copy) if copy.direction == Direction::Load)
                            .then_some(lines)
                    },
                ),
                _ => None,
            };
        let Some(lines) = lines.filter(|lines| !lines.is_empty()) else {
            return;
        };
        context.sampling_sms.push(self.id);
        self.chosen_lines.push(ChosenLine {
            launch: warp.launch,
            address: lines[lines.len() / 2].line * LINE_BYTES,
            weight: lines.len() as u32,
        });
    }

    /// Samples the chosen lines. That waits for the end of the epoch, since atomics change memory in each of its windows.
    pub fn sample_chosen_lines(&mut self, grids: &[Grid]) {
        for line in self.chosen_lines.drain(..) {
            let mut bytes = [0; LINE_BYTES as usize];
            let contents = grids[line.launch.index()].contents.as_ref();
            if !contents.is_some_and(|contents| contents.read_line(line.address, &mut bytes)) {
                continue;
            }
            let sample = DataSample {
                data: Data::Global,
                bits: 32,
                weight: line.weight,
                lanes: u32::MAX,
                words: std::array::from_fn(|word| u32::from_le_bytes(bytes.as_chunks().0[word])),
            };
            let (sampler, counters) = self.accounts.sampler(line.launch);
            sampler.count(&[sample], &mut counters.toggles);
        }
    }
}
