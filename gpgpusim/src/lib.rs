//! GPGPU-Sim's formats: the options of its configuration files, and the statistics that it prints.
//!
//! Invariant: the timing model knows neither. Options become keys of a [`Description`], and the printed lines are made
//! from its counters.

#![forbid(unsafe_code)]

pub mod accelwattch;
mod loading;
mod option_file;
mod options;
pub mod printed;

use std::path::Path;

use warpstep_timing::config::{Description, is_preset, read_file};
use warpstep_timing::{ConfigError, Gpu};

pub use self::loading::Loading;
pub use self::option_file::OptionFile;

/// Reads a preset, a TOML file or a `gpgpusim.config`.
pub fn describe(source: &str) -> Result<Description, ConfigError> {
    let path = Path::new(source);
    if OptionFile::is_named_as_one(path) {
        return options::describe(source, &OptionFile::read(path)?);
    }
    if is_preset(source) || !path.exists() {
        return Description::read(source);
    }
    let text = read_file(path)?;
    let file = OptionFile::parse(source.into(), &text).unwrap_or_default();
    if file.names().any(|option| option.starts_with("-gpgpu_")) {
        let problem = "this has GPGPU-Sim's options, which are read only from a file whose name ends in `.config`";
        return Err(ConfigError::new(source, problem));
    }
    Description::parse(source, &text)
}

/// Like [`Gpu::load`], but `source` may also be a `gpgpusim.config`.
pub fn load_gpu(source: &str, changes: &[&str]) -> Result<Gpu, ConfigError> {
    describe(source)?.changed(changes)
}
