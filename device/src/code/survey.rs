//! What device code a binary holds, and which of it would be run.

use std::path::{self, Path};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::Serialize;
use warpstep_frontend::fatbin::{self, Embedded, Kind};

use super::contents::{Contents, Reader, targets};
use super::deferred::Bodies;
use super::loader::Loader;
use super::names::holds_device_runtime;
use super::needs::{Needs, Origin};
use super::selection::Target;
use super::tools::Assemble;
use crate::{Console, Gpu, Result, Settings};

/// One fatbin: the device code of one source file, or the machine code linked from several.
#[derive(Debug, Serialize)]
pub struct ModuleSurvey {
    /// The source file, if the compiler recorded that.
    pub source: Option<String>,
    /// Whether the module is an object of an `-rdc` build, which is linked with the others when it is loaded.
    pub relocatable: bool,
    /// Each PTX that the module has, lowest target first.
    pub ptx: Vec<PtxSurvey>,
    /// The targets of the machine code.
    pub machine_code: Vec<String>,
    /// The kernels, by name.
    pub kernels: Vec<KernelSurvey>,
    /// Why the kernels cannot be run, if they cannot.
    pub problem: Option<String>,
    /// The target and the text of the selected PTX.
    #[serde(skip)]
    pub selected: Option<(String, String)>,
}

/// One PTX target of a module.
#[derive(Debug, Serialize)]
pub struct PtxSurvey {
    /// As in `90a`.
    pub target: String,
    /// Whether this PTX is the one that would be run.
    pub selected: bool,
    /// Why, or why not.
    pub reason: String,
}

/// A kernel and what it needs.
#[derive(Debug, Serialize)]
pub struct KernelSurvey {
    /// The mangled name.
    pub name: String,
    /// Registers for each thread.
    pub registers: u32,
    /// Static shared memory for each block.
    pub shared_bytes: u64,
    /// Local memory for each thread.
    pub local_bytes: u64,
    /// The module's constant memory.
    pub constant_bytes: u64,
    /// How these numbers are known.
    pub resources_from: Origin,
}

/// The modules of an executable, shared library, object file or fatbin. Those with neither PTX nor kernels,
/// of which every executable has one, are left out, and so is NVIDIA's device runtime.
pub fn survey(
    path: &Path,
    file: &[u8],
    settings: &Settings,
    console: Arc<dyn Console>,
) -> Result<Vec<ModuleSurvey>> {
    let gpu = settings.resolve()?;
    let name = path.display().to_string();
    let binary = path::absolute(path).ok();
    let reader = Reader {
        name: &name,
        binary: binary.as_deref(),
        loader: &*Loader::new(settings, &gpu, console)?,
    };
    let found = if file.starts_with(&fatbin::MAGIC) {
        vec![reader.open_fatbin(file, false)?]
    } else {
        reader.intact(fatbin::find_in_elf(file))?
    };
    let is_own = |found: &&Embedded| !found.relocatable || !holds_device_runtime(&found.fatbin);
    let mut modules = found
        .iter()
        .filter(is_own)
        .map(|found| describe(&reader, &gpu, found))
        .collect::<Result<Vec<_>>>()?;
    modules.retain(|module| !module.ptx.is_empty() || !module.kernels.is_empty());
    // The linked module of an `-rdc` build has only machine code, and runs from its objects' PTX.
    let objects = modules
        .iter()
        .filter(|module| module.relocatable && module.problem.is_none());
    let runnable: FxHashSet<_> = objects
        .flat_map(|module| &module.kernels)
        .map(|kernel| kernel.name.clone())
        .collect();
    for module in &mut modules {
        let is_runnable = |kernel: &KernelSurvey| runnable.contains(&kernel.name);
        if module.ptx.is_empty() && module.kernels.iter().all(is_runnable) {
            module.problem = None;
        }
    }
    Ok(modules)
}

fn describe(reader: &Reader, gpu: &Gpu, found: &Embedded) -> Result<ModuleSurvey> {
    let fatbin = &found.fatbin;
    let loader = reader.loader;
    let selector = &loader.selector;
    let selected = selector.select(fatbin);
    let alone = std::slice::from_ref(found);
    let describe_ptx = |target: Target| {
        let is_selected = selected.map(Target::of) == Some(target);
        let otherwise = if is_selected {
            "the highest that is allowed"
        } else {
            "a higher one is allowed"
        };
        let reason = selector
            .objection(target)
            .unwrap_or_else(|| otherwise.into());
        PtxSurvey {
            target: target.to_string(),
            selected: is_selected,
            reason,
        }
    };
    let text = match selected {
        Some(entry) => Some((Target::of(entry).to_string(), reader.text(found, entry)?)),
        None => None,
    };
    // PTX that cannot be parsed is reported, and can still be extracted.
    let Contents {
        ptx,
        mut needs,
        sources,
        ..
    } = reader
        .read_fatbins(found, Vec::new(), Bodies::Now)
        .unwrap_or_else(|error| Contents::without_ptx(format!("fails to load: {error}")));
    if let Ok(module) = &ptx {
        for (name, estimate) in Needs::estimate_each(gpu, module, |name| !needs.contains_key(name))
        {
            let measured = loader.ptxas.measure(
                &sources[&name],
                &name,
                Assemble::Module,
                estimate,
                &*loader.console,
            );
            needs.insert(name, measured);
        }
    }
    let mut kernels: Vec<_> = needs
        .into_iter()
        .map(|(name, needs)| describe_kernel(name, needs))
        .collect();
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ModuleSurvey {
        source: fatbin
            .entries
            .iter()
            .map(|entry| entry.identifier.trim().to_owned())
            .find(|name| !name.is_empty()),
        relocatable: found.relocatable,
        ptx: targets(alone, Kind::Ptx)
            .into_iter()
            .map(describe_ptx)
            .collect(),
        machine_code: targets(alone, Kind::Cubin)
            .iter()
            .map(Target::to_string)
            .collect(),
        kernels,
        problem: ptx.err().map(|reason| format!("it {reason}")),
        selected: text,
    })
}

fn describe_kernel(name: String, needs: Needs) -> KernelSurvey {
    let resources = needs.resources;
    KernelSurvey {
        name,
        registers: resources.registers,
        shared_bytes: resources.shared,
        local_bytes: resources.local,
        constant_bytes: resources.constant,
        resources_from: needs.origin,
    }
}
