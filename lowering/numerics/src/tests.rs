//! Each vector of this host must give what plain loops over single elements do.

use std::array::from_fn;

use warpstep_ptx_types::Type;

use crate::group::{GroupProduct, Run};
use crate::matrix::{Element, HARDWARE_NAN, Product, Sum};
use crate::mma::Mma;
use crate::mma_run::{self, MmaRun};
use crate::real::{half_to_single, single_to_half, single_to_tf32};
use crate::registers::{Location, Registers};
use crate::tiles::{self, Order};
use crate::vector::{Cpu, Vector, VectorLoop};
use crate::whole::{InPlace, Words, Workspace};
use crate::widen::widen;
use crate::{Format, Rounding, Sign};

const LEVELS: [u8; 3] = [0, 1, 2];
/// The high word of the descriptor of a matrix with a swizzle of 128 bytes, whose tiles are 1,024 bytes apart.
const SWIZZLED_MATRIX: u32 = 1 << 30 | 64;

fn eight(ty: Type) -> Element {
    Element::Eight(Format::of(ty).unwrap())
}

fn products() -> [Product; 8] {
    let bytes = |sign| Element::Integer(8, sign);
    let types = [
        (Element::Half, Element::Half, Sum::Single),
        (Element::Half, Element::Half, Sum::Half),
        (Element::Brain, Element::Brain, Sum::Single),
        (Element::Tensor, Element::Tensor, Sum::Single),
        (eight(Type::E4m3x2), eight(Type::E5m2x2), Sum::Single),
        (eight(Type::E5m2x2), eight(Type::E4m3x2), Sum::Half),
        (bytes(Sign::Signed), bytes(Sign::Unsigned), Sum::Integer),
        (bytes(Sign::Unsigned), bytes(Sign::Signed), Sum::Integer),
    ];
    types.map(|(a, b, sum)| Product {
        tiles: [2, 1, 2],
        a,
        b,
        c: sum,
        d: sum,
        saturates: false,
        differs: false,
    })
}

/// Registers whose elements are moderate numbers in every format.
fn operands(count: usize) -> Vec<Words> {
    let word = |seed: usize| {
        ((seed * seed + 1) as u32).wrapping_mul(0x9e37_79b1) & 0x8787_8787 | 0x3838_3838
    };
    (0..count)
        .map(|register| from_fn(|lane| word(32 * register + lane)))
        .collect()
}

fn decode(element: Element, word: u32, part: usize) -> f32 {
    let unused = 32 - element.bits();
    let at_top = word >> (part as u32 * element.bits()) << unused;
    match element {
        Element::Half => f32::from_bits(half_to_single(at_top >> unused)),
        Element::Eight(format) => format.decode(at_top >> unused) as f32,
        Element::Integer(_, Sign::Signed) => (at_top as i32 >> unused) as f32,
        Element::Integer(_, Sign::Unsigned) => (at_top >> unused) as f32,
        _ => f32::from_bits(at_top & !0x1fff),
    }
}

/// D, with each sum's terms added in the order of the registers, of their parts, and of a quad's lanes.
fn multiply_plainly(product: Product, a: &[Words], b: &[Words], c: &[Words]) -> Vec<Words> {
    let add_terms = |plane: usize, lane: usize, mut sum: f32| {
        let column = lane % 4 * 2 + plane % 2;
        for k in 0..2 {
            for term in 0..4 * product.a.per_word() {
                let a = decode(
                    product.a,
                    a[2 * k + plane / 2][lane / 4 * 4 + term % 4],
                    term / 4,
                );
                let b = decode(product.b, b[k][4 * column + term % 4], term / 4);
                sum = a.mul_add(b, sum);
            }
        }
        sum
    };
    let word = |register: usize, lane: usize| {
        let old = c[register][lane];
        let half = |part| {
            single_to_half(add_terms(
                2 * register + part,
                lane,
                decode(Element::Half, old, part),
            ))
        };
        match product.d {
            Sum::Half => half(0) | half(1) << 16,
            Sum::Integer => old.wrapping_add_signed(add_terms(register, lane, 0.0) as i32),
            _ => add_terms(register, lane, f32::from_bits(old)).to_bits(),
        }
    };
    (0..c.len())
        .map(|register| from_fn(|lane| word(register, lane)))
        .collect()
}

/// Calls a routine whose results replace its operands from `first_output` on, and gives those.
fn call(
    mut operands: Vec<Words>,
    first_output: usize,
    shared: &mut [u8],
    routine: impl FnOnce(&mut InPlace),
) -> Vec<Words> {
    let location = |index| Location {
        area: 0,
        offset: (index * size_of::<Words>()) as u32,
    };
    let inputs: Vec<Location> = (0..operands.len()).map(location).collect();
    let areas = [operands.as_mut_ptr().cast(); 3];
    routine(&mut InPlace {
        // SAFETY: each location is one of the operands.
        registers: unsafe { Registers::new(areas, &inputs, &inputs[first_output..]) },
        number: 0,
        shared,
        workspace: &mut Workspace::default(),
    });
    operands.split_off(first_output)
}

/// The operands of a `wgmma` whose B is at address 0.
fn wgmma_operands(a: &[Words], c: &[Words]) -> Vec<Words> {
    [&[[1; 32], [0; 32], [SWIZZLED_MATRIX; 32]], a, c].concat()
}

#[test]
fn mma_adds_its_terms_in_order() {
    for product in products() {
        let operands = operands(6 + product.sum_words(product.c));
        let expected = multiply_plainly(product, &operands[..4], &operands[4..6], &operands[6..]);
        for level in LEVELS {
            let found = call(operands.clone(), 6, &mut [], |warp| {
                Mma {
                    product: &product,
                    warp,
                }
                .run_at_most(level)
            });
            assert_eq!(found, expected, "{product:?} at level {level}");
        }
    }
}

#[test]
fn a_run_of_mma_gives_what_its_instructions_do() {
    for product in products() {
        let run = &MmaRun {
            product,
            b_count: 2,
            partners: vec![vec![1, 0], vec![1]],
        };
        let words = product.sum_words(product.c);
        let operands = operands(12 + 3 * words);
        let mut expected = Vec::new();
        for ([a, b], c) in [[0, 10], [0, 8], [4, 10]]
            .into_iter()
            .zip(operands[12..].chunks(words))
        {
            expected.extend(multiply_plainly(product, &operands[a..], &operands[b..], c));
        }
        for level in LEVELS {
            let found = call(operands.clone(), 12, &mut [], |warp| {
                mma_run::Run { run, warp }.run_at_most(level)
            });
            assert_eq!(found, expected, "{product:?} at level {level}");
        }
    }
}

#[test]
fn every_nan_is_the_hardwares() {
    let product = &products()[0];
    for level in LEVELS {
        let found = call(vec![[0xfe01_fe01; 32]; 10], 6, &mut [], |warp| {
            Mma { product, warp }.run_at_most(level)
        });
        assert_eq!(found, [[HARDWARE_NAN.to_bits(); 32]; 4]);
    }
}

#[test]
fn wgmma_adds_its_terms_as_mma_does_but_for_fp8() {
    for (product, b_transposed) in products()
        .into_iter()
        .flat_map(|product| [(product, false), (product, true)])
    {
        let operands = operands(6 + product.sum_words(product.c));
        let (a, rest) = operands.split_at(4);
        let (b, c) = rest.split_at(2);
        let mut shared = [0; 2048];
        for (k, tile) in (0..).zip(b) {
            let start = if b_transposed { 1024 * k } else { 16 * k };
            let addresses: [u32; 8] = from_fn(|row| tiles::swizzled(start + 128 * row as u32, 128));
            tiles::write(&mut shared, tile, &addresses, 0, b_transposed).unwrap();
        }
        let group = &GroupProduct {
            product,
            b_transposed,
            negated: false,
        };
        let found = LEVELS.map(|level| {
            call(wgmma_operands(a, c), 7, &mut shared, |warp| {
                Run { group, warp }.run_at_most(level).unwrap()
            })
        });
        let expected = match product.a {
            Element::Eight(_) => found[0].clone(),
            _ => multiply_plainly(product, a, b, c),
        };
        assert!(found.iter().all(|found| *found == expected), "{group:?}");
    }
}

#[test]
fn a_row_past_the_end_of_shared_memory_is_refused() {
    let group = GroupProduct {
        product: products()[0],
        b_transposed: false,
        negated: false,
    };
    for (bytes, expected) in [(1024, None), (1023, Some(1008))] {
        call(
            wgmma_operands(&operands(4), &operands(4)),
            7,
            &mut vec![0; bytes],
            |warp| {
                let refusal = group.run(warp).err();
                assert_eq!(refusal.map(|refusal| refusal.address), expected);
            },
        );
    }
}

/// Checks the steps of the products one by one, with operands that [`operands`] leaves out.
struct CheckSteps;

impl VectorLoop for CheckSteps {
    type Output = ();

    fn run_with<const N: usize, V: Vector<N>>(self, cpu: Cpu<N, V>) {
        let tile = from_fn(|lane| lane as u32 * 0x2_0002 + 0x1_0000);
        for order in [Order::Transposed, Order::Sorted, Order::TransposedAndSorted] {
            assert_eq!(cpu.reorder(tile, order), order.apply(&tile), "{order:?}");
        }
        let elements = products().map(|product| product.a);
        for bits in 0..=0xffff {
            let word = bits << 16 | bits;
            for element in elements
                .into_iter()
                .chain([Element::Integer(1, Sign::Unsigned)])
            {
                let part = element.per_word() - 1;
                let found = widen(cpu, &[word; N], element, part).elements()[N - 1];
                let wanted = decode(element, word, part);
                let agree =
                    found.to_bits() == wanted.to_bits() || found.is_nan() && wanted.is_nan();
                assert!(agree, "{element:?}: {found} is not {wanted}");
            }
            let halves = cpu.load_words(&[word; N]).narrow_to_halves();
            assert_eq!(halves.words(), [single_to_half(f32::from_bits(word)); N]);
        }
    }
}

#[test]
fn reordering_widening_and_narrowing_are_exact() {
    for level in LEVELS {
        CheckSteps.run_at_most(level);
    }
}

#[test]
fn the_quick_rounding_to_tf32_is_the_formats_own() {
    let format = Format::of(Type::Tf32).unwrap();
    for upper in 0..1 << 20 {
        for value in [upper << 12, upper << 12 | 1].map(f32::from_bits) {
            assert_eq!(
                single_to_tf32(value),
                format.encode(value.into(), Rounding::Nearest) << 13
            );
        }
    }
}
