//! Base-delta-immediate compression in the L2 cache, after Pekhimenko and others (PACT 2012).
//!
//! The words of a line are often close to one base, or to zero, and can be kept as narrow differences. The configuration
//! gives the cache `tags` times as many ways as it has room for whole lines, and this keeps each set within that room.

use std::collections::HashMap;

use warpstep_plugin::{
    Access, Counter, LINE_BYTES, Level, Line, Mechanism, Memory, NewLine, Origin, Placement,
    Result, Setup, export,
};

/// The bytes of a base and of a difference, for each encoding.
const ENCODINGS: [(usize, usize); 6] = [(8, 1), (4, 1), (8, 2), (2, 1), (4, 2), (8, 4)];
/// A line takes a whole number of these.
const SEGMENT_BYTES: usize = 8;

/// The bytes that a line takes in one encoding, if its words fit that.
fn encoded_size(data: &[u8], (word_bytes, delta_bytes): (usize, usize)) -> Option<usize> {
    let fits =
        |delta: i64| (-1 << (8 * delta_bytes - 1)..1 << (8 * delta_bytes - 1)).contains(&delta);
    let mut base = None;
    for bytes in data.chunks(word_bytes) {
        let unsigned = bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | i64::from(byte));
        let unused_bits = 64 - 8 * word_bytes;
        let word = unsigned << unused_bits >> unused_bits;
        if !fits(word) && !fits(word.wrapping_sub(*base.get_or_insert(word))) {
            return None;
        }
    }
    Some(word_bytes + data.len() / word_bytes * delta_bytes)
}

fn compressed_size(data: &[u8]) -> usize {
    let is_repeated = data.chunks(8).all(|word| *word == data[..8]);
    let sizes = ENCODINGS
        .iter()
        .filter_map(|&encoding| encoded_size(data, encoding));
    let least = sizes.chain(is_repeated.then_some(8)).min();
    least.unwrap_or(LINE_BYTES).next_multiple_of(SEGMENT_BYTES)
}

#[derive(Clone, Copy, Default)]
struct LineRecord {
    bytes: usize,
    last_use: u64,
}

/// That of one memory partition.
struct Bdi {
    tags: usize,
    memory: Memory,
    /// By slice, set and way.
    lines: HashMap<(usize, usize, usize), LineRecord>,
    whole: Counter,
    compressed: Counter,
}

fn place_of(line: &Line, way: usize) -> (usize, usize, usize) {
    (line.cache.unit, line.set, way)
}

impl Bdi {
    /// A line that a kernel writes is kept whole, since its data can change at any time.
    fn size_of(&self, at: &Origin, line: &Line) -> usize {
        let data = self
            .memory
            .line(at, line.address)
            .filter(|_| !line.is_written);
        data.map_or(LINE_BYTES, |data| compressed_size(&data))
    }
}

impl Mechanism for Bdi {
    const NAME: &str = "bdi";
    const IS_LOCAL: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        let tags = setup.parameter("tags", 2)?;
        if !(1..=setup.gpu("l2.cache.ways")?).contains(&tags) {
            return Err("`bdi.tags` must be from 1 to `l2.cache.ways`".into());
        }
        Ok(Self {
            tags,
            memory: setup.memory(),
            lines: HashMap::new(),
            whole: setup.counter("whole", "bytes"),
            compressed: setup.counter("compressed", "bytes"),
        })
    }

    fn place_line(&mut self, at: &Origin, new: &NewLine) -> Placement {
        if new.line.cache.level != Level::L2 {
            return Placement::AsUsual;
        }
        let taken = (0..new.ways.len()).filter(|&way| new.ways[way].is_valid);
        let record = |way| self.lines[&place_of(&new.line, way)];
        let used: usize = taken.clone().map(|way| record(way).bytes).sum();
        let room = new.ways.len() * LINE_BYTES / self.tags;
        match taken.min_by_key(|&way| record(way).last_use) {
            Some(oldest) if used + self.size_of(at, &new.line) > room => {
                Placement::MakeRoom(oldest)
            }
            _ => Placement::AsUsual,
        }
    }

    fn line_placed(&mut self, at: &Origin, line: &Line) {
        if line.cache.level == Level::L2 {
            let bytes = self.size_of(at, line);
            let last_use = at.cycle;
            self.lines
                .insert(place_of(line, line.way), LineRecord { bytes, last_use });
            self.whole.add(at, LINE_BYTES as u64);
            self.compressed.add(at, bytes as u64);
        }
    }

    /// A write can leave its set too full, until the next line comes there.
    fn cache_accessed(&mut self, at: &Origin, access: &Access) {
        let line = access.line;
        if line.cache.level == Level::L2 && access.is_present {
            let record = self.lines.entry(place_of(&line, line.way)).or_default();
            record.last_use = at.cycle;
            if line.is_written {
                record.bytes = LINE_BYTES;
            }
        }
    }
}

export!(Bdi);
