//! What NVIDIA's tools print. Lines and fields that are not known are skipped, since each toolkit adds some.

pub mod cuobjdump;
pub mod ptxas;
