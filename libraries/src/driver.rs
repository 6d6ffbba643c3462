//! The part of the driver API that the libraries use. The driver is warpstep, or NVIDIA's on a real GPU.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, Result};

/// An address in the GPU's memory.
pub type Address = u64;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Stream(usize);

/// A kernel that is loaded for all contexts.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct LoadedKernel(usize);

/// A GPU's ordinal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Device(pub i32);

/// What warpstep tells of a GPU's power. A functional run has no watts, and a GPU may have no limit: both are then 0.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sensors {
    pub joules: f64,
    pub watts: f64,
    pub clock_khz: f64,
    pub limit_watts: f64,
}

/// Those of `CUdevice_attribute`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Attribute {
    ClockKhz = 13,
    Sms = 16,
    PciBus = 33,
    PciDevice = 34,
    MemoryClockKhz = 36,
    PciDomain = 50,
    Major = 75,
    Minor = 76,
    SharedPerBlock = 97,
}

/// `CUtensorMap`.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

/// A tensor of three dimensions, of which the first is contiguous, and the box that one copy takes of it.
pub struct TiledTensor {
    /// As in `CUtensorMapDataType`.
    pub data_type: i32,
    pub address: Address,
    pub extents: [u64; 3],
    pub byte_strides: [u64; 2],
    pub box_extents: [u32; 3],
}

/// Images with their channels innermost, and the pixels that one copy in im2col mode takes of them.
pub struct PatchedTensor {
    pub data_type: i32,
    pub address: Address,
    pub extents: [u64; 4],
    pub byte_strides: [u64; 3],
    /// The lower and the upper corner of the box in which pixels lie, and the steps between them.
    pub corners: [[i32; 2]; 2],
    pub steps: [u32; 4],
    /// A copy's channels and pixels.
    pub box_extents: [u32; 2],
}

/// All tensor copies swizzle rows of 128 bytes, fetch whole lines, and fill in zeros beyond the edges.
const SWIZZLE_128B: i32 = 3;
const PROMOTE_128B: i32 = 2;

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver's constructors ask nothing of their caller.
    unsafe { Library::new("libcuda.so.1") }.ok()
});

/// Calls a function of the driver, whose parameters have the types of these arguments.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> i32;
        static FUNCTION: LazyLock<Option<Function>> = LazyLock::new(|| look_up(stringify!($name)));
        match *FUNCTION {
            // SAFETY: the types are those of `cuda.h`, and each pointer is to what the function reads or writes.
            Some(function) => check(unsafe { function($($argument),*) }),
            None => Err(Error::NotInitialized),
        }
    }};
}

fn look_up<Function: Copy>(name: &str) -> Option<Function> {
    // SAFETY: the caller gives the function's type, and the driver is never unloaded.
    let symbol = unsafe { DRIVER.as_ref()?.get::<Function>(name.as_bytes()) };
    symbol.ok().map(|function| *function)
}

fn check(status: i32) -> Result {
    match status {
        0 => Ok(()),
        2 => Err(Error::OutOfMemory),
        _ => Err(Error::Driver),
    }
}

/// Tells the user what is not built. Under warpstep, the run then fails.
pub fn refuse(message: &str) {
    let text = CString::new(message).unwrap_or_default();
    match look_up::<unsafe extern "C" fn(*const c_char)>("warpstepRefuse") {
        // SAFETY: it only reads the text.
        Some(refuse) => unsafe { refuse(text.as_ptr()) },
        None => eprintln!("warpstep: {message}"),
    }
}

pub fn initialize() -> Result {
    call!(cuInit(0 => u32)).map_err(|_| Error::NotInitialized)
}

/// As in 13000.
pub fn version() -> Result<i32> {
    let mut version = 0;
    call!(cuDriverGetVersion(&mut version => *mut i32))?;
    Ok(version)
}

/// Waits for all streams of the thread's context.
pub fn synchronize() -> Result {
    call!(cuCtxSynchronize())
}

impl Device {
    pub fn sensors(self) -> Result<Sensors> {
        let mut sensors = Sensors::default();
        call!(warpstepGetPower(&mut sensors => *mut Sensors, self => Device))?;
        Ok(sensors)
    }

    pub fn count() -> Result<i32> {
        let mut count = 0;
        call!(cuDeviceGetCount(&mut count => *mut i32))?;
        Ok(count)
    }

    /// That of the thread's context. A thread with none gets the first GPU's, as it would from the runtime.
    pub fn current() -> Result<Self> {
        let mut device = Self(0);
        if call!(cuCtxGetDevice(&mut device => *mut Device)).is_err() {
            initialize()?;
            call!(cuCtxSetCurrent(device.retain_context()? => usize))?;
        }
        Ok(device)
    }

    fn retain_context(self) -> Result<usize> {
        let mut context = 0;
        call!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, self => Device))?;
        Ok(context)
    }

    pub fn attribute(self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        call!(cuDeviceGetAttribute(&mut value => *mut u32, attribute => Attribute, self => Device))?;
        Ok(value)
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0; 256];
        call!(cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, self => Device))?;
        let name = CStr::from_bytes_until_nul(&name).map_err(|_| Error::Driver)?;
        Ok(name.to_string_lossy().into())
    }

    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = [0; 16];
        call!(cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], self => Device))?;
        Ok(uuid)
    }

    /// Its free and its total bytes.
    pub fn memory(self) -> Result<(u64, u64)> {
        let mut free = 0;
        let mut total = 0;
        call!(cuCtxPushCurrent_v2(self.retain_context()? => usize))?;
        let found = call!(cuMemGetInfo_v2(&mut free => *mut u64, &mut total => *mut u64));
        call!(cuCtxPopCurrent_v2(&mut 0 => *mut usize))?;
        call!(cuDevicePrimaryCtxRelease_v2(self => Device))?;
        found.map(|()| (free, total))
    }
}

impl LoadedKernel {
    /// Loads PTX for good, and finds one of its kernels.
    pub fn load(ptx: &str, name: &str) -> Result<Self> {
        let ptx = CString::new(ptx).expect("PTX has no NUL");
        let name = CString::new(name).expect("a name has no NUL");
        let mut library = 0;
        let mut kernel = Self(0);
        call!(cuLibraryLoadData(
            &mut library => *mut usize, ptx.as_ptr() => *const c_char,
            null() => *const c_void, null() => *const c_void, 0 => u32,
            null() => *const c_void, null() => *const c_void, 0 => u32
        ))?;
        call!(cuLibraryGetKernel(&mut kernel => *mut LoadedKernel, library => usize, name.as_ptr() => *const c_char))?;
        Ok(kernel)
    }

    /// Lets it have so much dynamic shared memory on a GPU, until that is reset.
    pub fn allow_shared_bytes(self, bytes: u32, device: Device) -> Result {
        const MAX_DYNAMIC_SHARED_BYTES: i32 = 8;
        call!(cuKernelSetAttribute(MAX_DYNAMIC_SHARED_BYTES => i32, bytes => u32, self => LoadedKernel, device => Device))
    }
}

impl Stream {
    /// Launches a kernel whose parameters lie at these offsets in `fields`.
    pub fn launch<T>(
        self,
        kernel: LoadedKernel,
        (grid, block, shared_bytes): ([u32; 3], [u32; 2], u32),
        fields: &T,
        offsets: &[usize],
    ) -> Result {
        let start = std::ptr::from_ref(fields).cast::<u8>();
        let parameters = Vec::from_iter(offsets.iter().map(|&offset| start.wrapping_add(offset)));
        call!(cuLaunchKernel(
            kernel => LoadedKernel,
            grid[0] => u32, grid[1] => u32, grid[2] => u32,
            block[0] => u32, block[1] => u32, 1 => u32,
            shared_bytes => u32, self => Stream,
            parameters.as_ptr() => *const *const u8, null_mut() => *mut c_void
        ))
    }

    pub fn allocate(self, bytes: u64) -> Result<Address> {
        let mut address = 0;
        call!(cuMemAllocAsync(&mut address => *mut Address, bytes => u64, self => Stream))?;
        Ok(address)
    }

    pub fn free(self, address: Address) -> Result {
        call!(cuMemFreeAsync(address => Address, self => Stream))
    }

    /// Sets one word.
    pub fn set(self, address: Address, word: u32) -> Result {
        call!(cuMemsetD32Async(address => Address, word => u32, 1 => usize, self => Stream))
    }

    /// Copies `runs` runs of so many bytes. Each side is its address, on the host or the GPU, and its pitch.
    pub fn copy_runs(self, to: (u64, u64), from: (u64, u64), bytes: u64, runs: u64) -> Result {
        /// One side of a `CUDA_MEMCPY2D`, in unified memory.
        fn side((address, pitch): (u64, u64)) -> [u64; 7] {
            const UNIFIED: u64 = 4;
            [0, 0, UNIFIED, 0, address, 0, pitch]
        }
        let copy = [&side(from)[..], &side(to), &[bytes, runs]].concat();
        call!(cuMemcpy2DAsync_v2(copy.as_ptr() => *const u64, self => Stream))
    }

    /// Copies so many bytes, to or from the host, and waits for them.
    pub fn copy_and_wait(self, to: u64, from: u64, bytes: u64) -> Result {
        self.copy_runs((to, bytes), (from, bytes), bytes, 1)?;
        self.synchronize()
    }

    pub fn is_capturing(self) -> Result<bool> {
        let mut status = 0;
        call!(cuStreamIsCapturing(self => Stream, &mut status => *mut i32))?;
        Ok(status != 0)
    }

    pub fn synchronize(self) -> Result {
        call!(cuStreamSynchronize(self => Stream))
    }
}

impl TiledTensor {
    pub fn encode(&self) -> Result<TensorMap> {
        let mut map = TensorMap::default();
        call!(cuTensorMapEncodeTiled(
            &mut map => *mut TensorMap, self.data_type => i32, 3 => u32, self.address => Address,
            &self.extents => *const [u64; 3], &self.byte_strides => *const [u64; 2],
            &self.box_extents => *const [u32; 3], &[1; 3] => *const [u32; 3],
            0 => i32, SWIZZLE_128B => i32, PROMOTE_128B => i32, 0 => i32
        ))?;
        Ok(map)
    }
}

impl PatchedTensor {
    pub fn encode(&self) -> Result<TensorMap> {
        let mut map = TensorMap::default();
        call!(cuTensorMapEncodeIm2col(
            &mut map => *mut TensorMap, self.data_type => i32, 4 => u32, self.address => Address,
            &self.extents => *const [u64; 4], &self.byte_strides => *const [u64; 3],
            &self.corners[0] => *const [i32; 2], &self.corners[1] => *const [i32; 2],
            self.box_extents[0] => u32, self.box_extents[1] => u32, &self.steps => *const [u32; 4],
            0 => i32, SWIZZLE_128B => i32, PROMOTE_128B => i32, 0 => i32
        ))?;
        Ok(map)
    }
}
