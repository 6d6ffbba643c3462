//! Convolutions and their gradients, each as one batch of products.
//!
//! | pass | D's rows | its columns | the depth |
//! |---|---|---|---|
//! | forward | output positions | output channels | input channels and taps |
//! | data gradient | input positions | input channels | output channels and taps |
//! | filter gradient | output channels | input channels and taps | images and output positions |
//!
//! The batch is the groups. Where an image's positions do not go on into the next image's, as in NCHW, it is the images too.
//!
//! On Hopper, tensor copies fetch what lies under the filter, where they can. A filter's gradient then has the taps as its
//! batch. Otherwise a kernel first gathers that into a matrix.

use arrayvec::ArrayVec;

use super::choice::Family;
use super::operand::{merged, single_stride};
use super::{Operand, Precision, Product};
use crate::error::{Error, Result, extent, require};
use crate::kernels::epilogue::{Epilogue, Scale};
use crate::kernels::gemm::{Major, Shape};
use crate::kernels::pack::{Axis, Digit, Gather, MOST_WINDOWS, Spacing, Window};
use crate::kernels::patches::{Patches, Travel};
use crate::kernels::{MOST_BATCHES, wgmma};
use crate::matrix::Matrix;
use crate::ptx::Divisor;
use crate::queue::{Gpu, Queue};
use crate::tensor::Tensor;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Forward,
    DataGradient,
    FilterGradient,
}

/// How the filter moves along one dimension of space.
#[derive(Clone, Copy)]
pub struct Sweep {
    /// The zeros before the input, and after it.
    pub padding: [u32; 2],
    pub stride: u32,
    pub dilation: u32,
}

impl Sweep {
    /// How many positions a filter has on an input; `None` if it has none.
    pub fn outputs(self, inputs: u32, taps: u32) -> Option<u32> {
        let padded = u64::from(inputs) + u64::from(self.padding[0]) + u64::from(self.padding[1]);
        let reach = u64::from(taps.checked_sub(1)?) * u64::from(self.dilation) + 1;
        let strides = padded.checked_sub(reach)?.checked_div(self.stride.into())?;
        (strides + 1).try_into().ok()
    }
}

/// Each tensor has the images or the output channels first, then the channels, and then space.
#[derive(Clone)]
pub struct Convolution {
    pub pass: Pass,
    pub input: Tensor,
    pub filter: Tensor,
    pub output: Tensor,
    pub sweeps: Vec<Sweep>,
    /// Whether the filter is mirrored, as in mathematics. Otherwise this is a cross-correlation.
    pub mirrors: bool,
    pub precision: Precision,
    pub alpha: f64,
    pub beta: f64,
}

/// The first dimension of space.
const SPACE: usize = 2;

/// A digit of a product's index, with its strides in the input, the filter and the output.
#[derive(Clone, Copy)]
struct Index {
    extent: u32,
    strides: [i64; 3],
    /// For a digit of space: its dimension, and how far one step moves the window along that.
    sweeps: Option<(usize, i64)>,
}

const INPUT: usize = 0;
const FILTER: usize = 1;
const OUTPUT: usize = 2;

impl Convolution {
    fn groups(&self) -> u32 {
        self.input.extents[1] / self.filter.extents[1]
    }

    /// Fails unless the tensors fit each other.
    pub fn check(&self) -> Result {
        let tensors = self.tensors();
        require((1..=MOST_WINDOWS).contains(&self.sweeps.len()))?;
        require(
            tensors
                .iter()
                .all(|tensor| tensor.extents.len() == SPACE + self.sweeps.len()),
        )?;
        require(self.input.extents[1].is_multiple_of(self.filter.extents[1]))?;
        require(self.filter.extents[0].is_multiple_of(self.groups()))?;
        require(self.output.extents[..SPACE] == [self.input.extents[0], self.filter.extents[0]])?;
        for (dimension, sweep) in (SPACE..).zip(&self.sweeps) {
            let [inputs, taps, outputs] = tensors.map(|tensor| tensor.extents[dimension]);
            require(sweep.dilation > 0 && sweep.outputs(inputs, taps) == Some(outputs))?;
        }
        match tensors.iter().all(|tensor| tensor.ty == self.input.ty) {
            true => Ok(()),
            false => Err(Error::not_built("with tensors of different types")),
        }
    }

    fn tensors(&self) -> [&Tensor; 3] {
        [&self.input, &self.filter, &self.output]
    }

    /// Those of a pass: the one that it writes, and the one through which the window moves.
    fn roles(&self) -> (usize, usize) {
        match self.pass {
            Pass::Forward => (OUTPUT, INPUT),
            Pass::DataGradient => (INPUT, OUTPUT),
            Pass::FilterGradient => (FILTER, INPUT),
        }
    }

    /// The digits along space of one tensor, the last dimension first. `step` is how far each moves the window.
    fn space(&self, tensor: usize, step: impl Fn(Sweep) -> i64) -> Vec<Index> {
        let own = self.tensors()[tensor];
        let index = |(dimension, &sweep): (usize, &Sweep)| {
            let mut strides = [0; 3];
            strides[tensor] = own.strides[SPACE + dimension];
            Index {
                extent: own.extents[SPACE + dimension],
                strides,
                sweeps: Some((dimension, step(sweep))),
            }
        };
        self.sweeps.iter().enumerate().rev().map(index).collect()
    }

    /// The window along a dimension of space, unless it is always on the element with the position's own number.
    fn window(&self, dimension: usize) -> Option<Window> {
        let sweep = self.sweeps[dimension];
        let taps = self.filter.extents[SPACE + dimension];
        if taps == 1 && sweep.stride == 1 && sweep.padding == [0; 2] {
            return None;
        }
        let first_tap = if self.mirrors {
            (taps - 1) * sweep.dilation
        } else {
            0
        };
        let start = first_tap.cast_signed() - sweep.padding[0].cast_signed();
        let is_backward = self.pass == Pass::DataGradient;
        let swept = self.tensors()[self.roles().1];
        Some(Window {
            start: if is_backward { -start } else { start },
            spacing: (is_backward && sweep.stride > 1).then(|| Spacing(Divisor::new(sweep.stride))),
            extent: swept.extents[SPACE + dimension],
            stride: swept.strides[SPACE + dimension],
        })
    }

    /// A tensor as a batch of matrices with these digits.
    fn gather(&self, tensor: usize, [batches, rows, columns]: [&[Index]; 3]) -> Gather {
        let own = self.tensors()[tensor];
        let mut windows = ArrayVec::new();
        let mut window_numbers = [None; MOST_WINDOWS];
        if tensor == self.roles().1 {
            for (dimension, number) in window_numbers
                .iter_mut()
                .enumerate()
                .take(self.sweeps.len())
            {
                *number = self.window(dimension).map(|window| {
                    windows.push(window);
                    windows.len() as u8 - 1
                });
            }
        }
        let digit = |index: &Index| match index.sweeps.filter(|_| tensor == self.roles().1) {
            Some((dimension, step)) => match window_numbers[dimension] {
                Some(window) => Digit {
                    extent: index.extent,
                    stride: step,
                    window: Some(window),
                },
                None => Digit::new(index.extent, own.strides[SPACE + dimension]),
            },
            None => Digit::new(index.extent, index.strides[tensor]),
        };
        let axis = |indices: &[Index]| Axis::from_iter(indices.iter().map(digit));
        Gather {
            origin: Matrix::scalar(own.ty, own.address),
            batches: axis(batches),
            rows: axis(rows),
            columns: axis(columns),
            windows,
        }
    }

    /// The tensor that is written as a batch of matrices, if each of these axes has one stride in it.
    fn result(&self, axes: [&[Index]; 3]) -> Option<Matrix> {
        let gather = self.gather(self.roles().0, axes);
        let stride = |axis: &Axis| single_stride(&merged(axis));
        Some(Matrix {
            batch_stride: stride(&gather.batches)?,
            row_stride: stride(&gather.rows)?,
            column_stride: stride(&gather.columns)?,
            ..gather.origin
        })
    }

    /// How far the window moves from one tap to the next.
    fn tap_step(&self, sweep: Sweep) -> i64 {
        let direction = if self.mirrors == (self.pass == Pass::DataGradient) {
            1
        } else {
            -1
        };
        direction * i64::from(sweep.dilation)
    }

    /// How the filter goes along the width and the height, if tensor copies can follow it and that pays.
    fn travels(&self, gpu: Gpu) -> Option<[Travel; 2]> {
        let (written, swept) = self.roles();
        let images = self.tensors()[swept];
        let pixels = self.tensors()[if written == INPUT { INPUT } else { OUTPUT }];
        let ty = images.ty;
        let is_possible = Family::of_tensor_cores(ty, self.precision, gpu) == Some(Family::Wgmma)
            && self.sweeps.len() == 2
            && self.groups() == 1
            && images.extents[0] <= MOST_BATCHES
            && images
                .extents
                .iter()
                .try_fold(1_i32, |count, &extent| {
                    count.checked_mul(extent.cast_signed())
                })
                .is_some()
            && images.extents[1].is_multiple_of(wgmma::STEP_BYTES / ty.bytes())
            && (0..2).any(|dimension| self.window(dimension).is_some());
        // For a few pixels it is cheaper to gather their patches than to put the filter's channels innermost.
        let pixel_count = pixels.extents[SPACE..]
            .iter()
            .fold(u64::from(pixels.extents[0]), |count, &extent| {
                count * u64::from(extent)
            });
        let suits_pass = match self.pass {
            Pass::Forward => {
                self.filter.has_channels_innermost()
                    || pixel_count >= 4 * u64::from(self.filter.extents[0])
            }
            Pass::DataGradient => self.sweeps.iter().all(|sweep| sweep.stride == 1),
            Pass::FilterGradient => ty.bytes() == 2,
        };
        if !(is_possible && suits_pass) {
            return None;
        }
        let travels = [1, 0].map(|dimension| Travel {
            extent: images.extents[SPACE + dimension],
            positions: pixels.extents[SPACE + dimension],
            taps: self.filter.extents[SPACE + dimension],
            start: self.window(dimension).map_or(0, |window| window.start),
            stride: self.sweeps[dimension].stride,
            tap_step: self.tap_step(self.sweeps[dimension]) as i32,
        });
        travels
            .iter()
            .all(|travel| travel.fits_a_map())
            .then_some(travels)
    }

    /// The tensor through which the window moves, as an operand of a product with this shape.
    fn patches(&self, travels: [Travel; 2], shape: Shape) -> Operand {
        let swept = self.tensors()[self.roles().1];
        let axis = |dimensions: &[usize]| {
            dimensions
                .iter()
                .map(|&own| Digit::new(swept.extents[own], swept.strides[own]))
                .collect()
        };
        let images = Gather {
            origin: Matrix::scalar(swept.ty, swept.address),
            batches: Axis::new(),
            rows: axis(&[SPACE + 1, SPACE, 0]),
            columns: axis(&[1]),
            windows: ArrayVec::new(),
        };
        Operand::Patches {
            images: Box::new(images.into()),
            patches: Patches::new(travels, swept.extents[1], swept.extents[0], shape.rows),
            major: if self.pass == Pass::FilterGradient {
                Major::Outer
            } else {
                Major::Depth
            },
        }
    }

    /// The digits of the product's batch, rows, columns and depth.
    fn axes(&self, is_implicit: bool) -> [Vec<Index>; 4] {
        let [input, filter, output] = self.tensors();
        let plain = |extent, strides| Index {
            extent,
            strides,
            sweeps: None,
        };
        let image = plain(input.extents[0], [input.strides[0], 0, output.strides[0]]);
        let input_channel = plain(filter.extents[1], [input.strides[1], filter.strides[1], 0]);
        let output_channel = plain(
            filter.extents[0] / self.groups(),
            [0, filter.strides[0], output.strides[1]],
        );
        let in_group = [input_channel, output_channel, output_channel];
        let group = plain(
            self.groups(),
            std::array::from_fn(|tensor| {
                in_group[tensor].strides[tensor] * i64::from(in_group[tensor].extent)
            }),
        );

        let taps = self.space(FILTER, |sweep| self.tap_step(sweep));
        // The taps and a channel go in the order in which a tensor has them, so that it need not be copied.
        let with_taps = |channel: Index, tensor: &Tensor| match is_implicit
            || tensor.has_channels_innermost()
        {
            true => [&[channel][..], &taps].concat(),
            false => [&taps[..], &[channel]].concat(),
        };
        let outputs = self.space(OUTPUT, |sweep| sweep.stride.into());
        let (positions, columns, depth) = match self.pass {
            Pass::Forward => (outputs, output_channel, with_taps(input_channel, filter)),
            Pass::DataGradient => (
                self.space(INPUT, |_| 1),
                input_channel,
                with_taps(output_channel, output),
            ),
            Pass::FilterGradient => {
                let depth = [outputs, vec![image]].concat();
                return match is_implicit {
                    true => [taps, vec![output_channel], vec![input_channel], depth],
                    false => [
                        vec![group],
                        vec![output_channel],
                        with_taps(input_channel, filter),
                        depth,
                    ],
                };
            }
        };
        let all_positions = [&positions[..], &[image]].concat();
        match self.result([&[group], &all_positions, &[columns]]) {
            Some(_) => [vec![group], all_positions, vec![columns], depth],
            None => [vec![group, image], positions, vec![columns], depth],
        }
    }

    pub fn run(&self, queue: &mut Queue) -> Result {
        let travels = self.travels(queue.gpu);
        let [batches, rows, columns, depth] = self.axes(travels.is_some());
        let count = |axis: &[Index]| {
            extent(axis.iter().fold(1_i64, |count, index| {
                count.saturating_mul(index.extent.into())
            }))
        };
        let shape = Shape {
            rows: count(&rows)?,
            columns: count(&columns)?,
            depth: count(&depth)?,
            batches: count(&batches)?,
        };
        let d = self
            .result([&batches, &rows, &columns])
            .ok_or_else(|| Error::not_built("with a result that is not packed"))?;
        let [a, b] = match self.pass {
            Pass::Forward => [INPUT, FILTER],
            Pass::DataGradient => [OUTPUT, FILTER],
            Pass::FilterGradient => [OUTPUT, INPUT],
        };
        let operand = |tensor, outer: &[Index]| match travels {
            Some(travels) if tensor == self.roles().1 => self.patches(travels, shape),
            _ => self.gather(tensor, [&batches, outer, &depth]).into(),
        };
        let product = Product {
            shape,
            operands: [operand(a, &rows), operand(b, &columns)],
            precision: self.precision,
            epilogue: Epilogue::blending(d, Scale::real(self.alpha), Scale::real(self.beta), d),
        };
        product.run(queue)
    }
}
