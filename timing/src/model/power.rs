//! Keeps each launch's account of energy and the board's, and gives the hardware the clock that follows from them.
//!
//! Energy is worked out from the counters only when it is needed. The voltage changes only at the end of a period, when
//! all accounts are brought up to date.

use warpstep_plugin::abi::ENERGY_UNIT;

use super::{Model, Running};
use crate::clock::{ClockSetting, Odometer};
use crate::energy::{Activity, Consumption, Energy, Prices, Supply};
use crate::event::NamedCounter;
use crate::governor::Load;
use crate::hooks::at_launch;
use crate::sm::Sm;
use crate::{Counters, Cycle, Gpu, LaunchId, Transfer};

/// What a launch has used up to some moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    /// What its actions have taken, and what they would have at `energy.millivolts`.
    actions: Energy,
    nominal: Energy,
    /// For how long it has been under way, in cycles of `sm_clock_khz`, and what that time has taken.
    duration: u64,
    at_rest: Energy,
    /// See [`crate::counters::Asynchronous::wgmma_cycles`].
    wgmma_cycles: u64,
}

/// What the board has used up to some moment.
#[derive(Clone, Copy, Default)]
struct Meter {
    /// That moment, with the cycles that lower clocks have cost.
    time: Cycle,
    energy: Energy,
    wgmma_cycles: u64,
    /// See [`Counters::lowered_clock_cycles`].
    lowered_cycles: u64,
}

pub(super) struct Board {
    prices: Prices,
    supply: Supply,
    /// The length of a period in cycles; 0 if one ends with each launch.
    period: u64,
    /// The meter at the start of the previous period, and of this one.
    starts: [Meter; 2],
    /// The latter, with all that has been charged since. Time, and launches that are under way, are charged at its end.
    charged: Meter,
    /// When the latest launch has ended, if that was in this period.
    launch_end: Option<Cycle>,
}

/// What a GPU's sensors show.
#[derive(Clone, Copy, Debug)]
pub struct PowerReading {
    /// The board's energy since it was made.
    pub joules: f64,
    /// Its mean power over this period of the governor and the one before.
    pub watts: f64,
    /// The clock that the governor has chosen.
    pub clock_khz: u32,
}

/// A launch that is estimated from others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skipped {
    /// See [`Counters::cycles`].
    pub cycles: u64,
    /// See [`Counters::lowered_clock_cycles`].
    pub lowered_cycles: u64,
    /// See [`crate::counters::Asynchronous::wgmma_cycles`].
    pub wgmma_cycles: u64,
    /// See [`Consumption::nominal`].
    pub nominal: Energy,
}

impl Account {
    pub fn energy(&self) -> Energy {
        self.actions + self.at_rest
    }
}

impl Meter {
    /// Adds what a launch has done between two states of its account.
    fn charge(&mut self, before: &Account, after: &Account) {
        self.energy += after.actions - before.actions;
        self.wgmma_cycles += after.wgmma_cycles - before.wgmma_cycles;
    }
}

impl Board {
    pub fn new(gpu: &Gpu) -> Self {
        let period = u64::from(gpu.power.period_ns) * u64::from(gpu.sm_clock_khz);
        Self {
            prices: Prices::new(gpu),
            supply: Supply::for_clock(gpu, gpu.sm_clock_khz),
            period: period.div_ceil(1_000_000),
            starts: Default::default(),
            charged: Meter::default(),
            launch_end: None,
        }
    }

    /// What so many cycles of `sm_clock_khz` take at the present voltage, with no work.
    fn at_rest(&self, gpu: &Gpu, cycles: u64) -> Energy {
        self.supply.scale(self.prices.of_time(gpu.seconds(cycles)))
    }

    /// An account, once its launch has come to these counters and this nominal energy at the present voltage.
    fn updated(
        &self,
        gpu: &Gpu,
        account: &Account,
        counters: &Counters,
        nominal: Energy,
    ) -> Account {
        let duration = counters.duration().max(account.duration);
        Account {
            actions: account.actions + self.supply.scale(nominal - account.nominal),
            nominal,
            duration,
            at_rest: account.at_rest + self.at_rest(gpu, duration - account.duration),
            wgmma_cycles: counters.asynchronous.wgmma_cycles,
        }
    }

    /// The meter at a time, but for the launches that are under way.
    fn meter_at(&self, gpu: &Gpu, time: Cycle) -> Meter {
        Meter {
            time: time.max(self.charged.time),
            energy: self.charged.energy + self.at_rest(gpu, time - self.charged.time),
            ..self.charged
        }
    }

    fn period_end(&self) -> Cycle {
        Cycle(self.charged.time.0 + self.period)
    }
}

impl Model {
    /// What the clock has counted from a launch's start until a cycle.
    pub(super) fn clock_since_start(&self, launch: &Running, now: Cycle) -> Odometer {
        self.clock.odometer(&self.gpu, now) - launch.odometer
    }

    /// The counters and the account of the launch at a position, as of the end of the latest epoch.
    pub(super) fn progress(&mut self, position: usize) -> (Counters, Account) {
        let launch = &self.running[position];
        let mut counters = self.hardware.counters_so_far(launch.id, self.horizon);
        counters.cycles = self.horizon - launch.start;
        counters.lost_cycles = self.clock_since_start(launch, self.horizon).lost();
        let nominal = self
            .board
            .prices
            .of_actions(&self.activity(launch.id, &counters));
        let account = self
            .board
            .updated(&self.gpu, &launch.account, &counters, nominal);
        (counters, account)
    }

    fn activity(&self, launch: LaunchId, counters: &Counters) -> Activity {
        let program = &self.grids[launch.index()].program;
        self.hardware.activity(&self.gpu, launch, program, counters)
    }

    /// Gives the energy of a launch that has ended, with what mechanisms have charged among their counters.
    pub(super) fn close_account(
        &mut self,
        launch: &Running,
        end: Cycle,
        counters: &Counters,
        observed: &[NamedCounter],
    ) -> Consumption {
        let activity = self.activity(launch.id, counters);
        let mut nominal = self.board.prices.of_actions(&activity);
        for counter in observed
            .iter()
            .filter(|counter| counter.unit == ENERGY_UNIT)
        {
            nominal += Prices::of_charge(counter.value);
        }
        let account = self
            .board
            .updated(&self.gpu, &launch.account, counters, nominal);
        self.board.charged.charge(&launch.account, &account);
        self.board.launch_end = self.board.launch_end.max(Some(end));
        let overlapped_share = match counters.overlapped_cycles {
            0 => 0.0,
            // The latency that has passed behind earlier work is then shared too.
            cycles => (cycles + u64::from(launch.hidden_latency)) as f64 / counters.cycles as f64,
        };
        Consumption {
            clock_khz: self.clock.setting.governed_khz,
            energy: account.energy(),
            overlapped_joules: account.energy().static_part() * overlapped_share,
            actions: self.gpu.statistics.actions.then(|| Box::new(activity)),
            nominal,
        }
    }

    pub(super) fn charge_transfer(&mut self, transfer: &Transfer) {
        let nominal = self
            .board
            .prices
            .of_actions(&Activity::of_transfer(transfer));
        self.board.charged.energy += self.board.supply.scale(nominal);
    }

    /// Has the board draw what a launch would, from now on, that is not simulated. Gives its duration and its energy at
    /// the present clock, as [`Counters::duration`] and [`Consumption::energy`] would be.
    pub fn skip(&mut self, launch: &Skipped) -> (u64, Energy) {
        let lost_in = |cycles, is_lowered| {
            let setting = ClockSetting {
                is_lowered,
                ..self.clock.setting
            };
            setting.count(&self.gpu, cycles).lost()
        };
        let steady_cycles = launch.cycles - launch.lowered_cycles;
        let duration =
            launch.cycles + lost_in(launch.lowered_cycles, true) + lost_in(steady_cycles, false);
        let actions = self.board.supply.scale(launch.nominal);
        let charged = &mut self.board.charged;
        charged.energy += actions;
        charged.wgmma_cycles += launch.wgmma_cycles;
        charged.lowered_cycles += launch.lowered_cycles;
        self.board.launch_end = self
            .board
            .launch_end
            .max(Some(Cycle(self.now.0 + duration)));
        (duration, actions + self.board.at_rest(&self.gpu, duration))
    }

    /// What its sensors show now.
    pub fn read_power(&mut self) -> PowerReading {
        let mut meter = self
            .board
            .meter_at(&self.gpu, self.real_time().max(self.now));
        for position in 0..self.running.len() {
            let (_, account) = self.progress(position);
            meter.charge(&self.running[position].account, &account);
        }
        let [start, _] = self.board.starts;
        let watts = match meter.time - start.time {
            0 => self.board.at_rest(&self.gpu, 1).total() / self.gpu.seconds(1),
            cycles => (meter.energy - start.energy).total() / self.gpu.seconds(cycles),
        };
        PowerReading {
            joules: meter.energy.total(),
            watts,
            clock_khz: self.clock.setting.governed_khz,
        }
    }

    /// When the latest epoch has ended, or the present if no launch is under way.
    fn real_time(&self) -> Cycle {
        match self.running.is_empty() {
            true => self.now,
            false => self.time_of(self.horizon),
        }
    }

    /// After an epoch, ends the governor's period if its time has come.
    pub(super) fn govern_busy_gpu(&mut self) {
        match self.board.launch_end {
            Some(end) if self.board.period == 0 => self.end_period(end),
            _ if self.board.period == 0 || self.running.is_empty() => {}
            _ if self.real_time() >= self.board.period_end() => self.end_period(self.real_time()),
            _ => {}
        }
    }

    /// Ends the periods that have passed while no launch was under way.
    pub(super) fn govern_idle_gpu(&mut self) {
        // The energy of a launch has been charged whole, so its period cannot end before it has.
        let first_end = match self.board.launch_end {
            Some(end) => end.max(self.board.period_end()),
            None if self.board.period == 0 => return,
            None => self.board.period_end(),
        };
        if self.now >= first_end {
            self.end_period(first_end);
        }
        // Of any further ones, only the first can have another voltage than the rest.
        if self.board.period > 0 && self.now >= self.board.period_end() {
            self.end_period(self.board.period_end());
        }
        if self.board.period > 0 && self.now >= self.board.period_end() {
            self.end_period(self.now);
        }
    }

    /// Brings all accounts up to date, and chooses the clock for the next period.
    fn end_period(&mut self, time: Cycle) {
        for position in 0..self.running.len() {
            let (_, account) = self.progress(position);
            let before = std::mem::replace(&mut self.running[position].account, account);
            self.board.charged.charge(&before, &account);
        }
        let gpu = &self.gpu;
        self.board.charged = self.board.meter_at(gpu, time);
        self.board.launch_end = None;
        let [_, start] = self.board.starts;
        let mut end = self.board.charged;
        end.lowered_cycles += self.clock.odometer(gpu, self.horizon).lowered;
        let cycles = end.time - start.time;
        if cycles == 0 {
            return;
        }
        self.board.starts = [start, end];
        let seconds = gpu.seconds(cycles);
        let mut setting = self.clock.setting;
        let own_cycles = seconds * f64::from(setting.governed_khz) * 1000.0;
        setting.is_lowered = (end.lowered_cycles - start.lowered_cycles) as f64 > own_cycles / 2.0;
        let tensor_cycles =
            seconds * f64::from(setting.khz(gpu)) * 1000.0 * f64::from(gpu.sms * gpu.sub_cores);
        let load = Load {
            watts: (end.energy - start.energy) * seconds.recip(),
            setting,
            tensor_share: (end.wgmma_cycles - start.wgmma_cycles) as f64 / tensor_cycles,
        };
        let period = load.describe(gpu, seconds);
        let mut setting = self.clock.setting;
        self.checking_policies(|model| {
            let at = at_launch(time, LaunchId::default());
            setting.governed_khz = model.mechanisms.rest.choose_clock(at, &period);
        });
        self.board.supply = Supply::for_clock(&self.gpu, setting.governed_khz);
        self.set_clock(self.horizon, setting);
    }

    /// Gives the SMs their clock for an epoch that starts `now`, which is the lower one if a tensor core has worked of
    /// late. They have had no work since the horizon.
    pub(super) fn follow_tensor_cores(&mut self, now: Cycle) {
        let with_products = self.running.iter().filter(|launch| launch.lowers_clock);
        let first_start = with_products.map(|launch| launch.ready).min();
        let lowered_until = first_start.and_then(|start| {
            let latest = self.hardware.sms.iter().map(Sm::tensor_cores_free).max()?;
            (latest > start).then(|| latest + self.gpu.core.tensor_clock_cycles)
        });
        let setting = ClockSetting {
            is_lowered: lowered_until > Some(now),
            ..self.clock.setting
        };
        let change = lowered_until.map_or(now, |until| until.clamp(self.horizon, now));
        self.set_clock(change, setting);
    }

    /// Gives new hardware the governor's clock.
    pub(super) fn restart_clock(&mut self) {
        let setting = ClockSetting {
            is_lowered: false,
            ..self.clock.setting
        };
        self.clock.set(&self.gpu, self.horizon, setting);
        self.hardware.memory.retime(&setting.applied_to(&self.gpu));
    }

    fn set_clock(&mut self, now: Cycle, setting: ClockSetting) {
        if self.clock.set(&self.gpu, now, setting) {
            self.hardware.memory.retime(&setting.applied_to(&self.gpu));
        }
    }
}
