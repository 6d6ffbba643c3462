//! Launches share each SM by quota, after simultaneous multikernel (Wang and others, HPCA 2016) and Warped-Slicer (Xu and
//! others, ISCA 2016).
//!
//! A GPU gives a later launch only what an earlier one leaves over, so two large ones hardly overlap. With a quota, one
//! that computes runs beside one that waits for memory.

use std::collections::BTreeMap;

use warpstep_plugin::{Counter, Launch, Mechanism, Origin, Result, Room, Setup, export};

struct Quota {
    /// The share of an SM that the oldest launch gets beside others, which divide the rest.
    first_percent: u32,
    /// By when it has started: each launch under way, and how many of its blocks an SM holds.
    launches: BTreeMap<u64, (usize, u32)>,
    started: u64,
    limited: Counter,
}

impl Mechanism for Quota {
    const NAME: &str = "quota";

    fn new(setup: &mut Setup) -> Result<Self> {
        let first_percent = setup.parameter("first_percent", 50)?;
        if first_percent > 100 {
            return Err("`quota.first_percent` is at most 100".into());
        }
        Ok(Self {
            first_percent,
            launches: BTreeMap::new(),
            started: 0,
            limited: setup.counter("limited", "placements"),
        })
    }

    fn launch_started(&mut self, at: &Origin, launch: &Launch) {
        self.started += 1;
        self.launches
            .insert(self.started, (at.launch, launch.blocks_per_sm));
    }

    fn launch_ended(&mut self, at: &Origin) {
        self.launches
            .retain(|_, &mut (launch, _)| launch != at.launch);
    }

    fn limit_room(&mut self, at: &Origin, room: &mut Room) {
        let others = self.launches.len() as u32 - 1;
        let mut by_age = self.launches.values().enumerate();
        let (age, &(_, blocks_per_sm)) = by_age
            .find(|(_, (launch, _))| *launch == at.launch)
            .expect("it has started");
        let percent = match (others, age) {
            (0, _) => return,
            (_, 0) => self.first_percent,
            _ => (100 - self.first_percent) / others,
        };
        // With no block at all, a launch would starve.
        let quota = (blocks_per_sm * percent / 100).max(1);
        for (free, resident) in room.free.iter_mut().zip(room.resident.iter()) {
            *free = quota.saturating_sub(*resident).min(*free);
        }
        self.limited.add(at, 1);
    }
}

export!(Quota);
