//! All instances of one GPU's mechanisms, and which units call each.

use std::iter;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use warpstep_plugin::abi::Instance;
use warpstep_plugin::{self as plugin, Memory};

use super::{At, Hook, Hooks};
use crate::event::NamedCounter;
use crate::index::grown;
use crate::{Contents, Gpu, Launch};

/// By launch, while it is under way.
type AllContents = Arc<RwLock<Vec<Option<Arc<dyn Contents>>>>>;

#[derive(Default)]
pub(crate) struct Instances {
    /// By SM, and by memory partition. Both are empty if there is no mechanism.
    pub sms: Vec<Hooks>,
    pub partitions: Vec<Hooks>,
    /// Those of the work distributor and the hub.
    pub rest: Hooks,
    /// Each instance once.
    all: Hooks,
    /// Whether several units call one instance, so that they must work in a fixed order.
    pub are_shared: bool,
    contents: AllContents,
}

impl Instances {
    /// An error names the mechanism that could not be made.
    pub fn new(gpu: &Gpu) -> Result<Self, String> {
        let mut instances = Self::default();
        if gpu.mechanisms.enabled().next().is_none() {
            return Ok(instances);
        }
        let values = gpu.values_as_text();
        let memory = reader_of(instances.contents.clone());
        instances.sms = vec![instances.rest.clone(); gpu.sms as usize];
        instances.partitions = vec![instances.rest.clone(); gpu.dram.channels as usize];
        for definition in gpu.mechanisms.enabled() {
            instances.are_shared |= !definition.is_local;
            let units = iter::once(&mut instances.rest)
                .chain(&mut instances.sms)
                .chain(&mut instances.partitions);
            let mut latest = None;
            for unit in units {
                if latest.is_none() || definition.is_local {
                    let made = Instance::new(definition, &values, memory);
                    let made = made.map_err(|problem| {
                        format!("the mechanism `{}` {problem}", definition.name)
                    })?;
                    let instance = latest.insert(Arc::new(Mutex::new(made)));
                    instances.all.add(instance.clone());
                }
                unit.add(latest.clone().expect("one has been made"));
            }
        }
        Ok(instances)
    }

    /// Tells them of a launch, whose counters start from 0.
    pub fn start_launch(&mut self, at: At, launch: &Launch) {
        if self.all.is_empty() {
            return;
        }
        grown(&mut self.contents.write(), at.launch).clone_from(&launch.contents);
        // Write-backs can have counted for the launch that had this number before.
        self.take_counters(at);
        let described = plugin::Launch {
            kernel: launch.program.kernel.as_str().into(),
            blocks: launch.blocks,
            warps: launch.warps,
            blocks_per_sm: launch.blocks_per_sm,
            registers: launch.registers,
            shared_bytes: launch.shared_bytes,
            priority: launch.priority,
            lines: launch.program.lines.as_slice().into(),
        };
        self.all.each(Hook::LaunchStarted, |instance| {
            instance.launch_started(&at, &described)
        });
    }

    /// Tells them that a launch has ended. [`Self::forget_launch`] must follow.
    pub fn end_launch(&mut self, at: At) {
        self.all
            .each(Hook::LaunchEnded, |instance| instance.launch_ended(&at));
    }

    /// Gives each instance's counters for a launch, whose memory may then be freed.
    pub fn forget_launch(&mut self, at: At) -> Vec<NamedCounter> {
        if let Some(contents) = self.contents.write().get_mut(at.launch) {
            *contents = None;
        }
        self.take_counters(at)
    }

    fn take_counters(&mut self, at: At) -> Vec<NamedCounter> {
        let mut counters = Vec::new();
        for instance in &self.all.instances {
            let mut instance = instance.lock();
            let mechanism = instance.name();
            counters.extend(
                instance
                    .take_counts(at.launch)
                    .iter()
                    .map(|count| NamedCounter {
                        name: format!("{mechanism}.{}", count.name),
                        unit: count.unit.as_str(),
                        value: count.value,
                    }),
            );
        }
        counters
    }
}

/// A mechanism can keep its handle for ever, so the few bytes of the reader are never freed.
fn reader_of(contents: AllContents) -> Memory {
    let read = move |launch: usize, address, data: &mut _| {
        let all = contents.read();
        let contents = all.get(launch).and_then(Option::as_ref);
        contents.is_some_and(|contents| contents.read_line(address, data))
    };
    Memory::new(Box::leak(Box::new(read)))
}
