//! Batch normalisation, of packed tensors with their channels in place or innermost.

use super::descriptors::{TensorHandle, tensor};
use super::{Dnn, queue, scale, status};
use crate::abi::{Pointer, export};
use crate::driver::Address;
use crate::error::{Error, Result, extent, require};
use crate::kernels::batch_norm::{
    Moments, Normalize, Outcome, Output, Real, Spread, Statistics, Sums, WARPS,
};
use crate::kernels::epilogue::{Epilogue, Scale};
use crate::matrix::Matrix;
use crate::ptx::{Divisor, Kernel, Type, WARP};
use crate::queue::Queue;
use crate::tensor::Tensor;

/// Those of `cudnnBatchNormMode_t`.
const MODES: [i32; 3] = [0, 1, 2];
/// The one in which each position of each channel has its own statistics.
const PER_ACTIVATION: i32 = 0;
/// A thread has at least so many elements, and the GPU is given so many blocks if there are enough of those.
const THREAD_ELEMENTS: u32 = 8;
const ENOUGH_BLOCKS: u32 = 2048;
const MOST_SLICES: u32 = 512;

/// What the calls on one input have in common.
struct Normalization {
    x: Tensor,
    spread: Spread,
    /// The grid's extents in x and y.
    grid: [u32; 2],
}

impl Normalization {
    fn new(mode: i32, x: TensorHandle, address: Address) -> Result<Self> {
        require(MODES.contains(&mode))?;
        let x = tensor(x, address)?;
        let is_innermost = !x.is_packed(false);
        if is_innermost && (mode == PER_ACTIVATION || !x.is_packed(true)) {
            return Err(Error::not_built("with these strides"));
        }
        let images = i64::from(x.extents[0]);
        let positions = x.extents[2..]
            .iter()
            .fold(1_i64, |count, &extent| count.saturating_mul(extent.into()));
        extent(
            positions
                .saturating_mul(images)
                .saturating_mul(x.extents[1].into()),
        )?;
        let (channels, count, inner) = match mode {
            PER_ACTIVATION => (x.extents[1] * positions as u32, images as u32, 1),
            _ => (
                x.extents[1],
                (images * positions) as u32,
                if is_innermost { 1 } else { positions as u32 },
            ),
        };

        // Whichever of a block's lanes and warps do not lie along the channels lie along the elements.
        let (along_channels, along_elements) = if inner == 1 {
            (WARP, WARPS)
        } else {
            (WARPS, WARP)
        };
        let across = channels.div_ceil(along_channels);
        let down = count
            .div_ceil(along_elements * THREAD_ELEMENTS)
            .min(ENOUGH_BLOCKS.div_ceil(across))
            .min(MOST_SLICES);
        let spread = Spread {
            has_channels_innermost: inner == 1,
            channels,
            count,
            inner,
            inner_divisor: Divisor::new(inner),
            slices: if inner == 1 { down * WARPS } else { down },
        };
        Ok(Self {
            x,
            spread,
            grid: [across, down],
        })
    }

    fn parameter_type(&self) -> Type {
        self.x.ty.widened()
    }

    /// Another tensor, which must be laid out as x is.
    fn like_x(&self, handle: TensorHandle, address: Address) -> Result<Matrix> {
        let other = tensor(handle, address)?;
        require(address != 0 && other.extents == self.x.extents && other.ty == self.x.ty)?;
        match other.is_packed(!self.x.is_packed(false)) {
            true => Ok(Matrix::scalar(other.ty, address)),
            false => Err(Error::not_built("with tensors of different layouts")),
        }
    }

    fn x(&self) -> Matrix {
        Matrix::scalar(self.x.ty, self.x.address)
    }

    /// A number for each channel.
    fn vector(&self, address: Address) -> Result<Matrix> {
        require(address != 0)?;
        Ok(Matrix::new(self.parameter_type(), address, 0, 1))
    }

    /// Scratch memory with so many numbers for each channel.
    fn scratch(&self, queue: &mut Queue, numbers: u32) -> Result<Matrix> {
        let bytes =
            u64::from(self.spread.channels) * u64::from(numbers * self.parameter_type().bytes());
        Ok(Matrix::new(
            self.parameter_type(),
            queue.scratch(bytes)?,
            0,
            1,
        ))
    }

    /// Takes `alpha * new + beta * old` for each channel.
    fn blending(&self, address: Address, alpha: f64, beta: f64) -> Result<Epilogue> {
        let vector = self.vector(address)?;
        Ok(Epilogue::blending(
            vector,
            Scale::real(alpha),
            Scale::real(beta),
            vector,
        ))
    }

    fn launch(&self, queue: &mut Queue, kernel: &impl Kernel) -> Result {
        queue.launch(kernel, self.grid[0].into(), [self.grid[1], 1])
    }

    fn reduce(&self, queue: &mut Queue, sums: Sums, outcome: Outcome) -> Result {
        let spread = self.spread;
        let partials = self.scratch(queue, 2 * spread.slices)?;
        self.launch(
            queue,
            &Moments {
                spread,
                x: self.x(),
                sums,
                partials,
            },
        )?;
        queue.launch(
            &Statistics {
                spread,
                partials,
                outcome,
            },
            spread.channels.div_ceil(WARPS).into(),
            [1, 1],
        )
    }

    /// Works out the means and the inverse deviations: where they are `saved`, or else in scratch memory.
    fn measure(
        &self,
        queue: &mut Queue,
        epsilon: f64,
        saved: [Address; 2],
        running: Option<[Epilogue; 2]>,
    ) -> Result<[Matrix; 2]> {
        require(epsilon >= 0.0)?;
        let [mean, inverse_deviation] = match saved {
            [0, 0] => [self.scratch(queue, 1)?, self.scratch(queue, 1)?],
            _ => [self.vector(saved[0])?, self.vector(saved[1])?],
        };
        let outcome = Outcome::Forward {
            x: self.x(),
            epsilon: Real(epsilon),
            mean,
            inverse_deviation,
            running,
        };
        self.reduce(queue, Sums::Forward, outcome)?;
        Ok([mean, inverse_deviation])
    }

    /// The last kernel, given the means and the inverse deviations.
    fn normalizing(
        &self,
        [mean, dispersion]: [Matrix; 2],
        gain: Address,
        output: Output,
        scales: [Pointer; 2],
        result: Matrix,
    ) -> Result<Normalize> {
        require(self.x.address != 0)?;
        let [alpha, beta] = scales.map(|pointer| scale(self.x.ty, pointer));
        Ok(Normalize {
            spread: self.spread,
            x: self.x(),
            mean,
            dispersion,
            epsilon: None,
            scale: self.vector(gain)?,
            output,
            alpha: Real(alpha?),
            beta: Some(Real(beta?)).filter(|beta| beta.0 != 0.0),
            result,
        })
    }

    /// Enough for any call: the partial sums and three vectors, each aligned.
    fn workspace_bytes(&self) -> Result<u64> {
        Queue::rehearse(|queue| {
            [2 * self.spread.slices, 2, 1, 1]
                .into_iter()
                .try_for_each(|numbers| self.scratch(queue, numbers).map(drop))
        })
    }
}

/// `operations` is a `cudnnBatchNormOps_t`.
fn require_unfused(operations: i32) -> Result {
    if operations == 0 {
        Ok(())
    } else {
        Err(Error::not_built("with a fused activation"))
    }
}

export! {
    #[names(cudnnDeriveBNTensorDescriptor)]
    fn derive([derived: TensorHandle, x: TensorHandle, mode: i32]) {
        require(MODES.contains(&mode))?;
        let x = tensor(x, 0)?;
        let kept = |(dimension, &extent): (usize, &u32)| if dimension == 1 || dimension > 1 && mode == PER_ACTIVATION { extent.into() } else { 1 };
        let extents = Vec::from_iter(x.extents.iter().enumerate().map(kept));
        derived.set(Some(Tensor::packed(x.ty.widened(), &extents, false)?))
    }

    #[names(cudnnBatchNormalizationForwardInference)]
    fn infer([
        handle: Dnn, mode: i32, alpha: Pointer, beta: Pointer, x: TensorHandle, x_data: Address, y: TensorHandle, y_data: Address,
        _parameters: TensorHandle, gain: Address, bias: Address, mean: Address, variance: Address, epsilon: f64,
    ]) {
        require(epsilon >= 0.0)?;
        let norm = Normalization::new(mode, x, x_data)?;
        let output = Output::Forward { bias: norm.vector(bias)? };
        let mut kernel = norm.normalizing([norm.vector(mean)?, norm.vector(variance)?], gain, output, [alpha, beta], norm.like_x(y, y_data)?)?;
        kernel.epsilon = Some(Real(epsilon));
        norm.launch(&mut queue(handle, 0, 0)?, &kernel)
    }

    #[names(cudnnBatchNormalizationForwardTrainingEx)]
    fn train([
        handle: Dnn, mode: i32, operations: i32, alpha: Pointer, beta: Pointer, x: TensorHandle, x_data: Address,
        _z: TensorHandle, _z_data: Address, y: TensorHandle, y_data: Address, _parameters: TensorHandle, gain: Address, bias: Address,
        momentum: f64, running_mean: Address, running_variance: Address, epsilon: f64, saved_mean: Address, saved_inverse: Address,
        _activation: usize, workspace: Address, workspace_bytes: u64,
    ]) {
        require_unfused(operations)?;
        // The running statistics change before the last kernel's arguments are read.
        require(x_data != 0 && gain != 0 && !alpha.is_null() && !beta.is_null())?;
        let norm = Normalization::new(mode, x, x_data)?;
        let y = norm.like_x(y, y_data)?;
        let output = Output::Forward { bias: norm.vector(bias)? };
        let running = match [running_mean, running_variance] {
            [0, 0] => None,
            _ => Some([norm.blending(running_mean, momentum, 1.0 - momentum)?, norm.blending(running_variance, momentum, 1.0 - momentum)?]),
        };
        let mut queue = queue(handle, workspace, workspace_bytes)?;
        let statistics = norm.measure(&mut queue, epsilon, [saved_mean, saved_inverse], running)?;
        norm.launch(&mut queue, &norm.normalizing(statistics, gain, output, [alpha, beta], y)?)
    }

    #[names(cudnnBatchNormalizationForwardTraining)]
    fn train_plainly([
        handle: Dnn, mode: i32, alpha: Pointer, beta: Pointer, x: TensorHandle, x_data: Address, y: TensorHandle, y_data: Address,
        parameters: TensorHandle, gain: Address, bias: Address, momentum: f64, running_mean: Address, running_variance: Address,
        epsilon: f64, saved_mean: Address, saved_inverse: Address,
    ]) {
        train(
            handle, mode, 0, alpha, beta, x, x_data, x, 0, y, y_data, parameters, gain, bias,
            momentum, running_mean, running_variance, epsilon, saved_mean, saved_inverse, 0, 0, 0,
        )
    }

    #[names(cudnnBatchNormalizationBackwardEx)]
    fn differentiate([
        handle: Dnn, mode: i32, operations: i32, alpha: Pointer, beta: Pointer, parameter_alpha: Pointer, parameter_beta: Pointer,
        x: TensorHandle, x_data: Address, _y: TensorHandle, _y_data: Address, dy: TensorHandle, dy_data: Address,
        _dz: TensorHandle, _dz_data: Address, dx: TensorHandle, dx_data: Address, _parameters: TensorHandle, gain: Address, _bias: Address,
        gain_gradient: Address, bias_gradient: Address, epsilon: f64, saved_mean: Address, saved_inverse: Address,
        _activation: usize, workspace: Address, workspace_bytes: u64,
    ]) {
        require_unfused(operations)?;
        require(x_data != 0)?;
        let norm = Normalization::new(mode, x, x_data)?;
        let dy = norm.like_x(dy, dy_data)?;
        let dx = norm.like_x(dx, dx_data)?;
        let gradient = |address| norm.blending(address, scale(norm.x.ty, parameter_alpha)?, scale(norm.x.ty, parameter_beta)?);
        let gradients = [gradient(bias_gradient)?, gradient(gain_gradient)?];

        let mut queue = queue(handle, workspace, workspace_bytes)?;
        let [mean, inverse_deviation] = match [saved_mean, saved_inverse] {
            [0, 0] => norm.measure(&mut queue, epsilon, [0, 0], None)?,
            _ => [norm.vector(saved_mean)?, norm.vector(saved_inverse)?],
        };
        let averages = norm.scratch(&mut queue, 2)?;
        let kernel = norm.normalizing([mean, inverse_deviation], gain, Output::Backward { dy, averages }, [alpha, beta], dx)?;
        norm.reduce(&mut queue, Sums::Backward { dy, mean }, Outcome::Backward { inverse_deviation, averages, gradients })?;
        norm.launch(&mut queue, &kernel)
    }

    #[names(cudnnBatchNormalizationBackward)]
    fn differentiate_plainly([
        handle: Dnn, mode: i32, alpha: Pointer, beta: Pointer, parameter_alpha: Pointer, parameter_beta: Pointer,
        x: TensorHandle, x_data: Address, dy: TensorHandle, dy_data: Address, dx: TensorHandle, dx_data: Address,
        parameters: TensorHandle, gain: Address, gain_gradient: Address, bias_gradient: Address, epsilon: f64,
        saved_mean: Address, saved_inverse: Address,
    ]) {
        differentiate(
            handle, mode, 0, alpha, beta, parameter_alpha, parameter_beta, x, x_data, x, 0, dy, dy_data, x, 0, dx, dx_data,
            parameters, gain, 0, gain_gradient, bias_gradient, epsilon, saved_mean, saved_inverse, 0, 0, 0,
        )
    }

    #[names(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)]
    fn training_workspace([
        _handle: Dnn, mode: i32, _operations: i32, x: TensorHandle, _z: TensorHandle, _y: TensorHandle,
        _parameters: TensorHandle, _activation: usize, bytes: Pointer<u64>,
    ]) {
        bytes.write(Normalization::new(mode, x, 0)?.workspace_bytes()?)
    }

    #[names(cudnnGetBatchNormalizationBackwardExWorkspaceSize)]
    fn backward_workspace([
        _handle: Dnn, mode: i32, _operations: i32, x: TensorHandle, _y: TensorHandle, _dy: TensorHandle, _dz: TensorHandle,
        _dx: TensorHandle, _parameters: TensorHandle, _activation: usize, bytes: Pointer<u64>,
    ]) {
        bytes.write(Normalization::new(mode, x, 0)?.workspace_bytes()?)
    }

    #[names(cudnnGetBatchNormalizationTrainingExReserveSpaceSize)]
    fn reserve([_handle: Dnn, _mode: i32, operations: i32, _activation: usize, _x: TensorHandle, bytes: Pointer<u64>]) {
        require_unfused(operations)?;
        bytes.write(0)
    }
}
