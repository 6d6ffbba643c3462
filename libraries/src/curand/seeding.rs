//! The states from which a generator's subsequences start. The host works them out.

use crate::kernels::random::{Algorithm, WEYL_INCREMENT, xorshift};

const REGISTER_WORDS: usize = 5;
const REGISTER_BITS: usize = 32 * REGISTER_WORDS;
/// XORWOW's subsequences are two to this power steps apart.
const SUBSEQUENCE_POWER: u32 = 67;

/// XORWOW's shift register, with its oldest word first.
type Register = [u32; REGISTER_WORDS];

/// Some steps of the shift register. They are linear over GF(2), so what they make of each bit describes them.
struct Jump(Vec<Register>);

impl Jump {
    fn one_step() -> Self {
        let image = |bit: usize| {
            let mut register = Register::default();
            register[bit / 32] = 1 << (bit % 32);
            let [oldest, b, c, d, newest] = register;
            [b, c, d, newest, xorshift(oldest, newest)]
        };
        Self((0..REGISTER_BITS).map(image).collect())
    }

    fn apply(&self, register: Register) -> Register {
        let is_set = |bit: &usize| register[bit / 32] >> (bit % 32) & 1 == 1;
        let images = (0..REGISTER_BITS).filter(is_set).map(|bit| self.0[bit]);
        images.fold(Register::default(), |sum, image| {
            std::array::from_fn(|word| sum[word] ^ image[word])
        })
    }

    fn doubled(&self) -> Self {
        Self(self.0.iter().map(|&image| self.apply(image)).collect())
    }
}

/// The words of every subsequence's state, after the generator has had so many turns of one step.
pub fn states(algorithm: Algorithm, seed: u64, turns: u64) -> Vec<u32> {
    let subsequences = u64::from(algorithm.subsequences());
    let rounds = turns / subsequences;
    let is_ahead = (0..subsequences).map(|subsequence| subsequence < turns % subsequences);
    match algorithm {
        Algorithm::Xorwow => xorwow_states(seed, rounds, is_ahead),
        Algorithm::Philox => philox_states(rounds, is_ahead),
    }
}

/// A number's low word and its high one.
pub fn words(number: u64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}

/// Each subsequence has taken `rounds` steps, and one more if it is ahead.
fn philox_states(rounds: u64, is_ahead: impl Iterator<Item = bool>) -> Vec<u32> {
    let counter = |(subsequence, is_ahead)| [rounds + u64::from(is_ahead), subsequence];
    (0..)
        .zip(is_ahead)
        .flat_map(counter)
        .flat_map(words)
        .collect()
}

fn xorwow_states(seed: u64, rounds: u64, is_ahead: impl Iterator<Item = bool>) -> Vec<u32> {
    let (mut register, counter) = xorwow_origin(seed);
    let mut jump = Jump::one_step();
    for power in 0..SUBSEQUENCE_POWER {
        if u128::from(rounds) >> power & 1 == 1 {
            register = jump.apply(register);
        }
        jump = jump.doubled();
    }

    let step = Jump::one_step();
    let mut states = Vec::new();
    for is_ahead in is_ahead {
        let steps = rounds + u64::from(is_ahead);
        states.extend(if is_ahead {
            step.apply(register)
        } else {
            register
        });
        // The counter wraps, so a jump to the next subsequence leaves it as it was.
        states.push(counter.wrapping_add(WEYL_INCREMENT.wrapping_mul(steps as u32)));
        register = jump.apply(register);
    }
    states
}

/// Marsaglia's first register and counter, scrambled by a seed with the constants that give cuRAND's sequences.
fn xorwow_origin(seed: u64) -> (Register, u32) {
    let [low, high] = words(seed);
    let low = (low ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
    let high = (high ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
    let register = [
        low.wrapping_add(123_456_789),
        low ^ 362_436_069,
        high.wrapping_add(521_288_629),
        high ^ 88_675_123,
        low.wrapping_add(5_783_321),
    ];
    (register, low.wrapping_add(high).wrapping_add(6_615_241))
}
