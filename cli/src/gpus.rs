//! `warpstep gpus`: lists the presets, or prints every value of one GPU.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use warpstep_device::{Gpu, Settings, preset_names};

/// List the GPU presets, or print one GPU's whole configuration
#[derive(clap::Args)]
#[command(after_help = "Example:\n  warpstep gpus a100 --set sms=54 > half.toml")]
pub struct Gpus {
    /// A preset, a TOML file or a gpgpusim.config
    #[arg(value_name = "NAME|FILE")]
    gpu: Option<String>,
    /// Override one configuration value; repeatable
    #[arg(long, value_name = "KEY=VALUE", requires = "gpu")]
    set: Vec<String>,
    /// A plug-in's crate or library, whose mechanisms' keys can then be set; repeatable
    #[arg(long, value_name = "DIR|FILE", requires = "gpu")]
    plugin: Vec<PathBuf>,
}

impl Gpus {
    pub fn execute(self) -> Result<ExitCode> {
        let mut out = io::stdout().lock();
        if self.gpu.is_some() {
            let gpu = Settings {
                timing: !self.plugin.is_empty(),
                plugins: self.plugin,
                gpu: self.gpu,
                overrides: self.set,
                ..Settings::default()
            }
            .resolve()?;
            gpu.unmodelled
                .iter()
                .try_for_each(|option| writeln!(out, "# Not modelled: {option}"))?;
            gpu.left_out
                .iter()
                .try_for_each(|option| writeln!(out, "# Left out: {option}"))?;
            write!(out, "{}", gpu.to_toml())?;
            return Ok(ExitCode::SUCCESS);
        }
        for preset in preset_names() {
            let gpu = Gpu::load(preset, &[])?;
            let (l2, bandwidth) = (
                gpu.l2.cache.bytes >> 20,
                gpu.dram_bytes_per_second() / 1_000_000_000,
            );
            let Gpu {
                name,
                capability,
                sms,
                ..
            } = gpu;
            writeln!(
                out,
                "{preset:<8} {name:<24} sm_{capability:<3} {sms:>3} SMs  {l2:>2} MiB L2  {bandwidth:>4} GB/s"
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
