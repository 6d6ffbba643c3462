//! What the statistics file holds.

use serde::Serialize;
use serde_json::json;
use warpstep_executor::Report;
use warpstep_executor::checker::Finding;

use super::journal::Layout;
use crate::Gpu;
use crate::abi::Code;
use crate::code::Origin;
use crate::focus::Mode;

/// One launch. The default is one that never started.
#[derive(Default, Serialize)]
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub device: u32,
    pub id: u64,
    pub parent: Option<u64>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stream: u64,
    pub registers: Option<u32>,
    pub shared_bytes: u64,
    pub resources_from: Option<Origin>,
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub mode: Mode,
    pub error: Option<Code>,
    pub cycles: Option<u64>,
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_cycles: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<f64>,
    pub host_seconds: f64,
    pub compile_seconds: f64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: &'a [Finding],
    pub engine: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<&'a Report>,
}

pub(super) fn layout(gpu: &Gpu) -> Layout {
    let per_cycle = |per_second: u64| per_second as f64 / (f64::from(gpu.sm_clock_khz) * 1000.0);
    let peaks = json!({
        "issued": gpu.sms * gpu.sub_cores,
        "l2_bytes": per_cycle(gpu.l2_bytes_per_second()),
        "dram_bytes": per_cycle(gpu.dram_bytes_per_second()),
    });
    let (name, version, configuration) = (json!(gpu.preset), json!(env!("CARGO_PKG_VERSION")), json!(gpu));
    Layout {
        contents: "statistics",
        opening: format!(
            r#"{{"format":1,"gpu":{name},"version":{version},"configuration":{configuration},"peaks":{peaks},"kernels":["#
        ),
        closing: |unfinished| {
            format!("\n],\"unfinished\":{unfinished:10},\"partial\":{:5}}}\n", unfinished > 0)
        },
    }
}
