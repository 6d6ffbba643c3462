//! The hooks of the work distributor and of the sub-cores.

use warpstep_plugin::{BlockChoice, Issue, Register, Room, Warps};

use super::{At, Hook, Hooks};

impl Hooks {
    /// Has the mechanisms lower each SM's room for a launch. Gives the name of the last that has.
    pub fn limit_room(
        &mut self,
        at: At,
        free: &mut [u32],
        resident: &[u32],
    ) -> Option<&'static str> {
        let mut limiter = None;
        self.each(Hook::LimitRoom, |instance| {
            let before = free.to_vec();
            let mut room = Room {
                free: (&mut *free).into(),
                resident: resident.into(),
            };
            instance.limit_room(&at, &mut room)?;
            if let Some(sm) = (0..free.len()).find(|&sm| free[sm] > before[sm]) {
                return Err(format!(
                    "gave SM {sm} room for {} blocks, which has it for {}",
                    free[sm], before[sm]
                ));
            }
            if *free != before {
                limiter = Some(instance.name());
            }
            Ok(())
        });
        limiter
    }

    /// The block that an SM is to get, unless that is the next.
    pub fn choose_block(&mut self, at: At, is_waiting: impl Fn(u64) -> bool) -> Option<u64> {
        self.decide(Hook::ChooseBlock, |instance| {
            match instance.choose_block(&at)? {
                BlockChoice::Next => Ok(None),
                BlockChoice::Number(block) if is_waiting(block) => Ok(Some(block)),
                BlockChoice::Number(block) => Err(format!(
                    "chose block {block}, which is not waiting to be placed"
                )),
            }
        })
    }

    pub fn block_started(&mut self, at: At) {
        self.each(Hook::BlockStarted, |instance| instance.block_started(&at));
    }

    pub fn block_ended(&mut self, at: At) {
        self.each(Hook::BlockEnded, |instance| instance.block_ended(&at));
    }

    /// Those of the `ready` warps that all mechanisms allow. `held` is told which ones each has taken out.
    pub fn allow_warps(
        &mut self,
        at: At,
        warps: &Warps,
        ready: u64,
        mut held: impl FnMut(&'static str, u64),
    ) -> u64 {
        let mut allowed = ready;
        self.each(Hook::AllowWarps, |instance| {
            let own = instance.allow_warps(&at, warps)?.0;
            if allowed & !own != 0 {
                held(instance.name(), allowed & !own);
            }
            allowed &= own;
            Ok(())
        });
        allowed
    }

    pub fn issued(&mut self, at: At, issue: &Issue) {
        self.each(Hook::Issued, |instance| instance.issued(&at, issue));
    }

    pub fn register_written(&mut self, at: At, register: &Register) {
        self.each(Hook::RegisterWritten, |instance| {
            instance.register_written(&at, register)
        });
    }
}
