//! What depends on the host's vector instructions: masks, permutations, strided loads, gathers and scatters.

use std::ops::Range;

use inkwell::IntPredicate::{EQ, NE};
use inkwell::values::InstructionOpcode::{And, BitCast};
use warpstep_ir::Sign;
use warpstep_ir::step::HostLoad;

use crate::builder::{Build, Memory, Value, bits_of, lanes_of};

/// Values that lie at most so many apart are read in whole vectors, from which they are then picked.
const WIDEST_STRIDE: i32 = 8;

impl<'c> Build<'_, 'c> {
    /// Whether the host has AVX-512, with its registers of masks.
    pub fn has_masks(&self) -> bool {
        self.width == 16
    }

    /// Some neighbouring lanes of a vector.
    pub fn slice(&self, vector: Value<'c>, first: u32, count: u32) -> Value<'c> {
        self.shuffle([vector; 2], first..first + count)
    }

    /// The bits of a mask as a predicate over lanes.
    pub fn predicate(&self, mask: Value<'c>) -> Value<'c> {
        let lanes = bits_of(mask);
        if self.has_masks() {
            return self.cast(BitCast, mask, self.integer(1, Some(lanes)));
        }
        let bits = self.constants(32, (0..lanes).map(|lane| 1 << lane));
        self.compare(
            EQ,
            self.binary(And, bits, self.resize(mask, 32, false)),
            bits,
        )
    }

    /// The number of the first lane of a mask that has some.
    pub fn first_lane(&self, mask: Value<'c>) -> Value<'c> {
        self.apply("cttz", &[self.resize(mask, 32, false), self.constant(1, 1)])
    }

    /// For each index, the one of 32 words that its low five bits name.
    pub fn permute(&self, words: Value<'c>, indices: Value<'c>) -> Value<'c> {
        let slices = |vector| -> Vec<_> {
            let starts = (0..lanes_of(vector).unwrap_or(0)).step_by(self.width as usize);
            starts
                .map(|first| self.slice(vector, first, self.width))
                .collect()
        };
        let parts = slices(words);
        let look_up = |indices| {
            if self.has_masks() {
                return self.intrinsic(
                    "x86.avx512.vpermi2var.d.512",
                    &[],
                    &[parts[0], indices, parts[1]],
                );
            }
            let in_part =
                |part: usize| self.intrinsic("x86.avx2.permd", &[], &[parts[part], indices]);
            let by_bit = |bit, clear, set| {
                self.select(self.test(NE, self.imm(And, indices, bit), 0), set, clear)
            };
            let lower = by_bit(8, in_part(0), in_part(1));
            let upper = by_bit(8, in_part(2), in_part(3));
            by_bit(16, lower, upper)
        };
        let results: Vec<_> = slices(indices).into_iter().map(look_up).collect();
        self.concatenate(&results)
    }

    /// One of 32 words, in each lane of one of the host's vectors.
    pub fn broadcast(&self, words: Value<'c>, lane: Value<'c>) -> Value<'c> {
        self.permute(words, self.spread(lane, Some(self.width)))
    }

    /// The value of a lane whose number is not a constant. LLVM would take it through the stack.
    pub fn pick(&self, vector: Value<'c>, lane: Value<'c>) -> Value<'c> {
        let words = match (bits_of(vector), lanes_of(vector)) {
            (32, Some(32)) if self.has_masks() => vector,
            (32, Some(16)) if self.has_masks() => self.concatenate(&[vector; 2]),
            _ => return self.lane(vector, lane),
        };
        self.lane(self.broadcast(words, lane), self.constant(32, 0))
    }

    fn read(
        &self,
        load: HostLoad,
        pointer: Value<'c>,
        distance: i32,
        count: Option<u32>,
    ) -> Value<'c> {
        let address = self.at(pointer, i64::from(load.offset) + i64::from(distance));
        self.load(self.integer(8 * load.width, count), address, Memory::Device)
    }

    /// Reads one lane's value, and extends it to so many bits.
    pub fn load_lane(&self, load: HostLoad, bits: u32, pointer: Value<'c>, lane: u32) -> Value<'c> {
        let value = self.read(load, pointer, load.step * lane as i32, None);
        self.resize(value, bits, load.sign == Sign::Signed)
    }

    /// Keeps LLVM from merging a vector's load with a blend that follows. On AMD's cores, masked loads that miss the
    /// cache take twice as long as plain ones.
    pub fn keep_unmasked(&self, loaded: Value<'c>) -> Value<'c> {
        if !self.has_masks() {
            return loaded;
        }
        let floats = self.cast(
            BitCast,
            loaded,
            self.float(bits_of(loaded), lanes_of(loaded)),
        );
        let fenced = self.apply("arithmetic.fence", &[floats]);
        self.cast(BitCast, fenced, loaded.get_type())
    }

    /// Like [`Self::load_lane`], for some lanes of a row.
    fn load_lanes(
        &self,
        load: HostLoad,
        bits: u32,
        pointer: Value<'c>,
        lanes: Range<u32>,
    ) -> Value<'c> {
        let count = lanes.len() as u32;
        let width = load.width as i32;
        let distance = |lane: u32| load.step * lane as i32;
        let stride = load.step / width;
        let values = match stride {
            _ if load.step == 0 => {
                return self.spread(self.load_lane(load, bits, pointer, 0), Some(count));
            }
            1 if load.step == width => self.read(load, pointer, distance(lanes.start), Some(count)),
            -1 if load.step == -width => {
                let reversed = self.read(load, pointer, distance(lanes.end - 1), Some(count));
                self.shuffle([reversed; 2], (0..count).rev())
            }
            2..=WIDEST_STRIDE if load.step % width == 0 && count > self.width => {
                let groups = lanes.step_by(self.width as usize);
                let groups: Vec<_> = groups
                    .map(|first| self.load_lanes(load, bits, pointer, first..first + self.width))
                    .collect();
                return self.concatenate(&groups);
            }
            2..=WIDEST_STRIDE
                if load.step % width == 0
                    && count >= stride as u32
                    && (self.has_masks() || stride <= 4) =>
            {
                self.load_strided(load, pointer, lanes)
            }
            _ => {
                let scalars = lanes.map(|lane| self.read(load, pointer, distance(lane), None));
                self.vector(&scalars.collect::<Vec<_>>())
            }
        };
        self.resize(values, bits, load.sign == Sign::Signed)
    }

    /// Like [`Self::load_lanes`], where each lane may read all of `readable`, counted from its address.
    ///
    /// If each lane's structure can be read whole, the vectors that hold them are split into even and odd values again and
    /// again. The structure's other fields then share most of that work.
    pub fn load_field(
        &self,
        load: HostLoad,
        readable: &Range<i32>,
        bits: u32,
        pointer: Value<'c>,
        lanes: Range<u32>,
    ) -> Value<'c> {
        let width = load.width as i32;
        let fields = load.step / width;
        let position = (load.offset - readable.start) % load.step.max(1);
        let start = load.offset - position;
        let is_whole = matches!(fields, 2 | 4 | 8 | 16)
            && load.step % width == 0
            && position % width == 0
            && start + load.step <= readable.end;
        if !is_whole {
            return self.load_lanes(load, bits, pointer, lanes);
        }
        let count = self.width.min(lanes.len() as u32);
        let mut groups = Vec::new();
        for first in lanes.step_by(count as usize) {
            let distance =
                |part: i32| load.step * first as i32 - position + part * count as i32 * width;
            let mut parts: Vec<_> = (0..fields)
                .map(|part| self.read(load, pointer, distance(part), Some(count)))
                .collect();
            let mut field = (position / width) as u32;
            while parts.len() > 1 {
                let alternate = |pair: &[Value<'c>]| {
                    self.shuffle(
                        [pair[0], pair[1]],
                        (0..count).map(|lane| 2 * lane + field % 2),
                    )
                };
                parts = parts.chunks(2).map(alternate).collect();
                field /= 2;
            }
            groups.push(parts[0]);
        }
        self.resize(self.concatenate(&groups), bits, load.sign == Sign::Signed)
    }

    /// Reads the vectors that hold some lanes' values, and merges each into the result. The last one is moved back, so
    /// that it ends with the last value.
    fn load_strided(&self, load: HostLoad, pointer: Value<'c>, lanes: Range<u32>) -> Value<'c> {
        let count = lanes.len() as u32;
        let stride = load.step as u32 / load.width;
        let length = (count - 1) * stride + 1;
        let mut merged = None;
        for start in (0..length)
            .step_by(count as usize)
            .map(|start| start.min(length - count))
        {
            let distance = (lanes.start * stride + start) * load.width;
            let part = self.read(load, pointer, distance as i32, Some(count));
            let source = |lane: u32| match (lane * stride).checked_sub(start) {
                Some(position) if position < count => count + position,
                _ => lane,
            };
            merged = Some(self.shuffle([merged.unwrap_or(part), part], (0..count).map(source)));
        }
        merged.expect("there are lanes")
    }

    /// Reads so many bits from each pointer of the lanes of a predicate, and gives 0 for the others.
    pub fn gather(&self, bits: u32, pointers: Value<'c>, lanes: Value<'c>) -> Value<'c> {
        let ty = self.integer(bits, lanes_of(pointers));
        let args = [pointers, self.constant(32, 1), lanes, ty.const_zero()];
        self.device_intrinsic("masked.gather", &[ty, pointers.get_type()], &args)
    }

    /// Writes the lanes of a predicate, in order.
    pub fn scatter(&self, values: Value<'c>, pointers: Value<'c>, lanes: Value<'c>) {
        let args = [values, pointers, self.constant(32, 1), lanes];
        self.device_intrinsic(
            "masked.scatter",
            &[values.get_type(), pointers.get_type()],
            &args,
        );
    }

    /// Writes the lanes of a predicate side by side.
    pub fn store_masked(&self, pointer: Value<'c>, values: Value<'c>, lanes: Value<'c>) {
        let args = [values, pointer, self.constant(32, 1), lanes];
        self.device_intrinsic(
            "masked.store",
            &[values.get_type(), self.pointer_type()],
            &args,
        );
    }

    /// Asks for the cache line at any address. The first level is left alone, since rows often fall into few of its sets.
    pub fn prefetch(&self, pointer: Value<'c>) {
        let [for_reading, into_level_2, as_data] = [0, 2, 1].map(|flag| self.constant(32, flag));
        self.device_intrinsic(
            "prefetch",
            &[self.pointer_type()],
            &[pointer, for_reading, into_level_2, as_data],
        );
    }
}
