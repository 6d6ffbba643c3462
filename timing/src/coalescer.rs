//! The coalescer: turns the addresses of a warp's lanes into cache lines, and into passes through the 32 banks.
//!
//! Most warps of a kernel access memory in the same few shapes, at different lines. So the result for a shape is
//! remembered, and the next access of that shape only moves it to its own line.

use warpstep_machine_code::Class;

use crate::cache::{LINE_BYTES, SECTOR_BYTES, Sectors};
use crate::trace::{LineAccess, Passes};
use crate::{Space, Trace, WARP_SIZE, bits};

const LANES: usize = WARP_SIZE as usize;
/// Shared memory has this many banks, of one word each.
const BANKS: usize = 32;
const WORD: u32 = 4;
/// How many shapes are remembered.
const SHAPES: usize = 256;
/// A shape is remembered if it has at most this many lines.
const MOST_LINES: usize = 8;

/// Addresses that grow evenly along each row of a warp's lanes.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// That of each row's first lane, whether it is active or not. The rows are of equal length.
    pub starts: &'a [u64],
    /// The distance from one lane's address to the next.
    pub step: i32,
    /// The active lanes.
    pub mask: u32,
}

/// The addresses of an access, each aligned to its size.
#[derive(Clone, Copy)]
pub enum Addresses<'a> {
    /// That of each active lane, of which there are up to 32.
    Each(&'a [u64]),
    /// The same, in short.
    Rows(Rows<'a>),
}

impl<'a> Addresses<'a> {
    /// That of each active lane.
    pub fn listed(self, list: &'a mut [u64; LANES]) -> &'a [u64] {
        let rows = match self {
            Self::Each(addresses) => return addresses,
            Self::Rows(rows) => rows,
        };
        let row_lanes = LANES / rows.starts.len();
        for (address, lane) in list.iter_mut().zip(bits(rows.mask.into())) {
            let offset = i64::from(rows.step) * (lane % row_lanes) as i64;
            *address = rows.starts[lane / row_lanes].wrapping_add_signed(offset);
        }
        &list[..rows.mask.count_ones() as usize]
    }
}

/// With its offsets, all that decides how an access is coalesced, apart from the line that it starts in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Shape {
    /// Its class, its space, its size and how many offsets it has.
    kind: u32,
    /// For rows: [`Rows::step`] and [`Rows::mask`].
    step: i32,
    mask: u32,
}

/// A shape, and what it comes to.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Remembered {
    shape: Shape,
    passes: Passes,
    line_count: u8,
    /// Its addresses, or its rows' starts, and its lines. All count from the start of the first one's line.
    offsets: [u64; LANES],
    lines: [LineAccess; MOST_LINES],
}

/// One host thread needs one.
pub struct Coalescer {
    /// By the hash of a shape: one more than its position in `remembered`, or 0.
    positions: [u16; SHAPES],
    remembered: Vec<Remembered>,
    /// The lines of the latest access that was not remembered.
    lines: Vec<LineAccess>,
}

impl Default for Coalescer {
    fn default() -> Self {
        Self {
            positions: [0; SHAPES],
            remembered: Vec::new(),
            lines: Vec::new(),
        }
    }
}

impl Coalescer {
    /// Records that an instruction of a trace's latest block accesses `size` bytes, a power of two up to 32, for each
    /// active lane. Within a block, instructions must come in ascending order.
    pub fn record(
        &mut self,
        trace: &mut Trace,
        instruction: u32,
        class: Class,
        space: Space,
        size: u32,
        addresses: Addresses,
    ) {
        let (step, mask, given) = match addresses {
            Addresses::Each(each) => (0, 0, each),
            Addresses::Rows(rows) => (rows.step, rows.mask, rows.starts),
        };
        let first_line = given.first().map_or(0, |address| address / LINE_BYTES);
        let kind = u32::from_le_bytes([class as u8, space as u8, size as u8, given.len() as u8]);
        let shape = Shape { kind, step, mask };
        let offset_of = |address: &u64| address.wrapping_sub(first_line * LINE_BYTES);
        let sum = given.iter().map(offset_of).fold(0, u64::wrapping_add) as u32;
        let hash = (u64::from(sum ^ kind.rotate_left(13)) << 32 | u64::from(mask ^ step as u32))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let position = &mut self.positions[(hash >> 56) as usize % SHAPES];

        let known = self.remembered.get(usize::from(*position).wrapping_sub(1));
        let has_offsets = |known: &Remembered| {
            let pairs = given.iter().map(offset_of).zip(&known.offsets);
            pairs.fold(0, |differences, (offset, known)| {
                differences | offset ^ known
            }) == 0
        };
        if let Some(known) = known.filter(|known| known.shape == shape && has_offsets(known)) {
            let lines = known.lines[..known.line_count.into()].iter();
            let moved = lines.map(|access| LineAccess {
                line: access.line.wrapping_add(first_line),
                ..*access
            });
            return trace.push_access(instruction, space, known.passes, moved);
        }

        let lines = &mut self.lines;
        lines.clear();
        let passes = coalesce(class, space, size, addresses.listed(&mut [0; LANES]), lines);
        trace.push_access(instruction, space, passes, lines.iter().copied());
        if lines.len() <= MOST_LINES {
            if *position == 0 {
                self.remembered.push(Remembered::default());
                *position = self.remembered.len() as u16;
            }
            let entry = &mut self.remembered[usize::from(*position) - 1];
            entry.shape = shape;
            for (offset, address) in entry.offsets.iter_mut().zip(given) {
                *offset = offset_of(address);
            }
            entry.passes = passes;
            entry.line_count = lines.len() as u8;
            for (kept, access) in entry.lines.iter_mut().zip(&*lines) {
                *kept = LineAccess {
                    line: access.line.wrapping_sub(first_line),
                    ..*access
                };
            }
        }
    }
}

/// Adds an access's lines to an empty list, and gives its passes. In shared memory only an atomic has a line, which is
/// for its first lane's word.
fn coalesce(
    class: Class,
    space: Space,
    size: u32,
    addresses: &[u64],
    lines: &mut Vec<LineAccess>,
) -> Passes {
    match space {
        Space::Shared => {
            let broadcasts = !matches!(class, Class::Atomic | Class::SharedAtomic);
            let (all, conflicts) = bank_passes(size, addresses, broadcasts);
            if let Some(&first) = addresses.first().filter(|_| !broadcasts) {
                let sharers = addresses.iter().filter(|&&address| address == first);
                lines.push(LineAccess {
                    line: first / LINE_BYTES,
                    words: 1 << (first % LINE_BYTES / u64::from(WORD)),
                    repeats: sharers.count() as u8,
                    ..LineAccess::default()
                });
            }
            // Even from a broadcast, a lane takes only two words in a pass.
            return Passes {
                all: all.max((size / (2 * WORD)) as u8),
                conflicts,
            };
        }
        Space::Global => gather_lines(size, addresses, 0, lines),
        // Each word of local memory is in a line of its own.
        Space::Local => {
            for word in 0..size.div_ceil(WORD) {
                gather_lines(size.min(WORD), addresses, word.into(), lines);
            }
        }
    }
    if class == Class::Constant {
        return Passes {
            all: constant_passes(addresses),
            conflicts: 0,
        };
    }
    // A line has one word in each bank, and a lane takes one word in a pass.
    let least = size.div_ceil(WORD) as u8;
    let is_spread = space == Space::Global && lines.len() > usize::from(least);
    let all = if is_spread {
        bank_passes(size, addresses, true).0.max(least)
    } else {
        least
    };
    Passes {
        all,
        conflicts: all - least,
    }
}

/// Finds the distinct values among up to 32, in the order of their first occurrences.
struct Distinct {
    values: [u64; LANES],
    count: usize,
    /// By a value's hash: the mask of the positions of the values that have it. Nearly always there is one at most.
    by_hash: [u32; 128],
}

impl Distinct {
    fn new() -> Self {
        Self {
            values: [0; LANES],
            count: 0,
            by_hash: [0; 128],
        }
    }

    /// A value's position, and whether it is new.
    #[inline]
    fn add(&mut self, value: u64) -> (usize, bool) {
        let alike = &mut self.by_hash[(value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 57) as usize];
        if let Some(position) =
            bits((*alike).into()).find(|&position| self.values[position % LANES] == value)
        {
            return (position, false);
        }
        let position = self.count % LANES;
        *alike |= 1 << position;
        self.values[position] = value;
        self.count += 1;
        (position, true)
    }

    fn of(values: &[u64]) -> Self {
        let mut distinct = Self::new();
        for &value in values {
            distinct.add(value);
        }
        distinct
    }
}

/// Moves one of each of up to 32 addresses to the front, and tells how many that is.
pub fn gather_distinct(addresses: &mut [u64]) -> usize {
    let distinct = Distinct::of(addresses);
    addresses[..distinct.count].copy_from_slice(&distinct.values[..distinct.count]);
    distinct.count
}

/// Adds a [`LineAccess`] for each line that some lanes touch, moved on by so many lines.
fn gather_lines(size: u32, addresses: &[u64], lines_on: u64, lines: &mut Vec<LineAccess>) {
    let mut distinct = Distinct::new();
    // By line: a bit for each of its words that lanes touch, and how many lanes there are.
    let mut words = [0_u32; LANES];
    let mut lanes = [0_u8; LANES];
    // Lanes narrower than a word also need a bit for each byte of each sector.
    let mut bytes = (size < WORD).then_some([[0_u32; 4]; LANES]);
    let own_words = u32::MAX >> (32 - size.div_ceil(WORD));
    for &address in addresses {
        let position = distinct.add(address / LINE_BYTES).0 % LANES;
        words[position] |= own_words << (address % LINE_BYTES / u64::from(WORD));
        lanes[position] += 1;
        if let Some(bytes) = &mut bytes {
            let sector = (address % LINE_BYTES / SECTOR_BYTES) as usize;
            bytes[position][sector] |= (u32::MAX >> (32 - size)) << (address % SECTOR_BYTES);
        }
    }
    lines.extend((0..distinct.count.min(LANES)).map(|position| {
        let bytes = bytes.as_ref().map(|bytes| bytes[position]);
        let whole = bytes.map_or(words[position], |bytes| {
            u32::from_le_bytes(bytes.map(whole_words))
        });
        let touched_bytes = || match bytes {
            Some(bytes) => bytes.iter().map(|sector| sector.count_ones()).sum(),
            None => words[position].count_ones() * WORD,
        };
        LineAccess {
            line: distinct.values[position] + lines_on,
            sectors: Sectors::touched_by(words[position]),
            whole: Sectors::filled_by(whole),
            words: whole,
            repeats: match lanes[position] {
                1 => 1,
                lanes => (u32::from(lanes) * size).div_ceil(touched_bytes()) as u8,
            },
            adds_floats: false,
        }
    }));
}

/// A bit for each word of a sector that has all of its bytes in a mask.
#[inline]
fn whole_words(bytes: u32) -> u8 {
    let pairs = bytes & bytes >> 1;
    let spread = pairs & pairs >> 2 & 0x1111_1111;
    let twos = (spread | spread >> 3) & 0x0303_0303;
    let fours = (twos | twos >> 6) & 0x000f_000f;
    (fours | fours >> 12) as u8
}

/// The constant cache gives all lanes one address at a time. On an H100, each further one takes two cycles.
pub fn constant_passes(addresses: &[u64]) -> u8 {
    let further = Distinct::of(addresses).count.saturating_sub(1);
    1 + 2 * further as u8
}

/// How many passes an access to shared memory takes, and how many more that is than its bytes need. A bank gives
/// one word in a pass, to all the lanes that want it if it `broadcasts`.
pub fn bank_passes(size: u32, addresses: &[u64], broadcasts: bool) -> (u8, u8) {
    let (mut passes, items) = pooled_passes(size, addresses, broadcasts);
    let lanes_in_pass = BANKS * WORD as usize / size.max(WORD) as usize;
    // A wide access goes by halves or quarters of the warp, unless lanes share enough to go together.
    if size > WORD && items > BANKS / 2 {
        let parts = addresses.chunks(lanes_in_pass);
        passes = parts
            .map(|part| pooled_passes(size, part, broadcasts).0)
            .sum();
    }
    let least = items.div_ceil(lanes_in_pass) as u8;
    (passes, passes - least)
}

/// The passes that lanes take if all can go together, and how many items they access.
fn pooled_passes(size: u32, addresses: &[u64], broadcasts: bool) -> (u8, usize) {
    // An access of several words takes neighbouring banks, which then act as one wider bank.
    let shift = size.max(WORD).trailing_zeros();
    let banks = (BANKS * WORD as usize) >> shift;
    let mut distinct = Distinct::new();
    let mut depths = [0_u8; BANKS];
    let mut items = 0;
    for &address in addresses {
        let item = address >> shift;
        let is_new = !broadcasts || distinct.add(item).1;
        depths[(item as usize & (banks - 1)) % BANKS] += u8::from(is_new);
        items += usize::from(is_new);
    }
    (depths.into_iter().max().unwrap_or(0), items)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn recorded(coalescer: &mut Coalescer, space: Space, addresses: Addresses) -> String {
        let mut trace = Trace::default();
        trace.enter(0, u32::MAX);
        coalescer.record(&mut trace, 0, Class::Load, space, 4, addresses);
        let access = &trace.accesses(0, 0)[0];
        format!(
            "{} {} {:?}",
            access.passes.all,
            access.passes.conflicts,
            trace.lines(access)
        )
    }

    proptest! {
        #[test]
        fn a_remembered_shape_gives_what_its_addresses_would(
            accesses in prop::collection::vec((0..4_u64, 0..3_u64, -2..3_i32, 0..3_usize, any::<bool>()), 1..60),
        ) {
            let mut coalescer = Coalescer::default();
            for (word, far, step, mask, is_shared) in accesses {
                let start = 4096 + 32 * word + 96 * far;
                let starts = [start, start + (far << 31)];
                let rows = Addresses::Rows(Rows { starts: &starts, step: 4 * step, mask: [u32::MAX, 0xff00, 5][mask] });
                let space = if is_shared { Space::Shared } else { Space::Global };
                let mut list = [0; LANES];
                let each = Addresses::Each(rows.listed(&mut list));
                let expected = recorded(&mut Coalescer::default(), space, each);
                prop_assert_eq!(recorded(&mut coalescer, space, rows), expected.clone());
                prop_assert_eq!(recorded(&mut coalescer, space, each), expected);
            }
        }
    }
}
