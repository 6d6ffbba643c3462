//! Energy, and the clock that the governor chooses.

use enum_map::Enum;
use warpstep_machine_code::Class::*;
use warpstep_timing::energy::{Action, Component, Energy};
use warpstep_timing::plugin::abi::Definition;
use warpstep_timing::plugin::{self, Clock, Counter, Issue, Mechanism, Origin, Period, Setup};
use warpstep_timing::{Cycle, Ended, Ending, Gpu, Model, Skipped, Transfer};

use crate::support::{
    At, Kernel, Scripts, assert_near, idle, lanes, op, plain, plugged, run_together,
    transfer_cycles,
};

/// Makes [`busy`] draw 100 W more at 1 GHz and the preset's highest voltage.
pub const HOT: [&str; 4] = [
    "energy.actions.issue.fixed=100000000",
    "power.clocks_khz=[500000,1000000]",
    "power.voltages_mv=[700,1050]",
    "power.limit_watts=130",
];

/// One warp that issues in every cycle, for ten microseconds.
pub fn busy() -> Kernel<'static> {
    Kernel::of(&[op(Fp32, 0, &[]); 10], 1000)
}

fn run(kernel: &Kernel, model: &mut Model) -> Ended {
    run_together(&[kernel], model).remove(0)
}

fn energy(kernel: &Kernel, gpu: &Gpu) -> Energy {
    run(kernel, &mut idle(gpu)).consumption.energy
}

pub fn nanojoules(kernel: &Kernel, gpu: &Gpu) -> u64 {
    (energy(kernel, gpu).total() * 1e9) as u64
}

fn last_of_eight(kernel: &Kernel, model: &mut Model) -> Ended {
    (0..8).map(|_| run(kernel, model)).last().unwrap()
}

/// The clock after some launches in a row.
pub fn sustained_khz(kernel: &Kernel, gpu: &Gpu) -> u32 {
    last_of_eight(kernel, &mut idle(gpu)).consumption.clock_khz
}

fn watts(ended: &Ended, gpu: &Gpu) -> f64 {
    ended.consumption.energy.total() / gpu.seconds(ended.counters.duration())
}

fn hot(changes: &[&str]) -> Gpu {
    plain(&[&HOT, changes].concat())
}

fn stream() -> Kernel<'static> {
    Kernel {
        warps: 32,
        addresses: &|at: At| lanes((at.turn * 32 + at.warp) * 128, 4),
        ..Kernel::of(&[op(Load, 1, &[]), op(Fp32, 2, &[1])], 50)
    }
}

fn wait(model: &mut Model, cycles: u64) {
    let until = Cycle(model.now().0 + cycles);
    let gpu = model.gpu().clone();
    assert!(
        model
            .advance(Some(until), &mut Scripts::new(&[], &gpu))
            .is_none()
    );
}

#[test]
fn each_action_costs_its_two_keys_in_its_own_component() {
    let base = [
        "statistics.actions=true",
        "sms=132",
        "power.clocks_khz=[1000000]",
        "power.voltages_mv=[1050]",
    ];
    let kernel = stream();
    let actions = run(&kernel, &mut idle(&plain(&base)))
        .consumption
        .actions
        .unwrap();
    assert_eq!(actions.0[Action::Fp32Product].count, 32 * 32 * 50);
    assert_eq!(actions.0[Action::DramRead].count, 32 * 50 * 4);
    for action in (0..Action::LENGTH).map(Action::from_usize) {
        let name = toml::Value::try_from(action).unwrap();
        let key = format!("energy.actions.{}", name.as_str().unwrap());
        let energy_at = |fixed: u32, data: u32| {
            let changes = [format!("{key}.fixed={fixed}"), format!("{key}.data={data}")];
            energy(
                &kernel,
                &plain(&[&base[..], &[&changes[0], &changes[1]]].concat()),
            )
        };
        let added = energy_at(1_000_000, 3_000_000) - energy_at(0, 0);
        let amount = actions.0[action];
        let expected = 1e-9 * (amount.count + 3 * amount.toggling) as f64;
        assert!(
            (added[action.component()] - expected).abs() < 1e-12,
            "{key}"
        );
        assert!((added.total() - expected).abs() < 1e-12, "{key}");
    }
}

#[test]
fn only_active_lanes_count() {
    let few = Kernel {
        lanes: |_| 0xff,
        ..busy()
    };
    let [few, all] = [few, busy()].map(|kernel| energy(&kernel, &plain(&[])));
    assert_near(few[Component::Fp32], all[Component::Fp32] / 4.0, 1e-4);
    assert_eq!(few[Component::FrontEnd], all[Component::FrontEnd]);
}

#[test]
fn energies_follow_sizes_and_the_voltage() {
    let ratio = |component, small: &str, large: &str| {
        let [small, large] =
            [small, large].map(|change| energy(&stream(), &hot(&[change]))[component]);
        large / small
    };
    assert_near(
        ratio(
            Component::L2,
            "l2.cache.bytes=10485760",
            "l2.cache.bytes=41943040",
        ),
        2.0,
        1e-3,
    );
    assert_near(ratio(Component::Interconnect, "sms=4", "sms=16"), 2.0, 1e-3);
    assert!(ratio(Component::Leakage, "sms=4", "sms=16") > 1.3);
    assert_near(
        ratio(
            Component::Fp32,
            "sm_clock_khz=500000",
            "sm_clock_khz=1000000",
        ),
        1.5 * 1.5,
        1e-6,
    );
    assert_near(
        ratio(
            Component::Fp32,
            "sm_clock_khz=100000",
            "sm_clock_khz=1500000",
        ),
        2.0 * 2.0,
        1e-6,
    );
}

#[test]
fn a_short_launch_keeps_its_clock_and_a_sustained_load_comes_to_the_limit() {
    let gpu = hot(&["power.period_ns=15000"]);
    let mut model = idle(&gpu);
    let first = run(&busy(), &mut model);
    assert_eq!(first.counters.lost_cycles, 0);
    assert!(watts(&first, &gpu) > 170.0);

    let last = last_of_eight(&busy(), &mut model);
    assert_near(watts(&last, &gpu), 129.0, 0.015);
    assert_eq!(last.counters.cycles, first.counters.cycles);
    assert_eq!(last.counters.throttled_cycles, last.counters.cycles);
    let slowdown = f64::from(gpu.sm_clock_khz) / f64::from(last.consumption.clock_khz);
    assert_near(
        last.counters.duration() as f64,
        first.counters.cycles as f64 * slowdown,
        0.01,
    );

    wait(&mut model, 40_000);
    assert_eq!(run(&busy(), &mut model).counters.lost_cycles, 0);
}

#[test]
fn the_governor_acts_within_a_long_launch() {
    let gpu = hot(&["power.period_ns=5000"]);
    let long = Kernel {
        turns: 50_000,
        ..busy()
    };
    let ended = run(&long, &mut idle(&gpu));
    assert_near(watts(&ended, &gpu), 129.0, 0.015);
    assert_near(ended.counters.throttled_cycles as f64, 495_000.0, 0.01);
}

#[test]
fn with_no_limit_the_clock_stays() {
    let gpu = hot(&["power.period_ns=0", "power.limit_watts=0"]);
    assert_eq!(sustained_khz(&busy(), &gpu), gpu.sm_clock_khz);
}

#[test]
fn the_boards_meter_has_launches_transfers_and_the_time_between() {
    let gpu = hot(&["power.period_ns=7000"]);
    let mut model = idle(&gpu);
    let launches: f64 = (0..4)
        .map(|_| run(&busy(), &mut model).consumption.energy.total())
        .sum();
    assert_near(model.read_power().joules, launches, 0.002);

    wait(&mut model, 100_000);
    let before = model.read_power();
    assert_eq!(before.clock_khz, gpu.sm_clock_khz);
    let copy = Transfer {
        bytes: 1 << 20,
        from: Some(0..1 << 20),
        to: Some(1 << 20..2 << 20),
        crosses_link: false,
    };
    let seconds = gpu.seconds(transfer_cycles(&mut model, copy));
    let copying = model.read_power().joules - before.joules - before.watts * seconds;
    assert!((5e-5..5e-4).contains(&copying), "{copying}");
}

#[test]
fn launches_that_are_only_estimated_load_the_governor_too() {
    let gpu = hot(&["power.period_ns=15000"]);
    let timed = run(&busy(), &mut idle(&gpu));
    let skipped = Skipped {
        cycles: timed.counters.cycles,
        nominal: timed.consumption.nominal,
        ..Skipped::default()
    };
    let mut model = idle(&gpu);
    for _ in 0..12 {
        let (duration, _) = model.skip(&skipped);
        wait(&mut model, duration);
    }
    let (duration, energy) = model.skip(&skipped);
    let sustained = last_of_eight(&busy(), &mut idle(&gpu));
    assert_near(duration as f64, sustained.counters.duration() as f64, 0.02);
    assert_near(energy.total(), sustained.consumption.energy.total(), 0.02);
}

/// Holds the clock at a parameter, and charges a nanojoule for each issue.
struct Fixed {
    khz: u32,
    table: Counter,
}

impl Mechanism for Fixed {
    const NAME: &str = "fixed";

    fn new(setup: &mut Setup) -> plugin::Result<Self> {
        Ok(Self {
            khz: setup.parameter("khz", 1_000_000)?,
            table: setup.energy("table"),
        })
    }

    fn issued(&mut self, at: &Origin, _: &Issue) {
        self.table.add(at, 1_000_000);
    }

    fn choose_clock(&mut self, _: &Origin, period: &Period) -> Clock {
        assert!(period.usual_khz < period.most_khz && period.watts > period.static_watts);
        Clock::Khz(self.khz)
    }
}

fn fixed_at(khz: &str) -> Model {
    let changes = [&HOT[..], &["power.period_ns=0", khz]].concat();
    idle(&plugged(&[Definition::of::<Fixed>()], &changes))
}

#[test]
fn a_mechanism_chooses_the_clock_and_charges_for_its_events() {
    let mut model = fixed_at("fixed.khz=500000");
    let first = run(&busy(), &mut model);
    assert_near(first.consumption.energy[Component::Mechanisms], 1e-5, 1e-6);
    let second = run(&busy(), &mut model);
    assert_eq!(second.ending, Ending::Complete);
    assert_near(
        second.counters.duration() as f64,
        2.0 * first.counters.cycles as f64,
        0.02,
    );
    assert_near(
        second.consumption.energy[Component::Mechanisms],
        1e-5 / 2.25,
        1e-6,
    );
}

#[test]
fn a_mechanism_that_chooses_an_impossible_clock_is_named() {
    let mut model = fixed_at("fixed.khz=2000000");
    run(&busy(), &mut model);
    let Ending::BadPolicy(problem) = run(&busy(), &mut model).ending else {
        panic!("the launch went on");
    };
    assert!(
        problem.contains("`fixed` chose a clock of 2000000 kHz"),
        "{problem}"
    );
}
