//! Tensor-core instructions on registers: `mma`, `ldmatrix`, `stmatrix` and `movmatrix`.

mod run;

use warpstep_frontend::{Operand, Type};
use warpstep_ir::service::{Data, Service, effects};
use warpstep_ir::{Level, Sign, Ty, Value};
use warpstep_numerics::matrix::{Element, Product, Sum, quad_pairs, spread_sparse};
use warpstep_numerics::whole::{InPlace, Warp, WarpRoutine};
use warpstep_numerics::{Format, mma, tiles};

use crate::microscaling::SmallFloat;
use crate::syntax::{Syntax, elements};
use crate::{Built, Family, NotBuilt, Translator, byte_tiles, ensure};

pub(crate) const FAMILY: Family = Family {
    takes: |_| true,
    pure: false,
    instructions: &[
        ("mma", multiply),
        ("ldmatrix", load),
        ("stmatrix", store),
        ("movmatrix", transpose),
    ],
};

const PURE: (u8, u8) = (effects::NONE, effects::NONE);

/// How many matrices an `ldmatrix` or an `stmatrix` moves.
pub(crate) const COUNTS: &[(&str, usize)] = &[("x1", 1), ("x2", 2), ("x4", 4)];

/// The numbers of a modifier such as `m16n8k16`.
pub fn parse_shape(modifier: &str) -> Option<[usize; 3]> {
    let numbers: Option<Vec<usize>> = modifier
        .strip_prefix('m')?
        .split(['n', 'k'])
        .map(|number| number.parse().ok())
        .collect();
    numbers?.try_into().ok()
}

pub(crate) fn shape(s: &Syntax) -> Built<[usize; 3]> {
    s.has_any(|modifier| parse_shape(modifier).is_some());
    s.instruction
        .modifiers
        .iter()
        .find_map(|modifier| parse_shape(modifier))
        .ok_or_else(NotBuilt::default)
}

pub(crate) fn element(ty: Type) -> Built<Element> {
    Ok(match ty {
        Type::F16 => Element::Half,
        Type::Bf16 => Element::Brain,
        Type::Tf32 => Element::Tensor,
        Type::F64 => Element::Double,
        Type::U8 => Element::Integer(8, Sign::Unsigned),
        Type::S8 => Element::Integer(8, Sign::Signed),
        _ => return Err(NotBuilt::default()),
    })
}

/// The element types that are written like modifiers, in order.
pub(crate) fn narrow_elements(s: &Syntax) -> Vec<Element> {
    let has_small_floats = s.has("kind::f8f6f4");
    let named = |name: &str| match name {
        // `widen_small_floats` makes them so.
        _ if has_small_floats && SmallFloat::named(name).is_some() => {
            Format::of(Type::E4m3x2).map(Element::Eight)
        }
        "e4m3" => Format::of(Type::E4m3x2).map(Element::Eight),
        "e5m2" => Format::of(Type::E5m2x2).map(Element::Eight),
        "u4" => Some(Element::Integer(4, Sign::Unsigned)),
        "s4" => Some(Element::Integer(4, Sign::Signed)),
        "b1" => Some(Element::Integer(1, Sign::Unsigned)),
        _ => None,
    };
    s.has_any(|modifier| named(modifier).is_some());
    s.instruction
        .modifiers
        .iter()
        .filter_map(|modifier| named(modifier))
        .collect()
}

pub(crate) fn sum(ty: Type) -> Built<Sum> {
    Ok(match ty {
        Type::F16 => Sum::Half,
        Type::F32 => Sum::Single,
        Type::F64 => Sum::Double,
        Type::S32 => Sum::Integer,
        _ => return Err(NotBuilt::default()),
    })
}

/// The product of a shape, from the types `.d.a.b.c`. Left out, A and B are `f16` and C is like D.
pub(crate) fn product(s: &Syntax, [m, n, k]: [usize; 3]) -> Built<Product> {
    let (d, a, b, c) = match (&s.instruction.types[..], &narrow_elements(s)[..]) {
        (&[d, a, b, c], []) => (d, element(a)?, element(b)?, c),
        (&[d, a, b], []) => (d, element(a)?, element(b)?, d),
        (&[d, c], []) => (d, Element::Half, Element::Half, c),
        (&[d, c], &[a, b]) => (d, a, b, c),
        (&[d], &[a, b]) => (d, a, b, d),
        _ => return Err(NotBuilt::default()),
    };
    s.ignore(&["sync", "aligned", "rn", "and", "popc"]);
    let (c, d, bits) = (sum(c)?, sum(d)?, a.bits() as usize);
    // A tile's row is 128 bits, or four doubles. Only Volta's product of halves is narrower than that.
    let depth = k * bits / 128.max(4 * bits);
    ensure(
        depth > 0
            || s.opcode() == "mma"
                && ([m, n, k], a, b) == ([8, 8, 4], Element::Half, Element::Half),
    )?;
    let class = |element| match element {
        Element::Integer(..) => Sum::Integer,
        Element::Double => Sum::Double,
        _ => Sum::Single,
    };
    let sums = [c, d].map(|sum| if sum == Sum::Half { Sum::Single } else { sum });
    ensure(a.bits() == b.bits() && class(a) == class(b) && sums == [class(a); 2])?;
    let saturates = d == Sum::Integer && s.has("satfinite");
    Ok(Product {
        tiles: [m / 8, n / 8, depth],
        a,
        b,
        c,
        d,
        saturates,
        differs: s.has("xor"),
    })
}

impl Translator<'_> {
    /// A fragment as 32-bit words, of which there must be `count`.
    pub fn fragment(&mut self, operand: &Operand, count: usize) -> Built<Vec<Value>> {
        let (registers, mut words) = (elements(operand), Vec::new());
        for register in registers {
            let value = self.read(
                register,
                if registers.len() < count {
                    Type::F64
                } else {
                    Type::B32
                },
            )?;
            words.extend(self.g.words(value));
        }
        ensure(words.len() == count)?;
        Ok(words)
    }

    /// The reverse of [`Self::fragment`].
    pub fn write_fragment(&mut self, operand: &Operand, words: &[Value]) -> Built {
        let registers = elements(operand);
        if registers.len() == words.len() {
            return registers
                .iter()
                .zip(words)
                .try_for_each(|(register, &word)| self.write(register, word, Type::B32));
        }
        ensure(2 * registers.len() == words.len())?;
        registers
            .iter()
            .zip(words.chunks(2))
            .try_for_each(|(register, words)| {
                let value = self.g.pack(words, 32, Ty::B64);
                self.write(register, value, Type::B64)
            })
    }

    /// Applies a routine to the whole warp, which must have been brought together by [`Self::converge`].
    pub fn on_warp(&mut self, routine: WarpRoutine, inputs: &[Value]) -> Vec<Value> {
        let (count, call) = (
            routine.outputs() as u32,
            self.call(Service::Warp(routine), inputs),
        );
        (0..count)
            .map(|index| self.g.output(call, index, Ty::B32, Level::Lane))
            .collect()
    }

    /// `D` from the words of A, B and C.
    pub fn multiply(&mut self, product: Product, inputs: [Vec<Value>; 3]) -> Vec<Value> {
        self.offer(Data::MatrixA, inputs[0][0], 32);
        self.offer(Data::MatrixB, inputs[1][0], 32);
        if product.is_of_singles() {
            return self.multiply_in_tiles(product, inputs);
        }
        let [a, b] = product.words();
        let run = move |warp: Warp| {
            product.run(
                [
                    &warp.inputs[..a],
                    &warp.inputs[a..a + b],
                    &warp.inputs[a + b..],
                ],
                warp.outputs,
                warp.planes,
            );
            Ok(())
        };
        self.on_warp(
            WarpRoutine::new(product.sum_words(product.d), PURE, run),
            &inputs.concat(),
        )
    }

    /// [`Self::multiply`] as one product for each 16 rows and 8 columns. Only `wmma` has more than one.
    fn multiply_in_tiles(&mut self, product: Product, [a, b, c]: [Vec<Value>; 3]) -> Vec<Value> {
        let [rows, columns, depth] = product.tiles;
        let tile = Product {
            tiles: [2, 1, depth],
            ..product
        };
        let routine = WarpRoutine::in_place(tile.sum_words(tile.d), PURE, move |warp| {
            mma::multiply(&tile, warp);
            Ok(())
        });
        let mut d = Vec::new();
        for column in 0..columns {
            for upper in (0..rows).step_by(2) {
                // A product of eight rows is computed twice over.
                let lower = (upper + 1).min(rows - 1);
                let mut inputs = Vec::new();
                for tiles in a.chunks(rows) {
                    inputs.extend([tiles[upper], tiles[lower]]);
                }
                inputs.extend(&b[column * depth..][..depth]);
                for row in [upper, lower] {
                    let first = (column * rows + row) * product.c.words();
                    inputs.extend(&c[first..][..product.c.words()]);
                }
                let results = self.on_warp(routine.clone(), &inputs);
                d.extend(&results[..(lower + 1 - upper) * product.d.words()]);
            }
        }
        d
    }
}

/// Which of an instruction's matrices are in rows, in the order written.
pub(crate) fn in_rows(s: &Syntax) -> Vec<bool> {
    s.ignore(&["row", "col"]);
    let layouts = s
        .instruction
        .modifiers
        .iter()
        .filter(|modifier| matches!(**modifier, "row" | "col"));
    layouts.map(|&layout| layout == "row").collect()
}

/// Turns the words of A and of B into the product's 8-bit floats, where they hold narrower ones.
fn widen_small_floats(
    t: &mut Translator,
    s: &Syntax,
    product: Product,
    factors: &mut [Vec<Value>; 2],
) {
    let is_float_format =
        |name: &&&str| matches!(**name, "e4m3" | "e5m2") || SmallFloat::named(name).is_some();
    let names = s.instruction.modifiers.iter().filter(is_float_format);
    for ((name, element), words) in names.zip([product.a, product.b]).zip(factors) {
        if let (Some(small), Element::Eight(format)) = (SmallFloat::named(name), element) {
            for word in words {
                *word = small.widen_factor(&mut t.g, *word, format);
            }
        }
    }
}

fn multiply(t: &mut Translator, s: &Syntax) -> Built {
    t.converge();
    let (product, &[a_in_rows, b_in_rows]) = (product(s, shape(s)?)?, &in_rows(s)[..]) else {
        return Err(NotBuilt::default());
    };
    let results = if product.tiles[2] == 0 {
        let inputs = [
            t.fragment(&s[1], 2)?,
            t.fragment(&s[2], 2)?,
            t.fragment(&s[3], 4 * product.c.words())?,
        ];
        let run = move |warp: Warp| {
            quad_pairs(warp, [a_in_rows, !b_in_rows], product.c, product.d);
            Ok(())
        };
        t.on_warp(
            WarpRoutine::new(4 * product.d.words(), PURE, run),
            &inputs.concat(),
        )
    } else if a_in_rows && !b_in_rows {
        let is_plain = s.instruction.operands.len() == 4 && !s.has("kind::f8f6f4");
        if is_plain && t.multiply_in_run(product)? {
            return Ok(());
        }
        let [a, b] = product.words();
        let a = match s.has("sp") || s.has("sp::ordered_metadata") {
            true => t
                .fragment(&s[1], a / 2)
                .and_then(|stored| t.spread_sparse(stored, product, [&s[4], &s[5]]))?,
            false => t.fragment(&s[1], a)?,
        };
        let mut factors = [a, t.fragment(&s[2], b)?];
        widen_small_floats(t, s, product, &mut factors);
        let [a, b] = factors;
        let c = t.fragment(&s[3], product.sum_words(product.c))?;
        t.multiply(product, [a, b, c])
    } else {
        return Err(NotBuilt::default());
    };
    t.write_fragment(&s[0], &results)
}

impl Translator<'_> {
    /// The dense A that a sparse one stands for.
    pub fn spread_sparse(
        &mut self,
        mut inputs: Vec<Value>,
        product: Product,
        [metadata, selector]: [&Operand; 2],
    ) -> Built<Vec<Value>> {
        let ([count, _], unit) = (product.words(), product.a.bits().clamp(8, 16));
        let (&Operand::Integer(selector @ 0..4), 2, 4 | 8) = (selector, product.tiles[0], count)
        else {
            return Err(NotBuilt::default());
        };
        inputs.push(self.read(metadata, Type::B32)?);
        let run = move |warp: Warp| {
            spread_sparse(warp, unit, selector as usize);
            Ok(())
        };
        Ok(self.on_warp(WarpRoutine::new(count, PURE, run), &inputs))
    }
}

/// Each lane's shared address, for a move of so many tiles of eight rows.
pub(crate) fn row_addresses(
    t: &mut Translator,
    s: &Syntax,
    operand: &Operand,
    tiles: usize,
) -> Built<Value> {
    t.converge();
    s.ignore(&["sync", "aligned"]);
    let address = t.shared_address(s, operand)?;
    t.access_by(address, 16, 8 * tiles as u32);
    Ok(t.whole_address(address))
}

/// The number of tiles of 16-bit elements, whether they are transposed, and each lane's shared address.
fn tile_move(t: &mut Translator, s: &Syntax, operand: &Operand) -> Built<(usize, bool, Value)> {
    ensure(s.instruction.types[..] == [Type::B16])?;
    let count = s.require(COUNTS)?;
    let addresses = row_addresses(t, s, operand, count)?;
    Ok((count, s.has("trans"), addresses))
}

fn load(t: &mut Translator, s: &Syntax) -> Built {
    if !s.has("m8n8") {
        return byte_tiles::load(t, s);
    }
    let (count, transposed, address) = tile_move(t, s, &s[1])?;
    let run = move |warp: &mut InPlace| tiles::load(warp, count, transposed);
    let results = t.on_warp(
        WarpRoutine::in_place(count, (effects::SHARED, effects::NONE), run),
        &[address],
    );
    t.offer(Data::Shared, results[0], 32);
    t.write_fragment(&s[0], &results)
}

fn store(t: &mut Translator, s: &Syntax) -> Built {
    if !s.has("m8n8") {
        return byte_tiles::store(t, s);
    }
    let (count, transposed, address) = tile_move(t, s, &s[0])?;
    let inputs = [vec![address], t.fragment(&s[1], count)?].concat();
    let run = move |warp: Warp| {
        let mut tiles = warp.inputs[1..].iter().zip((0..).step_by(8));
        tiles.try_for_each(|(tile, lane)| {
            tiles::write(warp.shared, tile, &warp.inputs[0][lane..], lane, transposed)
        })
    };
    t.on_warp(
        WarpRoutine::new(0, (effects::NONE, effects::SHARED), run),
        &inputs,
    );
    Ok(())
}

fn transpose(t: &mut Translator, s: &Syntax) -> Built {
    t.converge();
    s.ignore(&["sync", "aligned", "m8n8", "trans"]);
    let run = |warp: Warp| {
        warp.outputs[0] = tiles::Order::Transposed.apply(&warp.inputs[0]);
        Ok(())
    };
    let inputs = t.fragment(&s[1], 1)?;
    let results = t.on_warp(WarpRoutine::new(1, PURE, run), &inputs);
    t.write_fragment(&s[0], &results)
}
