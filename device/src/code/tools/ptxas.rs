//! Asks ptxas what kernels need, and nvdisasm what machine code ptxas has made of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_executor::sass::{self, Spread};
use warpstep_frontend::Module;
use warpstep_frontend::fatbin::Resources;
use warpstep_frontend::tools::ptxas::{Report, parse};

use super::cache::Answer;
use super::{CUBIN, Output, Tool};
use crate::code::needs::{Needs, Origin, kernels};
use crate::code::selection::Target;
use crate::{Console, Gpu, MachineCode, Settings};

const INPUT: &str = "module.ptx";
const NVDISASM_ARGUMENTS: [&str; 4] = [
    "--print-code",
    "--print-line-info-ptx",
    "--print-instruction-encoding",
    CUBIN,
];
/// The longest text whose kernels are all assembled at once for timing. Of a longer one, few are usually launched.
const LONGEST_WHOLE_TEXT: usize = 512 << 10;

/// The PTX of one source file, as the compiler wrote it.
pub(in crate::code) struct Source {
    text: String,
    /// What the compiler would have given ptxas.
    options: String,
    target: Target,
    /// Whether the text is an object of an `-rdc` build, which may use what others define.
    pub is_relocatable: bool,
    /// The functions that it defines.
    functions: FxHashSet<String>,
    /// How much of it is assembled when a kernel is to be timed.
    timed_scope: Assemble,
    /// The latest that ptxas has said about each kernel; `None` once ptxas has failed on this text.
    reports: Mutex<Option<FxHashMap<String, Report>>>,
    /// The latest machine code that ptxas has made and nvdisasm has not read, with the arguments that it was made with.
    cubin: Mutex<Option<(Vec<String>, Vec<u8>)>>,
    /// That of all of its kernels, once it has been asked for.
    disassembly: Mutex<Option<Result<Arc<str>, String>>>,
}

impl Source {
    /// `module` is what the text has been parsed to.
    pub fn new(module: &Module, text: String, options: String, is_relocatable: bool) -> Arc<Self> {
        let defined = module
            .functions
            .iter()
            .filter(|function| function.body.is_some());
        let is_small = text.len() <= LONGEST_WHOLE_TEXT || kernels(module).count() == 1;
        Arc::new(Self {
            text,
            options,
            target: Target::of_module(module),
            is_relocatable,
            functions: defined.map(|function| function.name.clone()).collect(),
            timed_scope: if is_small {
                Assemble::Module
            } else {
                Assemble::Kernel
            },
            reports: Some(FxHashMap::default()).into(),
            cubin: Mutex::default(),
            disassembly: Mutex::default(),
        })
    }

    /// Another text, which is assembled as this one is.
    pub fn edited(&self, module: &Module, text: String) -> Arc<Self> {
        Self::new(module, text, self.options.clone(), self.is_relocatable)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn defines(&self, function: &str) -> bool {
        self.functions.contains(function)
    }
}

/// How much of a text ptxas assembles in order to answer for one kernel.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::code) enum Assemble {
    /// Only that kernel, which is quickest if the others will not be asked about.
    Kernel,
    Module,
}

pub(in crate::code) struct Ptxas {
    tool: Tool,
    nvdisasm: Tool,
    /// Whether kernels are to be timed by their machine code.
    pub lists: bool,
    /// The number of the target that ptxas is asked about, and that of the simulated GPU.
    target: u32,
    capability: u32,
    cdp: bool,
    is_missing: AtomicBool,
}

impl Ptxas {
    pub fn new(settings: &Settings, gpu: &Gpu) -> Self {
        let toolkits = settings.ptxas_toolkit.iter().chain(&settings.toolkit);
        let toolkits: Vec<_> = toolkits.cloned().collect();
        let [tool, nvdisasm] = ["ptxas", "nvdisasm"].map(|name| Tool {
            name,
            toolkits: toolkits.clone(),
        });
        let lists = settings.timing
            && match settings.machine_code.unwrap_or_default() {
                MachineCode::Auto => tool.find().is_some() && nvdisasm.find().is_some(),
                MachineCode::Sass => true,
                MachineCode::Estimate => false,
            };
        Self {
            tool,
            nvdisasm,
            lists,
            target: settings.occupancy_target.unwrap_or(gpu.capability),
            capability: gpu.capability,
            cdp: settings.cdp,
            is_missing: AtomicBool::new(false),
        }
    }

    /// Improves on the estimate for a kernel, or else says once why not.
    pub fn measure(
        &self,
        source: &Source,
        kernel: &str,
        assemble: Assemble,
        estimate: Needs,
        console: &dyn Console,
    ) -> Needs {
        let mut reports = source.reports.lock();
        if let Some(known) = &mut *reports
            && !known.contains_key(kernel)
            && !self.is_missing.load(Ordering::Relaxed)
        {
            // One run of ptxas then serves both for this and for the listing.
            let assemble = if self.lists {
                source.timed_scope
            } else {
                assemble
            };
            match self.ask(
                source,
                self.arguments(source, self.target, kernel, assemble),
            ) {
                Ok(answer) => known.extend(answer),
                Err(problem) => {
                    console.warn(&format!(
                        "registers and memory sizes are estimated: {problem}"
                    ));
                    self.is_missing
                        .store(self.tool.find().is_none(), Ordering::Relaxed);
                    *reports = None;
                }
            }
        }
        let Some(&report) = reports.as_ref().and_then(|known| known.get(kernel)) else {
            return estimate;
        };
        let Report {
            registers,
            shared,
            local,
            constant,
        } = report;
        let constant = constant.unwrap_or(estimate.resources.constant);
        Needs {
            resources: Resources {
                registers,
                shared,
                local,
                constant,
            },
            origin: Origin::Ptxas,
            ..estimate
        }
    }

    /// Whether ptxas assembles this text; `None` if there is none, or it is older than the text.
    pub fn accepts(&self, text: &str, target: Target) -> Option<bool> {
        self.tool.find()?;
        let target = format!("--gpu-name=sm_{}", target.for_any_ptxas());
        let whole = [&target, "--opt-level=0", INPUT, "--output-file", CUBIN];
        // Text that uses what other objects define needs this flag, and early PTX cannot have it.
        let object = [&whole[..], &["--compile-only"]].concat();
        let assemble = |arguments: &[&str]| self.tool.run(arguments, &[(INPUT, text.as_bytes())]);
        match assemble(&whole) {
            Ok(_) => Some(true),
            Err(refusal) if refusal.contains("Unsupported .version") => None,
            Err(_) => Some(assemble(&object).is_ok()),
        }
    }

    /// The disassembly that has a kernel's machine code for the simulated GPU.
    pub fn disassemble(&self, source: &Source, kernel: &str) -> Result<Arc<str>, String> {
        let arguments = self.arguments(source, self.capability, kernel, source.timed_scope);
        match source.timed_scope {
            Assemble::Kernel => self.list(source, arguments),
            Assemble::Module => {
                let mut known = source.disassembly.lock();
                known
                    .get_or_insert_with(|| self.list(source, arguments))
                    .clone()
            }
        }
    }

    fn arguments(
        &self,
        source: &Source,
        capability: u32,
        kernel: &str,
        assemble: Assemble,
    ) -> Vec<String> {
        let target = format!("--gpu-name=sm_{}", source.target.assembled_for(capability));
        let mut arguments = vec!["-v", &target, INPUT, "--output-file", CUBIN];
        arguments.extend(source.options.split_whitespace());
        if self.cdp || source.is_relocatable {
            arguments.push("--compile-only");
        }
        if self.lists {
            arguments.push("--generate-line-info");
        }
        if assemble == Assemble::Kernel {
            arguments.extend(["--entry", kernel]);
        }
        arguments.into_iter().map(str::to_owned).collect()
    }

    fn ask(
        &self,
        source: &Source,
        arguments: Vec<String>,
    ) -> Result<FxHashMap<String, Report>, String> {
        let answer = Answer::to((&arguments, &source.text), &[&self.tool]);
        let reports = parse(&answer.read().unwrap_or_default());
        if !reports.is_empty() {
            return Ok(reports);
        }
        let spread = self.lists.then(|| Spread::new(&source.text).text);
        let output = self.assemble(spread.as_ref().unwrap_or(&source.text), &arguments)?;
        let text = output.messages + &output.results;
        let reports = parse(&text);
        if reports.is_empty() {
            return Err(format!(
                "`ptxas {}` reported no kernel: {}",
                arguments.join(" "),
                text.trim()
            ));
        }
        answer.write(&text);
        if self.lists {
            *source.cubin.lock() = Some((arguments, output.cubin));
        }
        Ok(reports)
    }

    fn assemble(&self, text: &str, arguments: &[String]) -> Result<Output, String> {
        let add_remedy = |problem: String| match problem.contains("for option 'gpu-name'") {
            true => {
                problem
                    + "; set CUDA_INSTALL_PATH to a toolkit that has this target, such as CUDA 12 for sm_70"
            }
            false => problem,
        };
        let output = self.tool.run(arguments, &[(INPUT, text.as_bytes())]);
        output.map_err(add_remedy)
    }

    fn list(&self, source: &Source, arguments: Vec<String>) -> Result<Arc<str>, String> {
        // The form of the answer is warpstep's own.
        let question = (env!("CARGO_PKG_VERSION"), &arguments, &source.text);
        let answer = Answer::to(question, &[&self.tool, &self.nvdisasm]);
        if let Some(text) = answer.read().filter(|text| sass::is_whole(text)) {
            return Ok(text.into());
        }
        let spread = Spread::new(&source.text);
        let made = source
            .cubin
            .lock()
            .take_if(|(made_with, _)| *made_with == arguments);
        let cubin = match made {
            Some((_, cubin)) => cubin,
            None => self.assemble(&spread.text, &arguments)?.cubin,
        };
        let printed = self.nvdisasm.run(&NVDISASM_ARGUMENTS, &[(CUBIN, &cubin)])?;
        let text = spread.condense(&printed.results);
        answer.write(&text);
        Ok(text.into())
    }
}
