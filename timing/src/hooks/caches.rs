//! The hooks of the caches.

use smallvec::SmallVec;
use warpstep_plugin::{Access, Collector, Line, NewLine, Placement};

use super::{At, Hook, Hooks};

/// The most lines that one mechanism may prefetch after a read, and the first number that no line has.
const MOST_PREFETCHES: usize = 64;
const END_OF_LINES: u64 = 1 << 52;

impl Hooks {
    pub fn bypass_l1(&mut self, at: At, address: u64) -> bool {
        self.decide(Hook::BypassL1, |instance| instance.bypass_l1(&at, address))
    }

    pub fn cache_accessed(&mut self, at: &At, access: &Access) {
        self.each(Hook::CacheAccessed, |instance| {
            instance.cache_accessed(at, access)
        });
    }

    /// The lines to fetch after a read.
    pub fn prefetch(&mut self, at: &At, access: &Access) -> SmallVec<[u64; 4]> {
        let mut all = SmallVec::new();
        self.each(Hook::Prefetch, |instance| {
            let mut room = [0; MOST_PREFETCHES];
            let mut lines = Collector::new(&mut room);
            instance.prefetch(at, access, &mut lines)?;
            if let Some(line) = lines.iter().find(|&&line| line >= END_OF_LINES) {
                return Err(format!("prefetched line {line:#x}, which no memory has"));
            }
            all.extend_from_slice(&lines);
            Ok(())
        });
        all
    }

    pub fn place_line(&mut self, at: &At, new: &NewLine) -> Placement {
        self.decide(Hook::PlaceLine, |instance| {
            match instance.place_line(at, new)? {
                Placement::Way(way) | Placement::MakeRoom(way) if way >= new.ways.len() => {
                    Err(format!("chose way {way} of {}", new.ways.len()))
                }
                Placement::MakeRoom(way) if !new.ways[way].is_valid => {
                    Err(format!("made room in way {way}, which is empty"))
                }
                placement => Ok(placement),
            }
        })
    }

    pub fn line_placed(&mut self, at: &At, line: &Line) {
        self.each(Hook::LinePlaced, |instance| instance.line_placed(at, line));
    }

    pub fn line_evicted(&mut self, at: &At, line: &Line) {
        self.each(Hook::LineEvicted, |instance| {
            instance.line_evicted(at, line)
        });
    }
}
