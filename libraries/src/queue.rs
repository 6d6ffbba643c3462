//! Where one call of a library puts its work: a stream of a GPU, with scratch memory.

use std::any::TypeId;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::driver::{Address, Attribute, Device, LoadedKernel, Stream};
use crate::error::{Error, Result, extent};
use crate::ptx::{Kernel, Ptx};

/// Scratch memory is aligned to this many bytes.
pub const SCRATCH_ALIGNMENT: u64 = 256;

/// What decides a call's kernels.
#[derive(Clone, Copy)]
pub struct Gpu {
    /// As in 90.
    pub capability: u32,
    pub sms: u32,
    /// The most that one block can have.
    pub shared_bytes: u32,
}

struct Compiled {
    kernel: LoadedKernel,
    /// Where each of its parameters lies in the [`Kernel`] that describes a launch.
    offsets: Vec<usize>,
}

static GPUS: LazyLock<Mutex<FxHashMap<Device, Gpu>>> = LazyLock::new(Mutex::default);
static COMPILED: LazyLock<Mutex<FxHashMap<Form, Arc<Compiled>>>> = LazyLock::new(Mutex::default);

/// All that a kernel's code depends on: the bytes that it gives to be hashed.
#[derive(Default, PartialEq, Eq, Hash)]
struct Form(Vec<u8>);

impl Hasher for Form {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a form is kept whole")
    }
}

pub struct Queue {
    pub gpu: Gpu,
    device: Device,
    /// `None` in a rehearsal, which launches nothing and only counts scratch memory.
    stream: Option<Stream>,
    /// What is left of the memory that the program has lent.
    workspace: Range<Address>,
    /// What has come from the stream's pool since that ran out.
    allocations: Vec<Address>,
}

impl Queue {
    /// A queue on the calling thread's GPU.
    pub fn new(stream: Stream, workspace: Range<Address>) -> Result<Self> {
        let device = Device::current()?;
        Ok(Self {
            gpu: describe(device)?,
            device,
            stream: Some(stream),
            workspace,
            allocations: Vec::new(),
        })
    }

    /// How many bytes of workspace some work can use.
    pub fn rehearse(work: impl FnOnce(&mut Self) -> Result) -> Result<u64> {
        let mut queue = Self::new(Stream::default(), 0..Address::MAX)?;
        queue.stream = None;
        work(&mut queue)?;
        Ok(queue.workspace.start)
    }

    pub fn is_rehearsal(&self) -> bool {
        self.stream.is_none()
    }

    /// Memory that lasts until the queue's work is done.
    pub fn scratch(&mut self, bytes: u64) -> Result<Address> {
        let start = self.workspace.start.next_multiple_of(SCRATCH_ALIGNMENT);
        let end = start.checked_add(bytes).ok_or(Error::OutOfMemory)?;
        if end <= self.workspace.end {
            self.workspace.start = end;
            return Ok(start);
        }
        let address = self.stream.ok_or(Error::OutOfMemory)?.allocate(bytes)?;
        self.allocations.push(address);
        Ok(address)
    }

    /// Sets one word.
    pub fn set(&mut self, address: Address, word: u32) -> Result {
        self.stream
            .map_or(Ok(()), |stream| stream.set(address, word))
    }

    /// Launches a kernel on `blocks` blocks in x, and so many in y and z. Its first launch generates it.
    pub fn launch<K: Kernel>(&mut self, kernel: &K, blocks: u64, [y, z]: [u32; 2]) -> Result {
        let grid = [extent(blocks.cast_signed())?, y, z];
        let Some(stream) = self.stream else {
            return Ok(());
        };
        let compiled = self.compile(kernel)?;
        // The program may have reset the GPU since the kernel's last launch.
        compiled
            .kernel
            .allow_shared_bytes(kernel.shared_bytes(), self.device)?;
        let shape = (grid, kernel.block(), kernel.shared_bytes());
        stream.launch(compiled.kernel, shape, kernel, &compiled.offsets)
    }

    fn compile<K: Kernel>(&self, kernel: &K) -> Result<Arc<Compiled>> {
        let mut form = Form::default();
        (self.device, TypeId::of::<K>(), kernel).hash(&mut form);
        if let Some(compiled) = COMPILED.lock().get(&form) {
            return Ok(compiled.clone());
        }
        let source = Ptx::generate(kernel, self.gpu.capability);
        let compiled = Arc::new(Compiled {
            kernel: LoadedKernel::load(&source.text, &source.name)?,
            offsets: source.offsets,
        });
        COMPILED.lock().insert(form, compiled.clone());
        Ok(compiled)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        for &address in &self.allocations {
            // A stream that cannot free has an error that its next call reports.
            _ = self.stream.map(|stream| stream.free(address));
        }
    }
}

fn describe(device: Device) -> Result<Gpu> {
    if let Some(&gpu) = GPUS.lock().get(&device) {
        return Ok(gpu);
    }
    let gpu = Gpu {
        capability: 10 * device.attribute(Attribute::Major)?
            + device.attribute(Attribute::Minor)?,
        sms: device.attribute(Attribute::Sms)?,
        shared_bytes: device.attribute(Attribute::SharedPerBlock)?,
    };
    GPUS.lock().insert(device, gpu);
    Ok(gpu)
}
