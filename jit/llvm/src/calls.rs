//! Calls to the executor, and the shortcuts that do without them.

use std::mem::offset_of;

use warpstep_ir::abi::FrameHeader;
use warpstep_ir::service::Space;
use warpstep_ir::step::{Native, Outline, Place, Shortcut};
use warpstep_ir::{Level, Pattern};

use crate::builder::{Memory, Value};
use crate::emitter::{Emitter, RARELY};

/// How often a call is expected to be made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Frequency {
    /// An ordinary call, around which the caller saves what it needs.
    Often,
    /// A slow call that keeps every register, so that the code around it is as if it were not there.
    Seldom,
}

impl<'c> Emitter<'_, 'c> {
    /// Calls a site's function with the context, its record and these operands.
    pub fn call(&self, site: u32, operands: &[Value<'c>], frequency: Frequency) -> Value<'c> {
        let b = &self.b;
        let follow = |base, offset: usize| {
            b.load(b.pointer_type(), b.at(base, offset as i64), Memory::Device)
        };
        let sites = follow(self.frame, offset_of!(FrameHeader, sites));
        let record = follow(sites, 8 * site as usize);
        let args = [&[self.context, record], operands].concat();
        match frequency {
            Frequency::Often => b.call(follow(record, 0), &args),
            Frequency::Seldom => b.call_keeping_registers(&args),
        }
    }

    /// Does a site's work.
    pub fn serve(&mut self, site: u32) {
        let outline = &self.plan.calls[site as usize];
        match &outline.shortcut {
            &Some(Shortcut::Compute(op)) if self.has_instruction(op, outline) => {
                self.compute(op, outline)
            }
            Some(Shortcut::Move {
                pattern,
                known,
                elements,
            }) if self.is_hot => self.transfer(site, pattern, *known, elements),
            Some(kind @ (Shortcut::Shuffle | Shortcut::Vote | Shortcut::Sync))
                if self.has_whole_warps() =>
            {
                self.meet(site, kind);
            }
            _ => self.call_site(site, Frequency::Often),
        }
    }

    /// Calls a site, with its operands in memory.
    pub fn call_site(&mut self, site: u32, frequency: Frequency) {
        let outline = &self.plan.calls[site as usize];
        self.spill(&outline.inputs);
        if outline.reads_counts {
            self.flush_counts();
        }
        self.call(site, &[self.frame], frequency);
        self.reload_places(&outline.outputs);
    }

    /// See [`warpstep_ir::step::Op::Resolve`].
    pub fn resolve(
        &mut self,
        site: u32,
        pattern: &Pattern,
        offsets: &[i32],
        args: &[Value<'c>],
    ) -> Value<'c> {
        let b = &self.b;
        let [is_valid, pointer] = [args[0], args[1]];
        let resolved = b.variable(pointer.get_type());
        let slow = b.block();
        let done = b.block();
        b.set(resolved, pointer);
        b.branch(is_valid, [(done, RARELY), (slow, 1)]);
        b.enter(slow);
        b.set(
            resolved,
            self.call(site, &args[2..], fallback_frequency(pattern)),
        );
        b.jump(done);
        b.enter(done);
        let pointer = b.get(pointer.get_type(), resolved);
        self.prefetch(
            site,
            self.row,
            pattern,
            pointer,
            pattern.addressing.step(),
            offsets,
        );
        pointer
    }

    fn has_instruction(&self, op: Native, outline: &Outline) -> bool {
        // Only AVX-512's longest vectors take a rounding as part of the instruction.
        let is_longest = |place: &Place| place.level == Level::Lane && self.group == 16;
        !matches!(op, Native::DirectedFma(_)) || outline.outputs.iter().all(is_longest)
    }

    fn compute(&mut self, op: Native, outline: &Outline) {
        for &output in &outline.outputs {
            for (_, lane) in self.pieces(output) {
                let inputs = outline.inputs.iter();
                let args: Vec<_> = inputs.map(|&input| self.read((input, lane))).collect();
                self.write((output, lane), self.b.native(op, output.ty, &args));
            }
        }
    }
}

/// How often an access is left to its site.
pub(crate) fn fallback_frequency(pattern: &Pattern) -> Frequency {
    match pattern.addressing.space {
        // That is whenever it leads to shared or local memory.
        Space::Generic => Frequency::Often,
        // The inactive lanes of a column or a diagonal soon run out of the tile.
        Space::Shared if pattern.addressing.step().unsigned_abs() > 32 => Frequency::Often,
        _ => Frequency::Seldom,
    }
}
