//! Tensor maps.

use warpstep_device::TensorMap;

use super::prelude::*;

fn read_into<T: Copy>(to: &mut [T], from: In<T>, count: usize) -> Result<()> {
    to.get_mut(..count).ok_or(Code::InvalidValue)?.copy_from_slice(from.slice(count)?);
    Ok(())
}

export!(
    #[names(cuTensorMapEncodeTiled)]
    fn encode_tiled(
        call: Call,
        to: Out<TensorMap>,
        data_type: u32,
        rank: u32,
        address: u64,
        sizes: In<u64>,
        strides: In<u64>,
        box_sizes: In<u32>,
        steps: In<u32>,
        interleave: u32,
        swizzle: u32,
        l2_promotion: u32,
        fill: u32,
    ) -> Result<()> {
        call.device()?;
        let [data_type, rank, interleave, swizzle, l2_promotion, fill] =
            [data_type, rank, interleave, swizzle, l2_promotion, fill]
                .map(|value| value.try_into().unwrap_or(u8::MAX));
        let mut map = TensorMap {
            address,
            rank,
            data_type,
            interleave,
            swizzle,
            l2_promotion,
            fill,
            ..TensorMap::default()
        };
        let rank = usize::from(rank);
        read_into(&mut map.sizes, sizes, rank)?;
        read_into(&mut map.strides, strides, rank.saturating_sub(1))?;
        read_into(&mut map.box_sizes, box_sizes, rank)?;
        read_into(&mut map.steps, steps, rank)?;
        require(map.is_valid())?;
        to.set(map)
    }
);
