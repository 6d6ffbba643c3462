//! What becomes of a product's sums: `D = activation(alpha * sums + beta * C + bias)`, with further factors and outputs.

use arrayvec::ArrayVec;
use derive_where::derive_where;

use crate::matrix::{Matrix, View};
use crate::ptx::{Access, Kind, Number, Ptx, Type, Value};

/// GELU is approximated as `x * sigmoid(2 * GELU_SCALE * (x + GELU_CUBE * x^3))`.
const GELU_SCALE: f64 = 0.797_884_560_802_865_4;
const GELU_CUBE: f64 = 0.044_715;

/// A factor that is known now, or that the GPU holds.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub enum Scale {
    One,
    /// Its real and imaginary parts.
    #[derive_where(skip_inner)]
    Host([f64; 2]),
    /// It can differ by row or by column.
    Device(Matrix),
}

impl Scale {
    pub fn real(value: f64) -> Self {
        Self::Host([value, 0.0])
    }

    pub fn is_known_zero(&self) -> bool {
        matches!(self, Self::Host(parts) if *parts == [0.0; 2])
    }

    fn matrix(&mut self) -> Option<&mut Matrix> {
        match self {
            Self::Device(matrix) => Some(matrix),
            _ => None,
        }
    }

    /// Scales a number, which need not be finite if the factor is zero.
    fn apply<'k>(&self, number: Number<'k>, at: &Element<'k>) -> Number<'k> {
        let ptx = number.real.ptx;
        let kind = number.real.kind;
        match self {
            Self::One => number,
            Self::Host([real, imaginary]) => {
                let factor = Number {
                    real: ptx.argument(real),
                    imaginary: number.imaginary.map(|_| ptx.argument(imaginary)),
                };
                factor.to(kind) * number
            }
            Self::Device(matrix) => {
                let factor = at.read(matrix).to(kind);
                let counts = !factor.is_zero();
                (factor * number).map(|part| part.or_unless(counts, 0))
            }
        }
    }
}

/// The gradients read what the forward ones can keep in [`Epilogue::auxiliary`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Activation {
    Relu,
    Gelu,
    ReluGradient,
    GeluGradient,
}

/// All of its matrices have D's extents, so a vector has a stride of zero.
#[derive(Clone, Hash)]
pub struct Epilogue {
    /// The type in which it works.
    pub arithmetic: Type,
    /// The sums' factors: alpha, and the scales of A and B.
    pub factors: ArrayVec<Scale, 3>,
    /// C, and its factors: beta and its scale.
    pub addend: Option<(Matrix, [Scale; 2])>,
    pub bias: Option<Matrix>,
    pub activation: Option<Activation>,
    /// GELU's input. For ReLU it has a bit for each positive input, and its strides count bits.
    pub auxiliary: Option<Matrix>,
    /// A float that is raised to the largest magnitude before the last factor.
    pub largest: Option<Matrix>,
    pub last_factor: Scale,
    pub d: Matrix,
}

/// Where in D a thread is.
#[derive(Clone, Copy)]
pub struct Element<'k> {
    pub batch: Value<'k>,
    pub row: Value<'k>,
    pub column: Value<'k>,
}

impl<'k> Element<'k> {
    /// Itself and those after it in its row, so many in all.
    fn neighbours(self, count: u32) -> Vec<Self> {
        (0..count)
            .map(|next| Self {
                column: self.column + next,
                ..self
            })
            .collect()
    }

    fn read(&self, matrix: &Matrix) -> Number<'k> {
        let view = matrix.open(self.batch);
        view.read(view.at(self.row, self.column).read_only(), 1)[0]
    }

    fn access(&self, matrix: &Matrix) -> (View<'k>, Access<'k>) {
        let view = matrix.open(self.batch);
        (view, view.at(self.row, self.column))
    }

    /// The word of a mask that has its bit, and that bit.
    fn bit(&self, mask: &Matrix) -> (Value<'k>, Value<'k>) {
        let ptx = self.row.ptx;
        let bits = |index: Value<'k>, stride: &i64| index.wide() * ptx.argument(stride);
        let position = bits(self.batch, &mask.batch_stride)
            + bits(self.row, &mask.row_stride)
            + bits(self.column, &mask.column_stride);
        let word = ptx.argument(&mask.address) + (position >> 5) * 4;
        (
            word,
            ptx.variable(Kind::S32, 1) << (position.to(Kind::S32) & 31),
        )
    }
}

impl Epilogue {
    /// One that only stores the sums.
    pub fn storing(d: Matrix) -> Self {
        Self {
            arithmetic: d.ty.widened(),
            factors: ArrayVec::new(),
            addend: None,
            bias: None,
            activation: None,
            auxiliary: None,
            largest: None,
            last_factor: Scale::One,
            d,
        }
    }

    /// `D = alpha * sums + beta * C`. C is not read if beta is zero.
    pub fn blending(d: Matrix, alpha: Scale, beta: Scale, c: Matrix) -> Self {
        Self {
            factors: [alpha].into_iter().collect(),
            addend: (!beta.is_known_zero()).then_some((c, [beta, Scale::One])),
            ..Self::storing(d)
        }
    }

    pub fn matrices(&mut self) -> impl Iterator<Item = &mut Matrix> {
        let (c, c_factors) = self
            .addend
            .as_mut()
            .map(|(c, factors)| (c, factors))
            .unzip();
        let scales = (self.factors.iter_mut())
            .chain(c_factors.into_iter().flatten())
            .chain([&mut self.last_factor]);
        let others = [
            c,
            self.bias.as_mut(),
            self.auxiliary.as_mut(),
            self.largest.as_mut(),
            Some(&mut self.d),
        ];
        scales
            .filter_map(Scale::matrix)
            .chain(others.into_iter().flatten())
    }

    /// The same for the transposes of all its matrices.
    pub fn transposed(mut self) -> Self {
        self.matrices()
            .for_each(|matrix| *matrix = matrix.transposed());
        self
    }

    /// The same without the first so many members of the batch.
    pub fn skipping(mut self, batches: u32) -> Self {
        let mask = self.auxiliary.filter(|_| self.has_mask());
        self.matrices()
            .for_each(|matrix| *matrix = matrix.skipping(batches));
        if let Some(mask) = mask {
            let bytes = i64::from(batches) * mask.batch_stride / 8;
            self.auxiliary = Some(Matrix {
                address: mask.address.wrapping_add_signed(bytes),
                ..mask
            });
        }
        self
    }

    fn has_mask(&self) -> bool {
        matches!(
            self.activation,
            Some(Activation::Relu | Activation::ReluGradient)
        )
    }

    /// How many neighbours in a row one thread can take, if there are so many columns.
    pub fn width(&self, columns: u32) -> u32 {
        let moved = [
            Some(self.d),
            self.addend.map(|(c, _)| c),
            self.auxiliary.filter(|_| !self.has_mask()),
        ];
        let width = self.arithmetic.widest_access();
        let is_wide = columns.is_multiple_of(width)
            && moved
                .iter()
                .flatten()
                .all(|matrix| matrix.has_runs_of(width));
        if is_wide { width } else { 1 }
    }

    /// What a kernel's name says of it.
    pub fn suffix(&self) -> String {
        let bias = if self.bias.is_some() { "_bias" } else { "" };
        let activation = self
            .activation
            .map_or(String::new(), |activation| format!("_{activation}"));
        format!("{}{bias}{activation}", self.d.ty)
    }

    /// The bias of so many neighbours in a row, from the one at `first` on. It is empty if there is none.
    pub fn read_bias<'k>(&self, first: Element<'k>, count: u32) -> Vec<Number<'k>> {
        let read = |bias| {
            first
                .neighbours(count)
                .into_iter()
                .map(move |at| at.read(bias))
        };
        self.bias.iter().flat_map(read).collect()
    }

    /// Finishes the sums of some neighbours in a row, from the one at `first` on.
    pub fn write<'k>(&self, first: Element<'k>, sums: &[Number<'k>]) {
        self.write_with_bias(first, sums, None);
    }

    /// The same, where their bias may have been read already.
    pub fn write_with_bias<'k>(
        &self,
        first: Element<'k>,
        sums: &[Number<'k>],
        bias: Option<Vec<Number<'k>>>,
    ) {
        let kind = self.arithmetic.kind();
        let count = sums.len() as u32;
        let elements = first.neighbours(count);
        let scale = |number: Number<'k>, factors: &[Scale], at| {
            factors
                .iter()
                .fold(number.to(kind), |number, factor| factor.apply(number, at))
        };

        let mut numbers = Vec::from_iter(
            sums.iter()
                .zip(&elements)
                .map(|(&sum, at)| scale(sum, &self.factors, at)),
        );
        if let Some((c, factors)) = &self.addend {
            let (view, access) = first.access(c);
            for ((number, at), addend) in numbers
                .iter_mut()
                .zip(&elements)
                .zip(view.read(access, count))
            {
                *number = *number + scale(addend, factors, at);
            }
        }
        let bias = bias.unwrap_or_else(|| self.read_bias(first, count));
        for (number, bias) in numbers.iter_mut().zip(bias) {
            *number = *number + bias.to(kind);
        }
        if let Some(activation) = self.activation {
            self.activate(activation, &elements, &mut numbers);
        }
        if let Some(largest) = &self.largest {
            raise(first.row.ptx, largest, &numbers);
        }
        for (number, at) in numbers.iter_mut().zip(&elements) {
            *number = self.last_factor.apply(*number, at);
        }
        first.access(&self.d).1.store(&numbers);
    }

    fn activate<'k>(
        &self,
        activation: Activation,
        elements: &[Element<'k>],
        numbers: &mut [Number<'k>],
    ) {
        let ptx = elements[0].row.ptx;
        let mut inputs = Vec::new();
        match (activation, &self.auxiliary) {
            (Activation::Gelu, Some(kept)) => elements[0].access(kept).1.store(numbers),
            (Activation::GeluGradient, Some(kept)) => {
                inputs = elements[0]
                    .access(kept)
                    .1
                    .load_several(numbers.len() as u32)
            }
            _ => {}
        }
        for (index, (number, at)) in numbers.iter_mut().zip(elements).enumerate() {
            let value = number.real;
            let mask = || self.auxiliary.as_ref().map(|mask| at.bit(mask));
            number.real = match activation {
                Activation::Relu => {
                    if let Some((word, bit)) = mask() {
                        let is_positive = value.above(0);
                        ptx.emit(format_args!(
                            "@{is_positive} red.global.or.b32 [{word}], {bit}"
                        ));
                        ptx.emit(format_args!(
                            "@!{is_positive} red.global.and.b32 [{word}], {}",
                            !bit
                        ));
                    }
                    // NaN stays NaN.
                    value.or_unless(!value.below(0), 0)
                }
                Activation::ReluGradient => {
                    let (word, bit) = mask().expect("a gradient has its input");
                    let is_set = !(Access::new(Type::S32, word).load().real & bit).equals(0);
                    value.or_unless(is_set, 0)
                }
                Activation::Gelu => value * gelu_gate(value),
                Activation::GeluGradient => value * gelu_slope(inputs[index].real.to(value.kind)),
            };
        }
    }
}

/// What GELU multiplies its input by.
fn gelu_gate(input: Value) -> Value {
    let x = input.to(Kind::F32);
    let exponent = (x * x * GELU_CUBE + 1) * x * (-2.0 * GELU_SCALE * std::f64::consts::LOG2_E);
    (exponent.apply("ex2.approx.ftz") + 1)
        .apply("rcp.approx.ftz")
        .to(input.kind)
}

fn gelu_slope(x: Value) -> Value {
    let gate = gelu_gate(x);
    let inner_slope = (x * x * (3.0 * GELU_CUBE) + 1) * (2.0 * GELU_SCALE);
    gate + x * gate * (-gate + 1) * inner_slope
}

/// Raises a float to some numbers' magnitudes. Floats that are not negative are ordered as their bits are.
fn raise(ptx: &Ptx, largest: &Matrix, numbers: &[Number]) {
    let magnitudes = numbers
        .iter()
        .map(|number| number.real.to(Kind::F32).apply("abs").bits_as(Kind::S32));
    let magnitude = magnitudes
        .reduce(|a, b| a.combine("max", b))
        .expect("there is a number");
    let address = ptx.argument(&largest.address);
    let known = Access::new(Type::S32, address).load().real;
    ptx.emit(format_args!(
        "@{} red.global.max.s32 [{address}], {magnitude}",
        magnitude.above(known)
    ));
}
