//! Builds warpstep and lays it out under a prefix.

use std::path::Path;

use anyhow::{Result, bail};

/// Writes `bin/warpstep` and `lib/warpstep/` under `prefix`.
pub fn install(prefix: &Path) -> Result<()> {
    bail!("cannot install to {}: this checkout has no runtime library yet", prefix.display())
}
