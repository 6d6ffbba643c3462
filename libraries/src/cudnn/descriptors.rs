//! The legacy API's descriptors of tensors and filters, which are the same thing here.

use super::{TYPES, data_type, status};
use crate::abi::{Handle, Pointer, export};
use crate::driver::Address;
use crate::error::{Error, Result, require};
use crate::tensor::Tensor;

const MOST_DIMENSIONS: i32 = 8;

/// It is `None` until it has been set.
pub type TensorHandle = Handle<Option<Tensor>>;

/// The tensor that a descriptor describes, at an address.
pub fn tensor(handle: TensorHandle, address: Address) -> Result<Tensor> {
    Ok(handle.get()?.ok_or(Error::Invalid)?.at(address))
}

/// So many sizes.
pub fn sizes(count: i32, values: Pointer<i32>) -> Result<Vec<i64>> {
    require((0..=MOST_DIMENSIONS).contains(&count))?;
    Ok(values
        .read_all(count as usize)?
        .into_iter()
        .map(i64::from)
        .collect())
}

/// `format` is a `cudnnTensorFormat_t`.
fn set_packed(handle: TensorHandle, ty: i32, format: i32, extents: &[i64]) -> Result {
    if format == 2 {
        return Err(Error::not_built("with a vectorized tensor"));
    }
    require(matches!(format, 0 | 1))?;
    handle.set(Some(Tensor::packed(
        data_type(ty.into())?,
        extents,
        format == 1,
    )?))
}

export! {
    #[names(cudnnCreateTensorDescriptor, cudnnCreateFilterDescriptor)]
    fn create([handle: Pointer<TensorHandle>]) {
        handle.write(Handle::new(None))
    }

    #[names(cudnnDestroyTensorDescriptor, cudnnDestroyFilterDescriptor)]
    fn destroy([handle: TensorHandle]) {
        handle.destroy()
    }

    #[names(cudnnSetTensorNdDescriptor)]
    fn set_strided([handle: TensorHandle, ty: i32, count: i32, extents: Pointer<i32>, strides: Pointer<i32>]) {
        handle.set(Some(Tensor::new(data_type(ty.into())?, &sizes(count, extents)?, &sizes(count, strides)?)?))
    }

    #[names(cudnnSetTensor4dDescriptorEx)]
    fn set_strided_4([handle: TensorHandle, ty: i32, n: i32, c: i32, h: i32, w: i32, n_stride: i32, c_stride: i32, h_stride: i32, w_stride: i32]) {
        let strides = [n_stride, c_stride, h_stride, w_stride].map(i64::from);
        handle.set(Some(Tensor::new(data_type(ty.into())?, &[n, c, h, w].map(i64::from), &strides)?))
    }

    #[names(cudnnSetTensorNdDescriptorEx)]
    fn set_tensor([handle: TensorHandle, format: i32, ty: i32, count: i32, extents: Pointer<i32>]) {
        set_packed(handle, ty, format, &sizes(count, extents)?)
    }

    #[names(cudnnSetFilterNdDescriptor)]
    fn set_filter([handle: TensorHandle, ty: i32, format: i32, count: i32, extents: Pointer<i32>]) {
        set_packed(handle, ty, format, &sizes(count, extents)?)
    }

    #[names(cudnnSetTensor4dDescriptor)]
    fn set_tensor_4([handle: TensorHandle, format: i32, ty: i32, n: i32, c: i32, h: i32, w: i32]) {
        set_packed(handle, ty, format, &[n, c, h, w].map(i64::from))
    }

    #[names(cudnnSetFilter4dDescriptor)]
    fn set_filter_4([handle: TensorHandle, ty: i32, format: i32, k: i32, c: i32, r: i32, s: i32]) {
        set_packed(handle, ty, format, &[k, c, r, s].map(i64::from))
    }

    #[names(cudnnGetTensorNdDescriptor)]
    fn get([handle: TensorHandle, room: u32, ty: Pointer<i32>, count: Pointer<i32>, extents: Pointer<u32>, strides: Pointer<i32>]) {
        let tensor = tensor(handle, 0)?;
        let given = tensor.extents.len().min(room as usize);
        ty.write(TYPES.into_iter().find(|&(own, _)| own == tensor.ty).expect("it came from there").1)?;
        count.write(tensor.extents.len() as i32)?;
        extents.write_all(&tensor.extents[..given])?;
        strides.write_all(&Vec::from_iter(tensor.strides[..given].iter().map(|&stride| stride as i32)))
    }
}
