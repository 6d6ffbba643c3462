//! A warp routine's operands and results, at the places where the step function keeps them.

use crate::whole::Words;

/// How many areas of memory the registers can lie in.
const AREAS: usize = 3;

/// Where one register of each lane is.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    /// Which of the areas it is in.
    pub area: u32,
    /// Its distance from the area's start, in bytes.
    pub offset: u32,
}

/// The registers of one call. An output may share its memory with an input, so only one of them is lent at a time.
pub struct Registers<'a> {
    areas: [*mut u8; AREAS],
    inputs: &'a [Location],
    outputs: &'a [Location],
}

impl<'a> Registers<'a> {
    /// # Safety
    /// Each location must be in one of the areas, and have aligned [`Words`] that nothing else uses while this lives.
    #[inline(always)]
    pub unsafe fn new(
        areas: [*mut u8; AREAS],
        inputs: &'a [Location],
        outputs: &'a [Location],
    ) -> Self {
        Self {
            areas,
            inputs,
            outputs,
        }
    }

    #[inline(always)]
    fn pointer(&self, location: Location) -> *mut Words {
        // SAFETY: the caller of `new` vouches for the area.
        let area = unsafe { self.areas.get_unchecked(location.area as usize) };
        area.wrapping_add(location.offset as usize).cast()
    }

    /// How many operands there are.
    #[inline(always)]
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// The operand with this number.
    #[inline(always)]
    pub fn input(&self, index: usize) -> &Words {
        // SAFETY: the caller of `new` vouches for the memory, and no output is lent while `self` is borrowed.
        unsafe { &*self.pointer(self.inputs[index]) }
    }

    /// The result with this number.
    #[inline(always)]
    pub fn output(&mut self, index: usize) -> &mut Words {
        // SAFETY: the caller of `new` vouches for the memory, and nothing else is lent while `self` is borrowed.
        unsafe { &mut *self.pointer(self.outputs[index]) }
    }
}
