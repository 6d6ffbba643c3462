//! Matrix products on the fragments that a warp holds.
//!
//! Nearly all shapes are built from the same tiles of eight rows, in which lane `4 g + t` holds part of row `g`:
//!
//! - A register of A holds the `t`th quarter of 128 bits of the row. The tiles go down the matrix, and then across.
//! - B is held like A's transpose, but its tiles go along k first.
//! - Two elements of C hold columns `2 t` and `2 t + 1` of an 8x8 tile. The tiles go down, and then across.

use crate::real::{half_to_single, single_to_half};
use crate::whole::{Warp, Words};
use crate::{Format, Sign, WARP_SIZE, with_host_vectors};

/// The one NaN that tensor cores give.
pub(crate) const HARDWARE_NAN: f32 = f32::from_bits(0x7fff_ffff);

/// The type of A's or B's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    /// `f16`
    Half,
    /// `bf16`
    Brain,
    /// A single whose low 13 bits are ignored.
    Tensor,
    /// An 8-bit float.
    Eight(Format),
    /// `f64`
    Double,
    /// An integer with this many bits.
    Integer(u32, Sign),
}

impl Element {
    /// The width of one element.
    #[inline(always)]
    pub fn bits(self) -> u32 {
        match self {
            Element::Half | Element::Brain => 16,
            Element::Tensor => 32,
            Element::Eight(_) => 8,
            Element::Double => 64,
            Element::Integer(bits, _) => bits,
        }
    }

    /// How many elements a 32-bit word has. A double counts as one.
    #[inline(always)]
    pub(crate) fn per_word(self) -> usize {
        (32 >> self.bits().ilog2()).max(1)
    }
}

/// The type of C's or D's elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sum {
    /// `f16`
    Half,
    /// `f32`
    Single,
    /// `f64`
    Double,
    /// `s32`
    Integer,
}

impl Sum {
    /// The words that a lane has of one tile.
    #[inline(always)]
    pub fn words(self) -> usize {
        match self {
            Sum::Half => 1,
            Sum::Single | Sum::Integer => 2,
            Sum::Double => 4,
        }
    }
}

/// `D = A * B + C`
#[derive(Clone, Copy, Debug)]
pub struct Product {
    /// How many tiles there are along m, n and k.
    pub tiles: [usize; 3],
    /// The type of A.
    pub a: Element,
    /// The type of B.
    pub b: Element,
    /// The type of C.
    pub c: Sum,
    /// The type of D.
    pub d: Sum,
    /// Whether an integer result saturates.
    pub saturates: bool,
    /// Whether single bits are combined by exclusive or, and not multiplied.
    pub differs: bool,
}

/// One element from each lane.
pub(crate) type Plane<T> = [T; WARP_SIZE];

/// Room for the operands' elements, kept from one product to the next.
#[derive(Default)]
pub struct Planes {
    singles: [Vec<Plane<f32>>; 3],
    doubles: [Vec<Plane<f64>>; 3],
    integers: [Vec<Plane<i32>>; 3],
}

/// Puts each element of each register into a plane, lowest first.
#[inline(always)]
fn unpack<T>(planes: &mut [Plane<T>], registers: &[Words], bits: u32, decode: impl Fn(u32) -> T) {
    for (planes, register) in planes.chunks_exact_mut((32 / bits) as usize).zip(registers) {
        for (plane, start) in planes.iter_mut().zip((0..32).step_by(bits as usize)) {
            for lane in 0..WARP_SIZE {
                plane[lane] = decode(register[lane] >> start);
            }
        }
    }
}

/// Gives `planes` the length for the elements of some registers.
#[inline(always)]
fn make_room<T: Copy + Default>(planes: &mut Vec<Plane<T>>, registers: &[Words], element: Element) {
    planes.resize(
        registers.len() * element.per_word(),
        [T::default(); WARP_SIZE],
    );
}

fn unpack_halves(planes: &mut Vec<Plane<f32>>, registers: &[Words]) {
    make_room(planes, registers, Element::Half);
    unpack(planes, registers, 16, |bits| {
        f32::from_bits(half_to_single(bits))
    });
}

#[inline(always)]
fn unpack_integers(planes: &mut Vec<Plane<i32>>, registers: &[Words], element: Element) {
    make_room(planes, registers, element);
    let bits = element.bits();
    let unused = 32 - bits;
    match element {
        Element::Integer(_, Sign::Signed) => unpack(planes, registers, bits, |word| {
            (word << unused) as i32 >> unused
        }),
        _ => unpack(planes, registers, bits, |word| {
            (word << unused >> unused) as i32
        }),
    }
}

fn unpack_doubles(planes: &mut Vec<Plane<f64>>, registers: &[Words]) {
    planes.clear();
    let join = |[low, high]: &[Words; 2]| {
        std::array::from_fn(|lane| {
            f64::from_bits(u64::from(high[lane]) << 32 | u64::from(low[lane]))
        })
    };
    planes.extend(registers.as_chunks().0.iter().map(join));
}

/// Reorders a plane of B so that element `8 K + 4 j + t` is what lane `K` of the quad for column `2 t + j` holds.
#[inline(always)]
fn sort_columns<T: Copy>(plane: &mut Plane<T>) {
    let old = *plane;
    for k in 0..4 {
        for column in 0..8 {
            plane[8 * k + column % 2 * 4 + column / 2] = old[4 * column + k];
        }
    }
}

/// Adds to a tile the four terms of a plane of A and a sorted plane of B.
#[inline(always)]
fn add_terms<T: Copy>(
    totals: &mut [Plane<T>; 2],
    a: &Plane<T>,
    b: &Plane<T>,
    step: impl Fn(T, T, T) -> T,
) {
    for k in 0..4 {
        for (j, totals) in totals.iter_mut().enumerate() {
            for (lane, total) in totals.iter_mut().enumerate() {
                *total = step(a[lane & !3 | k], b[8 * k + 4 * j + lane % 4], *total);
            }
        }
    }
}

impl Product {
    /// The words that a lane has of A and of B.
    #[inline(always)]
    pub fn words(&self) -> [usize; 2] {
        let ([m, n, k], each) = (self.tiles, self.a.bits().div_ceil(32) as usize);
        [m * k * each, n * k * each]
    }

    /// The words that a lane has of C or D.
    #[inline(always)]
    pub fn sum_words(&self, sum: Sum) -> usize {
        self.tiles[0] * self.tiles[1] * sum.words()
    }

    /// The terms that it adds to each sum.
    #[inline(always)]
    pub(crate) fn terms(&self) -> usize {
        self.tiles[2] * self.terms_of_tile()
    }

    /// The terms that one tile along k adds.
    #[inline(always)]
    pub(crate) fn terms_of_tile(&self) -> usize {
        4 * self.a.per_word()
    }

    /// Whether singles hold its elements, as [`crate::mma`] needs. [`Self::run`] takes the other products.
    pub fn is_of_singles(&self) -> bool {
        matches!(self.a.bits(), 8..=32)
    }

    /// Calls `work` with this product. Each of the usual types gets a copy of `work` in which it is a constant.
    #[inline(always)]
    pub(crate) fn specialise<R>(self, work: impl FnOnce(Product) -> R) -> R {
        use {Element::*, Sum::Single};
        let of = |a, b, sum| Product {
            a,
            b,
            c: sum,
            d: sum,
            ..self
        };
        match (self.a, self.b, self.c, self.d) {
            (Half, Half, Single, Single) => work(of(Half, Half, Single)),
            (Half, Half, Sum::Half, Sum::Half) => work(of(Half, Half, Sum::Half)),
            (Brain, Brain, Single, Single) => work(of(Brain, Brain, Single)),
            (Tensor, Tensor, Single, Single) => work(of(Tensor, Tensor, Single)),
            (Eight(a), Eight(b), Single, Single) => work(of(Eight(a), Eight(b), Single)),
            (Integer(8, a), Integer(8, b), ..) => {
                work(of(Integer(8, a), Integer(8, b), Sum::Integer))
            }
            _ => work(self),
        }
    }

    /// An element of an integer D, from those of `A * B` and C.
    #[inline(always)]
    pub(crate) fn add_integer(&self, product: i32, c: u32) -> u32 {
        if self.saturates {
            product.saturating_add(c as i32) as u32
        } else {
            product.wrapping_add(c as i32) as u32
        }
    }

    /// Adds the product to the sums, in the order of k within each register.
    #[inline(always)]
    fn accumulate<T: Copy>(
        &self,
        [a, b, sums]: &mut [Vec<Plane<T>>; 3],
        step: impl Fn(T, T, T) -> T,
    ) {
        let ([m, _, k], per_register) = (self.tiles, self.a.per_word());
        for plane in b.iter_mut() {
            sort_columns(plane);
        }
        for (b, sums) in b
            .chunks_exact(k * per_register)
            .zip(sums.chunks_exact_mut(2 * m))
        {
            for (tile, sums) in sums.as_chunks_mut::<2>().0.iter_mut().enumerate() {
                let (mut totals, a) = (*sums, &a[tile * per_register..]);
                for (plane, b) in b.iter().enumerate() {
                    let (register, part) =
                        (plane & !(per_register - 1), plane & (per_register - 1));
                    add_terms(&mut totals, &a[register * m + part], b, &step);
                }
                *sums = totals;
            }
        }
    }

    /// Computes the registers of D, for a product of doubles or of integers.
    pub fn run(&self, [a, b, c]: [&[Words]; 3], d: &mut [Words], planes: &mut Planes) {
        with_host_vectors(
            #[inline(always)]
            || match self.d {
                Sum::Double => self.multiply_doubles([a, b, c], d, &mut planes.doubles),
                _ => self.multiply_integers([a, b, c], d, &mut planes.integers),
            },
        );
    }

    #[inline(always)]
    fn multiply_doubles(
        &self,
        operands: [&[Words]; 3],
        d: &mut [Words],
        planes: &mut [Vec<Plane<f64>>; 3],
    ) {
        for (planes, registers) in planes.iter_mut().zip(operands) {
            unpack_doubles(planes, registers);
        }
        self.accumulate(planes, f64::mul_add);
        for (halves, sums) in d.as_chunks_mut::<2>().0.iter_mut().zip(&planes[2]) {
            *halves = [0, 32].map(|start| sums.map(|sum| (sum.to_bits() >> start) as u32));
        }
    }

    #[inline(always)]
    fn multiply_integers(
        &self,
        [a, b, c]: [&[Words]; 3],
        d: &mut [Words],
        planes: &mut [Vec<Plane<i32>>; 3],
    ) {
        unpack_integers(&mut planes[0], a, self.a);
        unpack_integers(&mut planes[1], b, self.b);
        // The product alone cannot overflow, and only the final sum saturates.
        planes[2].clear();
        planes[2].resize(c.len(), [0; WARP_SIZE]);
        let term = |a: i32, b| {
            if self.differs {
                a ^ b
            } else {
                a.wrapping_mul(b)
            }
        };
        self.accumulate(planes, |a, b, sum: i32| sum.wrapping_add(term(a, b)));
        let addends = c.as_flattened().iter().zip(planes[2].as_flattened());
        for (d, (&c, &product)) in d.as_flattened_mut().iter_mut().zip(addends) {
            *d = self.add_integer(product, c);
        }
    }
}

fn read_singles(planes: &mut Vec<Plane<f32>>, registers: &[Words], sum: Sum) {
    if sum == Sum::Half {
        return unpack_halves(planes, registers);
    }
    planes.clear();
    planes.extend(registers.iter().map(|words| words.map(f32::from_bits)));
}

/// Puts planes of singles into registers of `f16` or `f32` sums.
fn write_singles(planes: &[Plane<f32>], registers: &mut [Words], sum: Sum) {
    if sum == Sum::Half {
        for (register, [low, high]) in registers.iter_mut().zip(planes.as_chunks().0) {
            for lane in 0..WARP_SIZE {
                register[lane] = single_to_half(low[lane]) | single_to_half(high[lane]) << 16;
            }
        }
    } else {
        for (register, plane) in registers.iter_mut().zip(planes) {
            for lane in 0..WARP_SIZE {
                register[lane] = plane[lane].to_bits();
            }
        }
    }
}

/// Volta's `m8n8k4`: four separate products, each on lanes `4 p` to `4 p + 3` and the same lanes 16 further on.
/// `along_k` tells for A and B whether a lane's elements run along k.
pub fn quad_pairs(warp: Warp, along_k: [bool; 2], c: Sum, d: Sum) {
    let ([a, b, sums], (factors, addends)) = (&mut warp.planes.singles, warp.inputs.split_at(4));
    unpack_halves(a, &factors[..2]);
    unpack_halves(b, &factors[2..]);
    read_singles(sums, addends, c);
    let cell = |sum: Sum, lane: usize, element: usize| match sum {
        Sum::Half => (lane % 4 + lane / 16 * 4, element),
        _ => (
            lane % 2 + (element & 2) + lane / 16 * 4,
            (element & 5) + (lane & 2),
        ),
    };
    let mut results = [[[0.0; 8]; 8]; 4];
    for (lane, element) in
        (0..WARP_SIZE).flat_map(|lane| (0..8).map(move |element| (lane, element)))
    {
        let ((row, column), pair) = (cell(c, lane, element), lane / 4 % 4);
        let factor = |planes: &[Plane<f32>], along_k: bool, line: usize, k: usize| {
            let first = 4 * pair + line / 4 * 16;
            if along_k {
                planes[k][first + line % 4]
            } else {
                planes[line % 4][first + k]
            }
        };
        let step = |sum: f32, k: usize| {
            factor(a, along_k[0], row, k).mul_add(factor(b, along_k[1], column, k), sum)
        };
        results[pair][row][column] = (0..4).fold(sums[element][lane], step);
    }
    for (element, plane) in sums.iter_mut().enumerate() {
        *plane = std::array::from_fn(|lane| {
            let (row, column) = cell(d, lane, element);
            results[lane / 4 % 4][row][column]
        });
    }
    write_singles(sums, warp.outputs, d);
}

/// Spreads a sparse A of 16 rows out into a dense one. It has two of each four `unit`s of 8 or 16 bits, and the last
/// input has two bits for each that say which, in the lanes of each quad that `selector` chooses.
pub fn spread_sparse(warp: Warp, unit: u32, selector: usize) {
    let Some((metadata, stored)) = warp.inputs.split_last() else {
        return;
    };
    let (per_word, lanes_used) = (32 / unit as usize, stored.len() * 8 / unit as usize);
    warp.outputs.fill([0; WARP_SIZE]);
    for (register, words) in stored.iter().enumerate() {
        for (lane, part) in
            (0..WARP_SIZE).flat_map(|lane| (0..per_word).map(move |part| (lane, part)))
        {
            let (quad, lower) = (lane & !3, register % 2);
            // Each register's row has `8 per_word` bits of metadata, which follow each other in the same order.
            let bit = (register * 4 + lane % 4) * 2 * per_word + 2 * part;
            let choice = metadata[quad + (selector * lanes_used + bit / 32) % 4] >> (bit % 32) & 3;
            let column =
                ((register / 2 * 4 + lane % 4) * per_word + part) / 2 * 4 + choice as usize;
            let value = words[lane] >> (part as u32 * unit) & ((1 << unit) - 1);
            let word = column / per_word;
            warp.outputs[word / 4 * 2 + lower][quad + word % 4] |=
                value << ((column % per_word) as u32 * unit);
        }
    }
}
