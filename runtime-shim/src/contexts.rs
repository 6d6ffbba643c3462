//! Which context and stream a call means.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;
use warpstep_device::{Context, Device, Event, Stream};

use crate::call::{Call, ThreadStack};
use crate::error::{Code, Result};
use crate::handles::{Handle, Table};
use crate::modules;

pub static CONTEXTS: Table<Arc<Session>> = Table::new();
pub static STREAMS: Table<Stream> = Table::new();
/// Each event with the id of its context.
pub static EVENTS: Table<(Arc<Event>, u64)> = Table::new();

const LEGACY_STREAM: Handle = Handle(1);
const PER_THREAD_STREAM: Handle = Handle(2);

thread_local! {
    static STACK: ThreadStack<Handle> = ThreadStack::default();
}

/// A context, with the flags that programs can set and read back and that change nothing.
pub struct Session {
    pub handle: Handle,
    pub context: Arc<Context>,
    pub flags: AtomicU32,
    /// A primary context is not, until it is retained or the runtime uses it, and again after a reset.
    pub is_active: AtomicBool,
}

/// The context that the runtime uses. A reset empties it and keeps its handle.
pub struct Primary {
    pub session: Arc<Session>,
    pub users: Mutex<Users>,
}

/// Who keeps the primary context alive.
#[derive(Default)]
pub struct Users {
    pub retains: usize,
    pub runtime: bool,
}

impl Users {
    pub fn any(&self) -> bool {
        self.retains > 0 || self.runtime
    }
}

impl Primary {
    pub fn start_for_runtime(&self) {
        self.users.lock().runtime = true;
        self.session.is_active.store(true, Relaxed);
    }
}

impl Session {
    pub fn create(device: &Arc<Device>, flags: u32) -> Arc<Self> {
        let (handle, context) = (Handle::fresh(), Context::new(device.clone()));
        let session = Arc::new(Self {
            handle,
            context,
            flags: flags.into(),
            is_active: false.into(),
        });
        CONTEXTS.add_as(handle, session.clone());
        session
    }

    /// The session of the context with this id.
    pub fn of(context: u64) -> Result<Arc<Self>> {
        let found = CONTEXTS
            .all()
            .into_iter()
            .find(|session| session.context.id() == context);
        found.ok_or(Code::InvalidContext.into())
    }

    /// Destroys everything in the context.
    pub fn reset(&self) -> Result<()> {
        let id = self.context.id();
        self.context.reset()?;
        self.is_active.store(false, Relaxed);
        STREAMS.remove_if(|stream| stream.context().id() == id);
        EVENTS.remove_if(|&(_, context)| context == id);
        modules::after_reset(&self.context)
    }
}

/// Gives access to the calling thread's contexts. The last is the current one.
pub fn with_stack<T>(action: impl FnOnce(&mut SmallVec<[Handle; 4]>) -> T) -> T {
    STACK.with_borrow_mut(|stack| action(stack))
}

pub fn current() -> Option<Handle> {
    with_stack(|stack| stack.last().copied())
}

/// Replaces the current context; null only removes it.
pub fn set_current(handle: Handle) {
    with_stack(|stack| {
        stack.pop();
        stack.extend((handle != Handle::NULL).then_some(handle));
    });
}

impl Call {
    /// The primary context of the device with this ordinal.
    pub fn primary(self, ordinal: i32) -> Result<&'static Primary> {
        static PRIMARY: OnceLock<Vec<Primary>> = OnceLock::new();
        let (devices, ordinal) = (self.devices()?, self.device_at(ordinal)?.ordinal());
        let create = |device| Primary {
            session: Session::create(device, 0),
            users: Mutex::default(),
        };
        Ok(&PRIMARY.get_or_init(|| devices.iter().map(create).collect())[ordinal as usize])
    }

    /// Makes a device's primary context the current one, on behalf of the runtime.
    pub fn use_primary(self, ordinal: i32) -> Result<Arc<Session>> {
        let primary = self.primary(ordinal)?;
        primary.start_for_runtime();
        set_current(primary.session.handle);
        Ok(primary.session.clone())
    }

    /// The current context. Where there is none, or it has been reset, the runtime starts the primary one.
    pub fn session(self) -> Result<Arc<Session>> {
        match self.current_session()? {
            Some(session) if session.is_active.load(Relaxed) => Ok(session),
            Some(session) if self.is_runtime => {
                self.use_primary(session.context.device().ordinal() as i32)
            }
            Some(_) => Err(Code::ContextIsDestroyed.into()),
            None if self.is_runtime => self.use_primary(0),
            None => Err(Code::InvalidContext.into()),
        }
    }

    /// The calling thread's context, even if that has been reset.
    fn current_session(self) -> Result<Option<Arc<Session>>> {
        self.device()?;
        let find = |handle| CONTEXTS.find(handle).ok_or(Code::ContextIsDestroyed.into());
        current().map(find).transpose()
    }

    pub fn session_at(self, handle: Handle) -> Result<Arc<Session>> {
        self.device()?;
        CONTEXTS.find(handle).ok_or(Code::InvalidContext.into())
    }

    pub fn session_or_current(self, handle: Handle) -> Result<Arc<Session>> {
        if handle == Handle::NULL {
            self.session()
        } else {
            self.session_at(handle)
        }
    }

    /// The ordinal of the current context's device. The runtime starts with the first.
    pub fn ordinal(self) -> Result<i32> {
        match self.current_session()? {
            Some(session) => Ok(session.context.device().ordinal() as i32),
            None if self.is_runtime => Ok(0),
            None => Err(Code::InvalidContext.into()),
        }
    }

    pub fn context(self) -> Result<Arc<Context>> {
        Ok(self.session()?.context.clone())
    }

    pub fn stream(self, handle: Handle) -> Result<Stream> {
        let mut stream = match handle {
            Handle::NULL if self.has_per_thread_stream => Stream::per_thread(self.context()?),
            Handle::NULL | LEGACY_STREAM => Stream::legacy(self.context()?),
            PER_THREAD_STREAM => Stream::per_thread(self.context()?),
            _ => self.device().and_then(|_| STREAMS.get(handle))?,
        };
        stream.annotations = crate::annotations::current();
        Ok(stream)
    }

    pub fn event(self, handle: Handle) -> Result<Arc<Event>> {
        self.device()?;
        Ok(EVENTS.get(handle)?.0)
    }
}
