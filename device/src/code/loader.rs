//! One device's rules for reading modules.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::selection::Selector;
use super::tools::{Cuobjdump, Ptxas};
use crate::{Console, Device, Extractor, Gpu, MachineCode, Result, Settings};

pub(crate) struct Loader {
    pub(super) selector: Selector,
    /// `None` for the built-in reader.
    pub(super) cuobjdump: Option<Cuobjdump>,
    pub(super) ptxas: Ptxas,
    /// Whether a kernel must not be timed by an estimate of its machine code.
    pub(super) requires_sass: bool,
    /// The reasons for such estimates that the user has been told.
    pub(super) excuses: Mutex<FxHashSet<String>>,
    pub(super) console: Arc<dyn Console>,
}

impl Device {
    /// The capability that programs are told: the GPU's, or more where PTX for a later one can be selected.
    pub fn capability(&self) -> u32 {
        self.loader.selector.tell_capability()
    }
}

impl Loader {
    pub fn new(settings: &Settings, gpu: &Gpu, console: Arc<dyn Console>) -> Result<Arc<Self>> {
        let settings = &settings.clone().with_configured_loading()?;
        let is_implied = settings.dump_file.is_some() || settings.dumped_binary.is_some();
        let uses_cuobjdump = settings
            .extractor
            .map_or(is_implied, |chosen| chosen == Extractor::Cuobjdump);
        Ok(Arc::new(Self {
            selector: Selector::new(settings, gpu),
            cuobjdump: uses_cuobjdump.then(|| Cuobjdump::new(settings)),
            ptxas: Ptxas::new(settings, gpu),
            requires_sass: settings.machine_code == Some(MachineCode::Sass),
            excuses: Mutex::default(),
            console,
        }))
    }
}
