//! The simulated GPU as a safe Rust API.
