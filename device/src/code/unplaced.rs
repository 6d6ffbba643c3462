//! A file's kernels as a run would load them, but with no memory behind their variables: for compiling ahead of time.

use std::path::{self, Path};
use std::sync::Arc;

use warpstep_executor::{Image, Kernel};
use warpstep_frontend::fatbin::{self, Embedded, Fatbin};

use super::contents::Reader;
use super::deferred::Bodies;
use super::loader::Loader;
use super::module::kind;
use super::needs::kernels;
use crate::{Console, Result, Settings};

/// The kernels in an executable, a shared library, an object file, a fatbin, a cubin or PTX text.
pub fn kernels_in(
    path: &Path,
    file: &[u8],
    settings: &Settings,
    console: Arc<dyn Console>,
) -> Result<Vec<Arc<Kernel>>> {
    let name = path.display().to_string();
    let binary = path::absolute(path).ok();
    let loader = &Loader::new(settings, &settings.resolve()?, console)?;
    let mut reader = Reader {
        name: &name,
        binary: None,
        loader,
    };
    let embedded = match fatbin::find_in_elf(file) {
        Err(fatbin::Error::Elf(_)) => Vec::new(),
        found => reader.intact(found)?,
    };
    let mut modules = Vec::new();
    if embedded.is_empty() {
        modules.push(reader.read(file, &[], Bodies::Now)?);
    } else {
        reader.binary = binary.as_deref();
        let (objects, wholes): (Vec<_>, Vec<_>) =
            embedded.into_iter().partition(|found| found.relocatable);
        for whole in &wholes {
            modules.push(reader.read_fatbins(whole, Vec::new(), Bodies::Now)?);
        }
        let no_machine_code = Embedded {
            fatbin: Fatbin {
                entries: Vec::new(),
            },
            relocatable: false,
        };
        modules.push(reader.read_fatbins(&no_machine_code, objects, Bodies::Now)?);
    }
    let mut found = Vec::new();
    for module in modules.into_iter().filter_map(|contents| contents.ptx.ok()) {
        // Lowering asks only whether a variable has an address, so 1 stands for any.
        let addresses = module
            .variables
            .iter()
            .map(|variable| kind(variable).is_some().into())
            .collect();
        let image = Arc::new(Image { module, addresses });
        found.extend(kernels(&image.module).map(|(id, _)| Kernel::new(image.clone(), id)));
    }
    Ok(found)
}
