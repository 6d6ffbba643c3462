//! A worked mechanism: static warp limiting. Each sub-core issues only from its few oldest warps, which then have more of
//! the L1 cache. It is off until `--set throttle.warps=N` gives it a limit.
//!
//! `cargo doc --open` lists all hooks, under `warpstep_plugin::Mechanism`.

use warpstep_plugin::{
    Counter, Level, Line, Mechanism, Origin, Result, Setup, WarpSet, WarpState, Warps, export,
};

struct Throttle {
    /// How many warps of a sub-core may issue; 0 for all.
    warps: usize,
    held_back: Counter,
    evicted: Counter,
}

impl Mechanism for Throttle {
    /// Its parameters are `throttle.*`, and its counters `timing.observed.throttle.*`.
    const NAME: &str = "throttle";

    fn new(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            warps: setup.parameter("warps", 0)?,
            held_back: setup.counter("held_back", "cycles"),
            evicted: setup.counter("evicted", "lines"),
        })
    }

    /// A hook that decides something.
    fn allow_warps(&mut self, _: &Origin, warps: &Warps) -> WarpSet {
        if self.warps == 0 {
            return WarpSet::ALL;
        }
        // A warp at a barrier gives up its place, or the warps that it waits for would starve.
        let mut running = Vec::from_iter(warps.all.iter());
        running.retain(|warp| warp.state != WarpState::Barrier);
        running.sort_by_key(|warp| warp.arrival);
        let (allowed, held) = running.split_at(self.warps.min(running.len()));
        for warp in held.iter().filter(|warp| warp.state == WarpState::Ready) {
            self.held_back.add(&warp.origin, 1);
        }
        allowed.iter().copied().collect()
    }

    /// A hook that only watches.
    fn line_evicted(&mut self, at: &Origin, line: &Line) {
        if line.cache.level == Level::L1 {
            self.evicted.add(at, 1);
        }
    }
}

export!(Throttle);

#[test]
fn only_the_oldest_warps_may_issue() {
    let warp = |(position, arrival)| warpstep_plugin::Warp {
        position,
        arrival,
        ..Default::default()
    };
    let all = [(0, 30), (1, 10), (2, 20)].map(warp);
    let warps = Warps {
        sub_core: 0,
        all: all.as_slice().into(),
    };
    let at = Origin::default();

    let mut off: Throttle = Setup::make(&[]).unwrap();
    assert_eq!(off.allow_warps(&at, &warps), WarpSet::ALL);

    let mut on: Throttle = Setup::make(&[("throttle.warps", "2")]).unwrap();
    assert_eq!(on.allow_warps(&at, &warps), WarpSet(0b110));
    assert_eq!(on.held_back.get(&at), 1);
}
