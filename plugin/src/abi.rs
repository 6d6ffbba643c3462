//! The boundary between a plug-in and the simulator. A mechanism needs nothing of it.
//!
//! A [`Definition`] is the plug-in's side: functions that catch panics. An [`Instance`] is the simulator's handle for them.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use crate::mechanism::Hook;
use crate::mechanism::Table;
pub use crate::setup::{ENERGY_UNIT, LIST, SWITCH};
use crate::{Counter, List, Mechanism, Memory, Setup, Text};

/// The files of this crate's `src/`, which `warpstep new` writes beside a mechanism.
pub const SOURCES: [(&str, &str); 9] = [
    ("abi.rs", include_str!("abi.rs")),
    ("borrowed.rs", include_str!("borrowed.rs")),
    ("caches.rs", include_str!("caches.rs")),
    ("cores.rs", include_str!("cores.rs")),
    ("lib.rs", include_str!("lib.rs")),
    ("mechanism.rs", include_str!("mechanism.rs")),
    ("memory.rs", include_str!("memory.rs")),
    ("power.rs", include_str!("power.rs")),
    ("setup.rs", include_str!("setup.rs")),
];

/// What a library was built against. Its layout never changes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Version {
    /// As in `0.4.0`.
    pub release: Text<'static>,
    /// A hash of [`SOURCES`], which tells builds of one release apart.
    pub fingerprint: u64,
}

/// That of this crate.
pub const VERSION: Version = Version {
    release: Text::new(env!("CARGO_PKG_VERSION")),
    fingerprint: fingerprint(),
};

/// The FNV-1a hash of the sources, without white space, which editors change.
const fn fingerprint() -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    let mut sources = SOURCES.as_slice();
    while let [(_, source), later @ ..] = sources {
        let mut bytes = source.as_bytes();
        while let [byte, rest @ ..] = bytes {
            if *byte > b' ' && *byte < 0x80 {
                hash = (hash ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
            }
            bytes = rest;
        }
        sources = later;
    }
    hash
}

/// What has come of a call.
#[repr(u8)]
pub(crate) enum Outcome {
    Answered,
    /// The mechanism does not implement the hook.
    Unjoined,
    Panicked,
}

/// A counter's value for a launch.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Count {
    /// Its name, without the mechanism's.
    pub name: Text<'static>,
    /// What it counts.
    pub unit: Text<'static>,
    /// The count.
    pub value: u64,
}

/// A mechanism, as a library exports it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Definition {
    /// See [`Mechanism::NAME`].
    pub name: Text<'static>,
    /// See [`Mechanism::IS_LOCAL`].
    pub is_local: bool,
    /// See [`Mechanism::READS_REGISTERS`].
    pub reads_registers: bool,
    create: extern "C" fn(List<[Text; 2]>, Memory) -> *mut c_void,
    problem: unsafe extern "C" fn(*mut c_void) -> Text<'static>,
    take_counts: unsafe extern "C" fn(*mut c_void, usize) -> List<'static, Count>,
    destroy: unsafe extern "C" fn(*mut c_void),
    hooks: &'static Table,
}

impl Definition {
    /// That of a mechanism.
    pub const fn of<M: Mechanism>() -> Self {
        Self {
            name: Text::new(M::NAME),
            is_local: M::IS_LOCAL,
            reads_registers: M::READS_REGISTERS,
            create: create::<M>,
            problem: problem::<M>,
            take_counts: take_counts::<M>,
            destroy: destroy::<M>,
            hooks: &const { Table::of::<M>() },
        }
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(out)
    }
}

/// What a plug-in keeps for an instance.
struct State<M> {
    /// `None` if it could not be made.
    mechanism: Option<M>,
    counters: Vec<(&'static str, &'static str, Counter)>,
    /// These two are lent to the simulator until its next call.
    counts: Vec<Count>,
    problem: String,
}

thread_local! {
    /// The mechanism of which a hook that it does not implement has just been called.
    static UNJOINED: Cell<Option<TypeId>> = const { Cell::new(None) };
}

/// The body of each hook that a mechanism does not implement. The simulator then stops calling it.
pub(crate) fn note_unjoined<M: 'static, Answer: Default>() -> Answer {
    UNJOINED.set(Some(TypeId::of::<M>()));
    Answer::default()
}

fn describe_panic(payload: Box<dyn Any + Send>) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(payload.downcast_ref::<&str>().copied());
    message.unwrap_or("it gave no message").into()
}

extern "C" fn create<M: Mechanism>(values: List<[Text; 2]>, memory: Memory) -> *mut c_void {
    let pairs = values
        .iter()
        .map(|[key, text]| (key.as_str(), text.as_str()));
    let values = Vec::from_iter(pairs);
    let mut setup = Setup::new::<M>(&values, memory);
    let (mechanism, problem) = match catch_unwind(AssertUnwindSafe(|| setup.finish::<M>())) {
        Ok(Ok(mechanism)) => (Some(mechanism), String::new()),
        Ok(Err(error)) => (None, format!("refuses its configuration: {error}")),
        Err(payload) => (
            None,
            format!("panicked in `new`: {}", describe_panic(payload)),
        ),
    };
    let state = State {
        mechanism,
        counters: setup.counters,
        counts: Vec::new(),
        problem,
    };
    Box::into_raw(Box::new(state)).cast()
}

/// # Safety
/// `state` must be from [`create`] for the same mechanism, and not be in use. What is borrowed from it ends with the next call.
unsafe fn state_of<M>(state: *mut c_void) -> &'static mut State<M> {
    // SAFETY: the caller vouches for that.
    unsafe { &mut *state.cast() }
}

/// Calls a hook.
///
/// # Safety
/// As for [`state_of`], and `answer` must be room for one.
#[inline(always)]
pub(crate) unsafe fn run<M: Mechanism, Answer>(
    state: *mut c_void,
    answer: *mut Answer,
    hook: impl FnOnce(&mut M) -> Answer,
) -> Outcome {
    // SAFETY: the caller vouches for the state.
    let state = unsafe { state_of::<M>(state) };
    let Some(mechanism) = &mut state.mechanism else {
        return Outcome::Panicked;
    };
    match catch_unwind(AssertUnwindSafe(|| hook(mechanism))) {
        Ok(_) if UNJOINED.take() == Some(TypeId::of::<M>()) => Outcome::Unjoined,
        Ok(given) => {
            // SAFETY: the caller vouches for the room.
            unsafe { answer.write(given) };
            Outcome::Answered
        }
        Err(payload) => {
            state.problem = describe_panic(payload);
            Outcome::Panicked
        }
    }
}

unsafe extern "C" fn problem<M: Mechanism>(state: *mut c_void) -> Text<'static> {
    // SAFETY: only an instance of `M` calls this and the next two, with its own state.
    unsafe { state_of::<M>(state) }.problem.as_str().into()
}

unsafe extern "C" fn take_counts<M: Mechanism>(
    state: *mut c_void,
    launch: usize,
) -> List<'static, Count> {
    // SAFETY: as above.
    let state = unsafe { state_of::<M>(state) };
    let count = |&(name, unit, ref counter): &(&'static str, &'static str, Counter)| Count {
        name: name.into(),
        unit: unit.into(),
        value: counter.take(launch),
    };
    state.counts = state.counters.iter().map(count).collect();
    state.counts.as_slice().into()
}

unsafe extern "C" fn destroy<M: Mechanism>(state: *mut c_void) {
    // SAFETY: as above, and the instance is being dropped.
    let state = unsafe { Box::from_raw(state.cast::<State<M>>()) };
    // Every result has been given by now, and the panic has been printed.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(state)));
}

/// A mechanism that has been made. Its errors are what follows "the mechanism NAME" in a sentence.
pub struct Instance {
    definition: Definition,
    state: *mut c_void,
    /// A bit for each [`Hook`] that the mechanism may implement.
    joined: u32,
}

// SAFETY: a mechanism is `Send`, and only this handle reaches its state.
unsafe impl Send for Instance {}

impl Instance {
    /// Makes one from the whole configuration, by dotted key.
    pub fn new(
        definition: Definition,
        values: &[(String, String)],
        memory: Memory,
    ) -> Result<Self, String> {
        let pairs = values
            .iter()
            .map(|(key, text)| [Text::new(key), Text::new(text)]);
        let values = Vec::from_iter(pairs);
        let mut instance = Self {
            definition,
            state: (definition.create)(values.as_slice().into(), memory),
            joined: u32::MAX,
        };
        match instance.problem() {
            problem if problem.is_empty() => Ok(instance),
            problem => Err(problem),
        }
    }

    /// See [`Mechanism::NAME`].
    pub fn name(&self) -> &'static str {
        self.definition.name.as_str()
    }

    /// A bit for each [`Hook`], but those that have turned out not to be implemented.
    pub fn joined(&self) -> u32 {
        self.joined
    }

    /// Its counters for a launch, which then start again from 0.
    pub fn take_counts(&mut self, launch: usize) -> &[Count] {
        // SAFETY: the state is this instance's, which the answer keeps borrowed.
        unsafe { (self.definition.take_counts)(self.state, launch) }.as_slice()
    }

    fn problem(&mut self) -> String {
        // SAFETY: the state is this instance's, and the answer is copied at once.
        unsafe { (self.definition.problem)(self.state) }.to_string()
    }

    #[inline]
    pub(crate) fn call<Answer: Default>(
        &mut self,
        hook: Hook,
        name: &str,
        call: impl FnOnce(&Table, *mut c_void, *mut Answer) -> Outcome,
    ) -> Result<Answer, String> {
        let bit = 1 << hook as u32;
        let mut answer = Answer::default();
        if self.joined & bit != 0 {
            match call(self.definition.hooks, self.state, &raw mut answer) {
                Outcome::Answered => {}
                Outcome::Unjoined => self.joined &= !bit,
                Outcome::Panicked => {
                    return Err(format!("panicked in `{name}`: {}", self.problem()));
                }
            }
        }
        Ok(answer)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: the state is this instance's, and is not used again.
        unsafe { (self.definition.destroy)(self.state) };
    }
}
