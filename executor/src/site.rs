//! The record through which a step function calls a service of the executor.

use warpstep_frontend::FunctionId;
use warpstep_lowering::abi::Context;
use warpstep_lowering::step::{Area, Place, Site};
use warpstep_lowering::{Geometry, Level, Pattern, Ty};

use crate::mask::LaneMask;
use crate::register_map::RegisterMap;

/// A service, which is given the context, its site and the frame.
pub(crate) type Entry = unsafe extern "C" fn(*mut Context, &BoundSite, *mut u8);
/// The service that finds a row in memory, given the context, its site, a base, an index and the active lanes.
pub(crate) type Resolver =
    unsafe extern "C" fn(*mut Context, &BoundSite, u64, u32, LaneMask) -> *const u8;

/// What a site calls. Generated code knows which of the two it is.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) union Handler {
    pub entry: Entry,
    pub resolver: Resolver,
}

/// A site's handler, and the one that goes straight to memory. They differ only for an access of traced code.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Handlers {
    /// Generated code reads this field, which must come first.
    pub called: Handler,
    pub direct: Handler,
}

/// A call site with its handler, and copies of what handlers read most.
#[repr(C)]
pub(crate) struct BoundSite {
    /// This field must come first.
    pub handlers: Handlers,
    /// The first inputs, repeating the first where there are fewer.
    pub inputs: [Place; 4],
    /// The first output.
    pub output: Place,
    /// The addresses of a memory service.
    pub pattern: Pattern,
    pub geometry: Geometry,
    /// Which of the context's known ranges the site uses.
    pub slot: usize,
    /// The function that the site is in.
    pub owner: FunctionId,
    /// The registers of a warp routine.
    pub registers: Option<Box<RegisterMap>>,
    pub site: Site,
}

/// Stands for an operand that a site does not have.
const NO_PLACE: Place = Place {
    area: Area::Frame,
    offset: 0,
    ty: Ty::B32,
    level: Level::Warp,
    lanes: 0,
};

impl BoundSite {
    /// `number` is the site's position among those of `owner`.
    pub fn new(
        site: Site,
        handlers: Handlers,
        number: usize,
        owner: FunctionId,
        geometry: Geometry,
    ) -> Self {
        let filler = site.inputs.first().unwrap_or(&NO_PLACE);
        Self {
            handlers,
            inputs: std::array::from_fn(|index| *site.inputs.get(index).unwrap_or(filler)),
            output: *site.outputs.first().unwrap_or(&NO_PLACE),
            pattern: Pattern::of(&site.service),
            geometry,
            slot: site.known_range(number),
            owner,
            registers: RegisterMap::of(&site).map(Box::new),
            site,
        }
    }
}
