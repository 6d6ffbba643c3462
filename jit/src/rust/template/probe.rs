//! Your code. Several host threads may call it at once.

use crate::warp::Warp;

/// The lanes of `warp.mask()` are about to run code of `function` that ends on this PTX line.
#[inline]
pub fn block(warp: Warp, function: &'static str, line: u32) {}
