//! Chooses among the PTX targets of one module.

use std::fmt;

use warpstep_frontend::fatbin::{Entry, Fatbin, Kind};

use crate::{Gpu, Settings};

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

    /// What its PTX is assembled for on a GPU of this capability: it keeps its suffix where that suits.
    pub fn assembled_for(self, capability: u32) -> Self {
        Self { number: capability, scope: if self.runs_on(capability) { self.scope } else { Scope::Onward } }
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
        write!(f, "{}{}", self.number, ["", "f", "a"][self.scope as usize])
    }
}

/// Which targets a device takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Selector {
    /// The GPU's own capability.
    capability: u32,
    /// The highest target; 0 for none.
    cap: u32,
}

impl Selector {
    pub fn new(settings: &Settings, gpu: &Gpu) -> Self {
        Self { capability: gpu.capability, cap: settings.max_capability.unwrap_or(gpu.capability) }
    }

    /// A module's PTX with the highest target that is allowed.
    pub fn select<'f, 'a>(self, fatbin: &'f Fatbin<'a>) -> Option<&'f Entry<'a>> {
        let allowed = |entry: &&Entry| entry.kind == Kind::Ptx && self.allows(Target::of(entry));
        fatbin.entries.iter().filter(allowed).max_by_key(|entry| Target::of(entry))
    }

    pub fn allows(self, target: Target) -> bool {
        self.objection(target).is_none()
    }

    /// A target must not be above the cap, and must suit either the GPU or one of the cap's capability.
    pub fn objection(self, target: Target) -> Option<String> {
        let Self { capability, cap } = self;
        if cap == 0 {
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
    pub fn explain(self, ptx: &[Target], machine_code: &[Target]) -> String {
        let list = |prefix, targets: &[Target]| match targets {
            [] => "none".to_owned(),
            _ => targets.iter().map(|target| format!("{prefix}_{target}")).collect::<Vec<_>>().join(", "),
        };
        let cap = if self.cap == 0 { "none".into() } else { self.cap.to_string() };
        let wanted = if self.cap == 0 { self.capability } else { self.cap.min(self.capability) };
        let other_remedy =
            ptx.iter().min().map(|lowest| format!(", or run with --max-capability {}", lowest.number));
        format!(
            "has no PTX that can be used (PTX: {}; machine code: {}; cap: {cap}); \
             build it with `-gencode arch=compute_{wanted},code=compute_{wanted}`{}",
            list("compute", ptx),
            list("sm", machine_code),
            other_remedy.unwrap_or_default(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(cap: u32, targets: &[(u32, Option<char>)]) -> Option<String> {
        let selector = Selector { capability: 90, cap };
        let targets = targets.iter().map(|&(number, suffix)| Target::new(number, suffix));
        targets.filter(|&target| selector.allows(target)).max().map(|target| target.to_string())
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
        assert_eq!(select(90, &[(90, Some('a')), (90, None)]).as_deref(), Some("90a"));
        assert_eq!(select(120, &[(90, Some('a'))]).as_deref(), Some("90a"));
        assert_eq!(select(103, &[(100, Some('a')), (100, Some('f'))]).as_deref(), Some("100f"));
        assert_eq!(select(120, &[(100, Some('a')), (100, Some('f'))]), None);
    }
}
