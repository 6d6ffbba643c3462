//! Each set's slots in a circle from oldest to newest, which takes constant time however many ways there are.

#[derive(Clone, Copy)]
struct Links {
    older: u32,
    newer: u32,
}

#[derive(Default)]
pub struct Rings {
    /// By set.
    oldest: Vec<Option<u32>>,
    /// By slot.
    links: Vec<Links>,
}

impl Rings {
    pub fn reset(&mut self, sets: usize) {
        self.oldest.clear();
        self.oldest.resize(sets, None);
        self.links.clear();
    }

    /// Adds the next unused slot as the newest of its set.
    pub fn add(&mut self, set: usize, slot: u32) {
        self.links.push(Links { older: slot, newer: slot });
        let oldest = *self.oldest[set].get_or_insert(slot);
        self.insert_before(oldest, slot);
    }

    /// Makes the oldest slot of a set the newest, and gives it.
    pub fn turn(&mut self, set: usize) -> u32 {
        let oldest = self.oldest[set].unwrap_or(0);
        self.oldest[set] = Some(self.links[oldest as usize].newer);
        oldest
    }

    /// Makes a slot the newest of its set.
    pub fn renew(&mut self, set: usize, slot: u32) {
        let (oldest, Links { older, newer }) = (self.oldest[set].unwrap_or(slot), self.links[slot as usize]);
        if slot == oldest {
            self.turn(set);
        } else if newer != oldest {
            (self.links[older as usize].newer, self.links[newer as usize].older) = (newer, older);
            self.insert_before(oldest, slot);
        }
    }

    fn insert_before(&mut self, oldest: u32, slot: u32) {
        let newest = std::mem::replace(&mut self.links[oldest as usize].older, slot);
        self.links[newest as usize].newer = slot;
        self.links[slot as usize] = Links { older: newest, newer: oldest };
    }
}
