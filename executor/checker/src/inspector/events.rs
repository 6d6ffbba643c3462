//! Follows what orders accesses.

use warpstep_lowering::mask::lanes;
use warpstep_lowering::probe::{Event, Strength};

use super::{Inspector, Resident, Who};
use crate::block::{Block, Release};
use crate::meetings::{LeadsTo, Meetings, Misuse};

impl Inspector {
    /// Some lanes come to an event, with the same operands. `alive` has the lanes of their warp that have not exited.
    pub fn notice(&mut self, who: Who, event: Event, operands: [u32; 2], alive: u32) {
        let changes_order = match event {
            Event::Use | Event::CommitCopies => false,
            Event::Meeting { orders } => orders,
            // A barrier for all threads does so only once it is complete.
            Event::Barrier { .. } => operands[1] != 0,
            _ => true,
        };
        if changes_order {
            self.record_deferred_reads();
        }
        let (Who { warp, mask, site }, order) = (who, &mut self.order);
        let (
            Resident {
                block,
                meetings,
                waits_at,
                ..
            },
            line,
        ) = (&mut self.residents[self.running], self.sites[site].line);
        match event {
            Event::Use => {}
            Event::Meeting { orders } => {
                let (met, misuse) = meetings.meet(warp, mask, operands[0], alive, line);
                if self.checks.race && orders {
                    block.meet(order, warp, met, alive & !met == 0);
                }
                self.report_misuse(misuse);
            }
            Event::Barrier { aligned } if operands[1] == 0 => {
                let misuse = meetings.arrive(warp, mask, line, aligned);
                waits_at[warp] = None;
                self.report_misuse(misuse);
            }
            _ if !self.checks.race => {}
            Event::Barrier { .. } => {
                let (barrier, view) = (
                    operands[0] as usize % block.arrivals.len(),
                    block.snapshot(order, warp, mask),
                );
                (block.arrivals[barrier], waits_at[warp]) =
                    (order.join(block.arrivals[barrier], view), Some(barrier));
            }
            Event::Fence(reach) => self.fence(who, reach),
            Event::ClusterArrival => {
                let (all, view) = (
                    self.clusters.entry(block.number - self.rank).or_default(),
                    block.snapshot(order, warp, mask),
                );
                *all = order.join(*all, view);
            }
            Event::ClusterDeparture => {
                let all = self
                    .clusters
                    .get(&(block.number - self.rank))
                    .copied()
                    .unwrap_or(0);
                block.warps[warp].view = order.join(block.warps[warp].view, all);
            }
            Event::CommitCopies => block.warps[warp].groups += 1,
            Event::AwaitCopies(left) => {
                let own = &mut block.warps[warp];
                let end = left.map_or(u32::MAX, |left| own.groups.saturating_sub(left));
                while let Some((_, bytes)) = own.copies.pop_front_if(|(group, _)| *group < end) {
                    Block::land(&block.shared, bytes, order.now);
                }
            }
        }
    }

    pub(super) fn fence(&mut self, Who { warp, mask, .. }: Who, reach: Strength) {
        self.record_deferred_reads();
        let block = &mut self.residents[self.running].block;
        let view = block.snapshot(&mut self.order, warp, mask);
        let releases = block.warps[warp].releases.get_or_insert_default();
        for lane in lanes(mask) {
            let anywhere = if reach == Strength::Device {
                view
            } else {
                releases[lane].anywhere
            };
            releases[lane] = Release {
                anywhere,
                within_block: view,
            };
        }
    }

    /// A barrier of the running block lets some warps go on. `is_all` says that it has no others.
    pub fn release(&mut self, warps: u32, is_all: bool) {
        if !self.checks.follow_order() {
            return;
        }
        let waits_at = &self.residents[self.running].waits_at;
        if waits_at.iter().any(Option::is_some) {
            self.record_deferred_reads();
        }
        let Resident {
            block, waits_at, ..
        } = &mut self.residents[self.running];
        let barriers: Vec<_> = lanes(warps)
            .filter_map(|warp| Some((warp, waits_at[warp].take()?)))
            .collect();
        for &(warp, barrier) in &barriers {
            block.warps[warp].view = self
                .order
                .join(block.warps[warp].view, block.arrivals[barrier]);
        }
        barriers
            .iter()
            .for_each(|&(_, barrier)| block.arrivals[barrier] = 0);
        // A barrier with a count says nothing about warps that have exited.
        if is_all && (barriers.is_empty() || barriers.len() == block.warps.len()) {
            block.pass_barrier(&mut self.order);
            self.forget_ordered_accesses();
            self.ask_meetings(Meetings::release);
        }
    }

    #[inline(always)]
    pub(super) fn ask_meetings(
        &mut self,
        ask: impl FnOnce(&mut Meetings, LeadsTo) -> Option<Misuse>,
    ) {
        let mut leads_to = |from, to| {
            *self
                .paths
                .entry((from, to))
                .or_insert_with(|| self.subject.leads_to(from, to))
        };
        if let misuse @ Some(_) = ask(&mut self.residents[self.running].meetings, &mut leads_to) {
            self.report_misuse(misuse);
        }
    }
}
