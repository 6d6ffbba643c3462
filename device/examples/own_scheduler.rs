//! Loads PTX, launches it, and times it with a warp scheduler that warpstep does not have. An observer finds
//! how long that scheduler keeps a warp waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use warpstep_device::counters::Stall;
use warpstep_device::model_events::{Event, EventKind, EventKinds, Observer, Record};
use warpstep_device::policy::{Candidates, Choice, WarpScheduler};
use warpstep_device::{
    Context, Device, Gpu, Kind, Library, Result, Settings, Shape, Stream, Terminal, Work,
};

const THREADS: u32 = 1024;

const PTX: &str = ".version 7.0 .target sm_70 .address_size 64
.entry square(.param .u64 out) {
    .reg .u32 i, square, turn;
    .reg .pred is_due;
    .reg .u64 address;
    mov.u32 i, %tid.x;
    mov.u32 square, 0;
    mov.u32 turn, 0;
    // It adds i that many times.
again:
    setp.lt.u32 is_due, turn, i;
    @is_due add.u32 square, square, i;
    add.u32 turn, turn, 1;
    @is_due bra again;
    ld.param.u64 address, [out];
    mad.wide.u32 address, i, 4, address;
    st.global.u32 [address], square;
}";

/// Issues from the warp that has waited longest for its turn.
struct LeastRecent {
    turn: u64,
    /// By warp.
    latest: [u64; 64],
}

impl WarpScheduler for LeastRecent {
    fn pick(&mut self, warps: &Candidates) -> usize {
        let warp = warps
            .iter()
            .min_by_key(|&warp| self.latest[warp])
            .expect("some warp is ready");
        self.turn += 1;
        self.latest[warp] = self.turn;
        warp
    }
}

/// Finds the longest that a ready warp is passed over.
struct LongestWait(Arc<AtomicU64>);

impl Observer for LongestWait {
    fn wants(&self) -> EventKinds {
        EventKind::Stall.into()
    }

    fn observe(&mut self, record: &Record) {
        if let Event::Stall { reason, cycles } = record.event
            && reason == Stall::NotSelected
        {
            self.0.fetch_max(cycles, Ordering::Relaxed);
        }
    }
}

struct Outcome {
    squares: Vec<u32>,
    cycles: u64,
    longest_wait: u64,
}

fn simulate(gpu: Gpu) -> Result<Outcome> {
    let settings = Settings {
        timing: true,
        ..Settings::default()
    };
    let context = Context::new(Device::new(gpu, &settings, Arc::new(Terminal::default()))?);
    let stream = Stream::legacy(context.clone());
    let longest_wait = Arc::new(AtomicU64::new(0));
    let observer = LongestWait(longest_wait.clone());
    context.device().observe(Box::new(observer))?;

    let module = context.module(&Library::new(
        "square.ptx".into(),
        PTX.as_bytes().to_vec().into(),
    ))?;
    let mut bytes = vec![0; 4 * THREADS as usize];
    let out = context.allocate(bytes.len() as u64, Kind::Device, 0)?;
    let shape = Shape::new([1, 1, 1], [THREADS, 1, 1], 0);
    stream.submit(Work::launch(
        context.clone(),
        (module.function("square")?, 0),
        shape,
        out.to_le_bytes().into(),
    )?)?;
    stream.synchronize()?;
    let cycles = context.device().cycle().expect("the run is timed");

    stream.read(out, &mut bytes)?;
    let (words, _) = bytes.as_chunks();
    Ok(Outcome {
        squares: words.iter().map(|&word| u32::from_le_bytes(word)).collect(),
        cycles,
        longest_wait: longest_wait.load(Ordering::Relaxed),
    })
}

fn gpus() -> Result<[Gpu; 2]> {
    let standard = Gpu::load("h100", &["sms=1"])?;
    let mut own = standard.clone();
    own.core.scheduler = Choice::new("least-recent", |_| {
        Box::new(LeastRecent {
            turn: 0,
            latest: [0; 64],
        }) as _
    });
    Ok([standard, own])
}

fn main() -> Result<()> {
    for gpu in gpus()? {
        let scheduler = gpu.core.scheduler;
        let outcome = simulate(gpu)?;
        println!(
            "{scheduler:?}: {} cycles, a warp is passed over for at most {}, and the last square is {:?}",
            outcome.cycles,
            outcome.longest_wait,
            outcome.squares.last()
        );
    }
    Ok(())
}

#[test]
fn the_scheduler_changes_the_cycles_and_not_the_results() {
    let [standard, own] = gpus().unwrap().map(|gpu| simulate(gpu).unwrap());
    assert_eq!(own.squares, (0..THREADS).map(|i| i * i).collect::<Vec<_>>());
    assert_eq!(own.squares, standard.squares);
    assert_ne!(own.cycles, standard.cycles);
    // A greedy scheduler passes a warp over for longer than one that takes turns.
    assert!((1..standard.longest_wait).contains(&own.longest_wait));
}
