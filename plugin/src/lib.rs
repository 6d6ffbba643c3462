//! What a mechanism of your own is written against: implement [`Mechanism`], and name it in [`export!`].
//!
//! | module | what its types are about |
//! |---|---|
//! | `mechanism` | the hooks |
//! | `setup` | parameters, counters and the contents of memory |
//! | `cores`, `caches`, `memory`, `power` | what the hooks are given, and what they answer |
//! | `borrowed`, [`abi`] | how all that crosses between a plug-in and the simulator |
//!
//! Invariants: this crate needs no other. Whatever crosses has C's layout, so a plug-in can be built with another
//! compiler than the simulator was. No panic crosses.

pub mod abi;
mod borrowed;
mod caches;
mod cores;
mod mechanism;
mod memory;
mod power;
mod setup;

pub use self::borrowed::{Collector, List, ListMut, Text};
pub use self::caches::{
    Access, AccessKind, CacheId, Level, Line, Lookup, NO_ADDRESS, NewLine, Placement, Way,
};
pub use self::cores::{
    BlockChoice, Issue, Launch, Origin, Register, Room, Warp, WarpId, WarpSet, WarpState, Warps,
};
pub use self::mechanism::Mechanism;
pub use self::memory::{
    Bank, Choice, DramLine, DramPlace, DramRequest, Fault, Home, Hop, Migration, TlbMiss,
    Translation, Trip,
};
pub use self::power::{Clock, Period};
pub use self::setup::{Counter, Memory, Result, Setup};

/// The bytes in a line of any cache.
pub const LINE_BYTES: usize = 128;

/// The most launches that can be under way: [`Origin::launch`] is below this.
pub const MOST_LAUNCHES: usize = 256;

/// Makes mechanisms those of this library, as in `export!(Throttle, Bypass)`. They are asked in this order.
#[macro_export]
macro_rules! export {
    ($($mechanism:ty),+ $(,)?) => {
        #[cfg(panic = "abort")]
        compile_error!("a plug-in needs `panic = \"unwind\"`, so that the simulator can name a mechanism that panics");

        /// Tells the simulator what this library was built against.
        #[unsafe(no_mangle)]
        pub extern "C" fn warpstep_plugin_version() -> $crate::abi::Version {
            $crate::abi::VERSION
        }

        /// Gives the simulator this library's mechanisms.
        #[unsafe(no_mangle)]
        pub extern "C" fn warpstep_plugin_mechanisms() -> $crate::List<'static, $crate::abi::Definition> {
            const ALL: &[$crate::abi::Definition] = &[$($crate::abi::Definition::of::<$mechanism>()),+];
            ALL.into()
        }
    };
}
