//! Chooses among the PTX targets of one module, and the capability that the program is told.
//!
//! Programs pick a kernel by the device's capability, and a kernel's PTX often holds only the variant for its own
//! target. So the capability is never below a target that is selected.

use std::fmt;
use std::sync::LazyLock;

use parking_lot::Mutex;
use warpstep_frontend::Module;
use warpstep_frontend::fatbin::{Entry, Fatbin, Kind};

use crate::{Gpu, Settings, preset_names};

/// The highest target of the toolkits that warpstep knows.
const NEWEST_TARGET: u32 = 121;

/// What PTX was compiled for. Of two with one number, the more specific is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    number: u32,
    scope: Scope,
}

/// Which GPUs a target's code runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    /// This and all later ones.
    Onward,
    /// This and later ones with the same major version: the suffix `f`.
    Family,
    /// This alone: the suffix `a`.
    Exact,
}

impl Target {
    pub fn new(number: u32, suffix: Option<char>) -> Self {
        let scope = match suffix {
            Some('a') => Scope::Exact,
            Some('f') => Scope::Family,
            _ => Scope::Onward,
        };
        Self { number, scope }
    }

    pub fn of(entry: &Entry) -> Self {
        Self::new(entry.architecture, entry.suffix)
    }

    pub fn of_module(module: &Module) -> Self {
        Self::new(module.target, module.target_suffix)
    }

    /// What PTX for this target is assembled for on a GPU of this capability: it keeps its suffix where that suits.
    pub fn assembled_for(self, capability: u32) -> Self {
        Self {
            number: capability,
            scope: if self.runs_on(capability) {
                self.scope
            } else {
                Scope::Onward
            },
        }
    }

    /// The oldest GPU that can run code for this target, and that every supported ptxas assembles for.
    pub fn for_any_ptxas(self) -> Self {
        self.assembled_for(self.number.max(75))
    }

    fn runs_on(self, capability: u32) -> bool {
        match self.scope {
            Scope::Onward => self.number <= capability,
            Scope::Family => self.number <= capability && self.number / 10 == capability / 10,
            Scope::Exact => self.number == capability,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.scope {
            Scope::Onward => "",
            Scope::Family => "f",
            Scope::Exact => "a",
        };
        write!(f, "{}{suffix}", self.number)
    }
}

/// Which targets a device takes.
#[derive(Debug)]
pub(crate) struct Selector {
    /// The GPU's own capability.
    capability: u32,
    /// The highest target; 0 for none.
    cap: u32,
    history: Mutex<History>,
}

/// What has happened so far. It matters only where the cap does not say what the capability is.
#[derive(Debug, Default)]
struct History {
    /// The highest target that has been selected.
    highest: Option<u32>,
    /// The capability that the program has been told. From then on it is a cap too.
    told: Option<u32>,
}

impl Selector {
    pub fn new(settings: &Settings, gpu: &Gpu) -> Self {
        let cap = settings.max_capability.unwrap_or(gpu.capability);
        Self {
            capability: gpu.capability,
            cap,
            history: Mutex::default(),
        }
    }

    /// Whether the program's modules decide the capability, since the cap excludes no GPU that there is.
    pub fn follows_modules(&self) -> bool {
        self.cap == 0 || self.cap > NEWEST_TARGET.max(self.capability)
    }

    /// The capability to tell the program, which is the same each time.
    pub fn tell_capability(&self) -> u32 {
        if !self.follows_modules() {
            return self.cap.max(self.capability);
        }
        let mut history = self.history.lock();
        // A program that has brought no PTX yet may load any.
        let needed = history.highest.unwrap_or(NEWEST_TARGET);
        *history.told.get_or_insert(needed.max(self.capability))
    }

    /// A module's PTX with the highest target that is allowed.
    pub fn select<'f, 'a>(&self, fatbin: &'f Fatbin<'a>) -> Option<&'f Entry<'a>> {
        let ptx = fatbin
            .entries
            .iter()
            .filter(|entry| entry.kind == Kind::Ptx);
        let target = self.choose(ptx.clone().map(Target::of))?;
        ptx.rev().find(|entry| Target::of(entry) == target)
    }

    /// Selects a module's only target, if that is allowed.
    pub fn admit(&self, target: Target) -> bool {
        self.choose([target].into_iter()).is_some()
    }

    fn choose(&self, targets: impl Iterator<Item = Target>) -> Option<Target> {
        let mut history = self.history.lock();
        let chosen = targets
            .filter(|&target| self.objection_after(&history, target).is_none())
            .max()?;
        history.highest = history.highest.max(Some(chosen.number));
        Some(chosen)
    }

    /// Why a target cannot be selected, if it cannot. It must not be above the cap, and must suit either the GPU or
    /// one of the cap's capability.
    pub fn objection(&self, target: Target) -> Option<String> {
        self.objection_after(&self.history.lock(), target)
    }

    fn objection_after(&self, history: &History, target: Target) -> Option<String> {
        let Self {
            capability, cap, ..
        } = *self;
        if let Some(told) = history.told
            && target.number > told
        {
            Some(format!(
                "above the capability of {told} that the program has been told"
            ))
        } else if cap == 0 {
            None
        } else if target.number > cap {
            Some(format!("above the cap of {cap}"))
        } else if !target.runs_on(cap) && !target.runs_on(capability) {
            Some("its suffix ties it to other GPUs".into())
        } else {
            None
        }
    }

    /// Why none of these PTX and machine-code targets can be used, and what would help.
    pub fn explain(&self, ptx: &[Target], machine_code: &[Target]) -> String {
        let list = |prefix, targets: &[Target]| match targets {
            [] => "none".to_owned(),
            _ => targets
                .iter()
                .map(|target| format!("{prefix}_{target}"))
                .collect::<Vec<_>>()
                .join(", "),
        };
        let cap = match self.history.lock().told {
            Some(told) => {
                format!("{told}, which the program has already been told is the capability")
            }
            None if self.cap == 0 => "none".into(),
            None => self.cap.to_string(),
        };
        let wanted = if self.cap == 0 {
            self.capability
        } else {
            self.cap.min(self.capability)
        };
        let other_remedy = match ptx.iter().min().map(|lowest| lowest.number) {
            Some(number) if number > self.capability => {
                format!(
                    "run with --max-capability {number}, which the device then gives as its capability"
                )
            }
            Some(number) => format!("run with --max-capability {number}"),
            None => format!("with clang's `--cuda-gpu-arch=sm_{wanted} --cuda-include-ptx=all`"),
        };
        let newer_gpu = match self.newer_preset_for(ptx) {
            Some(preset) => format!("run with `--gpu {preset}`, or "),
            None => String::new(),
        };
        format!(
            "has no PTX that can be used (PTX: {}; machine code: {}; cap: {cap}); \
             {newer_gpu}build it with `-gencode arch=compute_{wanted},code=compute_{wanted}`, or {other_remedy}",
            list("compute", ptx),
            list("sm", machine_code),
        )
    }

    /// The oldest preset that is newer than the GPU and runs one of these targets, unless the user's cap is in the way.
    fn newer_preset_for(&self, ptx: &[Target]) -> Option<&'static str> {
        /// Each preset, after its capability.
        static PRESETS: LazyLock<Vec<(u32, &str)>> = LazyLock::new(|| {
            let describe = |name| Some((Gpu::load(name, &[]).ok()?.capability, name));
            preset_names().filter_map(describe).collect()
        });
        if self.cap != self.capability {
            return None;
        }
        let runs_any = |capability| ptx.iter().any(|target| target.runs_on(capability));
        let suitable = PRESETS
            .iter()
            .filter(|&&(capability, _)| capability > self.capability && runs_any(capability));
        suitable.min().map(|&(_, name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(cap: u32, targets: &[(u32, Option<char>)]) -> Option<String> {
        let targets = targets
            .iter()
            .map(|&(number, suffix)| Target::new(number, suffix));
        selector(cap)
            .choose(targets)
            .map(|target| target.to_string())
    }

    fn selector(cap: u32) -> Selector {
        Selector {
            capability: 90,
            cap,
            history: Mutex::default(),
        }
    }

    #[test]
    fn a_cap_above_the_gpus_capability_takes_its_place() {
        assert_eq!(selector(75).tell_capability(), 90);
        assert_eq!(selector(120).tell_capability(), 120);
    }

    #[test]
    fn without_a_cap_the_modules_decide_until_the_program_asks() {
        for cap in [0, 999] {
            assert_eq!(selector(cap).tell_capability(), NEWEST_TARGET);
            let selector = selector(cap);
            assert!(selector.admit(Target::new(100, None)));
            assert_eq!(selector.tell_capability(), 100);
            let later = [80, 120].map(|number| Target::new(number, None));
            assert_eq!(selector.choose(later.into_iter()), Some(later[0]));
            assert_eq!(selector.tell_capability(), 100);
        }
    }

    #[test]
    fn the_highest_target_under_the_cap_wins() {
        let targets = [(75, None), (100, None), (80, None)];
        assert_eq!(select(90, &targets).as_deref(), Some("80"));
        assert_eq!(select(79, &targets).as_deref(), Some("75"));
        assert_eq!(select(70, &targets), None);
        assert_eq!(select(0, &targets).as_deref(), Some("100"));
    }

    #[test]
    fn suffixes_narrow_where_a_target_runs() {
        assert_eq!(
            select(90, &[(90, Some('a')), (90, None)]).as_deref(),
            Some("90a")
        );
        assert_eq!(select(120, &[(90, Some('a'))]).as_deref(), Some("90a"));
        assert_eq!(
            select(103, &[(100, Some('a')), (100, Some('f'))]).as_deref(),
            Some("100f")
        );
        assert_eq!(select(120, &[(100, Some('a')), (100, Some('f'))]), None);
    }
}
