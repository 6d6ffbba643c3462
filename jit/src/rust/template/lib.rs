//! Step functions that `warpstep compile --emit rust` wrote. To run them:
//!
//! ```sh
//! cargo build --release
//! warpstep run --code target/release/libkernels.so -- ./app
//! ```
//!
//! A step function runs one warp until it has to wait. `probe.rs` is the place to add your own measurements.

#![allow(non_snake_case, unused, unsafe_op_in_unsafe_fn)]

mod probe;
mod warp;

