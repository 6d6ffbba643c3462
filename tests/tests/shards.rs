//! A timed launch gives the same cycles, counters, energy and results on any number of host threads, and with windows of any
//! length, also where its threads race.

use anyhow::{Result, ensure};
use warpstep_tests::case::{Case, File};
use warpstep_tests::results::Results;
use warpstep_tests::simulator::{Mode, Schedule, run};

/// There are more blocks than the GPU holds. What each kernel reads decides its addresses, and so its cycles.
const RACES: &str = "
.test plain_stores block = [64], blocks = 100, memory = 4096
{
    mov.u32 %r0, %t; mov.u32 %r3, 0;
  again:
    mad.lo.u32 %r1, %r0, 13, %t; and.b32 %r1, %r1, 1023; mad.wide.u32 %d0, %r1, 4, %mem;
    ld.global.u32 %r2, [%d0]; mad.lo.u32 %r0, %r0, 31, %r2;
    and.b32 %r1, %r0, 1023; mad.wide.u32 %d0, %r1, 4, %mem; st.global.u32 [%d0], %r0; st.global.u8 [%mem+5], %r0;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 6; @%p0 bra again;
    put.b32 %r0;
}

.test reductions block = [64], blocks = 100, memory = 4096
{
    mov.u32 %r0, %t; mov.u32 %r3, 0;
  again:
    and.b32 %r1, %r0, 255; mad.wide.u32 %d0, %r1, 16, %mem; cvt.rn.f32.u32 %r4, %a;
    red.global.add.f32 [%d0], %r4; atom.global.exch.b32 %r5, [%d0+4], %t;
    ld.global.v2.u32 {%r2, %r6}, [%d0]; mad.lo.u32 %r0, %r2, 31, %r6;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 6; @%p0 bra again;
    put.b32 %r0;
}

.test atomics_beside_plain_accesses block = [64], blocks = 100, memory = 4096
{
    mov.u32 %r0, %t; mov.u32 %r3, 0;
  again:
    atom.global.add.u32 %r1, [%mem], 1; and.b32 %r2, %r1, 511; mad.wide.u32 %d0, %r2, 4, %mem;
    ld.global.u32 %r2, [%d0+64]; mad.lo.u32 %r0, %r2, 31, %r1; st.global.u32 [%d0+128], %r0;
    add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 4; @%p0 bra again;
    put.b32 %r0;
}
";

/// In each turn one block of a cluster multicasts a tile, once all four have told it that they are done with the last.
/// Each block then stores its sums with a bulk copy. Those copies overlap, and later tiles come from where they go.
const CLUSTERS: &str = "
.test pipeline block = [64], blocks = 100, memory = 4096
{
    .shared .align 128 .b8 tile[256]; .shared .align 128 .b8 sums[256];
    .shared .align 8 .b64 full; .shared .align 8 .b64 empty;
    .reg .b32 rank, turn, parity, sum, word, place, remote; .reg .b64 line; .reg .pred leads, sends, over;
    mov.u32 rank, %cluster_ctarank; setp.eq.u32 leads, %n, 0; mov.u32 turn, 0; mov.u32 sum, %t; mov.b16 %h0, 15;
    @leads mbarrier.init.shared.b64 [full], 1; @leads mbarrier.init.shared.b64 [empty], 4;
    fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;
  again:
    @leads mbarrier.arrive.expect_tx.shared.b64 _, [full], 256;
    mov.u32 remote, empty; mapa.shared::cluster.u32 remote, remote, turn;
    @leads mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote];
    and.b32 place, sum, 15; mad.wide.u32 line, place, 256, %mem;
    setp.eq.and.u32 sends, rank, turn, leads; @!sends bra receive;
  await_peers:
    mbarrier.try_wait.parity.shared.b64 over, [empty], 0; @!over bra await_peers;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [tile], [line], 256, [full], %h0;
  receive:
    and.b32 parity, turn, 1; mbarrier.try_wait.parity.shared.b64 over, [full], parity; @!over bra receive;
    mov.u32 place, tile; mad.lo.u32 place, %n, 4, place; ld.shared.u32 word, [place];
    mad.lo.u32 sum, sum, 31, word; mov.u32 place, %ctaid.x; add.u32 sum, sum, place;
    mov.u32 place, sums; mad.lo.u32 place, %n, 4, place; st.shared.u32 [place], sum;
    fence.proxy.async.shared::cta; bar.sync 0;
    shr.u32 place, sum, 6; and.b32 place, place, 15; mad.wide.u32 line, place, 256, %mem;
    @leads cp.async.bulk.global.shared::cta.bulk_group [line], [sums], 256;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;
    add.u32 turn, turn, 1; setp.lt.u32 %p0, turn, 4; @%p0 bra again;
    barrier.cluster.arrive.relaxed; barrier.cluster.wait;
    put.b32 sum;
}
";

/// Checks that a case has a race, and that its timed runs all agree.
fn check_race(file: &File, case: &Case) -> Result<()> {
    let launch = |schedule| -> Result<(Results, _)> {
        let (results, outcome) = run(
            file,
            case,
            Mode {
                schedule,
                ..Mode::TIMED
            },
        )?;
        ensure!(outcome.fault.is_none(), "{:?}", outcome.fault);
        Ok((
            results,
            outcome
                .report
                .map(|report| (report.counters, report.consumption)),
        ))
    };
    let expected = launch(Schedule::Sharded {
        threads: 1,
        window: u64::MAX,
    })?;
    let in_program_order = launch(Schedule::Threads(1))?;
    ensure!(
        expected.0 != in_program_order.0,
        "{} has no race",
        case.name
    );
    for (threads, window) in [(2, u64::MAX), (5, u64::MAX), (1, 1), (1, 37), (3, 100)] {
        let found = launch(Schedule::Sharded { threads, window })?;
        let setting = format!("{} on {threads} threads, in windows of {window}", case.name);
        ensure!(found.0 == expected.0, "other results: {setting}");
        ensure!(found.1 == expected.1, "other counters or energy: {setting}");
    }
    Ok(())
}

#[test]
fn neither_host_threads_nor_windows_change_a_race() -> Result<()> {
    let file = File::parse("races", RACES)?;
    file.cases
        .iter()
        .try_for_each(|case| check_race(&file, case))
}

#[test]
fn nor_do_they_change_one_between_clusters() -> Result<()> {
    let mut file = File::parse("clusters", CLUSTERS)?;
    file.cases[0].settings.cluster = Some(4);
    check_race(&file, &file.cases[0])
}
