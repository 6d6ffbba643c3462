//! The report that AccelWattch writes after each kernel, in its words and units, for the scripts that read it.

use warpstep_timing::energy::Component::{self, *};
use warpstep_timing::energy::Energy;

/// It is written in the working directory.
pub const FILE: &str = "accelwattch_power_report.log";

/// AccelWattch's components, each with those of warpstep that it stands for. Scripts find them by their position.
const COMPONENTS: [(&str, &[Component]); 33] = [
    ("IBP", &[]),
    ("ICP", &[InstructionCache]),
    ("DCP", &[L1]),
    ("TCP", &[]),
    ("CCP", &[ConstantCache]),
    ("SHRDP", &[SharedMemory]),
    ("RFP", &[RegisterFile]),
    ("INTP", &[Int]),
    ("FPUP", &[Fp16, Fp32]),
    ("DPUP", &[Fp64]),
    ("INT_MUL24P", &[]),
    ("INT_MUL32P", &[]),
    ("INT_MULP", &[Multiply]),
    ("INT_DIVP", &[]),
    ("FP_MULP", &[]),
    ("FP_DIVP", &[]),
    ("FP_SQRTP", &[]),
    ("FP_LGP", &[]),
    ("FP_SINP", &[]),
    ("FP_EXP", &[Sfu]),
    ("DP_MULP", &[]),
    ("DP_DIVP", &[]),
    (
        "TENSORP",
        &[
            TensorFp16, TensorBf16, TensorTf32, TensorFp8, TensorInt8, TensorFp64,
        ],
    ),
    ("TEXP", &[]),
    ("SCHEDP", &[FrontEnd]),
    ("L2CP", &[L2]),
    ("MCP", &[Links]),
    ("NOCP", &[Interconnect]),
    ("DRAMP", &[Dram]),
    ("PIPEP", &[Clock, Mechanisms]),
    ("IDLE_COREP", &[]),
    ("CONSTP", &[Idle]),
    ("STATICP", &[Leakage]),
];

/// The launches so far.
#[derive(Default)]
pub struct Totals {
    joules: f64,
    seconds: f64,
}

impl Totals {
    /// Adds the launch with a number from 0, and gives its part of the report.
    pub fn after(&mut self, id: u64, name: &str, energy: &Energy, seconds: f64) -> String {
        self.joules += energy.total();
        self.seconds += seconds;
        let mut lines = vec![
            format!("kernel_name = {name} "),
            format!("kernel_launch_uid = {} ", id + 1),
            String::new(),
            "Kernel Average Power Data:".into(),
            format!("kernel_avg_power = {:.4}", energy.total() / seconds),
        ];
        for (label, components) in COMPONENTS {
            let joules = components
                .iter()
                .fold(0.0, |sum, &component| sum + energy[component]);
            // AccelWattch's last two labels have no comma.
            let comma = if matches!(label, "CONSTP" | "STATICP") {
                ""
            } else {
                ","
            };
            lines.push(format!("gpu_avg_{label}{comma} = {:.4}", joules / seconds));
        }
        lines.extend([
            String::new(),
            "Accumulative Power Statistics Over Previous Kernels:".into(),
            format!("gpu_tot_avg_power = {:.4}", self.joules / self.seconds),
        ]);
        lines.join("\n") + "\n\n\n"
    }
}
