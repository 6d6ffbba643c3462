//! The elements of matrices: their types in memory, and real or complex numbers in registers.

use super::{Kind, Ptx, Value, vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Type {
    F64,
    F32,
    F16,
    Bf16,
    E4m3,
    E5m2,
    S8,
    S32,
    /// Pairs of [`Self::F32`] and of [`Self::F64`].
    C32,
    C64,
}

impl Type {
    pub fn bytes(self) -> u32 {
        match self {
            Self::C64 => 16,
            Self::F64 | Self::C32 => 8,
            Self::F32 | Self::S32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::E4m3 | Self::E5m2 | Self::S8 => 1,
        }
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// The type of its real part.
    pub fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// The type in which its products are summed.
    pub fn widened(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 | Self::E4m3 | Self::E5m2 => Self::F32,
            Self::S8 => Self::S32,
            wide => wide,
        }
    }

    /// The kind of the registers that hold it, once widened.
    pub fn kind(self) -> Kind {
        match self.widened().real() {
            Self::F64 => Kind::F64,
            Self::S32 => Kind::S32,
            _ => Kind::F32,
        }
    }

    /// The first capability that can convert it.
    pub fn least_capability(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 => 89,
            Self::Bf16 => 80,
            _ => 0,
        }
    }

    /// How many neighbouring elements one access can move.
    pub fn widest_access(self) -> u32 {
        (16 / self.bytes()).min(4)
    }

    fn parts(self) -> u32 {
        1 + u32::from(self.is_complex())
    }

    /// The type with which one of its parts is moved, and the kind of register for that.
    fn stored(self) -> (String, Kind) {
        match self.real() {
            Self::S8 => ("s8".into(), Kind::S32),
            Self::E4m3 | Self::E5m2 => ("u8".into(), Kind::B16),
            Self::F16 | Self::Bf16 => ("b16".into(), Kind::B16),
            wide => (wide.to_string(), wide.kind()),
        }
    }

    fn decode(self, stored: Value) -> Value {
        let ptx = stored.ptx;
        match self {
            Self::F16 | Self::Bf16 => {
                ptx.compute(Kind::F32, format_args!("cvt.f32.{self}"), stored)
            }
            Self::E4m3 | Self::E5m2 => {
                let pair = ptx.compute(Kind::S32, format_args!("cvt.rn.f16x2.{self}x2"), stored);
                Self::F16.decode(ptx.compute(Kind::B16, "cvt.u16.u32", pair))
            }
            _ => stored,
        }
    }

    /// Rounds to the nearest. Types of 8 bits saturate.
    fn encode(self, value: Value) -> Value {
        let ptx = value.ptx;
        let value = value.to(self.kind());
        match self {
            Self::F16 | Self::Bf16 => {
                ptx.compute(Kind::B16, format_args!("cvt.rn.{self}.f32"), value)
            }
            Self::E4m3 | Self::E5m2 => ptx.compute(
                Kind::B16,
                format_args!("cvt.rn.satfinite.{self}x2.f32"),
                format_args!("{value}, {value}"),
            ),
            Self::S8 => value.combine("min", 127).combine("max", -128),
            _ => value,
        }
    }
}

/// An access to neighbouring elements.
#[derive(Clone, Copy)]
pub struct Access<'k> {
    ty: Type,
    /// Of 32 bits in shared memory, and of 64 in global memory.
    address: Value<'k>,
    offset: u32,
    guard: Option<Value<'k>>,
    is_read_only: bool,
}

impl<'k> Access<'k> {
    pub fn new(ty: Type, address: Value<'k>) -> Self {
        Self {
            ty,
            address,
            offset: 0,
            guard: None,
            is_read_only: false,
        }
    }

    /// The same, so many elements further on.
    pub fn plus(self, elements: u32) -> Self {
        Self {
            offset: self.offset + elements * self.ty.bytes(),
            ..self
        }
    }

    /// The same, only where a condition holds. Elsewhere a load gives zeros.
    pub fn only_if(self, condition: Value<'k>) -> Self {
        Self {
            guard: Some(condition),
            ..self
        }
    }

    /// The same, for global memory that the kernel does not write.
    pub fn read_only(self) -> Self {
        Self {
            is_read_only: true,
            ..self
        }
    }

    /// The start of an instruction that moves so many parts.
    fn opcode(self, verb: &str, parts: usize) -> String {
        let guard = self
            .guard
            .map_or(String::new(), |guard| format!("@{guard} "));
        let space = match self.address.kind {
            Kind::S32 => "shared",
            _ if self.is_read_only => "global.nc",
            _ => "global",
        };
        let width = if parts > 1 {
            format!(".v{parts}")
        } else {
            String::new()
        };
        format!("{guard}{verb}.{space}{width}.{}", self.ty.stored().0)
    }

    /// The parts of so many elements, as they are in memory.
    pub fn load_bits(self, count: u32) -> Vec<Value<'k>> {
        let ptx = self.address.ptx;
        let kind = self.ty.stored().1;
        let register = |_| match self.guard {
            Some(_) => ptx.variable(kind, 0),
            None => ptx.register(kind),
        };
        let parts = Vec::from_iter((0..count * self.ty.parts()).map(register));
        let opcode = self.opcode("ld", parts.len());
        ptx.emit(format_args!(
            "{opcode} {}, [{}+{}]",
            operand(&parts),
            self.address,
            self.offset
        ));
        parts
    }

    pub fn store_bits(self, parts: &[Value]) {
        let opcode = self.opcode("st", parts.len());
        let ptx = self.address.ptx;
        ptx.emit(format_args!(
            "{opcode} [{}+{}], {}",
            self.address,
            self.offset,
            operand(parts)
        ));
    }

    /// So many elements, widened.
    pub fn load_several(self, count: u32) -> Vec<Number<'k>> {
        let parts = self.load_bits(count);
        let elements = parts.chunks(self.ty.parts() as usize);
        let decode = |parts: &[Value<'k>]| Number {
            real: self.ty.decode(parts[0]),
            imaginary: parts.get(1).copied(),
        };
        elements.map(decode).collect()
    }

    pub fn load(self) -> Number<'k> {
        self.load_several(1)[0]
    }

    pub fn store(self, numbers: &[Number<'k>]) {
        let parts = numbers.iter().flat_map(|number| number.parts());
        self.store_bits(&Vec::from_iter(parts.map(|part| self.ty.encode(part))));
    }
}

fn operand(parts: &[Value]) -> String {
    match parts {
        [one] => one.to_string(),
        several => vector(several),
    }
}

/// A real or a complex number.
#[derive(Clone, Copy)]
pub struct Number<'k> {
    pub real: Value<'k>,
    pub imaginary: Option<Value<'k>>,
}

impl<'k> From<Value<'k>> for Number<'k> {
    fn from(real: Value<'k>) -> Self {
        Self {
            real,
            imaginary: None,
        }
    }
}

impl<'k> Number<'k> {
    /// New registers, in which products of a type can be summed.
    pub fn zero(ptx: &'k Ptx, ty: Type) -> Self {
        let zero = || ptx.variable(ty.kind(), 0);
        Self {
            real: zero(),
            imaginary: ty.is_complex().then(zero),
        }
    }

    pub fn parts(self) -> impl Iterator<Item = Value<'k>> {
        std::iter::once(self.real).chain(self.imaginary)
    }

    /// Does the same to each part.
    pub fn map(self, change: impl Fn(Value<'k>) -> Value<'k>) -> Self {
        Self {
            real: change(self.real),
            imaginary: self.imaginary.map(change),
        }
    }

    pub fn to(self, kind: Kind) -> Self {
        self.map(|part| part.to(kind))
    }

    pub fn conjugate(self) -> Self {
        Self {
            imaginary: self.imaginary.map(|part| -part),
            ..self
        }
    }

    pub fn is_zero(self) -> Value<'k> {
        let zeros = self.parts().map(|part| part.equals(0));
        zeros
            .reduce(|both, zero| both & zero)
            .expect("it has a real part")
    }

    /// Changes its registers.
    pub fn set(self, other: Self) {
        self.parts()
            .zip(other.parts())
            .for_each(|(own, other)| own.set(other));
    }

    /// Adds a product to its registers.
    pub fn add_product(self, a: Self, b: Self) {
        self.real.add_product(a.real, b.real);
        let Some(imaginary) = self.imaginary else {
            return;
        };
        if let Some(part) = a.imaginary {
            imaginary.add_product(part, b.real);
        }
        if let Some(part) = b.imaginary {
            imaginary.add_product(a.real, part);
        }
        if let Some((a, b)) = a.imaginary.zip(b.imaginary) {
            self.real.add_product(-a, b);
        }
    }
}

impl std::ops::Add for Number<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let imaginary = match (self.imaginary, other.imaginary) {
            (Some(own), Some(other)) => Some(own + other),
            (own, other) => own.or(other),
        };
        Self {
            real: self.real + other.real,
            imaginary,
        }
    }
}

impl std::ops::Mul for Number<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self.imaginary, other.imaginary) {
            (_, None) => self.map(|part| part * other.real),
            (None, _) => other.map(|part| part * self.real),
            (Some(own), Some(others)) => Self {
                real: self.real * other.real - own * others,
                imaginary: Some(self.real * others + own * other.real),
            },
        }
    }
}

impl std::ops::Div for Number<'_> {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let Some(imaginary) = other.imaginary else {
            return self.map(|part| part / other.real);
        };
        // Scaled to about 1, the divisor's square neither overflows nor vanishes.
        let scale = other.real.apply("abs") + imaginary.apply("abs");
        let unit = other.map(|part| part / scale);
        let square = (unit * unit.conjugate()).real * scale;
        (self * unit.conjugate()).map(|part| part / square)
    }
}
