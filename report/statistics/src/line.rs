//! What a launch did on one line of PTX.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Where warps spent their time, for one line of PTX.
#[derive(Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct Line {
    pub function: Option<String>,
    pub line: u32,
    pub instruction: String,
    pub source: Option<(String, u32)>,
    pub issued: u64,
    pub stalled: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stalls: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub misses: Option<Misses>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub machine: Vec<MachineInstruction>,
}

/// One real machine instruction's part of a [`Line`].
#[derive(Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct MachineInstruction {
    pub address: u64,
    pub text: String,
    pub issued: u64,
    pub stalled: u64,
}

impl Line {
    /// Adds the same line of another launch.
    pub fn add(&mut self, other: Self) {
        self.issued += other.issued;
        self.stalled += other.stalled;
        for (reason, cycles) in other.stalls {
            *self.stalls.entry(reason).or_default() += cycles;
        }
        if let Some(misses) = other.misses {
            let own = self.misses.get_or_insert_default();
            own.l1.add(misses.l1);
            own.l2.add(misses.l2);
        }
        for instruction in other.machine {
            match self
                .machine
                .binary_search_by_key(&instruction.address, |own| own.address)
            {
                Ok(position) => {
                    self.machine[position].issued += instruction.issued;
                    self.machine[position].stalled += instruction.stalled;
                }
                Err(position) => self.machine.insert(position, instruction),
            }
        }
    }
}

/// What became of a [`Line`]'s accesses to each cache.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct Misses {
    pub l1: LineAccesses,
    pub l2: LineAccesses,
}

/// Accesses to the lines of one cache, by outcome.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "docs/statistics.md defines each field")]
pub struct LineAccesses {
    pub hits: u64,
    pub pending: u64,
    pub cold: u64,
    pub capacity: u64,
    pub conflict: u64,
    pub sector: u64,
}

impl LineAccesses {
    /// Those that missed, under the name of each reason.
    pub fn misses_by_reason(self) -> [(&'static str, u64); 4] {
        [
            ("cold", self.cold),
            ("capacity", self.capacity),
            ("conflict", self.conflict),
            ("sector", self.sector),
        ]
    }

    /// Those that missed, for any reason.
    pub fn missed(self) -> u64 {
        self.misses_by_reason().iter().map(|(_, count)| count).sum()
    }

    fn add(&mut self, other: Self) {
        self.hits += other.hits;
        self.pending += other.pending;
        self.cold += other.cold;
        self.capacity += other.capacity;
        self.conflict += other.conflict;
        self.sector += other.sector;
    }
}
