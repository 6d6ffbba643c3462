//! The keys for pipes, and for the classes of micro-operations that go to them.

use enum_map::Enum;
use serde::{Deserialize, Serialize};
use warpstep_machine_code::MicroOp;

use super::Gpu;

/// The pipes of a sub-core. `Shared` and `Global` lead to the SM's load/store unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "a pipe does whatever the configuration sends to it"
)]
pub enum Pipe {
    Int,
    Multiply,
    Fp32,
    Fp64,
    Sfu,
    Tensor,
    Uniform,
    Control,
    Address,
    Shared,
    Global,
    // Those that the configuration's `pipes` names, in its order.
    #[serde(skip)]
    Own0,
    #[serde(skip)]
    Own1,
    #[serde(skip)]
    Own2,
    #[serde(skip)]
    Own3,
    #[serde(skip)]
    Own4,
}

impl Pipe {
    pub(super) const OWN: [Self; 5] = [Self::Own0, Self::Own1, Self::Own2, Self::Own3, Self::Own4];
}

/// A pipe, as a configuration names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PipeName {
    /// One that every GPU has.
    Usual(Pipe),
    /// One of its `pipes`.
    Own(String),
}

/// The timing of one class of micro-operations.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Operation {
    pub pipe: PipeName,
    pub latency: u32,
    pub interval: u32,
}

/// How a subclass of micro-operations differs from its class. 0 stands for the class's own value.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct Exception {
    pub latency: u32,
    pub interval: u32,
}

/// A class that a configuration defines. What it leaves out is as in `operations.own`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the h100 preset describes each key")]
pub struct OwnClass {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipe: Option<PipeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<u32>,
    pub instructions: Vec<String>,
    pub functions: Vec<String>,
}

/// The timing of one micro-operation.
pub(crate) struct Timing {
    pub pipe: Pipe,
    pub latency: u32,
    pub interval: u32,
}

impl Gpu {
    /// The name and the keys of a micro-operation's class, if the configuration defines that.
    pub(crate) fn own_class(&self, op: &MicroOp) -> Option<(&String, &OwnClass)> {
        self.classes.iter().nth(op.own_class?.into())
    }

    /// The pipe with a name, if there is one.
    pub(super) fn pipe(&self, name: &PipeName) -> Option<Pipe> {
        match name {
            PipeName::Usual(pipe) => Some(*pipe),
            PipeName::Own(name) => {
                let position = self.pipes.iter().position(|own| own == name)?;
                Pipe::OWN.get(position).copied()
            }
        }
    }

    /// The pipe, latency and interval of a micro-operation.
    pub(crate) fn timing(&self, op: &MicroOp) -> Timing {
        let usual = &self.operations[op.class];
        let mut pipe = &usual.pipe;
        let mut latency = usual.latency;
        let mut interval = usual.interval;
        if let Some(exception) = op.subclass.map(|subclass| self.subclasses[subclass]) {
            if exception.latency > 0 {
                latency = exception.latency;
            }
            if exception.interval > 0 {
                interval = exception.interval;
            }
        }
        if let Some((_, own)) = self.own_class(op) {
            pipe = own.pipe.as_ref().unwrap_or(pipe);
            latency = own.latency.unwrap_or(latency);
            interval = own.interval.unwrap_or(interval);
        }
        Timing {
            pipe: self.pipe(pipe).expect("the configuration has been checked"),
            latency,
            interval,
        }
    }
}
