//! Copies. Each blocking one is its asynchronous twin in the default stream, and then a wait.

use warpstep_device::{Address, Extent, Rows};

use super::array::ARRAYS;
use super::memory::Pitched;
use super::prelude::*;

// `cudaMemcpyKind`
const HOST_TO_HOST: u32 = 0;
pub const HOST_TO_DEVICE: u32 = 1;
pub const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
pub const INFERRED: u32 = 4;

/// One end of `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimeEnd {
    array: Handle,
    position: [u64; 3],
    memory: Pitched<Pointer>,
}

/// `cudaMemcpy3DParms`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RuntimeCopy3d {
    from: RuntimeEnd,
    to: RuntimeEnd,
    extent: Extent,
    kind: u32,
}

/// The fields of the driver's descriptions that say where memory is.
#[derive(Clone, Copy)]
#[repr(C)]
struct Place {
    memory_type: u32,
    host: Pointer,
    device: Pointer,
    array: Handle,
}

/// One end of `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd2d {
    position: [u64; 2],
    place: Place,
    pitch: u64,
}

/// One end of `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd3d {
    position: [u64; 3],
    _level: u64,
    place: Place,
    _reserved: usize,
    pitch: u64,
    slice_height: u64,
}

/// `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverCopy<End, Size> {
    from: End,
    to: End,
    size: Size,
}

type DriverCopy2d = DriverCopy<DriverEnd2d, [u64; 2]>;
type DriverCopy3d = DriverCopy<DriverEnd3d, Extent>;

/// As on hardware, an end that is said to be on the host may be on the device, but not the reverse.
fn ends(to: Pointer, from: Pointer, kind: u32) -> Result<(Address, Address)> {
    match kind {
        HOST_TO_HOST | INFERRED => Ok((to.anywhere(), from.anywhere())),
        HOST_TO_DEVICE => Ok((to.on_device(), from.anywhere())),
        DEVICE_TO_HOST => Ok((to.anywhere(), from.on_device())),
        DEVICE_TO_DEVICE => Ok((to.on_device(), from.on_device())),
        _ => Err(Code::InvalidDirection.into()),
    }
}

/// The end of a copy that is not a variable or an array. `host_kind` is the direction that puts it on the host.
pub fn other_end(pointer: Pointer, kind: u32, host_kind: u32) -> Result<Address> {
    match kind {
        DEVICE_TO_DEVICE => Ok(pointer.on_device()),
        _ if kind == host_kind || kind == INFERRED => Ok(pointer.anywhere()),
        _ => Err(Code::InvalidDirection.into()),
    }
}

impl Call {
    pub(super) fn copy_row(self, (to, from): (Address, Address), bytes: u64, stream: Handle) -> Result<()> {
        Ok(self.stream(stream)?.copy(to.into(), from.into(), Extent::row(bytes))?)
    }

    pub(super) fn blocking(self, submit: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        submit(Handle::NULL)?;
        Ok(self.stream(Handle::NULL)?.synchronize()?)
    }

    /// The driver's simple copies have their direction in their name.
    fn direction(self) -> u32 {
        match self.name.get("cuMemcpy".len().."cuMemcpyXtoY".len()) {
            Some("HtoD") => HOST_TO_DEVICE,
            Some("DtoH") => DEVICE_TO_HOST,
            Some("DtoD") => DEVICE_TO_DEVICE,
            _ => INFERRED,
        }
    }

    /// Part of a variable, and the `other` end of a copy. `host_kind` is the direction that puts that on the
    /// host.
    fn symbol_ends(
        self,
        symbol: Handle,
        offset: u64,
        bytes: u64,
        other: Pointer,
        kind: u32,
        host_kind: u32,
    ) -> Result<[Address; 2]> {
        let variable = self.variable(symbol)?;
        require(offset.saturating_add(bytes) <= variable.end - variable.start)?;
        Ok([Address::device(variable.start + offset), other_end(other, kind, host_kind)?])
    }
}

impl Place {
    /// The rows of a box at a position in an array, or in memory with this pitch and height of a slice.
    fn rows(self, position: [u64; 3], [pitch, slice_height]: [u64; 2], extent: Extent) -> Result<Rows> {
        let start = match self.memory_type {
            1 => self.host.anywhere(),
            2 => self.device.on_device(),
            3 => return Ok(ARRAYS.get(self.array)?.rows(position, extent)?),
            4 => self.device.anywhere(),
            _ => return Err(Code::InvalidValue.into()),
        };
        Ok(Rows { start, pitch, slice_height }.offset(position)?)
    }
}

export!(
    #[names(cudaMemcpyAsync, cudaMemcpyAsync_ptsz)]
    pub fn copy(call: Call, to: Pointer, from: Pointer, bytes: u64, kind: u32, stream: Handle) -> Result<()> {
        call.copy_row(ends(to, from, kind)?, bytes, stream)
    }

    #[names(cudaMemcpy, cudaMemcpy_ptds)]
    fn copy_now(call: Call, to: Pointer, from: Pointer, bytes: u64, kind: u32) -> Result<()> {
        call.blocking(|stream| copy(call, to, from, bytes, kind, stream))
    }

    #[names(
        cuMemcpyAsync,
        cuMemcpyAsync_ptsz,
        cuMemcpyHtoDAsync_v2,
        cuMemcpyHtoDAsync_v2_ptsz,
        cuMemcpyDtoHAsync_v2,
        cuMemcpyDtoHAsync_v2_ptsz,
        cuMemcpyDtoDAsync_v2,
        cuMemcpyDtoDAsync_v2_ptsz
    )]
    fn driver_copy(call: Call, to: Pointer, from: Pointer, bytes: u64, stream: Handle) -> Result<()> {
        copy(call, to, from, bytes, call.direction(), stream)
    }

    #[names(
        cuMemcpy,
        cuMemcpy_ptds,
        cuMemcpyHtoD_v2,
        cuMemcpyHtoD_v2_ptds,
        cuMemcpyDtoH_v2,
        cuMemcpyDtoH_v2_ptds,
        cuMemcpyDtoD_v2,
        cuMemcpyDtoD_v2_ptds
    )]
    fn driver_copy_now(call: Call, to: Pointer, from: Pointer, bytes: u64) -> Result<()> {
        copy_now(call, to, from, bytes, call.direction())
    }

    #[names(cudaMemcpyPeerAsync)]
    fn copy_between_devices(
        call: Call,
        to: Pointer,
        to_ordinal: i32,
        from: Pointer,
        from_ordinal: i32,
        bytes: u64,
        stream: Handle,
    ) -> Result<()> {
        call.device_at(to_ordinal)?;
        call.device_at(from_ordinal)?;
        copy(call, to, from, bytes, DEVICE_TO_DEVICE, stream)
    }

    #[names(cudaMemcpyPeer)]
    fn copy_between_devices_now(
        call: Call,
        to: Pointer,
        to_ordinal: i32,
        from: Pointer,
        from_ordinal: i32,
        bytes: u64,
    ) -> Result<()> {
        call.blocking(|stream| copy_between_devices(call, to, to_ordinal, from, from_ordinal, bytes, stream))
    }

    #[names(cuMemcpyPeerAsync, cuMemcpyPeerAsync_ptsz)]
    fn copy_between_contexts(
        call: Call,
        to: Pointer,
        to_context: Handle,
        from: Pointer,
        from_context: Handle,
        bytes: u64,
        stream: Handle,
    ) -> Result<()> {
        call.session_at(to_context)?;
        call.session_at(from_context)?;
        copy(call, to, from, bytes, DEVICE_TO_DEVICE, stream)
    }

    #[names(cuMemcpyPeer, cuMemcpyPeer_ptds)]
    fn copy_between_contexts_now(
        call: Call,
        to: Pointer,
        to_context: Handle,
        from: Pointer,
        from_context: Handle,
        bytes: u64,
    ) -> Result<()> {
        call.blocking(|stream| copy_between_contexts(call, to, to_context, from, from_context, bytes, stream))
    }

    #[names(cudaMemcpyToSymbolAsync, cudaMemcpyToSymbolAsync_ptsz)]
    fn copy_to_symbol(
        call: Call,
        symbol: Handle,
        from: Pointer,
        bytes: u64,
        offset: u64,
        kind: u32,
        stream: Handle,
    ) -> Result<()> {
        let [to, from] = call.symbol_ends(symbol, offset, bytes, from, kind, HOST_TO_DEVICE)?;
        call.copy_row((to, from), bytes, stream)
    }

    #[names(cudaMemcpyToSymbol, cudaMemcpyToSymbol_ptds)]
    fn copy_to_symbol_now(
        call: Call,
        symbol: Handle,
        from: Pointer,
        bytes: u64,
        offset: u64,
        kind: u32,
    ) -> Result<()> {
        call.blocking(|stream| copy_to_symbol(call, symbol, from, bytes, offset, kind, stream))
    }

    #[names(cudaMemcpyFromSymbolAsync, cudaMemcpyFromSymbolAsync_ptsz)]
    fn copy_from_symbol(
        call: Call,
        to: Pointer,
        symbol: Handle,
        bytes: u64,
        offset: u64,
        kind: u32,
        stream: Handle,
    ) -> Result<()> {
        let [from, to] = call.symbol_ends(symbol, offset, bytes, to, kind, DEVICE_TO_HOST)?;
        call.copy_row((to, from), bytes, stream)
    }

    #[names(cudaMemcpyFromSymbol, cudaMemcpyFromSymbol_ptds)]
    fn copy_from_symbol_now(
        call: Call,
        to: Pointer,
        symbol: Handle,
        bytes: u64,
        offset: u64,
        kind: u32,
    ) -> Result<()> {
        call.blocking(|stream| copy_from_symbol(call, to, symbol, bytes, offset, kind, stream))
    }

    #[names(cudaMemcpy2DAsync, cudaMemcpy2DAsync_ptsz)]
    fn copy_2d(
        call: Call,
        to: Pointer,
        to_pitch: u64,
        from: Pointer,
        from_pitch: u64,
        width: u64,
        height: u64,
        kind: u32,
        stream: Handle,
    ) -> Result<()> {
        let (to, from) = ends(to, from, kind)?;
        let rows = |start, pitch| Rows { start, pitch, slice_height: height };
        Ok(call.stream(stream)?.copy(
            rows(to, to_pitch),
            rows(from, from_pitch),
            Extent { width, height, depth: 1 },
        )?)
    }

    #[names(cudaMemcpy2D, cudaMemcpy2D_ptds)]
    fn copy_2d_now(
        call: Call,
        to: Pointer,
        to_pitch: u64,
        from: Pointer,
        from_pitch: u64,
        width: u64,
        height: u64,
        kind: u32,
    ) -> Result<()> {
        call.blocking(|stream| copy_2d(call, to, to_pitch, from, from_pitch, width, height, kind, stream))
    }

    #[names(cudaMemcpy3DAsync, cudaMemcpy3DAsync_ptsz)]
    pub fn copy_3d(call: Call, copy: In<RuntimeCopy3d>, stream: Handle) -> Result<()> {
        let RuntimeCopy3d { from, to, extent, kind } = copy.get()?;
        let array = |end: RuntimeEnd| (end.array != Handle::NULL).then(|| ARRAYS.get(end.array)).transpose();
        // With an array, widths count texels.
        let texel = array(to)?.or(array(from)?).map_or(1, |array| array.texels.format.bytes());
        let extent = Extent { width: extent.width.saturating_mul(texel), ..extent };
        let (to_start, from_start) = ends(to.memory.pointer, from.memory.pointer, kind)?;
        let rows = |start, end @ RuntimeEnd { position: [x, y, z], memory, .. }| -> Result<Rows> {
            Ok(match array(end)? {
                Some(array) => array.rows([x.saturating_mul(texel), y, z], extent)?,
                None => Rows { start, pitch: memory.pitch, slice_height: memory.height }.offset([x, y, z])?,
            })
        };
        Ok(call.stream(stream)?.copy(rows(to_start, to)?, rows(from_start, from)?, extent)?)
    }

    #[names(cudaMemcpy3D, cudaMemcpy3D_ptds)]
    fn copy_3d_now(call: Call, copy: In<RuntimeCopy3d>) -> Result<()> {
        call.blocking(|stream| copy_3d(call, copy, stream))
    }

    #[names(cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz)]
    fn driver_copy_2d(call: Call, copy: In<DriverCopy2d>, stream: Handle) -> Result<()> {
        let DriverCopy { from, to, size: [width, height] } = copy.get()?;
        let extent = Extent { width, height, depth: 1 };
        let rows =
            |DriverEnd2d { position: [x, y], place, pitch }| place.rows([x, y, 0], [pitch, height], extent);
        Ok(call.stream(stream)?.copy(rows(to)?, rows(from)?, extent)?)
    }

    #[names(cuMemcpy2D_v2, cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned_v2_ptds)]
    fn driver_copy_2d_now(call: Call, copy: In<DriverCopy2d>) -> Result<()> {
        call.blocking(|stream| driver_copy_2d(call, copy, stream))
    }

    #[names(cuMemcpy3DAsync_v2, cuMemcpy3DAsync_v2_ptsz)]
    fn driver_copy_3d(call: Call, copy: In<DriverCopy3d>, stream: Handle) -> Result<()> {
        let DriverCopy { from, to, size } = copy.get()?;
        let rows = |end: DriverEnd3d| end.place.rows(end.position, [end.pitch, end.slice_height], size);
        Ok(call.stream(stream)?.copy(rows(to)?, rows(from)?, size)?)
    }

    #[names(cuMemcpy3D_v2, cuMemcpy3D_v2_ptds)]
    fn driver_copy_3d_now(call: Call, copy: In<DriverCopy3d>) -> Result<()> {
        call.blocking(|stream| driver_copy_3d(call, copy, stream))
    }
);
