//! NVTX's interface for tools, through which a program's ranges reach the statistics.
//!
//! NVTX is a set of headers, so each library of a program has its own copy. At its first call, a copy loads the library
//! that `NVTX_INJECTION64_PATH` names, and lets that fill in its tables of functions. Those that are left out do nothing.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::prelude::*;
use crate::ffi::WideText;
use crate::handles::Table;
use crate::{annotations, process};

/// `NVTX_ETID_CALLBACKS`
const CALLBACKS: u32 = 1;

// `NvtxCallbackModule`
const CORE: u32 = 1;
const CORE2: u32 = 5;

// `nvtxMessageType_t`
const ASCII: i32 = 1;
const UNICODE: i32 = 2;
const REGISTERED: i32 = 3;

const DEFAULT_DOMAIN: Handle = Handle::NULL;
/// What a push or a pop returns in place of a level.
const NO_LEVEL: c_int = -1;
const UNNAMED: &str = "(unnamed)";

/// The names of domains, and registered strings.
static TEXTS: Table<Arc<str>> = Table::new();
/// The reverse. Two libraries that create domains of one name mean the same one.
static HANDLES: Mutex<BTreeMap<Arc<str>, Handle>> = Mutex::new(BTreeMap::new());

/// The address of a callback.
type Callback = *const ();
/// By a function's number, where the copy of NVTX keeps its callback.
type Slots = In<*mut Callback>;

/// `NvtxExportTableCallbacks`
#[derive(Clone, Copy)]
#[repr(C)]
struct ExportTable {
    _size: usize,
    get_slots: Option<extern "C" fn(u32, &mut Slots, &mut u32) -> c_int>,
}

/// `nvtxEventAttributes_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    /// Its version and size, and a category, a colour and a payload.
    _unused: [u64; 4],
    message_type: i32,
    message: In<u8>,
}

/// One of the three ways to give a text: those of the functions that end in `A`, `W` and `Ex`.
trait Message: Copy {
    fn read(self) -> Option<Arc<str>>;
}

impl Message for Text {
    fn read(self) -> Option<Arc<str>> {
        Some(self.text().ok()?.to_string_lossy().into())
    }
}

impl Message for WideText {
    fn read(self) -> Option<Arc<str>> {
        Some(self.decode().ok()?.into())
    }
}

impl Message for In<Attributes> {
    fn read(self) -> Option<Arc<str>> {
        let attributes = self.get().ok()?;
        let message = attributes.message;
        match attributes.message_type {
            ASCII => Text::read(message.cast()),
            UNICODE => WideText::read(message.cast()),
            REGISTERED => TEXTS.find(Handle(message.address())),
            _ => None,
        }
    }
}

/// Runs the body of a callback. It is no call of CUDA's, so it takes no simulated time.
fn guarded<T>(otherwise: T, body: impl FnOnce() -> T) -> T {
    // A forked child cannot launch anything, and one of its parent's other threads may have left a lock held.
    if process::is_forked() {
        return otherwise;
    }
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(otherwise)
}

/// A range's name, after that of its domain unless that is the default one.
fn range_name(domain: Handle, message: impl Message) -> Arc<str> {
    let name = message.read().unwrap_or_else(|| UNNAMED.into());
    match TEXTS.find(domain) {
        Some(domain) => format!("{domain}:{name}").into(),
        None => name,
    }
}

extern "C" fn push_in<M: Message>(domain: Handle, message: M) -> c_int {
    guarded(NO_LEVEL, || {
        annotations::push(domain, range_name(domain, message))
    })
}

extern "C" fn push<M: Message>(message: M) -> c_int {
    push_in(DEFAULT_DOMAIN, message)
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    guarded(NO_LEVEL, || annotations::pop(domain).unwrap_or(NO_LEVEL))
}

extern "C" fn pop() -> c_int {
    pop_in(DEFAULT_DOMAIN)
}

extern "C" fn start_in<M: Message>(domain: Handle, message: M) -> u64 {
    guarded(0, || annotations::start(range_name(domain, message)))
}

extern "C" fn start<M: Message>(message: M) -> u64 {
    start_in(DEFAULT_DOMAIN, message)
}

extern "C" fn end_in(_domain: Handle, range: u64) {
    end(range);
}

extern "C" fn end(range: u64) {
    guarded((), || annotations::end(range));
}

/// The handle of a domain's name, or of any other text. It lasts as long as the process.
extern "C" fn handle_of<M: Message>(message: M) -> Handle {
    guarded(Handle::NULL, || {
        let Some(text) = message.read() else {
            return Handle::NULL;
        };
        let mut handles = HANDLES.lock();
        let entry = handles.entry(text.clone());
        *entry.or_insert_with(|| TEXTS.add(text))
    })
}

extern "C" fn register_in<M: Message>(_domain: Handle, message: M) -> Handle {
    handle_of(message)
}

/// Each callback, after its module and its `NvtxCallbackIdCore` or `NvtxCallbackIdCore2`.
const CALLBACK_TABLE: [(u32, u32, Callback); 16] = [
    (CORE, 4, start::<In<Attributes>> as Callback),
    (CORE, 5, start::<Text> as Callback),
    (CORE, 6, start::<WideText> as Callback),
    (CORE, 7, end as Callback),
    (CORE, 8, push::<In<Attributes>> as Callback),
    (CORE, 9, push::<Text> as Callback),
    (CORE, 10, push::<WideText> as Callback),
    (CORE, 11, pop as Callback),
    (CORE2, 2, start_in::<In<Attributes>> as Callback),
    (CORE2, 3, end_in as Callback),
    (CORE2, 4, push_in::<In<Attributes>> as Callback),
    (CORE2, 5, pop_in as Callback),
    (CORE2, 10, register_in::<Text> as Callback),
    (CORE2, 11, register_in::<WideText> as Callback),
    (CORE2, 12, handle_of::<Text> as Callback),
    (CORE2, 13, handle_of::<WideText> as Callback),
];

/// Puts the callbacks into the tables of one copy of NVTX.
fn install(get_export_table: extern "C" fn(u32) -> In<ExportTable>) -> Option<()> {
    let get_slots = get_export_table(CALLBACKS).get().ok()?.get_slots?;
    for (module, number, callback) in CALLBACK_TABLE {
        let mut slots = Slots::NULL;
        let mut count = 0;
        // An old copy has no domains.
        let has_module = get_slots(module, &mut slots, &mut count) != 0;
        if has_module && number < count {
            let slot = slots.at(number as usize).ok()?;
            // SAFETY: NVTX gives null or the address of one of its function pointers, for a tool to set.
            let slot = unsafe { slot.as_mut() }?;
            *slot = callback;
        }
    }
    Some(())
}

export!(
    /// Tells NVTX whether the tool is ready, which it is without a device.
    #[names(InitializeInjectionNvtx2)]
    fn attach(
        _: Call,
        get_export_table: Option<extern "C" fn(u32) -> In<ExportTable>>,
    ) -> Plain<c_int> {
        let is_ready = get_export_table.and_then(install).is_some();
        Plain(is_ready.into())
    }
);
