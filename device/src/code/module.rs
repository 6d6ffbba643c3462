//! A library loaded into a context: its variables in memory, and its kernels by name.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_executor::{Image, function_address};
use warpstep_frontend::{FunctionId, Linkage, Space, Symbol, Variable};

use super::assembler::KernelAssembler;
use super::contents::{Contents, unreadable};
use super::deferred::{Bodies, DeferredKernels};
use super::function::PtxasQuery;
use super::loader::Loader;
use super::needs::{Needs, Origin, kernels};
use super::tools::Source;
use crate::memory::{ALIGNMENT, Memory};
use crate::nested::is_device_runtime_function;
use crate::{CachePreference, Context, Device, Error, Function, Gpu, Kind, Library, Result};

/// A context's instance of a [`Library`].
pub struct Module {
    name: String,
    gpu: Gpu,
    /// The code and its variables' addresses, or why there is no PTX.
    image: std::result::Result<Arc<Image>, String>,
    /// See [`Library::common_message`].
    common_message: Option<&'static str>,
    /// By kernel, where they are not to be estimated.
    needs: FxHashMap<String, Needs>,
    /// As in [`Contents`].
    sources: FxHashMap<String, Arc<Source>>,
    left_out: FxHashMap<String, String>,
    deferred: Option<DeferredKernels>,
    /// By kernel, the text of the PTX override, if that has replaced it.
    edited_sources: FxHashMap<String, Arc<Source>>,
    /// Whether the module's kernels may call the device runtime.
    nests: bool,
    loader: Arc<Loader>,
    /// The context's preference, which can change.
    cache_preference: Arc<Mutex<CachePreference>>,
    /// The addresses that were allocated for the variables.
    allocations: Vec<u64>,
    /// The kernels that have been asked for.
    functions: Mutex<FxHashMap<String, Arc<Function>>>,
}

impl Module {
    pub(crate) fn load(context: &Context, library: &Library) -> Result<Self> {
        let device = context.device();
        let bodies = match device.edit {
            Some(_) => Bodies::Now,
            None => Bodies::WhenUsed,
        };
        let mut contents = library.read(&device.loader, bodies)?;
        let edited_sources = match &device.edit {
            Some(edit) => edit.apply(device, &mut contents)?,
            None => FxHashMap::default(),
        };
        let Contents {
            ptx,
            needs,
            sources,
            left_out,
            deferred,
        } = contents;
        if let Some(reason) = left_out.values().min() {
            library.warn(device, reason);
        }
        let mut declared = ptx.iter().flat_map(|module| &module.functions);
        let nests = declared
            .any(|function| !function.is_kernel && is_device_runtime_function(&function.name));
        let mut allocations = Vec::new();
        let image = match ptx {
            Ok(module) => {
                let placed = place(context, library, &module.variables, &mut allocations);
                if placed.is_err() {
                    free(device, &allocations);
                }
                let addresses = placed?;
                Ok(Arc::new(Image { module, addresses }))
            }
            Err(reason) => {
                library.warn(device, &reason);
                Err(reason)
            }
        };
        Ok(Self {
            name: library.name().to_owned(),
            gpu: device.gpu().clone(),
            common_message: image.is_err().then(|| library.common_message()).flatten(),
            image,
            needs,
            sources,
            left_out,
            deferred,
            edited_sources,
            nests,
            loader: device.loader.clone(),
            cache_preference: context.cache_preference.clone(),
            allocations,
            functions: Mutex::default(),
        })
    }

    pub(crate) fn free_variables(&self, device: &Device) {
        free(device, &self.allocations);
    }

    /// Whether the module's kernels may call `cudaDeviceSynchronize`.
    pub fn waits_for_children(&self) -> bool {
        let mut functions = self.image.iter().flat_map(|image| &image.module.functions);
        functions.any(|function| {
            is_device_runtime_function(&function.name)
                && function.name.contains("DeviceSynchronize")
        })
    }

    /// The names of the kernels in the module's PTX.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.image
            .iter()
            .flat_map(|image| kernels(&image.module))
            .map(|(_, kernel)| kernel.name.as_str())
    }

    /// A kernel. One that has no PTX can be asked about, but not launched.
    pub fn function(self: &Arc<Self>, name: &str) -> Result<Arc<Function>> {
        let mut functions = self.functions.lock();
        if let Some(function) = functions.get(name) {
            return Ok(function.clone());
        }
        let function = Arc::new(self.make_function(name)?);
        functions.insert(name.into(), function.clone());
        Ok(function)
    }

    fn make_function(self: &Arc<Self>, name: &str) -> Result<Function> {
        let needs = self.needs.get(name).copied();
        let without_ptx = |reason: &str| {
            let message = self.explain(&format!("cannot launch {name}"), reason);
            Function::without_ptx(&self.gpu, name, needs, message)
        };
        let image = match &self.image {
            Ok(image) => image,
            Err(reason) => return Ok(without_ptx(reason)),
        };
        let Some((id, _)) = kernels(&image.module).find(|(_, kernel)| kernel.name == name) else {
            return match self.left_out.get(name) {
                Some(reason) => Ok(without_ptx(reason)),
                None if needs.is_some() => Ok(without_ptx(
                    "has only machine code for it; build it with PTX",
                )),
                None => Err(Error::NotFound(name.into())),
            };
        };
        let image = match &self.deferred {
            Some(deferred) => deferred
                .image_with(name, image)
                .map_err(|error| unreadable(&self.name, &error))?,
            None => image.clone(),
        };
        let source = self.sources.get(name);
        let is_unmeasured = needs.is_none_or(|needs| needs.origin == Origin::Estimate);
        // A GPU of another generation than the binary's machine code assembles the PTX, and that code has other needs.
        let is_foreign = needs.is_some_and(|needs| needs.target / 10 != self.gpu.capability / 10);
        let asks_ptxas = |source: &&Arc<Source>| {
            is_unmeasured || is_foreign && self.loader.ptxas.lists && !source.is_relocatable
        };
        let ptxas = source.filter(asks_ptxas).map(|source| PtxasQuery {
            loader: self.loader.clone(),
            source: source.clone(),
        });
        let nesting_module = self.nests.then(|| Arc::downgrade(self));
        let function = Function::new(
            &self.gpu,
            image.clone(),
            id,
            needs,
            ptxas,
            nesting_module,
            self.cache_preference.clone(),
        );
        if self.loader.ptxas.lists
            && let Some(source) = self.edited_sources.get(name).or(source)
        {
            let kernel = function.kernel()?;
            let assembler =
                KernelAssembler::new(self.loader.clone(), source.clone(), &image.module, kernel);
            kernel.time_by(Box::new(assembler));
        }
        Ok(function)
    }

    /// The message for a `failure` that comes from a lack of PTX. `reason` is a phrase that follows the module's name.
    fn explain(&self, failure: &str, reason: &str) -> String {
        match self.common_message {
            Some(message) => message.into(),
            None => format!("{failure}: its module in {} {reason}", self.name),
        }
    }

    /// The kernel that a pointer in device code stands for.
    pub(crate) fn function_numbered(self: &Arc<Self>, id: FunctionId) -> Result<Arc<Function>> {
        let function = self
            .image
            .as_ref()
            .ok()
            .and_then(|image| image.module.functions.get(id.0 as usize));
        self.function(function.map_or("", |function| &function.name))
    }

    /// The version of the toolkit that wrote the PTX, as `1000 * major + 10 * minor`: CUDA 13.0 has PTX 9.0.
    pub(crate) fn toolkit_version(&self) -> u32 {
        let (major, minor) = self
            .image
            .as_ref()
            .map_or((0, 0), |image| image.module.version);
        1000 * (major + 4) + 10 * minor
    }

    /// The addresses of a global or constant variable.
    pub fn variable(&self, name: &str) -> Result<Range<u64>> {
        let image = self.image.as_ref().map_err(|reason| {
            Error::NoPtx(self.explain(&format!("cannot find the variable {name}"), reason))
        })?;
        let not_found = || Error::NotFound(name.into());
        let index = image.module.find_variable(name).ok_or_else(not_found)?.0 as usize;
        match image.addresses[index] {
            // A shared or undefined variable has no address.
            0 => Err(not_found()),
            start => Ok(start..start + image.module.variables[index].size),
        }
    }
}

/// The kind of allocation that a variable gets, if it gets one.
pub(super) fn kind(variable: &Variable) -> Option<Kind> {
    match variable.space {
        _ if variable.linkage == Linkage::Extern => None,
        Space::Global if variable.managed => Some(Kind::ManagedVariable),
        Space::Global => Some(Kind::Global),
        Space::Const => Some(Kind::Constant),
        Space::Shared | Space::Local | Space::Param => None,
    }
}

/// Gives the variables memory and their first values, and returns their addresses.
fn place(
    context: &Context,
    library: &Library,
    variables: &[Variable],
    allocations: &mut Vec<u64>,
) -> Result<Vec<u64>> {
    let device = context.device();
    let mut addresses = vec![0; variables.len()];
    let mut uninitialised = Vec::new();
    // The context that allocated a managed variable may have been reset since.
    let mut managed = library.managed.lock();
    managed.retain(|_, old| {
        device
            .allocation_at(old.address)
            .is_some_and(|found| found.id == old.id)
    });
    for (variable, address) in variables.iter().zip(&mut addresses) {
        let Some(kind) = kind(variable) else { continue };
        let align = u64::from(variable.align);
        if variable.managed
            && let Some(shared) = managed.get(&variable.name)
        {
            *address = shared.address.next_multiple_of(align);
            continue;
        }
        let bytes = variable.size.max(1) + align.saturating_sub(ALIGNMENT);
        let start = context.allocate(bytes, kind, 0)?;
        allocations.push(start);
        if !Memory::starts_zeroed(bytes) {
            device.write(start, &vec![0; bytes as usize])?;
        }
        *address = start.next_multiple_of(align);
        if variable.managed
            && let Some(allocation) = device.allocation_at(start)
        {
            managed.insert(variable.name.clone(), allocation);
        }
        uninitialised.push((variable, *address));
    }
    // A first value can hold the address of any other variable, so all must have been placed.
    for (variable, address) in uninitialised {
        initialise(device, variable, address, &addresses)?;
    }
    Ok(addresses)
}

/// Writes a variable's first value. `addresses` are those of all the module's variables.
fn initialise(device: &Device, variable: &Variable, address: u64, addresses: &[u64]) -> Result<()> {
    device.write(address, &variable.initial)?;
    for relocation in &variable.relocations {
        let base = match relocation.symbol {
            Symbol::Variable(id) => addresses[id.0 as usize],
            Symbol::Function(id) => function_address(id),
            Symbol::Local(_) => 0,
        };
        let value = base.wrapping_add_signed(relocation.addend).to_le_bytes();
        let bytes = &value[relocation.bytes.start.into()..relocation.bytes.end.into()];
        device.write(address + relocation.offset, bytes)?;
    }
    Ok(())
}

fn free(device: &Device, allocations: &[u64]) {
    for &address in allocations {
        // It is gone already if another thread has reset the context.
        let _ = device.memory.free(
            address,
            &[Kind::Global, Kind::Constant, Kind::ManagedVariable],
        );
    }
}
