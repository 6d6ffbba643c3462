//! NVML: what the driver can tell of each GPU. What a simulated one lacks, such as fans and NVLinks, is "not supported".

use std::ffi::c_char;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::abi::{Pointer, export};
use crate::driver::{self, Attribute, Device, Sensors};
use crate::error::{Error, Result, require};

/// The release of NVIDIA's driver that came with the newest CUDA that the simulator stands in for.
const DRIVER_VERSION: &str = "580.0.0";

/// How many more times it has been initialized than shut down.
static USERS: AtomicU32 = AtomicU32::new(0);

/// Those of `nvmlReturn_t`.
const NOT_FOUND: i32 = 6;
const INSUFFICIENT_SIZE: i32 = 7;

/// Those of `nvmlClockType_t`.
const GRAPHICS_CLOCK: u32 = 0;
const SM_CLOCK: u32 = 1;
const MEMORY_CLOCK: u32 = 2;
const VIDEO_CLOCK: u32 = 3;

pub fn status(error: &Error) -> i32 {
    match error {
        Error::NotInitialized => 1,
        Error::Invalid => 2,
        Error::Declined | Error::NotBuilt(_) | Error::ArchMismatch => 3,
        Error::OutOfMemory => 20,
        Error::Driver => 999,
        Error::Particular(status) => *status,
    }
}

/// An `nvmlDevice_t`, which is one more than the GPU's ordinal.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Gpu(usize);

/// `nvmlPciInfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PciInfo {
    short_address: [u8; 16],
    /// The domain, the bus and the device.
    place: [u32; 3],
    identifiers: [u32; 2],
    address: [u8; 32],
}

/// `nvmlFieldValue_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Field {
    id: u32,
    scope: u32,
    /// When it was read, and how long that took.
    times: [i64; 2],
    value_type: u32,
    status: i32,
    value: u64,
}

/// NVML counts milliwatts and millijoules.
fn thousandths(amount: f64) -> u64 {
    (amount * 1000.0).round() as u64
}

fn count() -> Result<u32> {
    if USERS.load(Ordering::Relaxed) == 0 {
        return Err(Error::NotInitialized);
    }
    driver::initialize()?;
    Ok(Device::count()?.cast_unsigned())
}

impl Gpu {
    fn device(self) -> Result<Device> {
        require((1..=count()? as usize).contains(&self.0))?;
        Ok(Device(self.0 as i32 - 1))
    }

    fn highest_khz(self, clock: u32) -> Result<u32> {
        self.device()?.attribute(match clock {
            GRAPHICS_CLOCK | SM_CLOCK => Attribute::ClockKhz,
            MEMORY_CLOCK => Attribute::MemoryClockKhz,
            VIDEO_CLOCK => return Err(Error::Declined),
            _ => return Err(Error::Invalid),
        })
    }

    /// Only a timed run has energy.
    fn timed_sensors(self) -> Result<Sensors> {
        let sensors = self.device()?.sensors()?;
        (sensors.watts > 0.0)
            .then_some(sensors)
            .ok_or(Error::Declined)
    }

    /// The `nvmlValueType_t` and the value of a field. Only the whole GPU's power and energy have any.
    fn field(self, id: u32, scope: u32) -> Result<(u32, u64)> {
        const TOTAL_ENERGY: u32 = 83;
        const MEAN_POWER: u32 = 185;
        const INSTANT_POWER: u32 = 186;
        const UNSIGNED_INT: u32 = 1;
        const UNSIGNED_LONG_LONG: u32 = 3;
        match (id, scope) {
            (TOTAL_ENERGY, _) => Ok((
                UNSIGNED_LONG_LONG,
                thousandths(self.timed_sensors()?.joules),
            )),
            (MEAN_POWER | INSTANT_POWER, 0) => {
                Ok((UNSIGNED_INT, thousandths(self.timed_sensors()?.watts)))
            }
            _ => Err(Error::Declined),
        }
    }

    /// The first of which something holds.
    fn find(is_wanted: impl Fn(Device) -> Result<bool>) -> Result<Self> {
        for gpu in (1..=count()? as usize).map(Self) {
            if is_wanted(gpu.device()?)? {
                return Ok(gpu);
            }
        }
        Err(Error::Particular(NOT_FOUND))
    }
}

fn uuid(device: Device) -> Result<String> {
    let digits = format!("{:032x}", u128::from_be_bytes(device.uuid()?));
    Ok([
        "GPU",
        &digits[..8],
        &digits[8..12],
        &digits[12..16],
        &digits[16..20],
        &digits[20..],
    ]
    .join("-"))
}

fn pci_place(device: Device) -> Result<[u32; 3]> {
    Ok([
        device.attribute(Attribute::PciDomain)?,
        device.attribute(Attribute::PciBus)?,
        device.attribute(Attribute::PciDevice)?,
    ])
}

/// A text with zeros after it.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

fn give_text(text: &str, buffer: Pointer, room: u32) -> Result {
    if text.len() >= room as usize {
        return Err(Error::Particular(INSUFFICIENT_SIZE));
    }
    buffer.write_all(&[text.as_bytes(), &[0]].concat())
}

export! {
    /// With `nvmlInitWithFlags`, the flags change nothing.
    #[names(nvmlInit, nvmlInit_v2, nvmlInitWithFlags)]
    fn initialize([]) {
        USERS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    #[names(nvmlShutdown)]
    fn shut_down([]) {
        let left = USERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |users| users.checked_sub(1));
        left.map(drop).map_err(|_| Error::NotInitialized)
    }

    #[names(nvmlSystemGetDriverVersion)]
    fn driver_version([buffer: Pointer, room: u32]) {
        give_text(DRIVER_VERSION, buffer, room)
    }

    #[names(nvmlSystemGetNVMLVersion)]
    fn own_version([buffer: Pointer, room: u32]) {
        give_text(&format!("{}.{DRIVER_VERSION}", driver::version()? / 1000), buffer, room)
    }

    #[names(nvmlSystemGetCudaDriverVersion, nvmlSystemGetCudaDriverVersion_v2)]
    fn cuda_version([version: Pointer<i32>]) {
        version.write(driver::version()?)
    }

    #[names(nvmlDeviceGetCount, nvmlDeviceGetCount_v2)]
    fn give_count([result: Pointer<u32>]) {
        result.write(count()?)
    }

    #[names(nvmlDeviceGetHandleByIndex, nvmlDeviceGetHandleByIndex_v2)]
    fn by_index([index: u32, gpu: Pointer<Gpu>]) {
        require(index < count()?)?;
        gpu.write(Gpu(index as usize + 1))
    }

    #[names(nvmlDeviceGetHandleByUUID)]
    fn by_uuid([wanted: Pointer<c_char>, gpu: Pointer<Gpu>]) {
        gpu.write(Gpu::find(|device| Ok(uuid(device)?.eq_ignore_ascii_case(&wanted.text()?)))?)
    }

    #[names(nvmlDeviceGetHandleByPciBusId, nvmlDeviceGetHandleByPciBusId_v2)]
    fn by_address([address: Pointer<c_char>, gpu: Pointer<Gpu>]) {
        let address = address.text()?;
        let wanted = Vec::from_iter(address.split([':', '.']).map_while(|part| u32::from_str_radix(part, 16).ok()));
        gpu.write(Gpu::find(|device| Ok(wanted.starts_with(&pci_place(device)?)))?)
    }

    #[names(nvmlDeviceGetIndex, nvmlDeviceGetMinorNumber)]
    fn index([gpu: Gpu, index: Pointer<i32>]) {
        index.write(gpu.device()?.0)
    }

    #[names(nvmlDeviceGetName)]
    fn name([gpu: Gpu, buffer: Pointer, room: u32]) {
        give_text(&gpu.device()?.name()?, buffer, room)
    }

    #[names(nvmlDeviceGetUUID)]
    fn give_uuid([gpu: Gpu, buffer: Pointer, room: u32]) {
        give_text(&uuid(gpu.device()?)?, buffer, room)
    }

    #[names(nvmlDeviceGetPciInfo_v3)]
    fn pci_info([gpu: Gpu, info: Pointer<PciInfo>]) {
        const NVIDIA: u32 = 0x10de;
        let place @ [domain, bus, device] = pci_place(gpu.device()?)?;
        info.write(PciInfo {
            short_address: padded(&format!("{domain:04X}:{bus:02X}:{device:02X}.0")),
            place,
            identifiers: [NVIDIA, 0],
            address: padded(&format!("{domain:08X}:{bus:02X}:{device:02X}.0")),
        })
    }

    #[names(nvmlDeviceGetCudaComputeCapability)]
    fn capability([gpu: Gpu, major: Pointer<u32>, minor: Pointer<u32>]) {
        major.write(gpu.device()?.attribute(Attribute::Major)?)?;
        minor.write(gpu.device()?.attribute(Attribute::Minor)?)
    }

    #[names(nvmlDeviceGetMemoryInfo)]
    fn memory([gpu: Gpu, info: Pointer<[u64; 3]>]) {
        let (free, total) = gpu.device()?.memory()?;
        info.write([total, free, total - free])
    }

    /// The structure starts with its version, and has the reserved bytes after the total.
    #[names(nvmlDeviceGetMemoryInfo_v2)]
    fn versioned_memory([gpu: Gpu, info: Pointer<[u64; 5]>]) {
        let (free, total) = gpu.device()?.memory()?;
        info.write([info.read()?[0], total, 0, free, total - free])
    }

    #[names(nvmlDeviceGetMaxClockInfo)]
    fn highest_clock([gpu: Gpu, which: u32, megahertz: Pointer<u32>]) {
        megahertz.write(gpu.highest_khz(which)? / 1000)
    }

    #[names(nvmlDeviceGetClockInfo)]
    fn clock([gpu: Gpu, which: u32, megahertz: Pointer<u32>]) {
        let khz = match which {
            GRAPHICS_CLOCK | SM_CLOCK => gpu.device()?.sensors()?.clock_khz as u32,
            _ => gpu.highest_khz(which)?,
        };
        megahertz.write(khz / 1000)
    }

    #[names(nvmlDeviceGetPowerUsage)]
    fn power([gpu: Gpu, milliwatts: Pointer<u32>]) {
        milliwatts.write(thousandths(gpu.timed_sensors()?.watts) as u32)
    }

    #[names(nvmlDeviceGetTotalEnergyConsumption)]
    fn energy([gpu: Gpu, millijoules: Pointer<u64>]) {
        millijoules.write(thousandths(gpu.timed_sensors()?.joules))
    }

    #[names(nvmlDeviceGetPowerManagementLimit, nvmlDeviceGetPowerManagementDefaultLimit, nvmlDeviceGetEnforcedPowerLimit)]
    fn power_limit([gpu: Gpu, milliwatts: Pointer<u32>]) {
        match thousandths(gpu.device()?.sensors()?.limit_watts) {
            0 => Err(Error::Declined),
            limit => milliwatts.write(limit as u32),
        }
    }

    /// Each field has a status of its own.
    #[names(nvmlDeviceGetFieldValues)]
    fn fields([gpu: Gpu, count: i32, fields: Pointer<Field>]) {
        gpu.device()?;
        require(count >= 0)?;
        let mut all = fields.read_all(count as usize)?;
        for field in &mut all {
            match gpu.field(field.id, field.scope) {
                Ok((value_type, value)) => *field = Field { value_type, value, status: 0, ..*field },
                Err(error) => field.status = status(&error),
            }
        }
        fields.write_all(&all)
    }

    /// Not every real GPU answers these either, so programs are ready for that.
    #[names(
        nvmlDeviceGetComputeRunningProcesses, nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3,
        nvmlDeviceGetCpuAffinity, nvmlDeviceGetFanSpeed, nvmlDeviceGetGpuFabricInfo, nvmlDeviceGetGpuFabricInfoV, nvmlDeviceGetMigMode,
        nvmlDeviceGetNvLinkCapability, nvmlDeviceGetNvLinkRemoteDeviceType, nvmlDeviceGetNvLinkRemotePciInfo_v2, nvmlDeviceGetNvLinkState,
        nvmlDeviceGetSerial, nvmlDeviceGetTemperature,
        nvmlDeviceGetCurrPcieLinkGeneration, nvmlDeviceGetCurrPcieLinkWidth, nvmlDeviceGetMaxPcieLinkGeneration, nvmlDeviceGetMaxPcieLinkWidth,
        nvmlDeviceGetUtilizationRates,
    )]
    fn lack([gpu: Gpu]) {
        gpu.device()?;
        Err(Error::Declined)
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(status: i32) -> *const c_char {
    let text = match status {
        0 => c"Success",
        1 => c"Uninitialized",
        2 => c"Invalid Argument",
        3 => c"Not Supported",
        NOT_FOUND => c"Not Found",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}
