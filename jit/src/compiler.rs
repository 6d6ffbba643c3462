//! Chooses where each function's code comes from.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use warpstep_ir::step::Plan;

use crate::compiled::Whole;
use crate::library::Library;
use crate::{Compiled, Cpu, Error, Llvm, Origin, Request, Store, cranelift};

/// What LLVM takes to start, and then for each byte of a request, in the time of a warp instruction on Cranelift.
const COST_TO_START: u64 = 3_000_000;
const COST_PER_BYTE: u64 = 2000;
/// LLVM takes about 600 bytes of memory for each. A larger request is compiled only if the user asks.
const LARGEST_UNASKED: usize = 1 << 20;

/// A code generator.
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
pub enum Engine {
    /// Saved code if there is some. Otherwise Cranelift, and then LLVM for what runs long.
    #[default]
    Auto,
    /// Cranelift.
    Cranelift,
    /// LLVM.
    Llvm,
}

/// What matters more for the code that Cranelift makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// That it runs fast.
    FastCode,
    /// That it is there soon, since something else takes most of the time while it runs.
    QuickStart,
}

/// Code that `warpstep compile` made.
enum Given {
    Folder(Store),
    Library(Library),
}

/// Makes native code for one device.
pub struct Compiler {
    engine: Engine,
    given: Option<Given>,
    cache: Option<Store>,
    llvm: Result<(Llvm, Cpu), String>,
    listener: OnceLock<Listener>,
    /// See [`Self::background_compiles`].
    pub(crate) background_compiles: AtomicUsize,
}

type Listener = Box<dyn Fn(&str) + Send + Sync>;

impl Compiler {
    /// Code in `given`, a folder or a library, is used before any engine's.
    pub fn new(engine: Engine, given: Option<&Path>) -> Result<Arc<Self>, Error> {
        let given = given.map(|path| match path.is_dir() {
            true => Ok(Given::Folder(Store::at(path))),
            false => Library::open(path)
                .map(Given::Library)
                .map_err(|error| Error(format!("--code must be a folder or a library: {error}"))),
        });
        let cpu = Cpu::of_host()
            .first()
            .ok_or("the LLVM engine needs a CPU with AVX2; use --engine cranelift");
        let llvm = Llvm::find()
            .map_err(|error| error.0)
            .and_then(|llvm| Ok((llvm, *cpu?)));
        match llvm {
            Err(why) if engine == Engine::Llvm => Err(Error(why)),
            _ => Ok(Arc::new(Self {
                engine,
                given: given.transpose()?,
                cache: Store::cache("code"),
                llvm,
                listener: OnceLock::new(),
                background_compiles: AtomicUsize::new(0),
            })),
        }
    }

    /// Says who is told when code cannot be improved in the background. Only the first call counts.
    pub fn on_background_failure(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    pub(crate) fn report_background_failure(&self, why: &dyn std::fmt::Display) {
        if let Some(listener) = self.listener.get() {
            listener(&format!("a kernel stays on Cranelift's slower code: {why}"));
        }
    }

    /// How many processes of LLVM are at work in the background. Each keeps a core busy.
    #[inline]
    pub fn background_compiles(&self) -> usize {
        self.background_compiles.load(Ordering::Relaxed)
    }

    /// Whether it was given code.
    pub fn has_given_code(&self) -> bool {
        self.given.is_some()
    }

    /// Gives a function that can run at once.
    pub fn compile(self: &Arc<Self>, plan: &Plan, priority: Priority) -> Result<Compiled, Error> {
        let request =
            (self.engine != Engine::Cranelift || self.given.is_some()).then(|| Request::new(plan));
        let whole = match (
            request.as_ref().and_then(|request| self.saved(request)),
            &request,
        ) {
            (None, Some(request)) if self.engine == Engine::Llvm => Some(self.with_llvm(request)?),
            (saved, _) => saved,
        };
        let first = whole
            .is_none()
            .then(|| cranelift::compile(plan, priority))
            .transpose()?;
        let may_improve = whole.is_none() && self.engine == Engine::Auto && self.llvm.is_ok();
        let request =
            request.filter(|request| may_improve && request.bytes.len() <= LARGEST_UNASKED);
        Ok(Compiled {
            best: Arc::new(whole.map_or_else(OnceLock::new, OnceLock::from)),
            first,
            cost: request.as_ref().map_or(0, |request| {
                COST_TO_START + COST_PER_BYTE * request.bytes.len() as u64
            }),
            request: request.into(),
            compiler: self.clone(),
        })
    }

    fn saved(&self, request: &Request) -> Option<Whole> {
        let from = |store: &Store, origin| {
            Whole::load(
                &Cpu::of_host()
                    .iter()
                    .find_map(|&cpu| store.get(request.key(cpu)))?,
                origin,
            )
            .ok()
        };
        let given = match &self.given {
            Some(Given::Folder(store)) => from(store, Origin::Given),
            Some(Given::Library(library)) => {
                // The pointer is only kept in a `Compiled`, which holds this compiler and so the library.
                let function = library.get(&request.symbol());
                function.map(|function| Whole {
                    function,
                    origin: Origin::Given,
                    _pages: None,
                })
            }
            None => None,
        };
        given.or_else(|| {
            from(
                self.cache
                    .as_ref()
                    .filter(|_| self.engine != Engine::Cranelift)?,
                Origin::Llvm,
            )
        })
    }

    pub(crate) fn with_llvm(&self, request: &Request) -> Result<Whole, Error> {
        let (llvm, cpu) = self.llvm.as_ref().map_err(|why| Error(why.clone()))?;
        let code = llvm.compile(request, "flat", *cpu)?;
        // A cache that cannot be written costs only time.
        _ = self
            .cache
            .as_ref()
            .map(|cache| cache.put(request.key(*cpu), &code));
        Whole::load(&code, Origin::Llvm)
    }
}
