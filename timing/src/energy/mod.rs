//! Turns what the model has counted into joules. `docs/power.md` has the equations.
//!
//! | file | job |
//! |---|---|
//! | `action.rs` | the things that take energy, and the components that they belong to |
//! | `work.rs` | the actions of one micro-operation |
//! | `activity.rs` | how often a launch has done each action |
//! | `randomness.rs` | how much its data has toggled |
//! | `prices.rs` | what an action and a second cost on one GPU, at any voltage |
//!
//! Invariant: what host threads count are whole numbers, so no energy depends on the order in which they are added.

mod action;
mod activity;
mod prices;
mod randomness;
mod work;

use std::ops::{Add, AddAssign, Index, IndexMut, Mul, Sub};

use enum_map::EnumMap;
use serde::Serialize;

pub use self::action::{Action, Component};
pub(crate) use self::activity::Executions;
pub use self::activity::{Activity, Amount};
pub(crate) use self::prices::{Prices, Supply};
pub(crate) use self::work::Work;

/// Joules by component. It also serves for watts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Energy(EnumMap<Component, f64>);

/// A launch's energy, and what that follows from.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Consumption {
    /// The clock that the governor had chosen when it ended.
    pub clock_khz: u32,
    /// What its own actions took, and what the board took meanwhile for doing nothing.
    pub energy: Energy,
    /// What the board took for doing nothing while an earlier launch was under way on it too, which a total counts once.
    pub overlapped_joules: f64,
    /// Its actions, if `statistics.actions` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Box<Activity>>,
    /// What its actions would have taken at `energy.millivolts`.
    #[serde(skip)]
    pub nominal: Energy,
}

impl Energy {
    /// The sum of its components.
    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    /// The sum of those that pass with time, whether or not the GPU works.
    pub fn static_part(&self) -> f64 {
        self[Component::Idle] + self[Component::Leakage]
    }

    fn map(&self, change: impl Fn(Component, f64) -> f64) -> Self {
        Self(self.0.map(change))
    }
}

impl Index<Component> for Energy {
    type Output = f64;

    fn index(&self, component: Component) -> &f64 {
        &self.0[component]
    }
}

impl IndexMut<Component> for Energy {
    fn index_mut(&mut self, component: Component) -> &mut f64 {
        &mut self.0[component]
    }
}

impl Add for Energy {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.map(|component, joules| joules + other[component])
    }
}

impl AddAssign for Energy {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Energy {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.map(|component, joules| joules - other[component])
    }
}

impl Mul<f64> for Energy {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self.map(|_, joules| joules * factor)
    }
}
