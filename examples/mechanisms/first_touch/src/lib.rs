//! First-touch placement on a package of several chips, after MCM-GPU (Arunkumar and others, ISCA 2017).
//!
//! A page goes to the memory of the chip that first uses it. That pays only if the same chip uses it again, so each chip
//! also gets its own run of every launch's blocks.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;

use warpstep_plugin::{
    BlockChoice, Counter, Home, Launch, Mechanism, Origin, Result, Setup, export,
};

struct FirstTouch {
    page_bytes: NonZeroU64,
    sms: usize,
    chips: usize,
    /// By page: its chip.
    homes: HashMap<u64, usize>,
    /// By launch, and then by chip: the blocks of its run that have not been placed.
    runs: HashMap<usize, Vec<Range<u64>>>,
    local: Counter,
    remote: Counter,
}

impl FirstTouch {
    fn chip_of(&self, sm: usize) -> usize {
        sm * self.chips / self.sms
    }
}

impl Mechanism for FirstTouch {
    const NAME: &str = "first_touch";

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            page_bytes: setup.parameter("page_bytes", NonZeroU64::try_from(16 << 10)?)?,
            sms: setup.gpu("sms")?,
            chips: setup.gpu("interconnect.chips")?,
            homes: HashMap::new(),
            runs: HashMap::new(),
            local: setup.counter("local", "requests"),
            remote: setup.counter("remote", "requests"),
        })
    }

    fn launch_started(&mut self, at: &Origin, launch: &Launch) {
        let chips = self.chips as u64;
        let run = |chip| launch.blocks * chip / chips..launch.blocks * (chip + 1) / chips;
        self.runs.insert(at.launch, (0..chips).map(run).collect());
    }

    fn choose_block(&mut self, at: &Origin) -> BlockChoice {
        let chip = self.chip_of(at.sm);
        let runs = self.runs.get_mut(&at.launch).expect("it has started");
        // A chip that is through with its own run helps with the end of another.
        let block = runs[chip]
            .next()
            .or_else(|| runs.iter_mut().find_map(Range::next_back));
        BlockChoice::Number(block.expect("a block is waiting"))
    }

    fn map_line(&mut self, at: &Origin, address: u64) -> Home {
        let page = address / self.page_bytes;
        if at.is_copy || at.instruction == Origin::NO_INSTRUCTION {
            return self
                .homes
                .get(&page)
                .map_or(Home::AsUsual, |&chip| Home::Chip(chip));
        }
        let own = self.chip_of(at.sm);
        let home = *self.homes.entry(page).or_insert(own);
        let counter = if home == own {
            &self.local
        } else {
            &self.remote
        };
        counter.add(at, 1);
        Home::Chip(home)
    }
}

export!(FirstTouch);
