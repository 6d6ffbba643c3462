//! What the statistics file holds.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value, json};
use warpstep_executor::checker::Finding;
use warpstep_executor::{MachineCodeKind, Report};

use super::Signature;
use super::journal::{Journal, Layout};
use crate::abi::Code;
use crate::code::Origin;
use crate::focus::Mode;
use crate::{Gpu, NvtxRange, Result};

/// One launch. The default is one that never started.
#[derive(Default, Serialize)]
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub own_library: bool,
    pub device: u32,
    pub id: u64,
    pub parent: Option<u64>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stream: u64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub ranges: &'a [NvtxRange],
    pub registers: Option<u32>,
    pub shared_bytes: u64,
    pub resources_from: Option<Origin>,
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub mode: Mode,
    pub error: Option<Code>,
    pub cycles: Option<u64>,
    pub seconds: Option<f64>,
    pub joules: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_cycles: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_joules: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Vec<&'static str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_code: Option<MachineCodeKind>,
    pub host_seconds: f64,
    pub compile_seconds: f64,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: &'a [Finding],
    pub engine: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing: Option<&'a Report>,
}

/// The text around the launches, in a file that starts with this GPU.
pub(super) fn layout(gpu: &Gpu) -> Layout {
    let per_cycle = |per_second: u64| per_second as f64 / (f64::from(gpu.sm_clock_khz) * 1000.0);
    let peaks = json!({
        "issued": gpu.sms * gpu.sub_cores,
        "flops": gpu.flops_per_cycle(),
        "l2_bytes": per_cycle(gpu.l2_bytes_per_second()),
        "dram_bytes": per_cycle(gpu.dram_to_sms_bytes_per_second()),
    });
    let name = json!(gpu.preset);
    let version = json!(env!("CARGO_PKG_VERSION"));
    let configuration = json!(gpu);
    Layout {
        contents: "statistics",
        signature: Signature {
            name: "statistics",
            start: r#"{"format":1,"gpu":"#,
            marks: &[],
        },
        opening: format!(
            r#"{{"format":1,"gpu":{name},"version":{version},"configuration":{configuration},"peaks":{peaks},"kernels":["#
        ),
        closing: |unfinished| {
            format!(
                "\n],\"unfinished\":{unfinished:10},\"partial\":{:5}}}\n",
                unfinished > 0
            )
        },
    }
}

/// Which GPU ran a launch. It need not be the one in the file's opening: a process can have several, and a file can
/// have the launches of several runs.
#[derive(Serialize)]
struct Label {
    gpu: String,
    /// The values in which it differs from the opening's.
    #[serde(skip_serializing_if = "Map::is_empty")]
    configuration: Map<String, Value>,
}

#[derive(Serialize)]
struct Labelled<'a> {
    #[serde(flatten)]
    entry: &'a Entry<'a>,
    #[serde(flatten)]
    label: &'a Label,
}

pub(super) struct Statistics {
    pub journal: Arc<Journal>,
    /// By device.
    labels: Vec<Label>,
}

impl Statistics {
    pub fn new(journal: Arc<Journal>, gpus: &[&Gpu]) -> Self {
        let in_file = configuration_in(journal.opening());
        let label = |gpu: &&Gpu| {
            let mut configuration = configuration_in(&layout(gpu).opening);
            configuration.retain(|key, value| in_file.get(key) != Some(value));
            Label {
                gpu: gpu.preset.clone(),
                configuration,
            }
        };
        Self {
            labels: gpus.iter().map(label).collect(),
            journal,
        }
    }

    pub fn add(&self, entry: &Entry) -> Result<()> {
        self.journal.add([Labelled {
            entry,
            label: &self.labels[entry.device as usize],
        }])
    }
}

/// The configuration in a file's opening. Reading both sides of a comparison from text makes their numbers round alike.
fn configuration_in(opening: &str) -> Map<String, Value> {
    let mut file: Value = serde_json::from_str(&format!("{opening}]}}")).unwrap_or_default();
    let configuration = file.get_mut("configuration").and_then(Value::as_object_mut);
    configuration.map(std::mem::take).unwrap_or_default()
}
