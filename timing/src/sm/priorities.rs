//! The priority that one line of an access has in the L2 cache: its instruction's, or else its launch's window's.

use warpstep_machine_code::{Hints, Priority};

use crate::cache::LINE_BYTES;
use crate::{AccessWindow, Place};

/// Hardware gives a policy to a share of the lines by a hash, so that a line always gets the same. It takes this many
/// bytes together.
const GRAIN_BYTES: u64 = 4096;

#[inline]
pub(super) fn in_l2(line: u64, hints: Hints, window: Option<&AccessWindow>) -> Priority {
    if hints.l2 == Priority::Normal && window.is_none() {
        return Priority::Normal;
    }
    let address = Place::line_within(line) * LINE_BYTES;
    let hash = (address / GRAIN_BYTES).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let lot = (hash >> 48) as f32 / (1 << 16) as f32;
    if hints.l2 != Priority::Normal {
        let is_exempt = lot < f32::from(hints.exempt_sixteenths) / 16.0;
        return if is_exempt {
            Priority::Normal
        } else {
            hints.l2
        };
    }
    match window.filter(|window| address.wrapping_sub(window.start) < window.bytes) {
        Some(window) if lot < window.hit_ratio => window.hit,
        Some(window) => window.miss,
        None => Priority::Normal,
    }
}
