//! The probes of checked code, which tell the inspector what a warp is about to do.

use std::cell::{Cell, RefCell};

use warpstep_checker::{Accesses, Alike, Inspector, Location, Who};
use warpstep_lowering::Level;
use warpstep_lowering::abi::{RANK_SHIFT, SHARED_WINDOW, WARP_SIZE};
use warpstep_lowering::mask::{lanes, lanes_among};
use warpstep_lowering::probe::{Event, Probe, Strength, Touch};
use warpstep_lowering::service::{Service, Space};
use warpstep_lowering::step::Place;
use warpstep_timing::Operation;

use super::request::{Operands, Request};
use super::walk::memory_equals;
use crate::cluster::Cluster;
use crate::mask::{LaneMask, first};
use crate::memory::{NARROW_ADDRESS_BITS, Window};

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) enum CopyEnd {
    Source,
    Target {
        /// See [`Accesses::awaited_at`].
        awaited_at: Option<u64>,
    },
    /// A target that the copy combines its values with.
    Reduced,
}

impl CopyEnd {
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Source => Operation::Read,
            Self::Target { .. } => Operation::Write,
            Self::Reduced => Operation::Atomic,
        }
    }
}

/// Reports to the inspector for one call of a site.
struct Reporter<'a> {
    operands: Operands<'a>,
    inspector: &'a mut Inspector,
    cluster: Option<&'a Cluster>,
    warp: usize,
}

impl Request<'_> {
    /// `None` unless the run is checked.
    #[inline(always)]
    fn reporter(&mut self) -> Option<Reporter<'_>> {
        let operands = self.operands();
        let machine = self.machine();
        Some(Reporter {
            operands,
            inspector: machine.inspector.as_deref_mut()?,
            cluster: machine.cluster.as_deref(),
            warp: machine.warp,
        })
    }

    /// In checked code, reports that one lane's copy touches these bytes.
    pub(super) fn inspect_copy(
        &mut self,
        lane: usize,
        end: CopyEnd,
        space: Space,
        address: u64,
        size: u64,
    ) {
        let line = self.bound.site.line;
        let Some(mut reporter) = self.reporter() else {
            return;
        };
        let reads = matches!(end, CopyEnd::Source);
        let verb = if reads { "read" } else { "write" };
        let who = reporter.who(1 << lane, reads.into(), line, || {
            format!("{verb} by a copy")
        });
        if size == 0 {
            return;
        }
        let touch = Touch {
            reads,
            writes: !reads,
            strength: match end {
                CopyEnd::Reduced => Strength::Device,
                _ => Strength::Weak,
            },
            carried: if reads { u32::MAX } else { 0 },
            structure: 0..size as i64,
            ..Touch::default()
        };
        let accesses = Accesses {
            location: Location::Global,
            addresses: &[address; WARP_SIZE],
            size,
            touch: &touch,
            alike: None,
            awaited_at: match end {
                CopyEnd::Target { awaited_at } => awaited_at,
                _ => None,
            },
            doubts: None,
        };
        reporter.report(who, space, accesses);
    }
}

impl Reporter<'_> {
    /// Names some lanes at the site. A site can have several parts, each with its line and with what it does there.
    #[inline(always)]
    fn who(
        &mut self,
        mask: LaneMask,
        part: usize,
        line: u32,
        action: impl FnOnce() -> String,
    ) -> Who {
        let bound = self.operands.bound;
        let key = std::ptr::from_ref(bound).addr() + part;
        Who {
            warp: self.warp,
            mask,
            site: self.inspector.site(key, || (bound.owner, line, action())),
        }
    }

    /// The memory that an address is in, and where its addresses start; `None` for the kernel's parameters.
    fn location(&self, space: Space, address: u64) -> Option<(Location, u64)> {
        let own_shared = Location::Shared(self.operands.cluster_rank());
        if let Some(window) = self.operands.narrow_window(space, address) {
            return match window.space {
                Space::Shared => Some((own_shared, window.start)),
                Space::Local => Some((Location::Local(self.operands.stack()), window.start)),
                _ => None,
            };
        }
        let window_start = address & !NARROW_ADDRESS_BITS;
        if space != Space::Shared && window_start != SHARED_WINDOW {
            return Some((Location::Global, 0));
        }
        match self.cluster.and_then(|cluster| cluster.rank_at(address)) {
            Some(rank) => Some((Location::Shared(rank), address >> RANK_SHIFT << RANK_SHIFT)),
            // There is no such block, so the address counts as far beyond the running block's own memory.
            None => Some((own_shared, window_start)),
        }
    }

    /// Reports the accesses of some lanes, once for each memory that they are in. That replaces their `location`.
    fn report(&mut self, who: Who, space: Space, accesses: Accesses) {
        let addresses = accesses.addresses;
        let is_one_memory =
            space == Space::Global || (space == Space::Shared && self.cluster.is_none());
        let mut left = who.mask;
        while left != 0 {
            let memory = self.location(space, addresses[first(left)]);
            let mask = if is_one_memory {
                left
            } else {
                lanes_among(left, |lane| self.location(space, addresses[lane]) == memory)
            };
            left &= !mask;
            let Some((location, start)) = memory else {
                continue;
            };
            let offsets;
            let addresses = if start == 0 {
                addresses
            } else {
                offsets = addresses.map(|address| address.wrapping_sub(start));
                &offsets
            };
            let in_memory = Accesses {
                location,
                addresses,
                ..accesses
            };
            self.inspector.access(Who { mask, ..who }, &in_memory);
        }
    }
}

/// See [`Service::Inspect`].
pub(super) fn access(mut request: Request) {
    if request.machine().inspector.is_some() || request.is_observed() {
        report_access(request);
    }
}

#[inline(never)]
fn report_access(mut request: Request) {
    let operands = request.operands();
    let Service::Inspect(addressing, whole, probes) = &operands.bound.site.service else {
        return;
    };
    let mask = operands.mask() & !probes[0].touch.idle_lanes;
    let Some(mut reporter) = request.reporter() else {
        request.observe(mask, *whole, probes);
        return;
    };
    // A check of bounds alone can pass over bytes like those that the site has touched before.
    let who = reporter.who(mask, 0, probes[0].line, || describe(&probes[0]));
    if reporter.inspector.checks().need_only_bounds()
        && addressing.space != Space::Local
        && let Some(bytes) = operands.extent(mask, *whole)
        && reporter.inspector.is_as_before(who.site, bytes)
    {
        return;
    }
    examine(&mut request, who, &probes[0]);
    for (part, probe) in probes.iter().enumerate().skip(1) {
        let mut reporter = request.reporter().expect("the run is checked");
        let who = reporter.who(mask, part, probe.line, || describe(probe));
        examine(&mut request, who, probe);
    }
}

fn describe(probe: &Probe) -> String {
    let verb = match (probe.touch.reads, probe.touch.writes) {
        (_, false) => "read",
        (true, true) => "atomic update",
        (false, true) => "write",
    };
    match probe.access.size {
        1 => format!("{verb} of 1 byte"),
        size => format!("{verb} of {size} bytes"),
    }
}

/// Shows one of the site's accesses to the inspector. The inputs after the address are the values that a store
/// writes, and then their doubts. The output of a load is the doubts of what it reads.
fn examine(request: &mut Request, who: Who, probe: &Probe) {
    let operands = request.operands();
    let site = &operands.bound.site;
    let space = operands.bound.pattern.addressing.space;
    let touch = &probe.touch;
    let mut values = &site.inputs[2..];
    let mut doubts = [0; WARP_SIZE];
    if touch.writes && touch.elements > 0 {
        let (&stored_doubts, rest) = values.split_last().expect("a store has doubts");
        values = rest;
        doubts = operands.words(stored_doubts);
    }
    let has_doubts = if touch.writes {
        doubts != [0; WARP_SIZE]
    } else {
        touch.elements > 0
    };
    let addresses = operands.addresses(probe.access);
    let size = u64::from(probe.access.size);

    // The inspector is taken out of the machine, so that `alike` can use the machine to find memory.
    let machine = request.machine();
    let warp = machine.warp;
    let cluster = machine.cluster.clone();
    let mut inspector = machine.inspector.take().expect("the run is checked");
    let mut reporter = Reporter {
        operands,
        inspector: &mut inspector,
        cluster: cluster.as_deref(),
        warp,
    };
    let lent_request = RefCell::new(&mut *request);
    let alike: Alike = &|lane, other| match other {
        Some(other) => stores_same(operands, values, size, lane, other),
        None => match lent_request.borrow_mut().window(addresses[lane]) {
            Some(window) => {
                is_stored_already(operands, values, size, lane, window, addresses[lane])
            }
            None => false,
        },
    };
    let accesses = Accesses {
        location: Location::Global,
        addresses: &addresses,
        size,
        touch,
        alike: (!values.is_empty()).then_some(alike),
        awaited_at: None,
        doubts: has_doubts.then_some(Cell::from_mut(&mut doubts).as_array_of_cells()),
    };
    reporter.report(who, space, accesses);
    request.machine().inspector = Some(inspector);

    for &output in &site.outputs {
        operands.put_all(output, doubts);
    }
}

/// Whether two lanes store the same `size` bytes, which are divided among `values`.
fn stores_same(operands: Operands, values: &[Place], size: u64, lane: usize, other: usize) -> bool {
    let width = size as usize / values.len();
    values.iter().all(|&place| {
        let own = operands.bits(place, lane).to_le_bytes();
        let theirs = operands.bits(place, other).to_le_bytes();
        own[..width] == theirs[..width]
    })
}

/// Whether the memory at `address` holds what a lane is about to store there.
fn is_stored_already(
    operands: Operands,
    values: &[Place],
    size: u64,
    lane: usize,
    window: Window,
    address: u64,
) -> bool {
    let width = size as usize / values.len();
    values.iter().enumerate().all(|(element, &place)| {
        let bytes = operands.bits(place, lane).to_le_bytes();
        let element_address = address.wrapping_add((element * width) as u64);
        memory_equals(window, element_address, &bytes[..width])
    })
}

/// See [`Service::Notice`].
pub(super) fn notice(mut request: Request) {
    let operands = request.operands();
    let site = &operands.bound.site;
    let Service::Notice(event) = site.service else {
        return;
    };
    let Some(mut reporter) = request.reporter() else {
        return;
    };
    if let Event::Use = event {
        let doubts = operands.words(site.inputs[0]);
        if doubts != [0; WARP_SIZE] {
            let who = reporter.who(operands.mask(), 0, site.line, String::new);
            for lane in lanes(who.mask) {
                reporter.inspector.report_use(who, lane, doubts[lane]);
            }
        }
        return;
    }
    let who = reporter.who(operands.mask(), 0, site.line, String::new);
    if !reporter.inspector.checks().follow_order() {
        return;
    }
    let inputs_of = |lane| {
        [0, 1].map(|index| match site.inputs.get(index) {
            Some(&place) => operands.get::<u32>(place, lane),
            None => 0,
        })
    };
    // Lanes with different inputs are reported apart.
    let is_uniform = site.inputs.iter().all(|place| place.level == Level::Warp);
    let mut left = who.mask;
    while left != 0 {
        let inputs = inputs_of(first(left));
        let mask = if is_uniform {
            left
        } else {
            lanes_among(left, |lane| inputs_of(lane) == inputs)
        };
        let group = Who { mask, ..who };
        reporter
            .inspector
            .notice(group, event, inputs, operands.alive());
        left &= !mask;
    }
}
