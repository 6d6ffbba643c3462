//! Calls the mechanisms of plug-ins, and checks what they answer.
//!
//! Each unit that has hooks holds a [`Hooks`], whose methods are in the file of that kind of unit. A hook that no mechanism
//! implements costs one test of a bit. An answer that a mechanism may not give leaves the model as a policy's does: see
//! [`crate::policy::catch`].

mod caches;
mod cores;
mod instances;
mod memory;
mod power;

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use warpstep_plugin::Choice;
pub(crate) use warpstep_plugin::abi::Hook;
use warpstep_plugin::abi::Instance;

pub(crate) use self::instances::Instances;
use crate::Cycle;
use crate::event::Origin;
use crate::policy::violate;

/// When a hook is called, and for whom.
pub(crate) type At = warpstep_plugin::Origin;

/// The instances of mechanisms that one unit calls. The default has none.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    /// A bit for each [`Hook`] that any of them may implement.
    joined: u32,
    instances: Vec<Arc<Mutex<Instance>>>,
    /// By slice and number there: the address of the line that a mechanism has put in that place. All units share it.
    homes: Arc<Mutex<FxHashMap<(usize, u64), u64>>>,
}

/// That of a request or an event.
#[inline]
pub(crate) fn at(cycle: Cycle, origin: Origin) -> At {
    At {
        cycle: cycle.0,
        launch: origin.launch.index(),
        sm: origin.sm.index(),
        block: origin.block.into(),
        warp: origin.warp.into(),
        instruction: origin.instruction,
        is_copy: false,
    }
}

/// That of a call which is for a launch as a whole.
pub(crate) fn at_launch(cycle: Cycle, launch: crate::LaunchId) -> At {
    At {
        cycle: cycle.0,
        launch: launch.index(),
        instruction: At::NO_INSTRUCTION,
        ..At::default()
    }
}

/// That of a copy engine's request.
pub(crate) fn at_copy(cycle: Cycle) -> At {
    At {
        is_copy: true,
        ..at_launch(cycle, crate::LaunchId::default())
    }
}

/// Ends the run because of what a mechanism has done.
#[cold]
pub(crate) fn blame(mechanism: &str, problem: &str) -> ! {
    violate(format!("the mechanism `{mechanism}` {problem}"))
}

impl Hooks {
    fn add(&mut self, instance: Arc<Mutex<Instance>>) {
        self.joined = u32::MAX;
        self.instances.push(instance);
    }

    pub fn is_empty(&self) -> bool {
        self.instances.is_empty()
    }

    /// Whether a hook has to be called. That stops holding once each mechanism has shown that it does not implement it.
    #[inline(always)]
    pub fn has(&self, hook: Hook) -> bool {
        self.joined >> hook as u32 & 1 == 1
    }

    /// Has `call` call a hook of each mechanism. An error is what that mechanism has done wrong.
    fn each(&mut self, hook: Hook, mut call: impl FnMut(&mut Instance) -> Result<(), String>) {
        if !self.has(hook) {
            return;
        }
        self.joined = 0;
        for instance in &self.instances {
            let mut instance = instance.lock();
            if let Err(problem) = call(&mut instance) {
                self.joined = u32::MAX;
                blame(instance.name(), &problem);
            }
            self.joined |= instance.joined();
        }
    }

    /// The same for a hook that decides something. The first answer that is not the default counts.
    fn decide<Answer: Default + PartialEq>(
        &mut self,
        hook: Hook,
        mut call: impl FnMut(&mut Instance) -> Result<Answer, String>,
    ) -> Answer {
        let mut decided = Answer::default();
        self.each(hook, |instance| {
            let answer = call(instance)?;
            if decided == Answer::default() {
                decided = answer;
            }
            Ok(())
        });
        decided
    }

    /// The same for one that chooses among so many `things`.
    fn choose(
        &mut self,
        hook: Hook,
        (count, things): (usize, &str),
        mut call: impl FnMut(&mut Instance) -> Result<Choice, String>,
    ) -> Option<usize> {
        self.decide(hook, |instance| match call(instance)? {
            Choice::AsUsual => Ok(None),
            Choice::Position(position) if position < count => Ok(Some(position)),
            Choice::Position(position) => {
                Err(format!("chose position {position} of {count} {things}"))
            }
        })
    }
}
