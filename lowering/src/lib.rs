//! Checked PTX to warp IR, and its passes.
