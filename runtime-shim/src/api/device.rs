//! Finding the device and asking about it.

use warpstep_device::abi::properties::{self, UUID};

use super::prelude::*;
use crate::process;

/// The newest CUDA whose programs the library runs, as `1000 * major + 10 * minor`.
pub const DRIVER_VERSION: u32 = 13_000;
/// The simulated GPU's place, which its PCI attributes agree with.
const PCI_ADDRESS: &str = "0000:01:00.0";
/// `CU_MODULE_LAZY_LOADING`
const LAZY_LOADING: u32 = 2;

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

    #[names(cudaRuntimeGetVersion)]
    #[versions(11, 12, 13)]
    fn get_runtime_version(call: Call, version: Out<u32>) -> Result<()> {
        version.set(runtime_version(call))
    }

    #[names(cudaGetDeviceCount, cuDeviceGetCount)]
    fn get_count(call: Call, count: Out<i32>) -> Result<()> {
        call.device()?;
        count.set(1)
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
        ordinals.slice(count as usize)?.iter().try_for_each(|&ordinal| call.device_at(ordinal).map(drop))
    }

    #[names(cuDeviceGetName)]
    fn get_name(call: Call, name: Buffer, capacity: i32, ordinal: i32) -> Result<()> {
        name.fill_with_text(&call.device_at(ordinal)?.gpu().name, capacity.max(0) as usize).map(drop)
    }

    #[names(cuDeviceGetUuid, cuDeviceGetUuid_v2)]
    fn get_uuid(call: Call, uuid: Out<[u8; 16]>, ordinal: i32) -> Result<()> {
        call.device_at(ordinal)?;
        uuid.set(UUID)
    }

    #[names(cudaDeviceGetPCIBusId, cuDeviceGetPCIBusId)]
    fn get_pci_address(call: Call, address: Buffer, capacity: i32, ordinal: i32) -> Result<()> {
        call.device_at(ordinal)?;
        address.fill_with_text(PCI_ADDRESS, capacity.max(0) as usize).map(drop)
    }

    #[names(cuDeviceTotalMem_v2)]
    fn get_total_memory(call: Call, bytes: Out<u64>, ordinal: i32) -> Result<()> {
        bytes.set(call.device_at(ordinal)?.gpu().memory_bytes)
    }

    #[names(cuDeviceComputeCapability)]
    fn get_capability(call: Call, major: Out<u32>, minor: Out<u32>, ordinal: i32) -> Result<()> {
        let capability = call.device_at(ordinal)?.gpu().capability;
        major.set(capability / 10)?;
        minor.set(capability % 10)
    }

    #[names(cudaDeviceGetAttribute, cuDeviceGetAttribute)]
    fn get_attribute(call: Call, value: Out<u32>, attribute: u32, ordinal: i32) -> Result<()> {
        value.set(properties::attribute(call.device_at(ordinal)?.gpu(), attribute).ok_or(Code::InvalidValue)?)
    }

    #[names(cudaGetDeviceProperties)]
    #[versions(11, 12, 13)]
    fn get_properties(call: Call, to: Buffer, ordinal: i32) -> Result<()> {
        to.fill(&properties::structure(call.device_at(ordinal)?.gpu(), call.toolkit.unwrap_or(12)))
    }

    /// CUDA 12's name for it.
    #[names(cudaGetDeviceProperties_v2)]
    fn get_properties_12(call: Call, to: Buffer, ordinal: i32) -> Result<()> {
        get_properties(call, to, ordinal)
    }

    /// A device is not its own peer.
    #[names(cudaDeviceCanAccessPeer, cuDeviceCanAccessPeer)]
    fn can_access_peer(call: Call, answer: Out<i32>, ordinal: i32, peer: i32) -> Result<()> {
        call.device_at(ordinal)?;
        call.device_at(peer)?;
        answer.set(0)
    }

    #[names(cudaDeviceEnablePeerAccess)]
    fn enable_peer_access(call: Call, _peer: i32, _flags: u32) -> Result<()> {
        call.device()?;
        Err(Code::InvalidDevice.into())
    }

    #[names(cudaDeviceDisablePeerAccess)]
    fn disable_peer_access(call: Call, peer: i32) -> Result<()> {
        call.device_at(peer)?;
        Err(Code::PeerAccessNotEnabled.into())
    }

    #[names(cuModuleGetLoadingMode)]
    fn get_loading_mode(_: Call, mode: Out<u32>) -> Result<()> {
        mode.set(LAZY_LOADING)
    }
);
