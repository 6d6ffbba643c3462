//! What an action and a second cost on one GPU, at any voltage.

use enum_map::EnumMap;

use super::{Action, Activity, Component, Energy};
use crate::Gpu;

const JOULES_PER_FEMTOJOULE: f64 = 1e-15;
const BYTES_PER_REGISTER: u32 = 4;

/// The chip's voltage, as a share of `energy.millivolts`.
#[derive(Clone, Copy)]
pub(crate) struct Supply(f64);

pub(crate) struct Prices {
    /// The joules of each action if no bit toggles, and what random data adds.
    actions: EnumMap<Action, [f64; 2]>,
    /// The watts of doing nothing.
    at_rest: Energy,
}

impl Supply {
    /// The voltage that a clock needs.
    pub fn for_clock(gpu: &Gpu, khz: u32) -> Self {
        Self(gpu.power.millivolts_at(khz) / f64::from(gpu.energy.millivolts))
    }

    /// What an energy at `energy.millivolts` becomes at this voltage.
    pub fn scale(self, nominal: Energy) -> Energy {
        nominal.map(|component, joules| match component {
            // Leakage grows faster than switching does, since the current rises with the voltage too.
            Component::Leakage => joules * self.0.powi(3),
            _ if component.is_on_core_rail() => joules * self.0.powi(2),
            _ => joules,
        })
    }

    /// This voltage as a share of another.
    pub fn relative_to(self, other: Self) -> Self {
        Self(self.0 / other.0)
    }
}

/// How much more an action takes in this GPU than in the one that the energies are given for.
fn size_factor(gpu: &Gpu, action: Action) -> f64 {
    let keys = &gpu.energy;
    // The wires of an array, and those across a chip, grow with the side of its square.
    let side = |size: u32, given_for: u32| (f64::from(size) / f64::from(given_for)).sqrt();
    let size = match action {
        Action::RegisterAccess | Action::MmaOperands => {
            side(gpu.registers_per_sm, keys.registers_per_sm)
        }
        Action::SharedPass
        | Action::SharedReplay
        | Action::OperandLine
        | Action::L1Pass
        | Action::L1Replay => side(gpu.on_chip_bytes(), keys.l1_bytes),
        Action::L2Read | Action::L2Write => side(gpu.l2.cache.bytes, keys.l2_bytes),
        Action::Packet | Action::CrossbarSector => side(gpu.sms, keys.sms),
        _ => 1.0,
    };
    let percent = match action.component() {
        Component::Dram => keys.dram_percent,
        Component::Links | Component::Mechanisms => 100,
        _ => keys.chip_percent,
    };
    size * f64::from(percent) / 100.0
}

impl Gpu {
    /// The size of an SM's array for its L1 cache and shared memory.
    fn on_chip_bytes(&self) -> u32 {
        match self.l1.carveouts.is_empty() {
            true => self.l1.cache.bytes + self.shared_per_sm,
            false => self.l1.cache.bytes.max(self.shared_per_sm),
        }
    }

    /// The watts that it draws for doing nothing, at `energy.millivolts`.
    fn at_rest(&self) -> Energy {
        let keys = &self.power;
        let sm_bytes = self.on_chip_bytes() + self.registers_per_sm * BYTES_PER_REGISTER;
        let sram_bytes = f64::from(self.sms) * f64::from(sm_bytes) + f64::from(self.l2.cache.bytes);
        let logic = f64::from(self.sms) * f64::from(keys.sm_milliwatts);
        let sram = sram_bytes / f64::from(1 << 20) * f64::from(keys.mebibyte_milliwatts);
        let dram = f64::from(self.dram.channels) * f64::from(keys.channel_milliwatts);
        let mut watts = Energy::default();
        watts[Component::Leakage] = (logic + sram) / 1000.0;
        watts[Component::Idle] = (dram + f64::from(keys.board_milliwatts)) / 1000.0;
        watts
    }
}

impl Prices {
    pub fn new(gpu: &Gpu) -> Self {
        let joules = |action, price: crate::config::Price| {
            let factor = size_factor(gpu, action) * JOULES_PER_FEMTOJOULE;
            [price.fixed, price.data].map(|femtojoules| f64::from(femtojoules) * factor)
        };
        Self {
            actions: gpu.energy.actions.map(joules),
            at_rest: gpu.at_rest(),
        }
    }

    /// What some actions take at `energy.millivolts`.
    pub fn of_actions(&self, activity: &Activity) -> Energy {
        let mut energy = Energy::default();
        for (action, amount) in activity.0 {
            let [fixed, data] = self.actions[action];
            energy[action.component()] +=
                amount.count as f64 * fixed + amount.toggling as f64 * data;
        }
        energy
    }

    /// The same for what a mechanism has charged.
    pub fn of_charge(femtojoules: u64) -> Energy {
        let mut energy = Energy::default();
        energy[Component::Mechanisms] = femtojoules as f64 * JOULES_PER_FEMTOJOULE;
        energy
    }

    /// The same for letting time pass.
    pub fn of_time(&self, seconds: f64) -> Energy {
        self.at_rest * seconds
    }
}
