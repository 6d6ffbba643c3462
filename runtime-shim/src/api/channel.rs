//! Channel descriptions, which CUDA's headers build in inline functions.

use super::prelude::*;

/// `cudaChannelFormatDesc`
#[derive(Default)]
#[repr(C)]
struct Channels {
    bits: [i32; 4],
    kind: u32,
}

export!(
    #[names(cudaCreateChannelDesc)]
    fn describe(_: Call, x: i32, y: i32, z: i32, w: i32, kind: u32) -> Plain<Channels> {
        Plain(Channels { bits: [x, y, z, w], kind })
    }
);
