//! The code that has been compiled for a kernel, and when it is worth compiling better.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use warpstep_frontend::FunctionId;
use warpstep_jit::Compiled;
use warpstep_lowering::{Options, Unsupported};

use crate::native::Native;

/// What a call leads to.
pub(crate) enum Callee {
    Native(Box<Native>),
    /// One of the driver's functions.
    System,
    Unsupported(Unsupported),
}

impl Callee {
    pub fn as_native(&self) -> Option<&Native> {
        match self {
            Self::Native(native) => Some(native),
            Self::System | Self::Unsupported(_) => None,
        }
    }
}

/// A kernel and its device functions under one set of options. Each is compiled when it is first called.
pub(crate) struct Program {
    pub options: Options,
    functions: FxHashMap<FunctionId, OnceLock<Callee>>,
    /// The warp instructions of the program's finished launches.
    executed: AtomicU64,
    /// What better code would cost, in the same unit, for the functions that have not asked for it yet.
    cost_to_improve: AtomicU64,
}

impl Program {
    pub fn new(options: Options, functions: &[FunctionId]) -> Self {
        Self {
            options,
            functions: functions.iter().map(|&id| (id, OnceLock::new())).collect(),
            executed: AtomicU64::new(0),
            cost_to_improve: AtomicU64::new(0),
        }
    }

    /// A function, which `compile` makes if this is its first use. `None` if the kernel cannot call that function.
    pub fn get_or_compile(
        &self,
        id: FunctionId,
        compile: impl FnOnce() -> Callee,
    ) -> Option<&Callee> {
        let callee = self.functions.get(&id)?.get_or_init(|| {
            let callee = compile();
            if let Some(native) = callee.as_native() {
                let cost = native.code.cost_to_improve();
                self.cost_to_improve.fetch_add(cost, Ordering::Relaxed);
            }
            callee
        });
        Some(callee)
    }

    /// A function, if it has been compiled.
    pub fn get(&self, id: FunctionId) -> Option<&Callee> {
        self.functions.get(&id)?.get()
    }

    /// Whether a function has a loop that may wait for another thread; `None` before it is compiled.
    pub fn polls(&self, id: FunctionId) -> Option<bool> {
        Some(self.get(id)?.as_native().is_some_and(Native::polls))
    }

    /// Asks for better code if the program has run, or is sure to run, for as long as that takes. `expected` is the
    /// least that the launches under way or queued will execute.
    #[inline]
    pub fn expect(&self, expected: impl FnOnce() -> u64) {
        let cost = self.cost_to_improve.load(Ordering::Relaxed);
        if cost == 0 {
            return;
        }
        let executed = self.executed.load(Ordering::Relaxed);
        if executed.saturating_add(expected()) > cost {
            self.cost_to_improve.store(0, Ordering::Relaxed);
            let compiled = self.functions.values().filter_map(OnceLock::get);
            let natives = compiled.filter_map(Callee::as_native);
            Compiled::improve(natives.map(|native| &native.code));
        }
    }

    /// Adds the warp instructions of a launch that has ended.
    pub fn count(&self, executed: u64) {
        self.executed.fetch_add(executed, Ordering::Relaxed);
    }
}
