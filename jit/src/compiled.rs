//! A native step function, which may be replaced by a better one while warps are in the middle of it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use memmap2::{Mmap, MmapMut};
use parking_lot::Mutex;
use warpstep_ir::abi::Context;

use crate::cranelift::Pieces;
use crate::{Compiler, Error, Request};

/// Takes the context, the frame and an entry.
pub type StepFunction = unsafe extern "C" fn(*mut Context, *mut u8, u32) -> u32;

/// Where native code came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    /// Cranelift.
    #[default]
    Cranelift,
    /// LLVM, in this run or an earlier one.
    Llvm,
    /// The folder or library that the user gave.
    Given,
}

/// A function that is all in one piece.
pub(crate) struct Whole {
    pub function: StepFunction,
    pub origin: Origin,
    /// Its memory, unless it is in a library that the compiler keeps open.
    pub _pages: Option<Mmap>,
}

impl Whole {
    /// Makes flat code executable.
    pub fn load(code: &[u8], origin: Origin) -> Result<Self, Error> {
        let pages = MmapMut::map_anon(code.len()).and_then(|mut pages| {
            pages.copy_from_slice(code);
            pages.make_exec()
        });
        let pages =
            pages.map_err(|error| Error(format!("code cannot be made executable: {error}")))?;
        // SAFETY: a mapping is never null, and stays where it is for as long as the pointer is kept with it. Calling
        // the pointer needs flat code, which starts with a function of this type: the checksum of a store's entry
        // vouches that these bytes are what LLVM gave.
        let function = unsafe { std::mem::transmute::<*const u8, StepFunction>(pages.as_ptr()) };
        Ok(Self {
            function,
            origin,
            _pages: Some(pages),
        })
    }
}

/// A native step function.
pub struct Compiled {
    /// At least one of these two is there.
    pub(crate) best: Arc<OnceLock<Whole>>,
    pub(crate) first: Option<Pieces>,
    /// What to ask LLVM for, if it has not been asked and could be.
    pub(crate) request: Mutex<Option<Request>>,
    /// It also keeps open the library that `best` may be in.
    pub(crate) compiler: Arc<Compiler>,
    /// See [`Self::cost_to_improve`].
    pub(crate) cost: u64,
}

impl Compiled {
    /// Runs a warp from `entry` until it pauses or ends.
    ///
    /// Entry 0 is the function's start. The result is 0 if every lane has returned. Otherwise it is one more than an
    /// index into [`warpstep_ir::step::Code::pauses`], and also the entry from which to go on.
    ///
    /// # Safety
    /// The frame must be laid out for this code, and be new if the entry is 0, or else as it was left when that
    /// entry was returned. The context must describe the warp, its block and its launch.
    #[inline(always)]
    pub unsafe fn step(&self, context: *mut Context, frame: *mut u8, entry: u32) -> u32 {
        // SAFETY: the caller vouches for the arguments. `self` keeps the code, or the library that has it, in memory.
        unsafe {
            match (self.best.get(), &self.first) {
                (Some(whole), _) => (whole.function)(context, frame, entry),
                (None, Some(pieces)) => pieces.step(context, frame, entry),
                (None, None) => unreachable!("there is always some code"),
            }
        }
    }

    /// A function that does what [`Self::step`] would do now, if one does it all. It is valid as long as `self` is.
    #[inline]
    pub fn as_one_function(&self) -> Option<StepFunction> {
        self.best
            .get()
            .map(|whole| whole.function)
            .or_else(|| self.first.as_ref()?.only)
    }

    /// Where the code that a step would run now came from.
    pub fn origin(&self) -> Origin {
        self.best
            .get()
            .map_or(Origin::Cranelift, |whole| whole.origin)
    }

    /// About how many warp instructions could run in the time that [`Self::improve`] takes; 0 if it does nothing.
    pub fn cost_to_improve(&self) -> u64 {
        self.cost
    }

    /// Has LLVM compile some functions in the background, and each change to that code once it is there. A failure
    /// leaves the code as it is, and goes to [`Compiler::on_background_failure`].
    pub fn improve<'a>(functions: impl Iterator<Item = &'a Compiled>) {
        let take = |function: &Compiled| {
            let request = function.request.lock().take()?;
            Some((request, function.compiler.clone(), function.best.clone()))
        };
        let work: Vec<_> = functions.filter_map(take).collect();
        let Some(compiler) = work.first().map(|(_, compiler, _)| compiler.clone()) else {
            return;
        };
        let compile_all = move || {
            for (request, compiler, best) in work {
                compiler.background_compiles.fetch_add(1, Ordering::Relaxed);
                let compiled = compiler.with_llvm(&request);
                compiler.background_compiles.fetch_sub(1, Ordering::Relaxed);
                match compiled {
                    Ok(whole) => _ = best.set(whole),
                    Err(error) => compiler.report_background_failure(&error),
                }
            }
        };
        if let Err(error) = std::thread::Builder::new()
            .name("warpstep-llvm".into())
            .spawn(compile_all)
        {
            compiler.report_background_failure(&format_args!("cannot start a thread: {error}"));
        }
    }
}
