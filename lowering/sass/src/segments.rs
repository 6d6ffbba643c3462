//! Cuts a unit into segments, and finds its slots: the instructions that need a warp's addresses.
//!
//! A traced warp pauses before whatever depends on order or time, and after a barrier. The timing model must then have
//! issued the machine code up to that instruction, and none after it.

use std::ops::Range;

use rustc_hash::FxHashMap;
use warpstep_estimate::Listing;
use warpstep_machine_code::Class;
use warpstep_translate::depends_on_order;

use crate::flow::Stretch;
use crate::guide::{Cover, Detour, DetourKind, NONE, PieceCopy, Segment, Slot, Source, Unit};
use crate::listing::Disassembly;
use crate::opcodes;
use crate::origins::Origin;
use crate::ptx::{self, Ptx};

pub(crate) struct Cutter<'a> {
    disassembly: &'a Disassembly<'a>,
    origins: &'a [Origin],
    ptx: &'a Ptx<'a>,
    listing: &'a mut Listing,
}

/// A unit while it is being cut.
#[derive(Default)]
struct Draft {
    unit: Unit,
    /// The positions of the instructions of the segment that is open.
    open: Range<u32>,
    /// The number of segments before each pause.
    pauses: Vec<u32>,
    /// By PTX instruction: the machine instructions that have its role, and its detours.
    counts: FxHashMap<u32, Count>,
    detour_counts: FxHashMap<u32, Count>,
}

/// How many of something a unit has for one PTX instruction, and how many of them have been passed.
#[derive(Default)]
struct Count {
    all: u32,
    passed: u32,
}

impl Count {
    /// Which of the piece's copies the next is in, and whether it is the first there. There are fewer of them than
    /// copies if ptxas has joined the accesses of several turns.
    fn next_turn(&mut self, copies: u16) -> (u32, bool) {
        let turn_of =
            |passed: u32| (u64::from(passed) * u64::from(copies) / u64::from(self.all)) as u32;
        let turn = turn_of(self.passed);
        let is_first = self.passed == 0 || turn_of(self.passed - 1) != turn;
        self.passed += 1;
        (turn, is_first)
    }
}

impl<'a> Cutter<'a> {
    /// It adds the segments to the listing's blocks, and the slots to its instructions.
    pub fn new(
        disassembly: &'a Disassembly,
        origins: &'a [Origin],
        ptx: &'a Ptx,
        listing: &'a mut Listing,
    ) -> Self {
        Self {
            disassembly,
            origins,
            ptx,
            listing,
        }
    }

    pub fn unit(&mut self, stretch: &Stretch, covers: Vec<Cover>) -> Unit {
        let mut draft = Draft::default();
        let copies = covers.iter().map(|cover| usize::from(cover.copies)).sum();
        draft.unit.copies = vec![PieceCopy::default(); copies];
        draft.unit.covers = covers;
        draft.unit.reconverges = stretch.reconverges;
        draft.unit.repeats = stretch.loop_depth > 0;
        for position in stretch.positions() {
            let origin = self.origins[position as usize];
            draft.counts.entry(origin.nearest).or_default().all += u32::from(origin.role.is_some());
        }
        for &(position, ..) in &stretch.detours {
            draft
                .detour_counts
                .entry(self.origins[position as usize].nearest)
                .or_default()
                .all += 1;
        }
        let mut detours = stretch.detours.iter().peekable();
        for range in &stretch.ranges {
            draft.open = range.start..range.start;
            for position in range.clone() {
                self.add(&mut draft, stretch, position);
                if let Some((_, kind, ranges)) = detours.next_if(|detour| detour.0 == position) {
                    self.add_detour(&mut draft, position, *kind, ranges);
                }
            }
            self.close_segment(&mut draft, NONE);
        }

        // A warp issues all that lies before the next pause.
        let Draft {
            mut unit, pauses, ..
        } = draft;
        let end = unit.segments.len() as u32;
        for copy in &mut unit.copies {
            let next_pause = pauses.partition_point(|&pause| pause < copy.due);
            copy.due = pauses.get(next_pause).copied().unwrap_or(end);
        }
        unit.has_pause = !pauses.is_empty();
        unit
    }

    fn add(&mut self, draft: &mut Draft, stretch: &Stretch, position: u32) {
        let origin = self.origins[position as usize];
        let Some(role) = origin.role else {
            draft.open.end += 1;
            return;
        };
        let number = origin.nearest;
        let piece = self.ptx.piece_of(number);
        let copies = draft.copies(piece);
        let (turn, is_first_in_turn) = draft.counts.entry(number).or_default().next_turn(copies);
        let copy = draft.copy(piece, turn);

        let is_ordered = depends_on_order(self.ptx.instruction(number));
        if is_ordered && is_first_in_turn {
            self.pause(draft);
        }
        let segment = draft.unit.segments.len() as u32;
        if role.has_records() && is_first_in_turn {
            self.note_access(position);
            let is_reload =
                self.ptx.is_read_only_load(number) && stretch.repeats_more_than(piece, self.ptx);
            let source = match copy {
                Some(copy) => Source::Copy(copy),
                None if is_reload => Source::Earlier(piece),
                None => Source::Elsewhere(piece),
            };
            self.add_slot(draft, position, source);
        }
        draft.open.end += 1;

        // The pause alone decides what has issued by then. Any other instruction can be on the wrong side of one.
        let may_wait = self.ptx.may_wait(number);
        if let Some(copy) = copy.filter(|_| is_ordered || may_wait) {
            let copy = &mut draft.unit.copies[copy as usize];
            copy.due = segment + 1;
            copy.due_after = 0;
        }
        if origin.class == Class::Fence && !self.disassembly.at(position).guard.is_empty() {
            self.close_segment(draft, copy.unwrap_or(NONE));
        }
        if may_wait {
            self.pause(draft);
            if let Some(after) = draft.copy(piece + 1, turn) {
                let segments = draft.unit.segments.len() as u32;
                let after = &mut draft.unit.copies[after as usize];
                after.due = after.due.max(segments + 1);
                after.due_after = segments;
            }
        }
    }

    /// Ends the segment with the branch at a position, whose unusual side has these instructions.
    fn add_detour(
        &mut self,
        draft: &mut Draft,
        position: u32,
        kind: DetourKind,
        ranges: &[Range<u32>],
    ) {
        let instruction = self.origins[position as usize].nearest;
        let piece = self.ptx.piece_of(instruction);
        let copies = draft.copies(piece);
        let (turn, _) = draft
            .detour_counts
            .entry(instruction)
            .or_default()
            .next_turn(copies);
        let Some(copy) = draft.copy(piece, turn) else {
            return;
        };
        self.close_segment(draft, NONE);
        let blocks = ranges
            .iter()
            .map(|range| self.listing.code.add_block(range.clone()));
        let segment = draft
            .unit
            .segments
            .last_mut()
            .expect("the branch is in one");
        segment.detour = Some(Box::new(Detour {
            kind,
            instruction,
            copy,
            blocks: blocks.collect(),
        }));
    }

    fn pause(&mut self, draft: &mut Draft) {
        self.close_segment(draft, NONE);
        draft.pauses.push(draft.unit.segments.len() as u32);
    }

    fn close_segment(&mut self, draft: &mut Draft, condition: u32) {
        if draft.open.is_empty() {
            return;
        }
        let unit = &mut draft.unit;
        let first_slot = unit.segments.last().map_or(0, |last| last.slots.end);
        unit.segments.push(Segment {
            block: self.listing.code.add_block(draft.open.clone()),
            slots: first_slot..unit.slots.len() as u32,
            condition,
            detour: None,
        });
        draft.open.start = draft.open.end;
    }

    /// Has the PTX instruction's accesses recorded as this machine instruction makes them.
    fn note_access(&mut self, position: u32) {
        let origin = self.origins[position as usize];
        if !origin.class.accesses_memory() {
            return;
        }
        let listed = &mut self.listing.instructions[origin.nearest as usize];
        listed.access = Some(origin.class);
        // ptxas joins accesses to neighbouring words, and keeps the line of one of them.
        let bytes = opcodes::access_bytes(self.disassembly.at(position));
        let own_bytes = ptx::access_bytes(self.ptx.instruction(origin.nearest));
        if own_bytes.is_some_and(|own| own < bytes.into()) {
            listed.joined_bytes = listed.joined_bytes.max(Some(bytes));
        }
    }

    fn add_slot(&mut self, draft: &mut Draft, position: u32, source: Source) {
        let instruction = self.origins[position as usize].nearest;
        let number = self.listing.instructions.len() as u32;
        self.listing
            .instructions
            .push(self.listing.instruction(instruction));
        self.listing.code.ops[position as usize].instruction = number;

        let segment = draft.unit.segments.len() as u32;
        if let Source::Copy(copy) = source {
            let copy = &mut draft.unit.copies[copy as usize];
            if copy.slot_segments.is_empty() {
                copy.slot_segments.start = segment;
                // A piece that follows no pause of its own, as after a predicated one, is placed by its first access.
                if copy.due == 0 {
                    copy.due = segment + 1;
                }
            }
            copy.slot_segments.end = segment + 1;
        }
        draft.unit.slots.push(Slot {
            number,
            instruction,
            source,
            segment,
            own_block: self.listing.code.add_block(position..position + 1),
        });
    }
}

impl Draft {
    /// How many copies of a piece the unit has, or 1 if it has only strays from it.
    fn copies(&self, piece: u32) -> u16 {
        let cover = self.unit.cover_of(piece);
        cover.map_or(1, |cover| self.unit.covers[cover].copies)
    }

    /// The position of one of a piece's copies, if the unit has it.
    fn copy(&self, piece: u32, turn: u32) -> Option<u32> {
        let cover = self.unit.covers[self.unit.cover_of(piece)?];
        (turn < cover.copies.into()).then_some(cover.first_copy + turn)
    }
}
