//! Pseudorandom numbers. A generator interleaves many subsequences, which take turns to give a few outputs each.
//!
//! A thread has one subsequence, whose state stays in the GPU's memory between launches.

use std::ops::{BitXor, Shl, Shr};

use derive_where::derive_where;

use crate::driver::Address;
use crate::ptx::{Access, Kernel, Kind, Ptx, Type, Value, WARP};

pub const THREADS: u32 = 2 * WARP;

/// What XORWOW adds to its counter for each word.
pub const WEYL_INCREMENT: u32 = 362_437;

const PHILOX_ROUNDS: u32 = 10;
const PHILOX_MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const PHILOX_KEY_INCREMENTS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Algorithm {
    /// Marsaglia, 2003. Its state is a shift register of five words, and a counter.
    Xorwow,
    /// Philox4x32-10, of Salmon and others, 2011. Its state is a counter of four words.
    Philox,
}

impl Algorithm {
    pub fn subsequences(self) -> u32 {
        match self {
            Self::Xorwow => 4096,
            Self::Philox => 65_536,
        }
    }

    pub fn state_words(self) -> u32 {
        match self {
            Self::Xorwow => 6,
            Self::Philox => 4,
        }
    }

    /// How many words one step gives. A turn moves the generator's position by as many, in any distribution.
    pub fn step_words(self) -> u32 {
        match self {
            Self::Xorwow => 1,
            Self::Philox => 4,
        }
    }

    /// How many outputs one turn gives.
    pub fn turn_outputs(self, distribution: Distribution) -> u32 {
        match distribution {
            // The Box-Muller transform makes pairs.
            Distribution::Normal | Distribution::LogNormal => self.step_words().max(2),
            Distribution::Bits | Distribution::Uniform => self.step_words(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Distribution {
    Bits,
    /// Above 0, and up to 1.
    Uniform,
    Normal,
    LogNormal,
}

/// The grid has the first round of turns in x.
#[derive_where(Hash)]
pub struct Random {
    pub algorithm: Algorithm,
    pub distribution: Distribution,
    /// That of the outputs.
    pub ty: Type,
    /// Each subsequence's state, one after another.
    #[derive_where(skip)]
    pub states: Address,
    /// Philox's key.
    #[derive_where(skip)]
    pub key: [u32; 2],
    /// The subsequence whose turn is first, and how many of that turn's outputs an earlier launch has given.
    #[derive_where(skip)]
    pub first_subsequence: u32,
    #[derive_where(skip)]
    pub skipped: u32,
    #[derive_where(skip)]
    pub outputs: Address,
    #[derive_where(skip)]
    pub count: u32,
    #[derive_where(skip)]
    pub mean: f64,
    #[derive_where(skip)]
    pub deviation: f64,
}

impl Random {
    /// Advances a state by one step, and gives that step's words.
    fn step<'k>(&self, state: &mut [Value<'k>]) -> Vec<Value<'k>> {
        let ptx = state[0].ptx;
        match self.algorithm {
            Algorithm::Xorwow => vec![xorwow(state)],
            Algorithm::Philox => philox(state, self.key.each_ref().map(|word| ptx.argument(word))),
        }
    }

    /// Advances a state by one turn, and gives that turn's outputs.
    fn turn<'k>(&self, state: &mut [Value<'k>]) -> Vec<Value<'k>> {
        let words_per_output = self.ty.bytes() as usize / size_of::<u32>();
        let outputs = self.algorithm.turn_outputs(self.distribution) as usize;
        let mut words = Vec::new();
        while words.len() < outputs * words_per_output {
            words.extend(self.step(state));
        }
        if self.distribution == Distribution::Bits {
            return words;
        }
        let uniforms = Vec::from_iter(words.chunks(words_per_output).map(uniform));
        if self.distribution == Distribution::Uniform {
            return uniforms;
        }
        let ptx = state[0].ptx;
        let mean = ptx.argument(&self.mean).to(self.ty.kind());
        let deviation = ptx.argument(&self.deviation).to(self.ty.kind());
        let normals = uniforms
            .chunks(2)
            .flat_map(box_muller)
            .map(|standard| standard * deviation + mean);
        match self.distribution {
            Distribution::LogNormal => normals.map(Value::exp).collect(),
            _ => normals.collect(),
        }
    }
}

impl Kernel for Random {
    fn name(&self) -> String {
        format!("{}_{}_{}", self.algorithm, self.distribution, self.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, THREADS / WARP]
    }

    fn write(&self, ptx: &Ptx) {
        let subsequences = self.algorithm.subsequences();
        let state_words = self.algorithm.state_words();
        let width = self.algorithm.turn_outputs(self.distribution);
        let first_turn = ptx.special("ctaid.x") * THREADS + ptx.thread();
        let subsequence = (first_turn + ptx.argument(&self.first_subsequence)) % subsequences;
        let state_offset = subsequence * (state_words * Type::S32.bytes());
        let stored = Access::new(Type::S32, ptx.argument(&self.states) + state_offset.wide());
        let state = Vec::from_iter((0..state_words).map(|word| stored.plus(word).load().real));

        let skipped = ptx.argument(&self.skipped);
        let count = ptx.argument(&self.count);
        let end = skipped + count;
        ptx.repeat(first_turn * width, end, subsequences * width, |start| {
            let mut advanced = state.clone();
            for (place, output) in (0_u32..).zip(self.turn(&mut advanced)) {
                let index = start + place - skipped;
                let address = ptx.argument(&self.outputs) + index.wide() * self.ty.bytes();
                Access::new(self.ty, address)
                    .only_if(index.compare("lt.u32", count))
                    .store_bits(&[output]);
            }
            // A turn with outputs left over is taken again by the next launch.
            ptx.when((start + width).compare("le.u32", end), || {
                for (word, new) in state.iter().zip(advanced) {
                    word.set(new);
                }
            });
        });
        for (word, &value) in (0..).zip(&state) {
            stored.plus(word).store_bits(&[value]);
        }
    }
}

/// The word that enters XORWOW's shift register, given the oldest and the newest in it. The host uses it to jump ahead.
pub fn xorshift<Word>(oldest: Word, newest: Word) -> Word
where
    Word: Copy + BitXor<Output = Word> + Shl<u32, Output = Word> + Shr<u32, Output = Word>,
{
    let mixed = oldest ^ (oldest >> 2);
    newest ^ (newest << 4) ^ mixed ^ (mixed << 1)
}

fn xorwow<'k>(state: &mut [Value<'k>]) -> Value<'k> {
    let (counter, register) = state.split_last_mut().expect("it has a counter");
    let entering = xorshift(register[0], register[4]);
    register.rotate_left(1);
    register[4] = entering;
    *counter = *counter + WEYL_INCREMENT;
    entering + *counter
}

fn philox<'k>(counter: &mut [Value<'k>], mut key: [Value<'k>; 2]) -> Vec<Value<'k>> {
    let mut words = counter.to_vec();
    for _ in 0..PHILOX_ROUNDS {
        let [first, second] = PHILOX_MULTIPLIERS;
        words = vec![
            words[2].binary("mul.hi.u32", second) ^ words[1] ^ key[0],
            words[2] * second,
            words[0].binary("mul.hi.u32", first) ^ words[3] ^ key[1],
            words[0] * first,
        ];
        key = [0, 1].map(|word| key[word] + PHILOX_KEY_INCREMENTS[word]);
    }
    // The counter's upper half is the subsequence, and does not change.
    counter[0] = counter[0] + 1;
    counter[1] = (counter[1] + 1).or_unless(counter[0].equals(0), counter[1]);
    words
}

/// A float from one word, or a double from 53 bits of two. It is the middle of the interval that those bits number.
fn uniform<'k>(words: &[Value<'k>]) -> Value<'k> {
    let ptx = words[0].ptx;
    let widen = |word: Value<'k>| ptx.compute(Kind::S64, "cvt.u64.u32", word);
    let (integer, bits) = match *words {
        [low, high] => ((widen(low) ^ (widen(high) << 21)).to(Kind::F64), 53),
        _ => (ptx.compute(Kind::F32, "cvt.rn.f32.u32", words[0]), 32),
    };
    (integer + 0.5) * 0.5_f64.powi(bits)
}

/// Two standard normal numbers from two uniform ones.
fn box_muller<'k>(uniforms: &[Value<'k>]) -> [Value<'k>; 2] {
    let radius = (uniforms[0].ln() * -2).apply("sqrt.rn");
    uniforms[1].sin_cos_of_turns().map(|part| part * radius)
}
