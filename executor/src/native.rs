//! One compiled function: its machine code, the layout of its frame, and its sites.

use std::ops::Range;

use warpstep_frontend::FunctionId;
use warpstep_jit::Compiled;
use warpstep_lowering::LocalLayout;
use warpstep_lowering::abi::{FrameHeader, ThreadIndices};
use warpstep_lowering::service::{Pause, Service};
use warpstep_lowering::step::{Code, PausePoint, Site};

use crate::mask::LaneMask;
use crate::memory::HOST_LINE_BYTES;
use crate::site::{BoundSite, Handlers};

/// A [`Pause`], reduced to the two cases that are common enough for a fast path.
#[derive(Clone, Copy)]
pub(crate) enum PauseKind {
    /// `__syncthreads()`
    BlockBarrier,
    /// A loop that does not poll memory has used up its fuel.
    OutOfFuel,
    Other,
}

impl PauseKind {
    fn of(point: &PausePoint) -> Self {
        match point.pause {
            ref pause if pause.is_block_barrier() => Self::BlockBarrier,
            Pause::Yield { polls: false } => Self::OutOfFuel,
            _ => Self::Other,
        }
    }
}

pub(crate) struct Native {
    pub id: FunctionId,
    pub code: Compiled,
    /// A step that returns `n` has paused at `pauses[n - 1]`, and one that returns 0 has finished.
    pub pauses: Vec<PausePoint>,
    /// The kind of each of `pauses`.
    pub pause_kinds: Vec<PauseKind>,
    pub has_block_barrier: bool,
    pub frame_bytes: usize,
    /// The bytes of the frame that hold lane masks, that of the running lanes first.
    pub masks: Range<usize>,
    pub locals: LocalLayout,
    pub has_local_memory: bool,
    /// The address of each of `_sites`, as the frame's header wants them.
    site_table: Vec<usize>,
    _sites: Box<[BoundSite]>,
}

impl Native {
    /// `compiled` is the machine code for `code`, and `handler_for` chooses what each of its sites calls.
    pub fn new(
        id: FunctionId,
        code: Code,
        compiled: Compiled,
        locals: LocalLayout,
        handlers_for: impl Fn(&Site) -> Handlers,
    ) -> Self {
        let grows_stack = code
            .sites
            .iter()
            .any(|site| matches!(site.service, Service::Reserve));
        let mut sites = Vec::with_capacity(code.sites.len());
        for (number, site) in code.sites.into_iter().enumerate() {
            let handlers = handlers_for(&site);
            sites.push(BoundSite::new(
                site,
                handlers,
                number,
                id,
                code.plan.geometry,
            ));
        }
        let sites = sites.into_boxed_slice();
        let site_table = sites
            .iter()
            .map(|site| std::ptr::from_ref(site).expose_provenance())
            .collect();
        Self {
            id,
            code: compiled,
            pause_kinds: code.pauses.iter().map(PauseKind::of).collect(),
            has_block_barrier: code
                .pauses
                .iter()
                .any(|point| point.pause.is_block_barrier()),
            pauses: code.pauses,
            frame_bytes: code.frame_bytes as usize,
            masks: code.masks.start as usize..code.masks.end as usize,
            has_local_memory: grows_stack || locals.size > 0,
            locals,
            site_table,
            _sites: sites,
        }
    }

    /// Sets up a frame in which the lanes of `mask` are about to start, with their variables at local address `stack`.
    ///
    /// # Safety
    /// The frame must be aligned, and have this function's size.
    #[inline(always)]
    pub unsafe fn start_frame(
        &self,
        frame: *mut u8,
        threads: &ThreadIndices,
        warp: usize,
        mask: LaneMask,
        stack: u32,
    ) {
        let header = FrameHeader {
            sites: self.site_table.as_ptr().cast(),
            threads,
            warp: warp as u32,
            stack,
            mask,
            first_waiting: 0,
        };
        // SAFETY: the header and then the masks start a frame, which is made of whole cache lines.
        unsafe {
            // The masks of most functions end within the first line, which is cleared without a call.
            frame.write_bytes(0, HOST_LINE_BYTES);
            frame.cast::<FrameHeader>().write(header);
            if self.masks.end > HOST_LINE_BYTES {
                let second_line = frame.add(HOST_LINE_BYTES);
                second_line.write_bytes(0, self.masks.end - HOST_LINE_BYTES);
            }
        }
    }

    /// Whether the function has a loop that may wait for another thread.
    pub fn polls(&self) -> bool {
        self.pauses
            .iter()
            .any(|point| matches!(point.pause, Pause::Yield { polls: true }))
    }
}
