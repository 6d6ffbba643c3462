//! Tests that cross crates, and what the tests of PTX's meaning share: their file format, a generator of random
//! programs, and two ways to run either, in warpstep and on a GPU. `docs/testing.md` describes their use.

pub mod case;
pub mod hardware;
mod input;
pub mod random;
pub mod results;
pub mod simulator;
