//! The hooks. One list makes the trait that a mechanism implements, and both ends of each call to it.

use std::ffi::c_void;

use crate::abi::{self, Instance, Outcome};
use crate::{
    Access, Bank, BlockChoice, Choice, Clock, Collector, DramLine, DramPlace, Fault, Home, Hop,
    Issue, Launch, Line, List, Migration, NewLine, Origin, Period, Placement, Register, Result,
    Room, Setup, TlbMiss, Translation, Trip, WarpSet, Warps,
};

macro_rules! hooks {
    ($($(#[$doc:meta])* $hook:ident: fn $name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        /// A change to the hardware. It joins the hooks that it implements, and all of them share its fields.
        ///
        /// It changes when things happen, and never what a kernel computes. A hook that panics, or gives an answer that
        /// it may not, ends the run with the mechanism's name.
        #[expect(unused_variables, reason = "the names are for those who implement the hooks")]
        pub trait Mechanism: Sized + Send + 'static {
            /// What its parameters and counters are under: lower-case letters, digits and `_`.
            const NAME: &'static str;

            /// Whether its SMs and memory partitions can do without each other's state. Each then gets an instance of its
            /// own, the rest of the GPU gets one more, and the model keeps all its host threads.
            ///
            /// Otherwise a GPU has one instance, and the model one thread. The calls for one SM or partition come in the
            /// order of its work, and those for different ones can be out of order by some 200 cycles.
            const IS_LOCAL: bool = false;

            /// Whether [`Self::register_written`] is to be called, which makes kernels several times slower.
            const READS_REGISTERS: bool = false;

            /// Makes an instance. That is also done only to check a configuration.
            fn new(setup: &mut Setup) -> Result<Self>;

            $(
                $(#[$doc])*
                fn $name(&mut self, at: &Origin, $($argument: $type),*) -> $answer {
                    abi::note_unjoined::<Self, _>()
                }
            )*
        }

        /// Names a method of [`Mechanism`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each is named after its method")]
        pub enum Hook {
            $($hook,)*
        }

        /// A mechanism's hooks, as the simulator calls them. Each is given an instance's state, and room for its answer.
        #[repr(C)]
        pub(crate) struct Table {
            $($name: unsafe extern "C" fn(*mut c_void, &Origin, $($type,)* *mut $answer) -> Outcome,)*
        }

        impl Table {
            pub(crate) const fn of<M: Mechanism>() -> Self {
                $(
                    unsafe extern "C" fn $name<M: Mechanism>(
                        state: *mut c_void,
                        at: &Origin,
                        $($argument: $type,)*
                        answer: *mut $answer,
                    ) -> Outcome {
                        // SAFETY: only an instance of `M` calls this, with its own state and room for an answer.
                        unsafe { abi::run(state, answer, |mechanism: &mut M| mechanism.$name(at, $($argument),*)) }
                    }
                )*
                Self {
                    $($name: $name::<M>,)*
                }
            }
        }

        impl Instance {
            $(
                /// Calls the hook of this name. It gives the default answer if the mechanism has not joined it.
                pub fn $name(&mut self, at: &Origin, $($argument: $type),*) -> std::result::Result<$answer, String> {
                    self.call(Hook::$hook, stringify!($name), |table, state, answer| {
                        // SAFETY: the table and the state are this instance's.
                        unsafe { (table.$name)(state, at, $($argument,)* answer) }
                    })
                }
            )*
        }
    };
}

hooks! {
    /// A launch starts. Every instance is told.
    LaunchStarted: fn launch_started(launch: &Launch) -> ();

    /// A launch has ended, and its counters are about to be read. Every instance is told.
    LaunchEnded: fn launch_ended() -> ();

    /// Lowers how many more of a launch's blocks each SM can take. The configured block scheduler then chooses among the
    /// SMs that have room left.
    ///
    /// Once a launch's room has been lowered, the next launch that waits gets its turn whenever this one has none. This one
    /// is asked about again when a block ends or a launch starts.
    LimitRoom: fn limit_room(room: &mut Room) -> ();

    /// Chooses which of a launch's blocks goes to the SM that has been chosen. Clusters keep their order.
    ChooseBlock: fn choose_block() -> BlockChoice;

    /// A block starts on its SM.
    BlockStarted: fn block_started() -> ();

    /// A block's last warp has ended.
    BlockEnded: fn block_ended() -> ();

    /// Gives the warps that a sub-core may issue from in this cycle. The configured warp scheduler chooses among those of
    /// them that are ready. So one warp is a choice, fewer than all are a throttle, and none leaves the cycle unused.
    AllowWarps: fn allow_warps(warps: &Warps) -> WarpSet;

    /// A warp issues a machine instruction.
    Issued: fn issued(issue: &Issue) -> ();

    /// A PTX instruction writes a register. It needs [`Self::READS_REGISTERS`].
    ///
    /// The calls for a warp are in the order of its program. They come when it is run, which is up to some hundred
    /// instructions before those issue.
    RegisterWritten: fn register_written(register: &Register) -> ();

    /// Tells whether a load's line of global memory is to go past the L1 cache, with no lookup and no MSHR.
    BypassL1: fn bypass_l1(address: u64) -> bool;

    /// A cache has looked up an access.
    CacheAccessed: fn cache_accessed(access: &Access) -> ();

    /// After a read, adds the numbers of up to 64 lines for the same cache to fetch. Those that it has, or has no MSHR for,
    /// are left out.
    Prefetch: fn prefetch(access: &Access, lines: &mut Collector<u64>) -> ();

    /// Chooses where a new line goes in its set, if anywhere.
    PlaceLine: fn place_line(new: &NewLine) -> Placement;

    /// A line has taken a way. The origin is that of the access that has brought it.
    LinePlaced: fn line_placed(line: &Line) -> ();

    /// A line has lost its way to another, whose origin this is. An SM's caches are emptied for each launch with no such
    /// call.
    LineEvicted: fn line_evicted(line: &Line) -> ();

    /// Maps the line at an address to its L2 slice. If the answer for a line changes, what was cached of it stays behind.
    MapLine: fn map_line(address: u64) -> Home;

    /// Adds the links, up to 256, that a packet crosses beyond the crossbar's ports. With none, it takes the configured
    /// topology's.
    Route: fn route(trip: &Trip, hops: &mut Collector<Hop>) -> ();

    /// Maps a line to its DRAM bank and row.
    MapDram: fn map_dram(line: &DramLine) -> DramPlace;

    /// Chooses which of its requests a DRAM bank serves next. The origin is that of the oldest.
    ScheduleDram: fn schedule_dram(bank: &Bank) -> Choice;

    /// Decides how a page is translated that an SM's TLB lacks.
    Translate: fn translate(miss: &TlbMiss) -> Translation;

    /// Decides what the driver does about a fault on managed memory.
    PageFaulted: fn page_faulted(fault: &Fault) -> Migration;

    /// Chooses which block of managed memory a full GPU gives up for a fault. The first is the one whose last fault is oldest.
    EvictPages: fn evict_pages(blocks: List<u64>) -> Choice;

    /// Chooses the SM clock for the next period of `power.period_ns`. The origin has only its cycle.
    ChooseClock: fn choose_clock(period: &Period) -> Clock;
}
