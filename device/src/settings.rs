//! What the user chose, and how it travels from the command to the library in the program's environment.

use std::env;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::thread::available_parallelism;

use warpstep_executor::jit::{Compiler, Llvm};
use warpstep_gpgpusim::{OptionFile, describe};
use warpstep_timing::config::{DEFAULT_PRESET, is_preset};

use crate::checking::SARIF;
use crate::variables::{file, lines, parse, switch, text, variable};
use crate::{Engine, Error, Focus, Gpu, Ranges, Result, Vigilance};

const TIMING: &str = "WARPSTEP_TIMING";
const GPU: &str = "WARPSTEP_GPU";
const OTHER_GPUS: &str = "WARPSTEP_OTHER_GPUS";
const GPUS: &str = "WARPSTEP_GPUS";
const SET: &str = "WARPSTEP_SET";
const PLUGIN: &str = "WARPSTEP_PLUGIN";
const TRACE: &str = "WARPSTEP_TRACE";
const TRACE_LAUNCHES: &str = "WARPSTEP_TRACE_LAUNCHES";
const ENGINE: &str = "WARPSTEP_ENGINE";
const CODE: &str = "WARPSTEP_CODE";
const THREADS: &str = "WARPSTEP_THREADS";
const MAX_CAPABILITY: &str = "WARPSTEP_MAX_CAPABILITY";
const EXTRACTOR: &str = "WARPSTEP_EXTRACTOR";
const MACHINE_CODE: &str = "WARPSTEP_MACHINE_CODE";
const CDP: &str = "WARPSTEP_CDP";
const STATS: &str = "WARPSTEP_STATS";
const TIMELINE: &str = "WARPSTEP_TIMELINE";
const QUIET: &str = "WARPSTEP_QUIET";
const NOTES_ON_STDOUT: &str = "WARPSTEP_NOTES_ON_STDOUT";

pub(crate) const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// NVTX loads the library that this names as its tool. warpstep's answers to the driver's name.
const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";
const DRIVER: &str = "libcuda.so.1";
const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";

// GPGPU-Sim's names for the PTX override, and the values that its set-up script leaves in its users' shells.
const USE_KERNEL_FILE: &str = "PTX_SIM_USE_PTX_FILE";
pub(crate) const KERNEL_FILE: &str = "PTX_SIM_KERNELFILE";
const USE_KERNEL_FILE_PLACEHOLDER: &str = "1.ptx";
const KERNEL_FILE_PLACEHOLDER: &str = "_1.ptx";

// GPGPU-Sim's names for where PTX and the tools come from. Its script leaves a value for the first, too.
pub(crate) const DUMP_FILE: &str = "CUOBJDUMP_SIM_FILE";
const DUMP_PLACEHOLDER: &str = "jj";
pub(crate) const DUMPED_BINARY: &str = "PYTORCH_BIN";
const TOOLKIT: &str = "CUDA_INSTALL_PATH";
const PTXAS_TOOLKIT: &str = "PTXAS_CUDA_INSTALL_PATH";

const FUNCTIONAL: &str = "PTX_SIM_MODE_FUNC";
/// The configuration that GPGPU-Sim reads from the working directory.
pub const GPGPUSIM_CONFIG: &str = "gpgpusim.config";

const MAX_THREADS: usize = 4096;
const MAX_GPUS: usize = 64;

/// What reads the PTX out of a program.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Extractor {
    /// warpstep's own reader.
    Builtin,
    /// NVIDIA's tool.
    Cuobjdump,
}

/// Where timed instructions come from.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum MachineCode {
    /// From ptxas for each kernel for which it and nvdisasm can give them, and otherwise from the estimate.
    #[default]
    Auto,
    /// From ptxas, or else the launch fails.
    Sass,
    /// From warpstep's reading of the PTX.
    Estimate,
}

/// The settings of a process's devices. `None` and empty values mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Whether to simulate cycles as well as results.
    pub timing: bool,
    /// A preset's name, or a configuration file.
    pub gpu: Option<String>,
    /// The same for the GPUs after the first. The last one that is named describes the rest.
    pub other_gpus: Vec<String>,
    /// How many GPUs there are; the default is as many as are named.
    pub gpus: Option<NonZeroUsize>,
    /// Which of them the program sees, as CUDA's variable lists them; the default is all.
    pub visible_devices: Option<String>,
    /// Whether each launch waits for its kernel.
    pub blocks_launches: bool,
    /// `KEY=VALUE` changes to each GPU's configuration.
    pub overrides: Vec<String>,
    /// The libraries, or the crates, whose mechanisms each GPU has.
    pub plugins: Vec<PathBuf>,
    /// Where timed instructions come from.
    pub machine_code: Option<MachineCode>,
    /// Which launches a timed run times.
    pub focus: Focus,
    /// Checks and limits.
    pub vigilance: Vigilance,
    /// The code generator.
    pub engine: Option<Engine>,
    /// A folder or a library that `warpstep compile` made.
    pub code: Option<PathBuf>,
    /// Host threads; the default is one for each core, or one for the launches that a timed run leaves out.
    pub threads: Option<NonZeroUsize>,
    /// The highest PTX target to select, or 0 for no cap; the default is the GPU's capability.
    pub max_capability: Option<u32>,
    /// What reads embedded PTX; the default is the built-in reader, unless a variable asks for cuobjdump.
    pub extractor: Option<Extractor>,
    /// Whether cuobjdump and ptxas get their flags for dynamic parallelism even where no module needs them.
    pub cdp: bool,
    /// The target that ptxas is asked about; the default is the GPU's capability.
    pub occupancy_target: Option<u32>,
    /// Saved output of cuobjdump, to read instead of running it.
    pub dump_file: Option<PathBuf>,
    /// The binary that cuobjdump is run on, in place of the one that holds a module.
    pub dumped_binary: Option<PathBuf>,
    /// The toolkit in which cuobjdump and ptxas are looked for before `PATH`.
    pub toolkit: Option<PathBuf>,
    /// The toolkit in which ptxas is looked for before that.
    pub ptxas_toolkit: Option<PathBuf>,
    /// The JSON file that launches are added to.
    pub stats: Option<PathBuf>,
    /// The file that a timeline is added to.
    pub timeline: Option<PathBuf>,
    /// The folder that timed launches' traces go to.
    pub trace: Option<PathBuf>,
    /// The numbers of the launches to trace; the default is all.
    pub trace_launches: Option<Ranges>,
    /// Whether to show progress at a terminal, and to close with a summary.
    pub talks: bool,
    /// A PTX file whose kernels replace the program's own of the same names.
    pub kernel_file: Option<PathBuf>,
    /// Whether the program runs in place of GPGPU-Sim, and so prints its statistics.
    pub drop_in: bool,
    /// Whether options that are not modelled are then named among those statistics, and not on standard error.
    pub notes_on_stdout: bool,
}

impl Settings {
    /// Reads the `WARPSTEP_*` variables and GPGPU-Sim's. An empty one counts as unset.
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            timing: chosen_timing()?.unwrap_or(false),
            gpu: parse(GPU)?,
            other_gpus: lines(OTHER_GPUS)?,
            gpus: parse(GPUS)?,
            // Empty, it hides every GPU.
            visible_devices: env::var_os(VISIBLE_DEVICES)
                .map(|list| list.to_string_lossy().into_owned()),
            blocks_launches: variable(LAUNCH_BLOCKING).is_some_and(|value| value == "1"),
            overrides: lines(SET)?,
            plugins: lines(PLUGIN)?.into_iter().map(PathBuf::from).collect(),
            machine_code: parse(MACHINE_CODE)?,
            focus: Focus::from_environment()?,
            vigilance: Vigilance::from_environment()?,
            engine: parse(ENGINE)?,
            code: file(CODE),
            threads: parse(THREADS)?,
            max_capability: parse(MAX_CAPABILITY)?,
            extractor: parse(EXTRACTOR)?,
            cdp: switch(CDP)?.unwrap_or(false),
            occupancy_target: None,
            dump_file: file(DUMP_FILE).filter(|_| !is_placeholder(DUMP_FILE, DUMP_PLACEHOLDER)),
            dumped_binary: file(DUMPED_BINARY),
            toolkit: file(TOOLKIT),
            ptxas_toolkit: file(PTXAS_TOOLKIT),
            stats: file(STATS),
            timeline: file(TIMELINE),
            trace: file(TRACE),
            trace_launches: parse(TRACE_LAUNCHES)?,
            talks: switch(QUIET)? != Some(true),
            kernel_file: kernel_file(),
            drop_in: false,
            notes_on_stdout: switch(NOTES_ON_STDOUT)?.unwrap_or(false),
        })
    }

    /// The settings of a program that loads the library. Where no GPU is named, GPGPU-Sim's file in the working
    /// directory describes it, and also decides between the modes.
    pub fn of_program() -> Result<Self> {
        let mut settings = Self::from_environment()?;
        if settings.gpu.is_some() {
            return Ok(settings);
        }
        OptionFile::refuse_misnamed(GPGPUSIM_CONFIG.as_ref())?;
        if Path::new(GPGPUSIM_CONFIG).exists() {
            let file = OptionFile::read(GPGPUSIM_CONFIG.as_ref())?;
            let is_functional = file.is_functional()?;
            settings.timing = chosen_timing()?.unwrap_or(!is_functional);
            settings.gpu = Some(GPGPUSIM_CONFIG.into());
            settings.drop_in = true;
        }
        Ok(settings)
    }

    /// If the first GPU is a `gpgpusim.config`, takes from it the rules for loading that are not chosen already.
    pub(crate) fn with_configured_loading(mut self) -> Result<Self> {
        let Some(path) = self.gpgpusim_config() else {
            return Ok(self);
        };
        let loading = OptionFile::read(path)?.loading()?;
        self.max_capability = self.max_capability.or(loading.max_capability);
        self.cdp |= loading.cdp;
        self.machine_code = self
            .machine_code
            .or(loading.times_machine_code.then_some(MachineCode::Sass));
        self.occupancy_target = self.occupancy_target.or(loading.occupancy_target);
        Ok(self)
    }

    fn gpgpusim_config(&self) -> Option<&Path> {
        self.gpu
            .as_deref()
            .map(Path::new)
            .filter(|path| OptionFile::is_named_as_one(path))
    }

    /// The variables from which [`Settings::from_environment`] gives these settings back, and the one that makes
    /// warpstep NVTX's tool unless the user has named another.
    pub fn to_environment(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let others: Vec<_> = self
            .other_gpus
            .iter()
            .map(|gpu| portable_source(gpu))
            .collect();
        let plugins = Vec::from_iter(self.plugins.iter().map(|plugin| plugin.as_os_str()));
        [
            (TIMING, text(self.timing.then_some(1))),
            (GPU, self.gpu.as_deref().map(portable_source)),
            (
                OTHER_GPUS,
                (!others.is_empty()).then(|| others.join("\n".as_ref())),
            ),
            (GPUS, text(self.gpus)),
            (
                SET,
                text((!self.overrides.is_empty()).then(|| self.overrides.join("\n"))),
            ),
            (
                PLUGIN,
                (!plugins.is_empty()).then(|| plugins.join("\n".as_ref())),
            ),
            (MACHINE_CODE, text(self.machine_code)),
            (ENGINE, text(self.engine)),
            (CODE, self.code.clone().map(Into::into)),
            (THREADS, text(self.threads)),
            (MAX_CAPABILITY, text(self.max_capability)),
            (EXTRACTOR, text(self.extractor)),
            (CDP, text(self.cdp.then_some(1))),
            (STATS, self.stats.clone().map(Into::into)),
            (TIMELINE, self.timeline.clone().map(Into::into)),
            (TRACE, self.trace.clone().map(Into::into)),
            (TRACE_LAUNCHES, text(self.trace_launches.as_ref())),
            (QUIET, text((!self.talks).then_some(1))),
            (
                NVTX_TOOL,
                text(variable(NVTX_TOOL).is_none().then_some(DRIVER)),
            ),
            (DUMP_FILE, self.dump_file.clone().map(Into::into)),
            (DUMPED_BINARY, self.dumped_binary.clone().map(Into::into)),
            (USE_KERNEL_FILE, text(self.kernel_file.as_ref().map(|_| 1))),
            (KERNEL_FILE, self.kernel_file.clone().map(Into::into)),
        ]
        .into_iter()
        .chain(self.focus.to_environment())
        .chain(self.vigilance.to_environment())
        .filter_map(|(name, value)| Some((name, value?)))
    }

    /// The value of one of warpstep's variables with its relative paths made absolute; `None` if it has none.
    pub fn anchored(name: &str, value: &OsStr) -> Option<OsString> {
        let anchored = match name {
            STATS | TIMELINE | TRACE | SARIF | CODE | Llvm::VARIABLE => {
                path::absolute(value).ok()?.into()
            }
            GPU | OTHER_GPUS | PLUGIN => {
                let gpus: Vec<_> = value.to_str()?.lines().map(anchored_source).collect();
                gpus.join("\n".as_ref())
            }
            _ => return None,
        };
        (anchored != value).then_some(anchored)
    }

    /// How many GPUs the simulated machine has.
    pub fn count(&self) -> usize {
        self.gpus
            .map_or(1 + self.other_gpus.len(), NonZeroUsize::get)
    }

    /// Each of the GPUs, visible or not, with the settings that have it as their first.
    pub fn resolve_all(&self) -> Result<Vec<(Self, Gpu)>> {
        let count = self.count();
        let named = 1 + self.other_gpus.len();
        if !(named..=MAX_GPUS).contains(&count) {
            return Err(Error::Settings(format!(
                "--gpus must be from {named}, as many as are named, to {MAX_GPUS}"
            )));
        }
        let mut gpus = vec![(self.clone(), self.resolve()?)];
        for source in &self.other_gpus {
            let settings = Self {
                gpu: Some(source.clone()),
                ..self.clone()
            };
            let gpu = settings.resolve()?;
            gpus.push((settings, gpu));
        }
        // The last GPU that is named describes the rest.
        gpus.resize(count, gpus[named - 1].clone());
        Ok(gpus)
    }

    /// The first GPU that these settings describe, or why this build cannot honour them.
    pub fn resolve(&self) -> Result<Gpu> {
        self.clone().with_configured_loading()?;
        let mechanisms = warpstep_plugin_loader::load(&self.plugins);
        let mechanisms = mechanisms.map_err(|error| Error::Settings(format!("{error:#}")))?;
        let description = describe(self.gpu.as_deref().unwrap_or(DEFAULT_PRESET))?;
        let gpu = description
            .with_mechanisms(&mechanisms)
            .changed(&self.overrides)?;
        self.check()?;
        Ok(gpu)
    }

    /// Refuses settings that do not go together.
    pub fn check(&self) -> Result<()> {
        self.vigilance.suits(self.timing)?;
        self.focus.suits(self.timing)?;
        if !self.timing && (!self.plugins.is_empty() || self.trace.is_some()) {
            return Err(Error::Settings(
                "--plugin and --trace need a timed run".into(),
            ));
        }
        if self.trace_launches.is_some() && self.trace.is_none() {
            return Err(Error::Settings("--trace-launches needs --trace".into()));
        }
        if self
            .threads
            .is_some_and(|threads| threads.get() > MAX_THREADS)
        {
            return Err(Error::Settings(format!(
                "--threads is at most {MAX_THREADS}"
            )));
        }
        Ok(())
    }

    /// The host threads of the timing model, whose results do not depend on them.
    pub(crate) fn model_threads(&self) -> usize {
        let threads = self.threads.or_else(|| available_parallelism().ok());
        threads.map_or(1, NonZeroUsize::get)
    }

    /// Those that run launches functionally. In a timed run, a race in such a launch must not change the rest.
    pub(crate) fn host_threads(&self) -> usize {
        match self.threads {
            None if self.focus.is_narrow() => 1,
            _ => self.model_threads(),
        }
    }

    /// What makes native code as these settings ask, or why this installation cannot.
    pub fn compiler(&self) -> Result<Arc<Compiler>> {
        Compiler::new(self.engine.unwrap_or_default(), self.code.as_deref())
            .map_err(|error| Error::Settings(error.to_string()))
    }
}

/// A preset's name as it is, and a file's path from the root: the program may change its working directory.
fn portable_source(gpu: &str) -> OsString {
    match path::absolute(gpu) {
        Ok(path) if !is_preset(gpu) => path.into(),
        _ => gpu.into(),
    }
}

/// Like [`portable_source`], but a file that is not here stays relative: it may be in the folder that a script
/// changes to.
fn anchored_source(gpu: &str) -> OsString {
    if Path::new(gpu).exists() {
        portable_source(gpu)
    } else {
        gpu.into()
    }
}

/// Whether a variable still has the value that GPGPU-Sim's script gave it, and that names no file.
fn is_placeholder(name: &str, value: &str) -> bool {
    variable(name).is_some_and(|found| found == value) && !Path::new(value).exists()
}

/// The file of the PTX override, if that is switched on.
fn kernel_file() -> Option<PathBuf> {
    let switch = variable(USE_KERNEL_FILE)?;
    if switch == USE_KERNEL_FILE_PLACEHOLDER && is_placeholder(KERNEL_FILE, KERNEL_FILE_PLACEHOLDER)
    {
        return None;
    }
    file(KERNEL_FILE)
}

/// Whether the environment asks for a timed run, if it says. warpstep's variable comes before GPGPU-Sim's.
fn chosen_timing() -> Result<Option<bool>> {
    let timing = switch(TIMING)?;
    let functional = switch(FUNCTIONAL)?;
    Ok(timing.or(functional.map(|functional| !functional)))
}
