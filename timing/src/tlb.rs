//! A translation lookaside buffer: the pages whose place in memory a unit knows.

use crate::cache::{LINE_BYTES, Sectors, Tags};
use crate::config;

/// How many pages are remembered beside the entries.
const RECENT: usize = 8;

pub(crate) struct Tlb {
    entries: Tags,
    /// What a line's number is shifted by to give its page's.
    page_shift: u32,
    is_perfect: bool,
    /// Some pages that it has, by their low bits. They spare the host a search, as long as the order of uses does not
    /// matter, which is until an entry is first replaced.
    recent: [u64; RECENT],
    has_replaced: bool,
}

impl Tlb {
    pub fn new(keys: &config::Tlb, entries: u32) -> Self {
        Self {
            entries: Tags::lru(entries, keys.ways),
            page_shift: (u64::from(keys.page_bytes) / LINE_BYTES).trailing_zeros(),
            is_perfect: keys.perfect,
            recent: [u64::MAX; RECENT],
            has_replaced: false,
        }
    }

    /// The number of a line's page.
    #[inline]
    pub fn page_of(&self, line: u64) -> u64 {
        line >> self.page_shift
    }

    /// Whether it has a page, which then counts as used.
    #[inline]
    pub fn has(&mut self, page: u64) -> bool {
        self.recent[page as usize % RECENT] == page || self.search(page)
    }

    #[inline(never)]
    fn search(&mut self, page: u64) -> bool {
        let has_page = self.is_perfect || !self.entries.touch(page).is_empty();
        if has_page && !self.has_replaced {
            self.recent[page as usize % RECENT] = page;
        }
        has_page
    }

    /// Gives a page an entry.
    #[inline(never)]
    pub fn insert(&mut self, page: u64) {
        if self
            .entries
            .install(page, Sectors::ALL, Sectors::NONE)
            .is_some()
        {
            self.has_replaced = true;
            self.recent = [u64::MAX; RECENT];
        }
    }
}
