//! What a real GPU did: a CSV file with a row for each launch. Columns that are not named here are ignored.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::nsight::{self, CYCLES, Caches};

/// How many of a program's launches are also measured with empty caches.
const COLD_LAUNCHES: usize = 12;
const INSTRUCTIONS: &str = "smsp__inst_executed.sum";
const REGISTERS: &str = "launch__registers_per_thread";
const L2_READS: &str = "lts__t_sectors_op_read.sum";
const DRAM_READS: &str = "dram__sectors_read.sum";

/// One launch. All after `cycles` is from a second run, with the caches emptied before each launch. A program that
/// warms the caches itself, or of which only some launches count, has no such run: its instructions and registers are from the first.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub program: String,
    launch: usize,
    pub kernel: String,
    pub cycles: u64,
    pub sass_warp_instructions: Option<u64>,
    registers: Option<u64>,
    cold_cycles: Option<u64>,
    pub cold_l2_read_sectors: Option<u64>,
    pub cold_dram_read_sectors: Option<u64>,
}

pub fn read<R: DeserializeOwned>(file: &Path) -> Result<Vec<R>> {
    let rows = csv::Reader::from_path(file).and_then(|reader| reader.into_deserialize().collect());
    rows.with_context(|| format!("cannot read the recording {}", file.display()))
}

/// Measures programs on this machine's GPU. The file keeps what it has of others.
pub(super) fn record(cases: &[Case], file: &Path) -> Result<()> {
    let mut rows: Vec<Row> = if file.exists() {
        read(file)?
    } else {
        Vec::new()
    };
    for case in cases {
        eprintln!("recording {}", case.name);
        rows.retain(|row| row.program != case.name);
        rows.extend(measure(case)?);
        // A later program's failure does not lose this one's rows.
        write(&rows, file)?;
    }
    Ok(())
}

fn measure(case: &Case) -> Result<Vec<Row>> {
    let profile = |metrics: &[&str], caches| {
        let program = (case.executable.as_path(), case.arguments.as_slice());
        anyhow::Ok(nsight::profile(program, case.libraries.as_deref(), metrics, caches)?.1)
    };
    let warm;
    let mut cold = Vec::new();
    let has_cold_run = !case.warms_up && case.launches.is_none();
    if !has_cold_run {
        let caches = case.launches.map_or(Caches::Warm, Caches::WarmAtFirst);
        warm = profile(&[CYCLES, INSTRUCTIONS, REGISTERS], caches)?;
    } else {
        warm = profile(&[CYCLES], Caches::Warm)?;
        let metrics = [INSTRUCTIONS, REGISTERS, CYCLES, L2_READS, DRAM_READS];
        cold = profile(&metrics, Caches::Cold(COLD_LAUNCHES))?;
    }
    let counted = if has_cold_run { &cold } else { &warm };
    let row = |(launch, measured): (usize, &nsight::Launch)| {
        let count = |run: &[nsight::Launch], metric| {
            run.get(launch).map(|own| own.count(metric)).transpose()
        };
        Ok(Row {
            program: case.name.clone(),
            launch,
            kernel: measured.kernel(),
            cycles: measured.count(CYCLES)?,
            sass_warp_instructions: count(counted, INSTRUCTIONS)?,
            registers: count(counted, REGISTERS)?,
            cold_cycles: count(&cold, CYCLES)?,
            cold_l2_read_sectors: count(&cold, L2_READS)?,
            cold_dram_read_sectors: count(&cold, DRAM_READS)?,
        })
    };
    warm.iter().enumerate().map(row).collect()
}

pub fn write(rows: &[impl Serialize], file: &Path) -> Result<()> {
    let mut writer =
        csv::Writer::from_path(file).with_context(|| format!("cannot write {}", file.display()))?;
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    Ok(writer.flush()?)
}
