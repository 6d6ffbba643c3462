//! Convolutions by the legacy API. Every algorithm is the same one.

use super::descriptors::{TensorHandle, sizes, tensor};
use super::{Dnn, queue, scale, status};
use crate::abi::{Handle, Pointer, export};
use crate::driver::Address;
use crate::error::{Error, Result, extent, require};
use crate::product::Precision;
use crate::product::convolution::Pass::{self, *};
use crate::product::convolution::{Convolution, Sweep};
use crate::queue::Queue;

/// Those of `cudnnMathType_t` go up to this one, which forbids tensor cores.
const FMA_MATH: u32 = 3;

/// What a `cudnnConvolutionDescriptor_t` stands for.
#[derive(Clone)]
struct Settings {
    sweeps: Vec<Sweep>,
    mirrors: bool,
    groups: u32,
    math: u32,
}

type Conv = Handle<Settings>;

/// `cudnnConvolutionFwdAlgoPerf_t`, and its like for the gradients.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Performance {
    algorithm: i32,
    status: i32,
    milliseconds: f32,
    workspace_bytes: u64,
    is_deterministic: i32,
    math: u32,
    reserved: [i32; 3],
}

/// The tensors are in the order in which a pass's functions take them: the two that it reads, and its result.
fn convolution(
    pass: Pass,
    settings: Conv,
    tensors: [(TensorHandle, Address); 3],
) -> Result<Convolution> {
    let settings = settings.get()?;
    let [first, second, result] = tensors.map(|(handle, address)| tensor(handle, address));
    let [input, filter, output] = match pass {
        Forward => [first?, second?, result?],
        DataGradient => [result?, first?, second?],
        FilterGradient => [first?, result?, second?],
    };
    require(filter.extents[1].checked_mul(settings.groups) == Some(input.extents[1]))?;
    let precision = if settings.math == FMA_MATH {
        Precision::Pedantic
    } else {
        Precision::Fast
    };
    let convolution = Convolution {
        pass,
        input,
        filter,
        output,
        sweeps: settings.sweeps,
        mirrors: settings.mirrors,
        precision,
        alpha: 1.0,
        beta: 0.0,
    };
    convolution.check()?;
    Ok(convolution)
}

fn workspace_bytes(pass: Pass, settings: Conv, tensors: [TensorHandle; 3]) -> Result<u64> {
    let convolution = convolution(pass, settings, tensors.map(|handle| (handle, 0)))?;
    Queue::rehearse(|queue| convolution.run(queue))
}

fn set(handle: Conv, [paddings, strides, dilations]: [&[i64]; 3], mode: u32) -> Result {
    require(mode <= 1)?;
    let sweep = |dimension: usize| {
        require(strides[dimension] > 0 && dilations[dimension] > 0)?;
        Ok(Sweep {
            padding: [extent(paddings[dimension])?; 2],
            stride: extent(strides[dimension])?,
            dilation: extent(dilations[dimension])?,
        })
    };
    let sweeps = (0..paddings.len()).map(sweep).collect::<Result<_>>()?;
    handle.with(|settings| {
        settings.sweeps = sweeps;
        settings.mirrors = mode == 0;
    })
}

fn output_extents(handle: Conv, input: TensorHandle, filter: TensorHandle) -> Result<Vec<u32>> {
    let sweeps = handle.get()?.sweeps;
    let [input, filter] = [tensor(input, 0)?.extents, tensor(filter, 0)?.extents];
    require([input.len(), filter.len()] == [2 + sweeps.len(); 2])?;
    let space = (2..).zip(sweeps).map(|(dimension, sweep)| {
        sweep
            .outputs(input[dimension], filter[dimension])
            .ok_or(Error::Invalid)
    });
    [Ok(input[0]), Ok(filter[0])]
        .into_iter()
        .chain(space)
        .collect()
}

export! {
    #[names(cudnnCreateConvolutionDescriptor)]
    fn create([handle: Pointer<Conv>]) {
        handle.write(Handle::new(Settings { sweeps: Vec::new(), mirrors: false, groups: 1, math: 0 }))
    }

    #[names(cudnnDestroyConvolutionDescriptor)]
    fn destroy([handle: Conv]) {
        handle.destroy()
    }

    /// Its last argument is the type of the sums, which are never narrower than floats here.
    #[names(cudnnSetConvolutionNdDescriptor)]
    fn set_any([handle: Conv, count: i32, paddings: Pointer<i32>, strides: Pointer<i32>, dilations: Pointer<i32>, mode: u32]) {
        set(handle, [&sizes(count, paddings)?, &sizes(count, strides)?, &sizes(count, dilations)?], mode)
    }

    #[names(cudnnSetConvolution2dDescriptor)]
    fn set_2([handle: Conv, pad_h: i32, pad_w: i32, stride_h: i32, stride_w: i32, dilation_h: i32, dilation_w: i32, mode: u32]) {
        let [paddings, strides, dilations] = [[pad_h, pad_w], [stride_h, stride_w], [dilation_h, dilation_w]].map(|pair| pair.map(i64::from));
        set(handle, [&paddings, &strides, &dilations], mode)
    }

    #[names(cudnnSetConvolutionGroupCount)]
    fn set_groups([handle: Conv, groups: i32]) {
        require(groups > 0)?;
        handle.with(|settings| settings.groups = groups.cast_unsigned())
    }

    #[names(cudnnSetConvolutionMathType)]
    fn set_math([handle: Conv, math: u32]) {
        require(math <= FMA_MATH)?;
        handle.with(|settings| settings.math = math)
    }

    #[names(cudnnGetConvolutionNdForwardOutputDim)]
    fn output_any([handle: Conv, input: TensorHandle, filter: TensorHandle, count: i32, extents: Pointer<u32>]) {
        let found = output_extents(handle, input, filter)?;
        require(found.len() == count as usize)?;
        extents.write_all(&found)
    }

    #[names(cudnnGetConvolution2dForwardOutputDim)]
    fn output_2([handle: Conv, input: TensorHandle, filter: TensorHandle, n: Pointer<u32>, c: Pointer<u32>, h: Pointer<u32>, w: Pointer<u32>]) {
        let found = output_extents(handle, input, filter)?;
        require(found.len() == 4)?;
        [n, c, h, w].into_iter().zip(found).try_for_each(|(pointer, extent)| pointer.write(extent))
    }

    #[names(
        cudnnGetConvolutionForwardWorkspaceSize(Forward), cudnnGetConvolutionBackwardDataWorkspaceSize(DataGradient),
        cudnnGetConvolutionBackwardFilterWorkspaceSize(FilterGradient),
    )]
    fn workspace(pass: Pass; [
        _handle: Dnn, first: TensorHandle, second: TensorHandle, settings: Conv, result: TensorHandle, _algorithm: i32, bytes: Pointer<u64>,
    ]) {
        bytes.write(workspace_bytes(pass, settings, [first, second, result])?)
    }

    #[names(
        cudnnGetConvolutionForwardAlgorithmMaxCount, cudnnGetConvolutionBackwardDataAlgorithmMaxCount,
        cudnnGetConvolutionBackwardFilterAlgorithmMaxCount,
    )]
    fn algorithm_count([_handle: Dnn, count: Pointer<i32>]) {
        count.write(1)
    }

    /// With one algorithm there is nothing to time. Its number is that of a deterministic one in each pass.
    #[names(
        cudnnGetConvolutionForwardAlgorithm_v7(Forward), cudnnFindConvolutionForwardAlgorithm(Forward),
        cudnnGetConvolutionBackwardDataAlgorithm_v7(DataGradient), cudnnFindConvolutionBackwardDataAlgorithm(DataGradient),
        cudnnGetConvolutionBackwardFilterAlgorithm_v7(FilterGradient), cudnnFindConvolutionBackwardFilterAlgorithm(FilterGradient),
    )]
    fn algorithms(pass: Pass; [
        _handle: Dnn, first: TensorHandle, second: TensorHandle, settings: Conv, result: TensorHandle,
        wanted: i32, found: Pointer<i32>, performances: Pointer<Performance>,
    ]) {
        require(wanted > 0)?;
        performances.write(Performance {
            algorithm: 1,
            workspace_bytes: workspace_bytes(pass, settings, [first, second, result])?,
            is_deterministic: 1,
            math: settings.get()?.math,
            ..Performance::default()
        })?;
        found.write(1)
    }

    #[names(
        cudnnFindConvolutionForwardAlgorithmEx(Forward), cudnnFindConvolutionBackwardDataAlgorithmEx(DataGradient),
        cudnnFindConvolutionBackwardFilterAlgorithmEx(FilterGradient),
    )]
    fn algorithms_on_data(pass: Pass; [
        handle: Dnn, first: TensorHandle, _first_data: Address, second: TensorHandle, _second_data: Address, settings: Conv,
        result: TensorHandle, _result_data: Address, wanted: i32, found: Pointer<i32>, performances: Pointer<Performance>,
    ]) {
        algorithms(pass, handle, first, second, settings, result, wanted, found, performances)
    }

    #[names(cudnnConvolutionForward(Forward), cudnnConvolutionBackwardData(DataGradient), cudnnConvolutionBackwardFilter(FilterGradient))]
    fn convolve(pass: Pass; [
        handle: Dnn, alpha: Pointer, first: TensorHandle, first_data: Address, second: TensorHandle, second_data: Address, settings: Conv,
        _algorithm: i32, workspace: Address, workspace_bytes: u64, beta: Pointer, result: TensorHandle, result_data: Address,
    ]) {
        require(![first_data, second_data, result_data].contains(&0))?;
        let mut convolution = convolution(pass, settings, [(first, first_data), (second, second_data), (result, result_data)])?;
        convolution.alpha = scale(convolution.input.ty, alpha)?;
        convolution.beta = scale(convolution.input.ty, beta)?;
        convolution.run(&mut queue(handle, workspace, workspace_bytes)?)
    }
}
