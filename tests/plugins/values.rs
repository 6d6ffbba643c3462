//! Adds up what it sees of registers and of memory, and misbehaves if asked to.

use warpstep_plugin::{
    Access, Counter, Level, Mechanism, Memory, Origin, Register, Result, Room, Setup, export,
};

struct Values {
    panics: bool,
    runs_one_block: bool,
    weights: Vec<u64>,
    memory: Memory,
    last_words: Counter,
    last_lanes: Counter,
}

impl Mechanism for Values {
    const NAME: &str = "values";
    const READS_REGISTERS: bool = true;

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            panics: setup.parameter("on.access.panics", false)?,
            runs_one_block: setup.parameter("runs_one_block", false)?,
            weights: setup.list("weights")?,
            memory: setup.memory(),
            last_words: setup.counter("last_words", "sum"),
            last_lanes: setup.counter("last_lanes", "sum"),
        })
    }

    fn limit_room(&mut self, _: &Origin, room: &mut Room) {
        if self.runs_one_block && room.resident.contains(&1) {
            room.free.fill(0);
        }
    }

    fn cache_accessed(&mut self, at: &Origin, access: &Access) {
        assert!(!self.panics, "as asked");
        if access.line.cache.level == Level::L1 && !access.line.is_written {
            let data = self.memory.line(at, access.line.address).unwrap();
            let word = u32::from_le_bytes(*data.last_chunk().unwrap());
            self.last_words
                .add(at, u64::from(word) * self.weights.iter().product::<u64>());
        }
    }

    fn register_written(&mut self, at: &Origin, register: &Register) {
        if register.bits == 32 {
            self.last_lanes.add(at, register.values[31]);
        }
    }
}

export!(Values);
