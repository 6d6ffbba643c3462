//! Finding the device and asking about it.

use warpstep_device::abi::properties;

use super::prelude::*;
use crate::process;

/// The newest CUDA whose programs the library runs, as `1000 * major + 10 * minor`.
pub const DRIVER_VERSION: u32 = 13_000;
/// `CU_MODULE_LAZY_LOADING`
const LAZY_LOADING: u32 = 2;

/// `CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH`
const LONGEST_BUFFER: u32 = 69;
/// The attributes that `CUdevprop` holds.
const OLD_PROPERTIES: [u32; 14] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14];

impl Call {
    fn attribute(self, number: u32, ordinal: i32) -> Result<u32> {
        properties::attribute(self.device_at(ordinal)?, number).ok_or(Code::InvalidValue.into())
    }
}

/// A symbol version names only the major version, so this gives the last release of that.
pub fn runtime_version(call: Call) -> u32 {
    match call.toolkit {
        Some(11) => 11_080,
        Some(12) => 12_090,
        _ => DRIVER_VERSION,
    }
}

export!(
    #[names(cuInit)]
    fn init(_: Call, flags: u32) -> Result<()> {
        require(flags == 0)?;
        process::start().map(drop)
    }

    #[names(cudaDriverGetVersion, cuDriverGetVersion)]
    fn get_driver_version(_: Call, version: Out<u32>) -> Result<()> {
        version.set(DRIVER_VERSION)
    }

    #[by_toolkit(cudaRuntimeGetVersion)]
    fn get_runtime_version(call: Call, version: Out<u32>) -> Result<()> {
        version.set(runtime_version(call))
    }

    #[names(cudaGetDeviceCount, cuDeviceGetCount)]
    fn get_count(call: Call, count: Out<i32>) -> Result<()> {
        count.offer(0);
        count.set(call.devices()?.len() as i32)
    }

    #[names(cuDeviceGet)]
    fn get(call: Call, device: Out<i32>, ordinal: i32) -> Result<()> {
        call.device_at(ordinal)?;
        device.set(ordinal)
    }

    #[names(cudaChooseDevice)]
    fn choose(call: Call, ordinal: Out<i32>, wanted: In<u8>) -> Result<()> {
        require(!wanted.is_null())?;
        get(call, ordinal, 0)
    }

    #[names(cudaSetValidDevices)]
    fn set_valid_devices(call: Call, ordinals: In<i32>, count: u32) -> Result<()> {
        ordinals
            .slice(count as usize)?
            .iter()
            .try_for_each(|&ordinal| call.device_at(ordinal).map(drop))
    }

    #[names(cuDeviceGetName)]
    fn get_name(call: Call, name: Buffer, capacity: i32, ordinal: i32) -> Result<()> {
        name.fill_with_text(
            &call.device_at(ordinal)?.gpu().name,
            capacity.max(0) as usize,
        )
        .map(drop)
    }

    #[names(cuDeviceGetUuid, cuDeviceGetUuid_v2)]
    fn get_uuid(call: Call, uuid: Out<[u8; 16]>, ordinal: i32) -> Result<()> {
        uuid.set(call.device_at(ordinal)?.place().uuid())
    }

    /// For warpstep's NVML: the joules, the watts, the clock in kHz and the power limit. Those that a run lacks are 0.
    #[names(warpstepGetPower)]
    fn get_power(call: Call, sensors: Out<[f64; 4]>, ordinal: i32) -> Result<()> {
        let device = call.device_at(ordinal)?;
        let gpu = device.gpu();
        let (joules, watts, khz) = match device.read_power() {
            Some(reading) => (reading.joules, reading.watts, reading.clock_khz),
            None => (0.0, 0.0, gpu.sm_clock_khz),
        };
        sensors.set([joules, watts, khz.into(), gpu.power.limit_watts.into()])
    }

    #[names(cudaDeviceGetPCIBusId, cuDeviceGetPCIBusId)]
    fn get_pci_address(call: Call, address: Buffer, capacity: i32, ordinal: i32) -> Result<()> {
        let text = format!(
            "0000:{:02X}:00.0",
            call.device_at(ordinal)?.place().pci_bus()
        );
        address
            .fill_with_text(&text, capacity.max(0) as usize)
            .map(drop)
    }

    /// The address is `domain:bus:device.function`, and may lack its first or its last part.
    #[names(cudaDeviceGetByPCIBusId, cuDeviceGetByPCIBusId)]
    fn find_by_pci_address(call: Call, ordinal: Out<u32>, address: Text) -> Result<()> {
        let parts = address
            .name()?
            .split([':', '.'])
            .map(|part| u32::from_str_radix(part, 16).ok())
            .collect::<Option<Vec<_>>>();
        let is_there = |bus| {
            [&[0, bus, 0, 0][..], &[0, bus, 0], &[bus, 0, 0]]
                .map(Some)
                .contains(&parts.as_deref())
        };
        require(parts.is_some())?;
        let found = call
            .devices()?
            .iter()
            .find(|device| is_there(device.place().pci_bus()));
        ordinal.set(found.ok_or(Code::InvalidDevice)?.ordinal())
    }

    #[names(cudaDeviceGetTexture1DLinearMaxWidth)]
    fn get_longest_buffer(call: Call, texels: Out<u64>, format: usize, ordinal: i32) -> Result<()> {
        require(format != 0).and_then(|()| driver_get_longest_buffer(call, texels, 0, 0, ordinal))
    }

    #[names(cuDeviceGetTexture1DLinearMaxWidth)]
    fn driver_get_longest_buffer(
        call: Call,
        texels: Out<u64>,
        _format: u32,
        _channels: u32,
        ordinal: i32,
    ) -> Result<()> {
        texels.set(call.attribute(LONGEST_BUFFER, ordinal)?.into())
    }

    #[names(cuDeviceGetProperties)]
    fn get_old_properties(call: Call, to: Buffer, ordinal: i32) -> Result<()> {
        let mut fields = OLD_PROPERTIES.iter().enumerate();
        fields.try_for_each(|(at, &number)| {
            to.after(4 * at)
                .fill(&call.attribute(number, ordinal)?.to_ne_bytes())
        })
    }

    #[names(cuDeviceTotalMem_v2)]
    fn get_total_memory(call: Call, bytes: Out<u64>, ordinal: i32) -> Result<()> {
        bytes.set(call.device_at(ordinal)?.gpu().memory_bytes)
    }

    #[names(cuDeviceComputeCapability)]
    fn get_capability(call: Call, major: Out<u32>, minor: Out<u32>, ordinal: i32) -> Result<()> {
        let capability = call.device_at(ordinal)?.capability();
        major.set(capability / 10)?;
        minor.set(capability % 10)
    }

    #[names(cudaDeviceGetAttribute, cuDeviceGetAttribute)]
    fn get_attribute(call: Call, value: Out<u32>, attribute: u32, ordinal: i32) -> Result<()> {
        value.set(call.attribute(attribute, ordinal)?)
    }

    /// The second revision is CUDA 12's.
    #[names(cudaGetDeviceProperties_v2)]
    #[by_toolkit(cudaGetDeviceProperties)]
    fn get_properties(call: Call, to: Buffer, ordinal: i32) -> Result<()> {
        to.fill(&properties::structure(
            call.device_at(ordinal)?,
            call.toolkit.unwrap_or(12),
        ))
    }

    #[names(cuModuleGetLoadingMode)]
    fn get_loading_mode(_: Call, mode: Out<u32>) -> Result<()> {
        mode.set(LAZY_LOADING)
    }
);
