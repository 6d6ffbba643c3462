//! The PTX override: kernels from a file that the user edited replace the program's own.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_frontend::Module;

use super::contents::{Contents, Reader};
use super::loader::Loader;
use super::needs::{Needs, kernels};
use super::selection::Target;
use super::tools::Source;
use crate::settings::KERNEL_FILE;
use crate::{Console, Device, Error, Result};

pub(crate) struct Edit {
    /// The variable and its value, for messages.
    label: String,
    module: Module,
    text: String,
    kernels: BTreeSet<String>,
    /// The kernels that have replaced nothing so far, until that is reported.
    unused: Mutex<BTreeSet<String>>,
}

impl Edit {
    pub fn read(path: &Path, loader: &Loader) -> Result<Self> {
        let name = path.display().to_string();
        let label = format!("{KERNEL_FILE}={name}");
        let refuse = |error: &dyn std::fmt::Display| Error::Settings(format!("{label}: {error}"));
        let bytes = crate::read_file(path).map_err(|error| refuse(&error))?;
        let reader = Reader {
            name: &name,
            binary: None,
            loader,
        };
        let text = reader.decode(&bytes).map_err(|error| refuse(&error))?;
        let module = reader.read_text(&text).map_err(|error| refuse(&error))?;
        let kernels: BTreeSet<_> = kernels(&module)
            .map(|(_, kernel)| kernel.name.clone())
            .collect();
        if kernels.is_empty() {
            return Err(refuse(&"the file has no kernel"));
        }
        Ok(Self {
            label,
            module,
            text: text.into(),
            unused: Mutex::new(kernels.clone()),
            kernels,
        })
    }

    /// Replaces the kernels of a module that is being loaded. They keep the original's registers and memory
    /// sizes, so that an edit does not move occupancy. Gives the text that each is assembled from.
    pub(super) fn apply(
        &self,
        device: &Device,
        contents: &mut Contents,
    ) -> Result<FxHashMap<String, Arc<Source>>> {
        let Contents {
            ptx,
            needs,
            sources,
            ..
        } = contents;
        let is_edited = |name: &str| self.kernels.contains(name);
        let replaced = match ptx {
            Ok(module) if kernels(module).any(|(_, kernel)| is_edited(&kernel.name)) => {
                let is_unknown = |name: &str| is_edited(name) && !needs.contains_key(name);
                needs.extend(Needs::estimate_each(device.gpu(), module, is_unknown));
                let replaced = module.override_kernels(self.module.clone());
                replaced.map_err(|error| Error::Unsupported(format!("{}: {error}", self.label)))?
            }
            // A module without PTX is known by the kernels of its machine code.
            Err(_) if needs.keys().any(|name| is_edited(name)) => {
                *ptx = Ok(self.module.clone());
                self.kernels
                    .iter()
                    .filter(|name| needs.contains_key(*name))
                    .cloned()
                    .collect()
            }
            _ => return Ok(FxHashMap::default()),
        };
        let target = Target::of_module(&self.module);
        if !device.loader.selector.admit(target) {
            return Err(Error::NoPtx(format!(
                "{} {}",
                self.label,
                device.loader.selector.explain(&[target], &[])
            )));
        }
        device
            .console
            .warn(&format!("{} replaces {}", self.label, replaced.join(", ")));
        let mut unused = self.unused.lock();
        for name in &replaced {
            unused.remove(name);
        }
        let original = replaced.iter().find_map(|name| sources.get(name));
        let source = match original {
            Some(original) => original.edited(&self.module, self.text.clone()),
            None => Source::new(&self.module, self.text.clone(), String::new(), false),
        };
        Ok(replaced
            .into_iter()
            .map(|name| (name, source.clone()))
            .collect())
    }

    /// Modules load lazily, so only the end of the run shows that a kernel replaced nothing.
    pub fn report_unused(&self, console: &dyn Console) {
        let unused = Vec::from_iter(std::mem::take(&mut *self.unused.lock()));
        let label = &self.label;
        let names = unused.join(", ");
        if unused.len() == self.kernels.len() {
            console.fail(&format!(
                "{label} replaced nothing: no module that the program used has {names}"
            ));
        } else if !unused.is_empty() {
            console.warn(&format!(
                "{label}: no module that the program used has {names}"
            ));
        }
    }
}
