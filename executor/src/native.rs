//! One compiled function, with its sites bound to the executor's services.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use warpstep_frontend::FunctionId;
use warpstep_jit::Compiled;
use warpstep_lowering::service::Pause;
use warpstep_lowering::step::PausePoint;
use warpstep_lowering::{LocalLayout, Options, Source, Unsupported, lower};

use crate::services::Bound;

pub(crate) struct Native {
    pub id: FunctionId,
    pub code: Compiled,
    pub pauses: Vec<PausePoint>,
    pub frame_bytes: usize,
    /// Where the frame's masks are.
    pub masks: Range<usize>,
    pub locals: LocalLayout,
    /// The address of each of `_sites`, as the frame's header wants them.
    pub site_table: Vec<usize>,
    _sites: Box<[Bound]>,
}

impl Native {
    pub fn compile(source: Source<'_>, options: Options, locals: LocalLayout) -> Result<Self, Unsupported> {
        let failure = |what: String| Unsupported { what, line: 0 };
        let compile = || {
            let code = lower(source, options)?;
            let compiled = warpstep_jit::compile(&code)
                .map_err(|error| failure(format!("the code, for which {error},")))?;
            Ok((code, compiled))
        };
        let (code, compiled) = catch_unwind(AssertUnwindSafe(compile))
            .unwrap_or_else(|_| Err(failure("the code, which met a bug in warpstep's compiler,".into())))?;
        let bind = |(number, site)| Bound::new(site, number, source.function, options.geometry);
        let sites: Box<[Bound]> = code.sites.into_iter().enumerate().map(bind).collect();
        Ok(Self {
            id: source.function,
            code: compiled,
            pauses: code.pauses,
            frame_bytes: code.frame_bytes as usize,
            masks: code.masks.start as usize..code.masks.end as usize,
            locals,
            site_table: sites.iter().map(|site| std::ptr::from_ref(site).expose_provenance()).collect(),
            _sites: sites,
        })
    }

    /// Whether it has a loop that may wait for another thread.
    pub fn polls(&self) -> bool {
        self.pauses.iter().any(|point| matches!(point.pause, Pause::Yield { polls: true }))
    }
}
