//! A kernel in a context, and its attributes.

use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use warpstep_executor::{Image, Kernel};
use warpstep_frontend::fatbin::Resources;
use warpstep_frontend::{FunctionId, LaunchBounds, Linkage, Space};
use warpstep_timing::config::BlockNeeds;

use super::barriers::named_barriers;
use super::loader::Loader;
use super::needs::{Needs, Origin, declared_threads};
use super::tools::{Assemble, Source};
use crate::error::require;
use crate::launch::Pace;
use crate::system::MALLOC;
use crate::{CachePreference, Error, Gpu, Module, Result, Shape};

/// The `cudaClusterSchedulingPolicy` that lets the blocks of a cluster share an SM.
const LOAD_BALANCING: u32 = 2;

/// The global variable that marks a module of warpstep's own libraries.
const OWN_LIBRARY_MARK: &str = "warpstep_library";

/// What programs can ask about a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    /// Threads in the largest block that the kernel can be launched with.
    pub max_threads: u32,
    /// Registers for each thread.
    pub registers: u32,
    /// Shared memory that the kernel declares.
    pub static_shared_bytes: u32,
    /// Constant memory that the kernel's module declares.
    pub constant_bytes: u32,
    /// Local memory for each thread.
    pub local_bytes: u32,
    /// The target of the kernel's PTX.
    pub ptx_target: u32,
    /// The most dynamic shared memory that a launch may ask for.
    pub max_dynamic_shared_bytes: u32,
    /// The percentage of L1 that the kernel would like as shared memory, or -1 for no preference.
    pub shared_carveout: i32,
    /// The cluster that the kernel was compiled for, or that the program has required.
    pub cluster: Option<[u32; 3]>,
    /// Whether the kernel may be launched in clusters that are larger than every GPU allows.
    pub allows_large_clusters: bool,
    /// How the kernel would like its clusters to be placed: a `cudaClusterSchedulingPolicy`.
    pub cluster_policy: u32,
    /// How the registers and memory sizes are known.
    pub origin: Origin,
}

/// How to ask ptxas about a kernel that has no machine code for its GPU.
pub(super) struct PtxasQuery {
    pub loader: Arc<Loader>,
    pub source: Arc<Source>,
}

/// A kernel of a [`Module`].
pub struct Function {
    name: String,
    /// The error is the message for a kernel without PTX.
    kernel: std::result::Result<Arc<Kernel>, String>,
    bounds: LaunchBounds,
    /// The estimate, until ptxas has been asked.
    unmeasured: Mutex<Option<(Needs, PtxasQuery)>>,
    barriers: u32,
    cache_preference: Mutex<CachePreference>,
    /// The context's preference, which applies where the kernel has none.
    context_preference: Arc<Mutex<CachePreference>>,
    uses_heap: bool,
    is_own_library: bool,
    /// The kernel's module, if that uses dynamic parallelism.
    nesting_module: Option<Weak<Module>>,
    attributes: Mutex<Attributes>,
    pub(crate) pace: Pace,
}

impl Function {
    /// Without `needs`, the kernel's registers and memory sizes are estimated.
    pub(super) fn new(
        gpu: &Gpu,
        image: Arc<Image>,
        id: FunctionId,
        needs: Option<Needs>,
        ptxas: Option<PtxasQuery>,
        nesting_module: Option<Weak<Module>>,
        context_preference: Arc<Mutex<CachePreference>>,
    ) -> Self {
        let module = &image.module;
        let kernel = Kernel::new(image.clone(), id);
        let warpstep_frontend::Function { name, bounds, .. } = &module.functions[id.0 as usize];
        let needs = needs.unwrap_or_else(|| Needs::estimate(gpu, module, id, &kernel));
        Self {
            name: name.clone(),
            attributes: Mutex::new(Attributes::new(gpu, needs, bounds)),
            barriers: named_barriers(&kernel),
            cache_preference: Mutex::default(),
            context_preference,
            kernel: Ok(kernel),
            bounds: bounds.clone(),
            unmeasured: Mutex::new(ptxas.map(|ptxas| (needs, ptxas))),
            uses_heap: module.find_function(MALLOC).is_some(),
            is_own_library: is_own_library(module),
            nesting_module,
            pace: Pace::default(),
        }
    }

    pub(super) fn without_ptx(
        gpu: &Gpu,
        name: &str,
        needs: Option<Needs>,
        message: String,
    ) -> Self {
        let unknown = Needs {
            resources: Resources::default(),
            origin: Origin::Estimate,
            target: gpu.capability,
        };
        let needs = needs.unwrap_or(unknown);
        let bounds = LaunchBounds::default();
        let attributes = Mutex::new(Attributes::new(gpu, needs, &bounds));
        Self {
            name: name.into(),
            kernel: Err(message),
            bounds,
            unmeasured: Mutex::default(),
            barriers: 0,
            cache_preference: Mutex::default(),
            context_preference: Arc::default(),
            uses_heap: false,
            is_own_library: false,
            nesting_module: None,
            pace: Pace::default(),
            attributes,
        }
    }

    /// The kernel's mangled name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Replaces estimated attributes with ptxas's. Call it where they decide a result: a functional launch does
    /// not need it.
    pub fn measure(&self, gpu: &Gpu) {
        let mut unmeasured = self.unmeasured.lock();
        let Some((estimate, PtxasQuery { loader, source })) = unmeasured.take() else {
            return;
        };
        let needs = loader.ptxas.measure(
            &source,
            &self.name,
            Assemble::Kernel,
            estimate,
            &*loader.console,
        );
        let estimated = Attributes::new(gpu, estimate, &self.bounds);
        let mut measured = Attributes::new(gpu, needs, &self.bounds);

        // What the program has set stays as it is.
        let mut attributes = self.attributes.lock();
        if attributes.max_dynamic_shared_bytes != estimated.max_dynamic_shared_bytes {
            measured.max_dynamic_shared_bytes = attributes.max_dynamic_shared_bytes;
        }
        measured.shared_carveout = attributes.shared_carveout;
        measured.cluster = attributes.cluster;
        measured.allows_large_clusters = attributes.allows_large_clusters;
        measured.cluster_policy = attributes.cluster_policy;
        *attributes = measured;
    }

    /// The kernel's attributes, as they are now.
    pub fn attributes(&self) -> Attributes {
        *self.attributes.lock()
    }

    /// Where each parameter lies in the bytes given to [`Stream::launch`](crate::Stream::launch).
    pub fn parameters(&self) -> Result<&[Range<usize>]> {
        Ok(self.kernel()?.parameters())
    }

    /// Where the last parameter ends.
    pub fn parameter_bytes(&self) -> Result<usize> {
        Ok(self.parameters()?.last().map_or(0, |last| last.end))
    }

    /// Sets the most dynamic shared memory that a launch may ask for.
    pub fn set_max_dynamic_shared(&self, gpu: &Gpu, bytes: u32) -> Result<()> {
        let mut attributes = self.attributes.lock();
        require(
            bytes.saturating_add(attributes.static_shared_bytes) <= gpu.max_shared_per_block(),
        )?;
        attributes.max_dynamic_shared_bytes = bytes;
        Ok(())
    }

    /// Sets [`Attributes::shared_carveout`].
    pub fn set_shared_carveout(&self, percent: i32) -> Result<()> {
        require((-1..=100).contains(&percent))?;
        self.attributes.lock().shared_carveout = percent;
        Ok(())
    }

    /// Sets the preference that applies while the kernel has no [`Attributes::shared_carveout`].
    pub fn set_cache_preference(&self, preference: CachePreference) {
        *self.cache_preference.lock() = preference;
    }

    /// The percentage of the most shared memory that is asked for for the kernel: by its attribute, or else its cache
    /// preference, or else its context's. A launch's own [`Shape::carveout`] comes before all of them.
    pub fn carveout(&self) -> Option<u32> {
        let attribute = u32::try_from(self.attributes.lock().shared_carveout).ok();
        let own = attribute.or_else(|| self.cache_preference.lock().carveout());
        own.or_else(|| self.context_preference.lock().carveout())
    }

    /// Requires a size of the kernel's clusters along one axis, unless it was compiled for one.
    pub fn require_cluster(&self, axis: usize, blocks: u32) -> Result<()> {
        require(self.bounds.cluster.is_none() && blocks.cast_signed() >= 0)?;
        let mut attributes = self.attributes.lock();
        let mut size = attributes.cluster.unwrap_or_default();
        size[axis] = blocks;
        // Zeros along all axes lift the requirement.
        attributes.cluster = (size != [0; 3]).then_some(size);
        Ok(())
    }

    /// Sets [`Attributes::allows_large_clusters`].
    pub fn allow_large_clusters(&self, allows: bool) {
        self.attributes.lock().allows_large_clusters = allows;
    }

    /// Sets [`Attributes::cluster_policy`].
    pub fn set_cluster_policy(&self, policy: u32) -> Result<()> {
        require(policy <= LOAD_BALANCING)?;
        self.attributes.lock().cluster_policy = policy;
        Ok(())
    }

    /// A launch of one row of threads, with the carve-out that is in force: for a question about occupancy.
    pub fn single_block(&self, threads: u32, shared_bytes: u64) -> Shape {
        Shape {
            carveout: self.carveout(),
            ..Shape::new([1; 3], [threads, 1, 1], shared_bytes)
        }
    }

    /// How many blocks of such a launch one SM holds at once; 0 if one does not fit.
    pub fn resident_blocks(&self, gpu: &Gpu, shape: &Shape) -> u32 {
        let threads = shape.threads();
        let attributes = self.attributes();
        gpu.resident_blocks(BlockNeeds {
            threads,
            registers: attributes.registers_for(gpu, threads),
            shared_bytes: shape
                .shared_bytes
                .saturating_add(attributes.static_shared_bytes.into()),
            barriers: self.barriers,
            carveout: shape.carveout,
        })
    }

    /// How many clusters of `blocks` of such a launch the GPU holds at once.
    pub fn resident_clusters(&self, gpu: &Gpu, shape: &Shape, blocks: u32) -> u32 {
        gpu.resident_clusters(
            blocks,
            self.resident_blocks(gpu, shape),
            self.spreads_clusters(shape),
        )
    }

    /// Whether each block of a cluster of such a launch needs an SM of its own.
    pub(crate) fn spreads_clusters(&self, shape: &Shape) -> bool {
        let policy = shape
            .cluster_policy
            .unwrap_or(self.attributes().cluster_policy);
        policy != LOAD_BALANCING
    }

    /// Registers for each thread in a block of this size.
    pub(crate) fn registers_for(&self, gpu: &Gpu, threads: u32) -> u32 {
        self.attributes().registers_for(gpu, threads)
    }

    /// How many registers' values the kernel's machine code keeps in local memory, in a block of this size.
    pub(crate) fn spilled_registers(&self, gpu: &Gpu, threads: u32) -> u32 {
        const REGISTER_BYTES: u64 = 4;
        let Ok(kernel) = &self.kernel else {
            return 0;
        };
        let attributes = self.attributes();
        if attributes.origin == Origin::Estimate {
            let room = self.registers_for(gpu, threads);
            return kernel.wanted_registers().saturating_sub(room);
        }
        // What the stack has beyond the PTX's own variables, ptxas has put there.
        let spilled_bytes =
            u64::from(attributes.local_bytes).saturating_sub(kernel.declared_stack_bytes());
        (spilled_bytes / REGISTER_BYTES) as u32
    }

    pub(crate) fn kernel(&self) -> Result<&Arc<Kernel>> {
        self.kernel
            .as_ref()
            .map_err(|message| Error::NoPtx(message.clone()))
    }

    pub(crate) fn bounds(&self) -> &LaunchBounds {
        &self.bounds
    }

    /// The largest block that the kernel's directives allow.
    pub(crate) fn declared_threads(&self) -> Option<u32> {
        declared_threads(&self.bounds)
    }

    pub(crate) fn origin(&self) -> Origin {
        self.attributes().origin
    }

    pub(crate) fn nesting_module(&self) -> Option<Arc<Module>> {
        self.nesting_module.as_ref()?.upgrade()
    }

    /// Whether the kernel may call `malloc`.
    pub(crate) fn uses_heap(&self) -> bool {
        self.uses_heap
    }

    /// Whether the kernel is from one of warpstep's own libraries, which stand in for NVIDIA's.
    pub(crate) fn is_own_library(&self) -> bool {
        self.is_own_library
    }
}

fn is_own_library(module: &warpstep_frontend::Module) -> bool {
    let Some(id) = module.find_variable(OWN_LIBRARY_MARK) else {
        return false;
    };
    let mark = &module.variables[id.0 as usize];
    mark.space == Space::Global && mark.linkage != Linkage::Extern
}

impl Attributes {
    /// An estimate is never the reason that a launch fails.
    fn registers_for(&self, gpu: &Gpu, threads: u32) -> u32 {
        match self.origin {
            Origin::Estimate => self.registers.min(gpu.register_budget(threads)),
            _ => self.registers,
        }
    }

    /// The most blocks in one of the kernel's clusters.
    pub fn largest_cluster(&self, gpu: &Gpu) -> u32 {
        match (gpu.capability, self.allows_large_clusters) {
            (..90, _) => 1,
            (_, false) => 8,
            (_, true) => 16,
        }
    }

    fn new(gpu: &Gpu, needs: Needs, bounds: &LaunchBounds) -> Self {
        let Needs {
            resources,
            origin,
            target,
        } = needs;
        let narrow = |bytes: u64| bytes.try_into().unwrap_or(u32::MAX);
        // An estimate does not limit the size of a block.
        let known_registers = if origin == Origin::Estimate {
            0
        } else {
            resources.registers
        };
        let by_registers = gpu.largest_block(known_registers);
        Self {
            max_threads: by_registers.min(declared_threads(bounds).unwrap_or(u32::MAX)),
            registers: resources.registers,
            static_shared_bytes: narrow(resources.shared),
            constant_bytes: narrow(resources.constant),
            local_bytes: narrow(resources.local),
            ptx_target: target,
            max_dynamic_shared_bytes: gpu
                .shared_per_block
                .saturating_sub(narrow(resources.shared)),
            shared_carveout: -1,
            cluster: bounds.cluster,
            allows_large_clusters: false,
            cluster_policy: 0,
            origin,
        }
    }
}
