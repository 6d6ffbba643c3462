//! Warp IR to native step functions.
