//! Batch normalisation, in three kernels: [`Moments`] sums slices of each channel, [`Statistics`] adds the slices up, and
//! [`Normalize`] changes each element. Inference needs only the last.

use derive_where::derive_where;

use super::epilogue::{Element, Epilogue};
use crate::matrix::Matrix;
use crate::ptx::{Access, Divisor, Kernel, Kind, Number, Ptx, Type, Value, WARP};

pub const WARPS: u32 = 4;

/// How a tensor's elements are shared among threads. It is packed as `[outer][channel][inner]`, and the grid has the
/// channels in x and the slices in y. Each warp has one channel, unless the channels are innermost: then each lane has.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
pub struct Spread {
    pub has_channels_innermost: bool,
    #[derive_where(skip)]
    pub channels: u32,
    /// The elements of one channel.
    #[derive_where(skip)]
    pub count: u32,
    #[derive_where(skip)]
    pub inner: u32,
    #[derive_where(skip)]
    pub inner_divisor: Divisor,
    /// How many partial sums each channel has.
    #[derive_where(skip)]
    pub slices: u32,
}

impl Spread {
    /// The calling thread's channel and slice.
    fn place<'k>(&self, ptx: &'k Ptx) -> (Value<'k>, Value<'k>) {
        let [block, slice, lane, warp] =
            ["ctaid.x", "ctaid.y", "tid.x", "tid.y"].map(|name| ptx.special(name));
        match self.has_channels_innermost {
            true => (block * WARP + lane, slice * WARPS + warp),
            false => (block * WARPS + warp, slice),
        }
    }

    /// Code for each of a thread's elements, given its offset in the tensor.
    fn each<'k>(&self, (channel, slice): (Value<'k>, Value<'k>), body: impl FnOnce(Value<'k>)) {
        let ptx = channel.ptx;
        let [channels, count, inner, slices] =
            [&self.channels, &self.count, &self.inner, &self.slices]
                .map(|field| ptx.argument(field));
        if self.has_channels_innermost {
            return ptx.repeat(slice, count, slices, |element| {
                body(element.wide() * channels.wide() + channel.wide())
            });
        }
        ptx.repeat(
            slice * WARP + ptx.special("tid.x"),
            count,
            slices * WARP,
            |element| {
                let (outer, within) = self.inner_divisor.divide(element);
                body((outer * channels + channel).wide() * inner.wide() + within.wide());
            },
        );
    }
}

/// The element of a packed tensor or a vector at an offset.
fn at<'k>(tensor: &Matrix, offset: Value<'k>) -> Access<'k> {
    Access::new(
        tensor.ty,
        offset.ptx.argument(&tensor.address) + offset.wide() * tensor.ty.bytes(),
    )
}

fn read<'k>(tensor: &Matrix, offset: Value<'k>) -> Value<'k> {
    at(tensor, offset).read_only().load().real
}

/// What is summed over a channel.
#[derive(Clone, Copy, Hash)]
pub enum Sums {
    /// `x - first` and its square, where `first` is the channel's first element. That keeps the variance from cancelling.
    Forward,
    /// `dy` and `dy * (x - mean)`.
    Backward { dy: Matrix, mean: Matrix },
}

#[derive(Hash)]
pub struct Moments {
    pub spread: Spread,
    pub x: Matrix,
    pub sums: Sums,
    /// By slice and then by channel: the two sums.
    pub partials: Matrix,
}

fn first_of_channel<'k>(spread: &Spread, x: &Matrix, channel: Value<'k>) -> Value<'k> {
    read(
        x,
        channel.wide() * channel.ptx.argument(&spread.inner).wide(),
    )
}

impl Kernel for Moments {
    fn name(&self) -> String {
        let direction = if matches!(self.sums, Sums::Forward) {
            ""
        } else {
            "_backward"
        };
        format!("batch_norm_moments{direction}_{}", self.x.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARPS]
    }

    fn write(&self, ptx: &Ptx) {
        let (channel, slice) = self.spread.place(ptx);
        let channels = ptx.argument(&self.spread.channels);
        ptx.when(channel.below(channels), || {
            let centre = match &self.sums {
                Sums::Forward => first_of_channel(&self.spread, &self.x, channel),
                Sums::Backward { mean, .. } => read(mean, channel),
            };
            let mut sums = [(); 2].map(|()| ptx.variable(centre.kind, 0));
            self.spread.each((channel, slice), |offset| {
                let deviation = read(&self.x, offset) - centre;
                let term = match &self.sums {
                    Sums::Forward => deviation,
                    Sums::Backward { dy, .. } => read(dy, offset),
                };
                sums[0].set(sums[0] + term);
                sums[1].add_product(term, deviation);
            });
            let mut target = at(&self.partials, (slice * channels + channel) * 2);
            if !self.spread.has_channels_innermost {
                sums = sums.map(|sum| sum.over_warp("add"));
                target = target.only_if(ptx.special("tid.x").equals(0));
            }
            target.store_bits(&sums);
        });
    }
}

/// A number that is a parameter of the kernel.
#[derive(Clone, Copy)]
#[derive_where(Hash)]
#[derive_where(skip_inner)]
pub struct Real(pub f64);

impl Real {
    fn get<'k>(&self, ptx: &'k Ptx, kind: Kind) -> Value<'k> {
        ptx.argument(&self.0).to(kind)
    }
}

/// What is made of a channel's sums. Each [`Epilogue`] has a column for each channel.
#[derive(Hash)]
#[allow(
    clippy::large_enum_variant,
    reason = "a kernel's parameters lie within its description"
)]
pub enum Outcome {
    Forward {
        x: Matrix,
        epsilon: Real,
        mean: Matrix,
        inverse_deviation: Matrix,
        /// They take the mean and the unbiased variance.
        running: Option<[Epilogue; 2]>,
    },
    Backward {
        inverse_deviation: Matrix,
        /// It takes the two sums, divided by the count.
        averages: Matrix,
        /// They take the gradients of the bias and of the scale.
        gradients: [Epilogue; 2],
    },
}

/// A warp has one channel.
#[derive(Hash)]
pub struct Statistics {
    pub spread: Spread,
    pub partials: Matrix,
    pub outcome: Outcome,
}

impl Statistics {
    fn conclude<'k>(&self, channel: Value<'k>, sums: [Value<'k>; 2]) {
        let ptx = channel.ptx;
        let kind = sums[0].kind;
        let count = ptx.argument(&self.spread.count).to(kind);
        let averages = sums.map(|sum| sum / count);
        let zero = ptx.variable(Kind::S32, 0);
        let give = |outputs: &[Epilogue; 2], values: [Value<'k>; 2]| {
            for (output, value) in outputs.iter().zip(values) {
                output.write(
                    Element {
                        batch: zero,
                        row: zero,
                        column: channel,
                    },
                    &[value.into()],
                );
            }
        };
        match &self.outcome {
            Outcome::Forward {
                x,
                epsilon,
                mean,
                inverse_deviation,
                running,
            } => {
                let own_mean = first_of_channel(&self.spread, x, channel) + averages[0];
                let variance = averages[1] - averages[0] * averages[0];
                let variance = variance.or_unless(!variance.below(0), 0);
                at(mean, channel).store_bits(&[own_mean]);
                at(inverse_deviation, channel)
                    .store_bits(&[inverse_root(variance + epsilon.get(ptx, kind))]);
                if let Some(running) = running {
                    give(
                        running,
                        [own_mean, variance * count / (count - 1).combine("max", 1)],
                    );
                }
            }
            Outcome::Backward {
                inverse_deviation,
                averages: target,
                gradients,
            } => {
                at(target, channel * 2).store_bits(&averages);
                give(
                    gradients,
                    [sums[0], sums[1] * read(inverse_deviation, channel)],
                );
            }
        }
    }
}

fn inverse_root(value: Value) -> Value {
    value.apply("sqrt.rn").apply("rcp.rn")
}

impl Kernel for Statistics {
    fn name(&self) -> String {
        let direction = if matches!(self.outcome, Outcome::Forward { .. }) {
            ""
        } else {
            "_backward"
        };
        format!("batch_norm_statistics{direction}_{}", self.partials.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARPS]
    }

    fn write(&self, ptx: &Ptx) {
        let channel = ptx.special("ctaid.x") * WARPS + ptx.special("tid.y");
        let channels = ptx.argument(&self.spread.channels);
        let lane = ptx.special("tid.x");
        ptx.when(channel.below(channels), || {
            let sums = [(); 2].map(|()| ptx.variable(self.partials.ty.kind(), 0));
            ptx.repeat(lane, ptx.argument(&self.spread.slices), WARP, |slice| {
                let partials = at(&self.partials, (slice * channels + channel) * 2).load_bits(2);
                sums.iter()
                    .zip(partials)
                    .for_each(|(&sum, partial)| sum.set(sum + partial));
            });
            let sums = sums.map(|sum| sum.over_warp("add"));
            ptx.when(lane.equals(0), || self.conclude(channel, sums));
        });
    }
}

/// What each element becomes.
#[derive(Clone, Copy, Hash)]
pub enum Output {
    /// `scale * (x - mean) / deviation + bias`.
    Forward { bias: Matrix },
    /// The gradient of x. See [`Outcome::Backward`].
    Backward { dy: Matrix, averages: Matrix },
}

#[derive(Hash)]
pub struct Normalize {
    pub spread: Spread,
    pub x: Matrix,
    pub mean: Matrix,
    /// The inverse deviations, or the variances if there is an `epsilon` to add to them.
    pub dispersion: Matrix,
    pub epsilon: Option<Real>,
    pub scale: Matrix,
    pub output: Output,
    /// The result is `alpha` times that output, plus `beta` times what was there.
    pub alpha: Real,
    pub beta: Option<Real>,
    pub result: Matrix,
}

impl Kernel for Normalize {
    fn name(&self) -> String {
        let direction = if matches!(self.output, Output::Forward { .. }) {
            ""
        } else {
            "_backward"
        };
        format!("batch_norm{direction}_{}", self.x.ty)
    }

    fn block(&self) -> [u32; 2] {
        [WARP, WARPS]
    }

    fn write(&self, ptx: &Ptx) {
        let (channel, slice) = self.spread.place(ptx);
        let kind = Type::kind(self.scale.ty);
        ptx.when(channel.below(ptx.argument(&self.spread.channels)), || {
            let mean = read(&self.mean, channel);
            let mut inverse_deviation = read(&self.dispersion, channel);
            if let Some(epsilon) = &self.epsilon {
                inverse_deviation = inverse_root(inverse_deviation + epsilon.get(ptx, kind));
            }
            let alpha = self.alpha.get(ptx, kind);
            let gain = read(&self.scale, channel) * inverse_deviation * alpha;
            // Each output is linear in the deviation of x, and in dy.
            let (slope, intercept) = match &self.output {
                Output::Forward { bias } => (gain, read(bias, channel) * alpha),
                Output::Backward { averages, .. } => {
                    let averages = at(averages, channel * 2).load_bits(2);
                    (
                        -gain * averages[1] * inverse_deviation * inverse_deviation,
                        -gain * averages[0],
                    )
                }
            };
            self.spread.each((channel, slice), |offset| {
                let mut result = (read(&self.x, offset) - mean) * slope + intercept;
                if let Output::Backward { dy, .. } = &self.output {
                    result = result + read(dy, offset) * gain;
                }
                let target = at(&self.result, offset);
                if let Some(beta) = &self.beta {
                    result = result + target.load().real * beta.get(ptx, kind);
                }
                target.store(&[Number::from(result)]);
            });
        });
    }
}
