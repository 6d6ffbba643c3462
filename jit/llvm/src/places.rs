//! Where the values at places are kept.
//!
//! Scratch values and the counts of instructions stay in variables, and reach memory only for a call or a pause that
//! reads them. The frame's scalars are written to memory and to variables, and read from the variables.

use std::mem::offset_of;

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as Opcode;
use warpstep_ir::abi::{Context, FrameHeader};
use warpstep_ir::step::{Area, Place};
use warpstep_ir::{Level, Ty};

use crate::builder::{Memory, Type, Value, lanes_of};
use crate::emitter::Emitter;

/// The part of a place that starts at a lane: a scalar, a row's scalar, or a group's vector.
pub(crate) type Piece = (Place, u32);

/// The lanes that are running.
pub(crate) const MASK: Place = Place::scalar(Area::Frame, offset_of!(FrameHeader, mask), Ty::B32);

/// The counts of instructions. Their variables count from the function's entry.
pub(crate) const COUNTS: [Place; 2] = [
    Place::scalar(
        Area::Context,
        offset_of!(Context, warp_instructions),
        Ty::B64,
    ),
    Place::scalar(
        Area::Context,
        offset_of!(Context, thread_instructions),
        Ty::B64,
    ),
];

fn is_scratch(place: Place) -> bool {
    let scratch = offset_of!(Context, scratch)..offset_of!(Context, parameters);
    place.area == Area::Context && scratch.contains(&(place.offset as usize))
}

/// The header's other fields never change, and are as quick to read again.
fn is_mirrored(place: Place) -> bool {
    place.area == Area::Frame && place.level < Level::Lane && place.offset >= MASK.offset
}

/// Whether it describes the launch or the block.
fn is_invariant(place: Place) -> bool {
    let offset = place.offset as usize;
    let special_registers = offset_of!(Context, block_index)..offset_of!(Context, owner);
    let shared = offset_of!(Context, shared)..offset_of!(Context, local);
    let is_parameter = offset >= offset_of!(Context, parameters);
    place.area == Area::Context
        && (special_registers.contains(&offset) || shared.contains(&offset) || is_parameter)
}

impl<'c> Emitter<'_, 'c> {
    /// A predicate is a byte, or has all the bits of each lane's word.
    fn stored_type(&self, place: Place) -> Type<'c> {
        let lanes = (place.level == Level::Lane).then_some(self.group);
        self.b.integer(
            if place.ty == Ty::Pred && lanes.is_none() {
                8
            } else {
                8 * place.ty.bytes()
            },
            lanes,
        )
    }

    pub fn address(&self, (place, lane): Piece) -> (Value<'c>, Memory) {
        let (base, memory) = if place.area == Area::Frame {
            (self.frame, Memory::Frame)
        } else {
            (self.context, Memory::Context)
        };
        (
            self.b.at(
                base,
                (place.offset + (lane & place.lanes) * place.ty.bytes()).into(),
            ),
            memory,
        )
    }

    fn variable(&mut self, (place, lane): Piece) -> Option<Value<'c>> {
        let (ty, b) = (self.stored_type(place), &self.b);
        let has_one = is_scratch(place) || is_mirrored(place) || COUNTS.contains(&place);
        has_one.then(|| {
            *self
                .variables
                .entry((place, lane & place.lanes))
                .or_insert_with(|| b.variable(ty))
        })
    }

    fn load_piece(&self, piece: Piece) -> Value<'c> {
        let (address, memory) = self.address(piece);
        let ty = self.stored_type(piece.0);
        if is_invariant(piece.0) {
            return self.b.load_invariant(ty, address);
        }
        self.b.load(ty, address, memory)
    }

    pub fn store_piece(&self, piece: Piece, value: Value<'c>) {
        let (address, memory) = self.address(piece);
        self.b.store(address, value, memory);
    }

    fn read_stored(&mut self, piece @ (place, lane): Piece) -> Value<'c> {
        let lanes = (lane..lane + self.group).map(u64::from);
        match (place.area, place.offset as usize, self.variable(piece)) {
            (_, _, Some(variable)) => self.b.get(self.stored_type(place), variable),
            (Area::Context, offset, _) if offset == offset_of!(Context, lane_bit) => {
                self.b.constants(32, lanes.map(|lane| 1 << lane))
            }
            (Area::Context, offset, _) if offset == offset_of!(Context, lane_in_row) => {
                self.b.constants(
                    32,
                    lanes.map(|lane| lane % u64::from(self.plan.geometry.row)),
                )
            }
            _ => self.load_piece(piece),
        }
    }

    pub fn read(&mut self, piece: Piece) -> Value<'c> {
        let value = self.read_stored(piece);
        match (piece.0.ty, piece.0.level) {
            (Ty::Pred, Level::Lane) => self.b.test(IntPredicate::SLT, value, 0),
            (Ty::Pred, _) => self.b.resize(value, 1, false),
            _ => value,
        }
    }

    pub fn write(&mut self, piece @ (place, _): Piece, value: Value<'c>) {
        let value = match (place.ty, place.level) {
            (Ty::Pred, Level::Lane) => self.b.resize(value, 32, true),
            (Ty::Pred, _) => self.b.resize(value, 8, false),
            _ => value,
        };
        let variable = self.variable(piece);
        variable
            .into_iter()
            .for_each(|variable| _ = self.b.set(variable, value));
        if variable.is_none() || is_mirrored(place) {
            self.store_piece(piece, value);
        } else if place.level > Level::Warp {
            self.row_results.push(piece);
        }
    }

    /// Gives a piece a value that costs nothing to keep, in place of an old one that nothing needs.
    pub fn clear(&mut self, piece: Piece) {
        let zero = self.stored_type(piece.0).const_zero();
        self.variable(piece)
            .into_iter()
            .for_each(|variable| _ = self.b.set(variable, zero));
    }

    pub fn pieces(&self, place: Place) -> impl Iterator<Item = Piece> + use<> {
        let geometry = self.plan.geometry;
        let step = [32, geometry.row, self.group][place.level as usize];
        (0..geometry.row * geometry.rows)
            .step_by(step as usize)
            .map(move |lane| (place, lane))
    }

    /// Brings the memory of some places up to date.
    pub fn spill(&mut self, places: &[Place]) {
        for &place in places.iter().filter(|&&place| is_scratch(place)) {
            for piece in self.pieces(place) {
                let value = self.read_stored(piece);
                self.store_piece(piece, value);
            }
        }
    }

    /// Takes up what is in the memory of some pieces.
    pub fn reload(&mut self, pieces: impl IntoIterator<Item = Piece>) {
        for piece in pieces {
            self.variable(piece)
                .into_iter()
                .for_each(|variable| _ = self.b.set(variable, self.load_piece(piece)));
        }
    }

    pub fn reload_places(&mut self, places: &[Place]) {
        places
            .iter()
            .for_each(|&place| self.reload(self.pieces(place)));
    }

    /// The pieces whose variables an entry must set.
    pub fn mirrored(&self) -> Vec<Piece> {
        let mut pieces: Vec<Piece> = self
            .variables
            .keys()
            .copied()
            .filter(|piece| is_mirrored(piece.0))
            .collect();
        pieces.sort_by_key(|&(place, lane)| (place.offset, lane, place.ty.bits()));
        pieces
    }

    pub fn flush_counts(&mut self) {
        for piece in COUNTS.map(|place| (place, 0)) {
            let counted = self.read(piece);
            self.store_piece(
                piece,
                self.b.binary(Opcode::Add, self.load_piece(piece), counted),
            );
            self.clear(piece);
        }
    }

    /// A place's values for the row that starts at a lane: a vector, or a scalar.
    pub fn read_row(&mut self, place: Place, start: u32) -> Value<'c> {
        if place.level < Level::Lane {
            return self.read((place, start));
        }
        let lanes = (start..start + self.plan.geometry.row).step_by(self.group as usize);
        let groups: Vec<_> = lanes.map(|lane| self.read((place, lane))).collect();
        self.b.concatenate(&groups)
    }

    /// A place's values for the whole warp: a vector, unless they are uniform.
    pub fn read_warp(&mut self, place: Place) -> Value<'c> {
        if place.level == Level::Warp {
            return self.read((place, 0));
        }
        let row = self.plan.geometry.row;
        let mut rows = Vec::new();
        for start in (0..self.warp_lanes()).step_by(row as usize) {
            let values = self.read_row(place, start);
            rows.push(self.b.spread(values, Some(row)));
        }
        self.b.concatenate(&rows)
    }

    /// Sets a place's values for the lanes of a vector, from lane `start` on.
    pub fn write_lanes(&mut self, place: Place, start: u32, vector: Value<'c>) {
        for lane in (0..lanes_of(vector).unwrap_or(0)).step_by(self.group as usize) {
            self.write(
                (place, start + lane),
                self.b.slice(vector, lane, self.group),
            );
        }
    }
}
