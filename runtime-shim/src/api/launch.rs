//! Launching kernels.

use std::sync::Arc;

use warpstep_device::{AccessWindow, Context, Function, Priority, Refusal, Shape, Work};

use super::prelude::*;
use crate::call::ThreadStack;
use crate::error::Error;

// The keys in the `extra` list of `cuLaunchKernel`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

// The launch attributes that are more than hints.
pub const COOPERATIVE: u32 = 2;
pub const CLUSTER_DIMENSION: u32 = 4;
pub const CLUSTER_POLICY: u32 = 5;
pub const PRIORITY: u32 = 8;
const PROGRAMMATIC_EVENT: u32 = 7;
const COMPLETION_EVENT: u32 = 12;
const DEVICE_UPDATABLE: u32 = 13;
pub const ACCESS_WINDOW: u32 = 1;
const PROGRAMMATIC_SERIALIZATION: u32 = 6;
pub const SHARED_CARVEOUT: u32 = 14;

/// A pointer to each argument.
pub type Arguments = In<In<u8>>;

thread_local! {
    /// What `<<<...>>>` said, until the kernel's stub asks. It is a stack because an argument can launch too.
    static CONFIGURATIONS: ThreadStack<Pushed> = ThreadStack::default();
}

/// The four arguments of `<<<...>>>`.
struct Pushed {
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    stream: Handle,
}

/// As many words of an attribute as the largest that is more than a hint has.
pub type Value = [u32; 7];

/// `cudaLaunchAttribute` and `CUlaunchAttribute`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attribute {
    id: u32,
    _padding: u32,
    value: Value,
    _rest: [u32; 9],
}

/// `cudaLaunchConfig_t` or `CUlaunchConfig`, which differ in the type of one size.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Configuration<Size> {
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

/// A shape with a launch attribute, if that is one which changes it.
pub fn with_attribute(shape: Shape, id: u32, value: Value) -> Shape {
    match id {
        CLUSTER_DIMENSION => Shape {
            cluster: value.first_chunk().copied().filter(|&size| size != [0; 3]),
            ..shape
        },
        COOPERATIVE => Shape {
            cooperative: value[0] != 0,
            ..shape
        },
        // Policy 0 leaves the choice to the kernel.
        CLUSTER_POLICY => Shape {
            cluster_policy: Some(value[0]).filter(|&policy| policy != 0),
            ..shape
        },
        ACCESS_WINDOW => Shape {
            access_window: access_window(value),
            ..shape
        },
        PROGRAMMATIC_SERIALIZATION => Shape {
            may_start_early: value[0] != 0,
            ..shape
        },
        PRIORITY => Shape {
            priority: Some(super::stream::clamp_priority(value[0].cast_signed())),
            ..shape
        },
        SHARED_CARVEOUT => Shape {
            carveout: Some(value[0]),
            ..shape
        },
        _ => shape,
    }
}

/// A `cudaAccessPolicyWindow`, unless it names no bytes.
pub fn access_window(value: Value) -> Option<AccessWindow> {
    let wide = |at: usize| u64::from(value[at]) | u64::from(value[at + 1]) << 32;
    // `cudaAccessProperty`
    let priority = |property| match property {
        1 => Priority::EvictFirst,
        2 => Priority::EvictLast,
        _ => Priority::Normal,
    };
    let window = AccessWindow {
        start: wide(0),
        bytes: wide(2),
        hit_ratio: f32::from_bits(value[4]),
        hit: priority(value[5]),
        miss: priority(value[6]),
    };
    (window.bytes > 0).then_some(window)
}

impl<Size: Copy + Into<u64>> Configuration<Size> {
    fn attributes(&self) -> Result<&[Attribute]> {
        self.attributes.slice(self.attribute_count as usize)
    }

    pub fn shape(&self) -> Result<Shape> {
        let plain = shape(self.grid, self.block, self.shared_bytes.into());
        Ok(self
            .attributes()?
            .iter()
            .fold(plain, |shape, it| with_attribute(shape, it.id, it.value)))
    }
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
pub fn gather_either(
    function: &Function,
    arguments: Arguments,
    extra: Arguments,
) -> Result<Vec<u8>> {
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
    buffer.map_or(Ok(Vec::new()), |buffer| {
        Ok(buffer
            .slice(size.min(function.parameter_bytes()?))?
            .to_vec())
    })
}

impl Call {
    fn is_cooperative(self) -> bool {
        self.name.starts_with("cudaLaunchCooperative")
            || self.name.starts_with("cuLaunchCooperative")
    }

    pub fn kernel_work(
        self,
        context: Arc<Context>,
        kernel: Handle,
        shape: Shape,
        parameters: impl FnOnce(&Function) -> Result<Vec<u8>>,
    ) -> Result<Work> {
        let function = self.function_in(&context, kernel)?;
        let parameters = parameters(&function)?;
        Ok(Work::launch(
            context,
            (function, kernel.0),
            shape,
            parameters,
        )?)
    }

    fn launch(
        self,
        kernel: Handle,
        (shape, stream): (Shape, Handle),
        parameters: impl FnOnce(&Function) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let submitted = self.stream(stream).and_then(|stream| {
            let work = self.kernel_work(stream.context().clone(), kernel, shape, parameters);
            // A launch that is refused spoils its capture, and keeps its own error.
            stream.submit(work.inspect_err(|_| _ = stream.forbid_capture())?)?;
            Ok(stream)
        });
        let stream =
            submitted.inspect_err(|error| self.refuse_kernel(kernel, shape, stream, error))?;
        Ok(stream.finish_launch()?)
    }

    /// Puts a kernel into the statistics that the program has asked for in vain.
    #[cold]
    pub fn refuse_kernel(self, kernel: Handle, shape: Shape, stream: Handle, error: &Error) {
        let code = error.code(self);
        let refusal = match self.function(kernel) {
            Ok(function) => Refusal::of(&function, shape, code),
            Err(_) => Refusal::new(self.kernel_name(kernel).as_deref(), shape, code),
        };
        self.record_refusals(stream, vec![refusal]);
    }

    /// Launches that named no valid stream count for the default one.
    pub fn record_refusals(self, stream: Handle, refusals: Vec<Refusal>) {
        if let Ok(stream) = self.stream(stream).or_else(|_| self.stream(Handle::NULL)) {
            stream.record_refusals(refusals);
        }
    }

    /// An event that may fire as early as the kernel's start fires at its end.
    fn launch_configured(
        self,
        kernel: Handle,
        configuration: Configuration<impl Copy + Into<u64>>,
        parameters: impl FnOnce(&Function) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let mut events = Vec::new();
        for &Attribute {
            id,
            value: [low, high, ..],
            ..
        } in configuration.attributes()?
        {
            match id {
                PROGRAMMATIC_EVENT | COMPLETION_EVENT => {
                    events.push(self.event(Handle((high as usize) << 32 | low as usize))?)
                }
                DEVICE_UPDATABLE if low != 0 => {
                    return Err(self.unsupported("of a node that kernels can update"));
                }
                _ => {}
            }
        }
        self.launch(
            kernel,
            (configuration.shape()?, configuration.stream),
            parameters,
        )?;
        events
            .into_iter()
            .try_for_each(|event| Ok(self.stream(configuration.stream)?.record(event)?))
    }
}

export!(
    #[names(__cudaPushCallConfiguration)]
    fn push_configuration(
        _: Call,
        grid: Dim3,
        block: Dim3,
        shared_bytes: u64,
        stream: Handle,
    ) -> Result<()> {
        CONFIGURATIONS.with_borrow_mut(|stack| {
            stack.push(Pushed {
                grid,
                block,
                shared_bytes,
                stream,
            })
        });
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
        let pushed = CONFIGURATIONS
            .with_borrow_mut(|stack| stack.pop())
            .ok_or(Code::MissingConfiguration)?;
        grid.set(pushed.grid)?;
        block.set(pushed.block)?;
        shared_bytes.set(pushed.shared_bytes)?;
        stream.set(pushed.stream)
    }

    /// Exported by version because CUDA 13 changed the error for a bad shape.
    #[by_toolkit(
        cudaLaunchKernel,
        cudaLaunchKernel_ptsz,
        __cudaLaunchKernel,
        __cudaLaunchKernel_ptsz,
        cudaLaunchCooperativeKernel,
        cudaLaunchCooperativeKernel_ptsz
    )]
    fn launch(
        call: Call,
        kernel: Handle,
        grid: Dim3,
        block: Dim3,
        arguments: Arguments,
        shared_bytes: u64,
        stream: Handle,
    ) -> Result<()> {
        let shape = Shape {
            cooperative: call.is_cooperative(),
            ..shape(grid, block, shared_bytes)
        };
        call.launch(kernel, (shape, stream), |function| {
            gather(function, arguments)
        })
    }

    #[by_toolkit(cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz)]
    fn launch_configured(
        call: Call,
        configuration: In<Configuration<u64>>,
        kernel: Handle,
        arguments: Arguments,
    ) -> Result<()> {
        call.launch_configured(kernel, configuration.get()?, |function| {
            gather(function, arguments)
        })
    }

    /// The cooperative twins have no `extra`.
    #[names(
        cuLaunchKernel,
        cuLaunchKernel_ptsz,
        cuLaunchCooperativeKernel,
        cuLaunchCooperativeKernel_ptsz
    )]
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
        let shape = shape(
            Dim3([grid_x, grid_y, grid_z]),
            Dim3([block_x, block_y, block_z]),
            shared_bytes.into(),
        );
        let shape = Shape {
            cooperative: call.is_cooperative(),
            ..shape
        };
        call.launch(kernel, (shape, stream), |function| {
            match shape.cooperative {
                true => gather(function, arguments),
                false => gather_either(function, arguments, extra),
            }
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
        call.launch_configured(kernel, configuration.get()?, |function| {
            gather_either(function, arguments, extra)
        })
    }
);
