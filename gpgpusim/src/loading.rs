//! The options that say how a program's PTX is chosen and run, which are no part of a GPU.

use warpstep_timing::ConfigError;

use crate::OptionFile;

/// A file's rules for loading PTX.
pub struct Loading {
    /// The highest PTX target to select, or 0 for no cap.
    pub max_capability: Option<u32>,
    /// Whether it asks for PTXPlus, whose purpose was to time real machine code.
    pub times_machine_code: bool,
    /// Whether NVIDIA's tools get their flags for dynamic parallelism.
    pub cdp: bool,
    /// The target that ptxas is asked about.
    pub occupancy_target: Option<u32>,
}

impl OptionFile {
    /// Its rules for loading PTX.
    pub fn loading(&self) -> Result<Loading, ConfigError> {
        Ok(Loading {
            max_capability: self.get("-gpgpu_ptx_force_max_capability")?,
            times_machine_code: self.flag("-gpgpu_ptx_convert_to_ptxplus")? == Some(true),
            cdp: self.flag("-gpgpu_cdp_enabled")? == Some(true),
            occupancy_target: self
                .get("-gpgpu_occupancy_sm_number")?
                .filter(|&target| target != 0),
        })
    }

    /// Whether it asks for results alone, without cycles.
    pub fn is_functional(&self) -> Result<bool, ConfigError> {
        Ok(self.flag("-gpgpu_ptx_sim_mode")? == Some(true))
    }
}
