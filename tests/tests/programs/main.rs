//! Runs the installed command and libraries as users do, on the programs in `tests/cuda`.
//!
//! `cargo xtask test` sets what these need: `WARPSTEP_PREFIX` (an installation), `CUDA_INSTALL_PATH` (CUDA 13),
//! `WARPSTEP_PACKAGES` (the archive and the wheel), `WARPSTEP_CUDA11` (that toolkit's wheels) and, where the host compiler allows, `WARPSTEP_CUDA12`.

mod api;
mod asynchrony;
mod blackwell;
mod checks;
mod command;
mod driver;
mod edit;
mod engines;
mod failures;
mod figures;
mod files;
mod focus;
mod frameworks;
mod guest;
mod inspect;
mod launch;
mod libraries;
mod limits;
mod linking;
mod machine_code;
mod memories;
mod nested;
mod overlap;
mod own_classes;
mod packages;
mod plots;
mod plugins;
mod power;
mod ranges;
mod recorded;
mod report;
mod runtime;
mod selection;
mod slurm;
mod streams;
mod support;
mod sweep;
mod terminal;
mod timeline;
mod timing;
mod tools;
mod traces;
mod waiting;
