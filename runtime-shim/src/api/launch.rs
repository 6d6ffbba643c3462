//! Launching kernels.

use warpstep_device::{Function, Shape};

use super::prelude::*;
use crate::call::ThreadStack;

// The keys in the `extra` list of `cuLaunchKernel`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

// The launch attributes that are more than hints.
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_EVENT: u32 = 7;
const COMPLETION_EVENT: u32 = 12;

/// A pointer to each argument.
pub type Arguments = In<In<u8>>;

thread_local! {
    /// What `<<<...>>>` said, until the kernel's stub asks. It is a stack because an argument can launch too.
    static CONFIGURATIONS: ThreadStack<(Shape, Handle)> = ThreadStack::default();
}

/// `cudaLaunchAttribute` and `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    _padding: u32,
    value: [u32; 3],
    _rest: [u32; 13],
}

/// `cudaLaunchConfig_t` or `CUlaunchConfig`, which differ in the type of one size.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration<Size> {
    grid: Dim3,
    block: Dim3,
    shared_bytes: Size,
    stream: Handle,
    attributes: In<Attribute>,
    attribute_count: u32,
}

pub fn shape(grid: Dim3, block: Dim3, shared_bytes: u64) -> Shape {
    Shape::new(grid.0, block.0, shared_bytes)
}

fn gather(function: &Function, arguments: Arguments) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(function.parameter_bytes()?);
    for (index, place) in function.parameters()?.iter().enumerate() {
        bytes.resize(place.start, 0);
        bytes.extend_from_slice(arguments.at(index)?.slice(place.len())?);
    }
    Ok(bytes)
}

/// The driver takes either pointers to the arguments or, in `extra`, the arguments already laid out.
pub fn gather_either(function: &Function, arguments: Arguments, extra: Arguments) -> Result<Vec<u8>> {
    if extra.is_null() {
        return gather(function, arguments);
    }
    require(arguments.is_null())?;
    let (mut buffer, mut size) = (None, 0);
    for index in (0..).step_by(2) {
        match extra.at(index)?.address() {
            END => break,
            BUFFER_POINTER => buffer = Some(extra.at(index + 1)?),
            BUFFER_SIZE => size = extra.at(index + 1)?.cast::<usize>().get()?,
            _ => return Err(Code::InvalidValue.into()),
        }
    }
    buffer.map_or(Ok(Vec::new()), |buffer| Ok(buffer.slice(size.min(function.parameter_bytes()?))?.to_vec()))
}

impl Call {
    fn is_cooperative(self) -> bool {
        self.name.contains("Cooperative")
    }

    pub fn launch(
        self,
        kernel: Handle,
        (shape, stream): (Shape, Handle),
        parameters: impl FnOnce(&Function) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let stream = self.stream(stream)?;
        let function = self.function_in(stream.context(), kernel)?;
        let parameters = parameters(&function)?;
        Ok(stream.launch(function, shape, parameters)?)
    }

    fn configure(self, configuration: In<Configuration<impl Copy + Into<u64>>>) -> Result<(Shape, Handle)> {
        let Configuration { grid, block, shared_bytes, stream, attributes, attribute_count } =
            configuration.get()?;
        let mut shape = shape(grid, block, shared_bytes.into());
        for attribute in attributes.slice(attribute_count as usize)? {
            match attribute.id {
                CLUSTER_DIMENSION => shape.cluster = Some(attribute.value),
                COOPERATIVE => shape.cooperative = attribute.value[0] != 0,
                PROGRAMMATIC_EVENT | COMPLETION_EVENT => return Err(self.unsupported("with an event")),
                _ => {}
            }
        }
        Ok((shape, stream))
    }
}

export!(
    #[names(__cudaPushCallConfiguration)]
    fn push_configuration(_: Call, grid: Dim3, block: Dim3, shared_bytes: u64, stream: Handle) -> Result<()> {
        CONFIGURATIONS.with_borrow_mut(|stack| stack.push((shape(grid, block, shared_bytes), stream)));
        Ok(())
    }

    #[names(__cudaPopCallConfiguration)]
    fn pop_configuration(
        _: Call,
        grid: Out<Dim3>,
        block: Out<Dim3>,
        shared_bytes: Out<u64>,
        stream: Out<Handle>,
    ) -> Result<()> {
        let (shape, handle) =
            CONFIGURATIONS.with_borrow_mut(|stack| stack.pop()).ok_or(Code::MissingConfiguration)?;
        grid.set(Dim3(shape.grid))?;
        block.set(Dim3(shape.block))?;
        shared_bytes.set(shape.shared_bytes)?;
        stream.set(handle)
    }

    /// Exported by version because CUDA 13 changed the error for a bad shape.
    #[names(
        cudaLaunchKernel,
        cudaLaunchKernel_ptsz,
        __cudaLaunchKernel,
        __cudaLaunchKernel_ptsz,
        cudaLaunchCooperativeKernel,
        cudaLaunchCooperativeKernel_ptsz
    )]
    #[versions(11, 12, 13)]
    fn launch(
        call: Call,
        kernel: Handle,
        grid: Dim3,
        block: Dim3,
        arguments: Arguments,
        shared_bytes: u64,
        stream: Handle,
    ) -> Result<()> {
        let shape = Shape { cooperative: call.is_cooperative(), ..shape(grid, block, shared_bytes) };
        call.launch(kernel, (shape, stream), |function| gather(function, arguments))
    }

    #[names(cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz)]
    #[versions(11, 12, 13)]
    fn launch_configured(
        call: Call,
        configuration: In<Configuration<u64>>,
        kernel: Handle,
        arguments: Arguments,
    ) -> Result<()> {
        call.launch(kernel, call.configure(configuration)?, |function| gather(function, arguments))
    }

    /// The cooperative twins have no `extra`.
    #[names(cuLaunchKernel, cuLaunchKernel_ptsz, cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz)]
    fn driver_launch(
        call: Call,
        kernel: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        arguments: Arguments,
        extra: Arguments,
    ) -> Result<()> {
        let shape =
            shape(Dim3([grid_x, grid_y, grid_z]), Dim3([block_x, block_y, block_z]), shared_bytes.into());
        let shape = Shape { cooperative: call.is_cooperative(), ..shape };
        call.launch(kernel, (shape, stream), |function| match shape.cooperative {
            true => gather(function, arguments),
            false => gather_either(function, arguments, extra),
        })
    }

    #[names(cuLaunchKernelEx, cuLaunchKernelEx_ptsz)]
    fn driver_launch_configured(
        call: Call,
        configuration: In<Configuration<u32>>,
        kernel: Handle,
        arguments: Arguments,
        extra: Arguments,
    ) -> Result<()> {
        call.launch(kernel, call.configure(configuration)?, |function| {
            gather_either(function, arguments, extra)
        })
    }
);
