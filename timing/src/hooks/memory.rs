//! The hooks of the address map, the interconnect, DRAM and the hub.

use warpstep_plugin::{
    Bank, Collector, DramLine, DramPlace, Fault, Home, Hop, Migration, TlbMiss, Translation, Trip,
};

use super::{At, Hook, Hooks};
use crate::policy::check_route;

const MOST_HOPS: usize = 256;
/// The first number that a mechanism may not give a line in its slice, or a page.
const END_OF_NUMBERS: u64 = 1 << 48;

impl Hooks {
    /// The home of a line, on a GPU with so many slices and chips.
    pub fn map_line(&mut self, at: At, address: u64, slices: u32, chips: u32) -> Home {
        let homes = self.homes.clone();
        self.decide(Hook::MapLine, |instance| {
            match instance.map_line(&at, address)? {
                Home::Chip(chip) if chip >= chips as usize || chips > slices => Err(format!(
                    "chose chip {chip}, where {chips} chips have {slices} slices"
                )),
                Home::Slice { slice, .. } if slice >= slices as usize => {
                    Err(format!("chose slice {slice} of {slices}"))
                }
                Home::Slice { line, .. } if line >= END_OF_NUMBERS => Err(format!(
                    "numbered a line {line:#x}, which is not below 2^48"
                )),
                Home::Slice { slice, line } => {
                    match *homes.lock().entry((slice, line)).or_insert(address) {
                        owner if owner == address => Ok(Home::Slice { slice, line }),
                        owner => Err(format!(
                            "made both {owner:#x} and {address:#x} line {line} of slice {slice}"
                        )),
                    }
                }
                home => Ok(home),
            }
        })
    }

    /// Gives a packet that has no links yet those of the first mechanism that has any for it.
    pub fn route(&mut self, at: At, trip: &Trip, hops: &mut Vec<Hop>) {
        self.each(Hook::Route, |instance| {
            let mut room = [Hop::default(); MOST_HOPS];
            let mut own = Collector::new(&mut room);
            instance.route(&at, trip, &mut own)?;
            if hops.is_empty() {
                hops.extend_from_slice(&own);
            }
            check_route(&own)
        });
    }

    pub fn map_dram(&mut self, at: At, line: &DramLine, banks: u32) -> DramPlace {
        self.decide(Hook::MapDram, |instance| {
            match instance.map_dram(&at, line)? {
                DramPlace::Row { bank, .. } if bank >= banks as usize => {
                    Err(format!("chose bank {bank} of {banks}"))
                }
                place => Ok(place),
            }
        })
    }

    /// The position of the request that a bank serves next, unless that is for the configured scheduler to say.
    pub fn schedule_dram(&mut self, at: At, bank: &Bank) -> Option<usize> {
        let among = (bank.requests.len(), "DRAM requests");
        self.choose(Hook::ScheduleDram, among, |instance| {
            instance.schedule_dram(&at, bank)
        })
    }

    pub fn translate(&mut self, at: At, miss: &TlbMiss) -> Translation {
        self.decide(Hook::Translate, |instance| {
            match instance.translate(&at, miss)? {
                Translation::Prefetch(page) if page >= END_OF_NUMBERS => {
                    Err(format!("prefetched page {page:#x}, which no memory has"))
                }
                translation => Ok(translation),
            }
        })
    }

    pub fn page_faulted(&mut self, at: At, fault: &Fault) -> Migration {
        self.decide(Hook::PageFaulted, |instance| {
            instance.page_faulted(&at, fault)
        })
    }

    /// The position of the block that a full GPU gives up, unless that is the oldest.
    pub fn evict_pages(&mut self, at: At, blocks: &[u64]) -> Option<usize> {
        let among = (blocks.len(), "blocks of pages");
        self.choose(Hook::EvictPages, among, |instance| {
            instance.evict_pages(&at, blocks.into())
        })
    }
}
