//! Blackwell's narrowest floats: the 4-bit and 6-bit elements of the microscaling formats, and their scale `ue8m0`.

use warpstep_frontend::Type;
use warpstep_ir::{Graph, Pure, Rounding, Routine, Sign, Ty, Value};
use warpstep_numerics::Format;

use crate::syntax::Syntax;
use crate::{Built, NotBuilt, Translator};

/// A float format with no infinity and no NaN.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SmallFloat {
    exponent_bits: u32,
    fraction_bits: u32,
}

const E2M1: SmallFloat = SmallFloat::new(2, 1);
const E2M3: SmallFloat = SmallFloat::new(2, 3);
const E3M2: SmallFloat = SmallFloat::new(3, 2);

const PAIRS: &[(&str, SmallFloat)] = &[("e2m1x2", E2M1), ("e2m3x2", E2M3), ("e3m2x2", E3M2)];

/// The one `ue8m0` that is no power of two.
const SCALE_NAN: u32 = 0xff;

impl SmallFloat {
    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
        }
    }

    /// The format of an `mma`'s factor with this modifier.
    pub fn named(modifier: &str) -> Option<Self> {
        match modifier {
            "e2m1" => Some(E2M1),
            "e2m3" => Some(E2M3),
            "e3m2" => Some(E3M2),
            _ => None,
        }
    }

    fn sign(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The room that an element takes in a pair.
    fn container_bits(self) -> u32 {
        if self == E2M1 { 4 } else { 8 }
    }

    /// The value of an element's bits. Bits above it are ignored.
    fn decode(self, bits: u32) -> f64 {
        let bias = (1 << (self.exponent_bits - 1)) - 1;
        let exponent = (bits & (self.sign() - 1)) >> self.fraction_bits;
        let fraction = bits & ((1 << self.fraction_bits) - 1);
        let leading_one = u32::from(exponent > 0) << self.fraction_bits;
        let unit = 2_f64.powi(exponent.max(1) as i32 - bias - self.fraction_bits as i32);
        let magnitude = f64::from(leading_one + fraction) * unit;
        if bits & self.sign() == 0 {
            magnitude
        } else {
            -magnitude
        }
    }

    /// A routine that rounds a single to the nearest element. A NaN gives the largest one.
    fn encoder(self, relu: bool) -> Routine {
        let largest = self.sign() - 1;
        let midpoint_above = |bits| ((self.decode(bits) + self.decode(bits + 1)) / 2.0) as f32;
        let midpoints: Vec<f32> = (0..largest).map(midpoint_above).collect();
        Routine::unary(move |value: f32| {
            if value.is_nan() {
                return largest;
            }
            let below = midpoints.partition_point(|&midpoint| midpoint < value.abs());
            // A tie goes to the even neighbour.
            let is_tie = midpoints.get(below) == Some(&value.abs());
            let magnitude = (below + usize::from(is_tie && below % 2 == 1)) as u32;
            match value.is_sign_negative() {
                true if relu => 0,
                true => magnitude | self.sign(),
                false => magnitude,
            }
        })
    }

    /// By an element's bits, those of the same value in a wider format.
    fn widened(self, to: Format, relu: bool) -> Vec<u32> {
        let widen = |bits| {
            if relu && bits & self.sign() != 0 {
                return 0;
            }
            to.encode(self.decode(bits), Rounding::Nearest)
        };
        (0..2 * self.sign()).map(widen).collect()
    }

    /// Turns each byte of a word of an `mma`'s factor into an 8-bit float, which holds its value exactly.
    pub fn widen_factor(self, g: &mut Graph, word: Value, to: Format) -> Value {
        let table = self.widened(to, false);
        // A 4-bit element lies in the middle of its byte, and a 6-bit one at the bottom.
        let position = if self == E2M1 { 2 } else { 0 };
        let widen = move |word: u32| {
            let element = |byte: u8| usize::from(byte >> position) % table.len();
            u32::from_le_bytes(word.to_le_bytes().map(|byte| table[element(byte)] as u8))
        };
        g.apply(Routine::unary(widen), &[word])
    }
}

/// `cvt` to or from a pair of these formats. They are written like modifiers, which leaves the other side's type.
pub(crate) fn convert(t: &mut Translator, s: &Syntax) -> Built<Value> {
    if s.has("ue8m0x2") {
        return match s.rounding() {
            Rounding::Nearest => from_scales(t, s),
            rounding => to_scales(t, s, rounding),
        };
    }
    let format = s.require(PAIRS)?;
    s.ignore(&["rn", "satfinite"]);
    match s.ty() {
        Type::F32 => to_pair(t, s, format),
        Type::F16x2 => from_pair(t, s, format),
        _ => Err(NotBuilt::default()),
    }
}

/// The two singles that become a pair, the lower half's first.
fn read_singles(t: &mut Translator, s: &Syntax) -> Built<[Value; 2]> {
    Ok([t.read(&s[2], Type::F32)?, t.read(&s[1], Type::F32)?])
}

/// The two elements of the source operand, the lower first.
fn read_pair(t: &mut Translator, s: &Syntax, element_bits: u32) -> Built<[Value; 2]> {
    let pair = t.read(&s[1], Type::B32)?;
    Ok([0, element_bits].map(|start| t.g.extract(pair, start, element_bits, Sign::Unsigned)))
}

fn to_pair(t: &mut Translator, s: &Syntax, format: SmallFloat) -> Built<Value> {
    let relu = s.has("relu");
    let elements = read_singles(t, s)?.map(|single| t.g.apply(format.encoder(relu), &[single]));
    Ok(t.g.pack(&elements, format.container_bits(), Ty::B32))
}

fn from_pair(t: &mut Translator, s: &Syntax, format: SmallFloat) -> Built<Value> {
    let relu = s.has("relu");
    let halves = read_pair(t, s, format.container_bits())?.map(|element| {
        let table = format.widened(Format::HALF, relu);
        let widen = move |bits: u32| table[bits as usize % table.len()];
        t.g.apply(Routine::unary(widen), &[element])
    });
    Ok(t.g.pack(&halves, 16, Ty::B32))
}

fn to_scales(t: &mut Translator, s: &Syntax, rounding: Rounding) -> Built<Value> {
    let singles = match s.ty() {
        Type::F32 => read_singles(t, s)?,
        _ => read_pair(t, s, 16)?.map(|brain| t.g.imm(Pure::Shl, brain, 16)),
    };
    let most = if s.has("satfinite") {
        SCALE_NAN - 1
    } else {
        SCALE_NAN
    };
    let encode = move |value: f32| {
        if value.is_nan() {
            return SCALE_NAN;
        }
        // A scale is a single's exponent field, except that 0 stands for 2^-127.
        let exponent = value.abs().to_bits() >> 23;
        let is_above = value.abs() > scale_value(exponent);
        let rounded = exponent + u32::from(rounding == Rounding::Up && is_above);
        rounded.min(most)
    };
    let scales = singles.map(|single| t.g.apply(Routine::unary(encode), &[single]));
    Ok(t.g.pack(&scales, 8, Ty::B32))
}

fn from_scales(t: &mut Translator, s: &Syntax) -> Built<Value> {
    let decode = |scale: u32| Format::BRAIN.encode(scale_value(scale).into(), Rounding::Nearest);
    let brains = read_pair(t, s, 8)?.map(|scale| t.g.apply(Routine::unary(decode), &[scale]));
    Ok(t.g.pack(&brains, 16, Ty::B32))
}

/// The value of a `ue8m0`: 2 to the power of its bits less 127.
fn scale_value(scale: u32) -> f32 {
    match scale {
        0 => f32::MIN_POSITIVE / 2.0,
        SCALE_NAN => f32::NAN,
        _ => f32::from_bits(scale << 23),
    }
}
