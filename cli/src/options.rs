//! The options that say how to simulate.

use std::num::NonZeroUsize;
use std::path::{self, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use warpstep_device::{Engine, Settings, start_statistics};

#[derive(clap::Args)]
#[command(next_help_heading = "Simulation")]
pub struct Options {
    /// Simulate cycles as well as results
    #[arg(long)]
    timing: bool,
    /// A preset or a configuration file [default: h100]
    #[arg(long, value_name = "NAME|FILE")]
    gpu: Option<String>,
    /// Override one configuration value; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The code generator [default: auto]
    #[arg(long, value_parser = PossibleValuesParser::new(Engine::VARIANTS).try_map(|name| name.parse::<Engine>()))]
    engine: Option<Engine>,
    /// Host threads [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The highest PTX target to select, as in 80; 0 for no cap [default: the GPU's own]
    #[arg(long, value_name = "N")]
    max_capability: Option<u32>,
    /// Write statistics for each launch as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

impl Options {
    /// Lays the options over the environment's settings, checks the result, and starts the statistics file.
    pub fn prepare(self) -> Result<Settings> {
        let inherited = Settings::from_environment()?;
        let stats = self.stats.map(path::absolute).transpose()?;
        let settings = Settings {
            timing: self.timing || inherited.timing,
            gpu: self.gpu.or(inherited.gpu),
            overrides: [inherited.overrides, self.set].concat(),
            engine: self.engine.or(inherited.engine),
            threads: self.threads.or(inherited.threads),
            max_capability: self.max_capability.or(inherited.max_capability),
            stats: stats.clone().or(inherited.stats),
        };
        let gpu = settings.resolve()?;
        if let Some(path) = stats {
            start_statistics(&path, &gpu)?;
        }
        Ok(settings)
    }
}
