//! The mechanisms of a GPU's plug-ins, and their parameters.

use serde::{Serialize, Serializer};
use toml::{Table, Value};
use warpstep_plugin::Memory;
use warpstep_plugin::abi::{Definition, Instance, LIST, SWITCH};

use super::{Gpu, leaves};

/// Each mechanism that has been plugged in, with the parameters that it has been given.
#[derive(Clone, Debug, Default)]
pub struct Mechanisms(pub(super) Vec<(Definition, Table)>);

impl Mechanisms {
    /// Those that have not been switched off.
    pub(crate) fn enabled(&self) -> impl Iterator<Item = Definition> {
        let is_on = |(_, parameters): &&(_, Table)| parameters.get(SWITCH) == Some(&true.into());
        self.0
            .iter()
            .filter(is_on)
            .map(|&(definition, _)| definition)
    }

    /// Whether one of those is to be told what kernels write to registers.
    pub fn read_registers(&self) -> bool {
        self.enabled().any(|mechanism| mechanism.reads_registers)
    }
}

impl Serialize for Mechanisms {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let named = self
            .0
            .iter()
            .map(|(mechanism, parameters)| (mechanism.name.as_str(), parameters));
        serializer.collect_map(named)
    }
}

impl Gpu {
    /// Every value as a mechanism is given it: as text, by dotted key, with a key for each item of a list.
    pub(crate) fn values_as_text(&self) -> Vec<(String, String)> {
        let table = Table::try_from(self).expect("every value came from TOML");
        let mut texts = Vec::new();
        for (key, value) in leaves(&table) {
            add_texts(key, value, &mut texts);
        }
        texts
    }

    /// Makes each mechanism once, even if it is switched off. Gives the name of the first that refuses, and why it does.
    pub(super) fn first_refusal(&self) -> Option<(&'static str, String)> {
        if self.mechanisms.0.is_empty() {
            return None;
        }
        let values = self.values_as_text();
        self.mechanisms.0.iter().find_map(|&(definition, _)| {
            let problem = Instance::new(definition, &values, Memory::EMPTY).err()?;
            Some((definition.name.as_str(), problem))
        })
    }
}

fn add_texts(key: String, value: &Value, texts: &mut Vec<(String, String)>) {
    match value {
        Value::String(text) => texts.push((key, text.clone())),
        Value::Array(items) => {
            texts.push((key.clone(), LIST.into()));
            for (position, item) in items.iter().enumerate() {
                add_texts(format!("{key}.{position}"), item, texts);
            }
        }
        Value::Table(fields) => {
            for (name, field) in fields {
                add_texts(format!("{key}.{name}"), field, texts);
            }
        }
        other => texts.push((key, other.to_string())),
    }
}
