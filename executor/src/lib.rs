//! Runs one launch by calling step functions.

mod api;
pub use api::*;
