//! Automation for a checkout.

mod install;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// Automation for a warpstep checkout.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write DIR/bin/warpstep and the libraries in DIR/lib/warpstep/.
    Install {
        /// Where to install; the folder can be moved afterwards.
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Install { prefix } => install::install(&prefix),
    }
}
