//! Instructions in which threads meet: shuffles, votes, matches, reductions and barriers.

use warpstep_frontend::{Operand, Type};
use warpstep_ir::abi::NAMED_BARRIERS;
use warpstep_ir::probe::Event;
use warpstep_ir::service::{Collective, Pause, Service, Shuffle};
use warpstep_ir::{Graph, IntTest, Op, Pure, Sign, Ty, Value};

use crate::atomic::OPERATIONS;
use crate::operands::sign;
use crate::syntax::{Syntax, pair};
use crate::{Built, Family, Translator};

pub(crate) const FAMILY: Family = Family {
    takes: |ty| !ty.is_float(),
    pure: false,
    instructions: &[
        ("shfl", shuffle),
        ("vote", vote),
        ("match", matching),
        ("redux", reduce),
        ("elect", elect),
        ("activemask", active_mask),
        ("bar", barrier),
        ("barrier", barrier),
    ],
};

fn exchanged(t: &mut Translator, uniform: bool) -> [Value; 2] {
    [0, 1].map(|index| t.g.leaf(Op::Exchanged { index, uniform }, Ty::B32))
}

/// Meets the lanes that the last operand names, or the active ones in the old forms without `.sync`. The results
/// are uniform if all that meet get the same ones (`agreed`) and all name the same lanes.
fn meet(
    t: &mut Translator,
    s: &Syntax,
    collective: Collective,
    operands: &[Value],
    agreed: bool,
) -> Built<[Value; 2]> {
    let members = match s.has("sync") {
        true => t.read(&s[s.operand_count().saturating_sub(1)], Type::B32)?,
        false => t.g.leaf(Op::Mask, Ty::B32),
    };
    let uniform = agreed && matches!(t.g[members].op, Op::Const(_) | Op::Mask);
    t.notice(
        Event::Meeting {
            orders: collective == Collective::Sync,
        },
        &[members],
    );
    let args: Vec<Value> = [members]
        .into_iter()
        .chain(operands.iter().copied())
        .collect();
    let waits = t.ask(Service::Collective(collective), &args, Ty::B32);
    t.pause(Pause::Meet, Vec::new(), Some(waits));
    Ok(exchanged(t, uniform))
}

impl Translator<'_> {
    /// Waits for all lanes of the warp, as an instruction on all their registers must.
    pub fn converge(&mut self) {
        if !self.converged {
            let everyone = self.g.word(u32::MAX);
            self.notice(Event::Meeting { orders: true }, &[everyone]);
            let waits = self.ask(Service::Collective(Collective::Sync), &[everyone], Ty::B32);
            self.pause(Pause::Meet, Vec::new(), Some(waits));
            self.converged = true;
        }
    }
}

fn shuffle(t: &mut Translator, s: &Syntax) -> Built {
    let mode = s.require(&[
        ("up", Shuffle::Up),
        ("down", Shuffle::Down),
        ("bfly", Shuffle::Bfly),
        ("idx", Shuffle::Idx),
    ])?;
    if let Some(target) = t.doubt_register(pair(&s[0]).0) {
        let doubt = match t.doubt_register(&s[1]) {
            Some(source) => t.get(source),
            None => t.g.word(0),
        };
        let doubt = exchange_along_route(t, s, mode, doubt)?;
        t.set(target, doubt);
    }
    let [value] = t.sources(s)?;
    let value = exchange_along_route(t, s, mode, value)?;
    // No value outlives the meeting's block, so the route is found again.
    let [_, distance, control] = t.sources(s)?;
    let Route { in_range, .. } = Route::of(&mut t.g, mode, distance, control);
    let (result, predicate) = pair(&s[0]);
    t.write(result, value, Type::B32)?;
    t.write(predicate, in_range, Type::Pred)
}

/// Gives each lane the value of the lane that a shuffle's operands name.
fn exchange_along_route(
    t: &mut Translator,
    s: &Syntax,
    mode: Shuffle,
    value: Value,
) -> Built<Value> {
    let [_, distance, control] = t.sources(s)?;
    let Route { source, .. } = Route::of(&mut t.g, mode, distance, control);
    let broadcasts = mode == Shuffle::Idx
        && t.g.as_constant(distance).is_some()
        && t.g.as_constant(control) == Some(31);
    let [value, _] = meet(
        t,
        s,
        Collective::Shuffle(mode),
        &[value, source],
        broadcasts,
    )?;
    Ok(value)
}

/// Which lane each lane of a shuffle reads, and whether that is the one that it asked for.
struct Route {
    source: Value,
    in_range: Value,
}

impl Route {
    /// `distance` and `control` are the operands `b` and `c` of `shfl`.
    fn of(g: &mut Graph, mode: Shuffle, distance: Value, control: Value) -> Self {
        let lane = g.leaf(Op::LaneId, Ty::B32);
        let distance = g.imm(Pure::And, distance, 31);
        // The control has a segment's mask in its second byte, and a bound within the segment in its first.
        let segment_mask = g.extract(control, 8, 5, Sign::Unsigned);
        let within_segment = g.imm(Pure::Xor, segment_mask, 31);
        let segment_start = g.op(Pure::And, &[lane, segment_mask]);
        let mut in_own_segment = |number| {
            let position = g.op(Pure::And, &[number, within_segment]);
            g.op(Pure::Or, &[segment_start, position])
        };
        let limit = in_own_segment(control);
        let wanted = match mode {
            Shuffle::Idx => in_own_segment(distance),
            Shuffle::Up => g.op(Pure::Sub, &[lane, distance]),
            Shuffle::Down => g.op(Pure::Add, &[lane, distance]),
            Shuffle::Bfly => g.op(Pure::Xor, &[lane, distance]),
        };
        let ascending = match mode {
            Shuffle::Up => [limit, wanted],
            _ => [wanted, limit],
        };
        let in_range = g.op(
            Pure::Compare(IntTest::LessOrEqual(Sign::Signed)),
            &ascending,
        );
        let source = g.select(in_range, wanted, lane);
        Self { source, in_range }
    }
}

fn ballot(t: &mut Translator, predicate: &Operand) -> Built<Value> {
    let predicate = t.read(predicate, Type::Pred)?;
    Ok(t.g.push(Op::Ballot, Ty::B32, warpstep_ir::Level::Warp, &[predicate]))
}

fn vote(t: &mut Translator, s: &Syntax) -> Built {
    let votes = ballot(t, &s[1])?;
    let [yes, voters] = meet(t, s, Collective::Vote, &[votes], true)?;
    let (any, all) = (
        t.g.nonzero(yes),
        t.g.op(Pure::Compare(IntTest::Equal), &[yes, voters]),
    );
    let none = t.g.not(any);
    let same = t.g.op(Pure::Or, &[all, none]);
    t.result(
        s,
        s.require(&[("ballot", yes), ("any", any), ("all", all), ("uni", same)])?,
    )
}

fn matching(t: &mut Translator, s: &Syntax) -> Built {
    let (operands, wants_all) = (
        t.sources::<1>(s)?,
        s.require(&[("any", false), ("all", true)])?,
    );
    let [alike, present] = meet(t, s, Collective::Match, &operands, false)?;
    let (all, none) = (
        t.g.op(Pure::Compare(IntTest::Equal), &[alike, present]),
        t.g.word(0),
    );
    let ((result, predicate), value) = (
        pair(&s[0]),
        if wants_all {
            t.g.select(all, present, none)
        } else {
            alike
        },
    );
    t.write(result, value, Type::B32)?;
    t.write(predicate, all, Type::Pred)
}

fn reduce(t: &mut Translator, s: &Syntax) -> Built {
    let operands = t.sources::<1>(s)?;
    let [value, _] = meet(
        t,
        s,
        Collective::Reduce(s.require(OPERATIONS)?, sign(s.ty())),
        &operands,
        true,
    )?;
    t.result(s, value)
}

fn elect(t: &mut Translator, s: &Syntax) -> Built {
    let everyone = t.g.word(u32::MAX);
    let [present, _] = meet(t, s, Collective::Vote, &[everyone], true)?;
    let lanes = [
        t.g.op(Pure::TrailingZeros, &[present]),
        t.g.leaf(Op::LaneId, Ty::B32),
    ];
    let ((leader, predicate), elected) =
        (pair(&s[0]), t.g.op(Pure::Compare(IntTest::Equal), &lanes));
    t.write(leader, lanes[0], Type::B32)?;
    t.write(predicate, elected, Type::Pred)
}

fn active_mask(t: &mut Translator, s: &Syntax) -> Built {
    let mask = t.g.leaf(Op::Mask, Ty::B32);
    t.result(s, mask)
}

fn barrier(t: &mut Translator, s: &Syntax) -> Built {
    if s.has("warp") {
        return meet(t, s, Collective::Sync, &[], false).map(drop);
    }
    if s.instruction.modifiers.contains(&"cluster") {
        return super::cluster::barrier(t, s);
    }
    s.ignore(&["cta", "aligned", "sync"]);
    let (counts, waits) = (s.has("red"), !s.has("arrive"));
    let first = usize::from(counts);
    let barrier = t.read(&s[first], Type::U32)?;
    let barrier = t.g.imm(Pure::And, barrier, NAMED_BARRIERS as u64 - 1);
    let threads = if s.operand_count() > 2 * first + 1 {
        t.read(&s[first + 1], Type::U32)?
    } else {
        t.g.word(0)
    };
    let votes = if counts {
        ballot(t, &s[s.operand_count() - 1])?
    } else {
        t.g.word(0)
    };
    t.notice(
        Event::Barrier {
            aligned: s.opcode() == "bar" || s.has("aligned"),
        },
        &[barrier, threads],
    );
    // Constants go in the description, which saves a store and a load at each barrier.
    let fixed =
        t.g.as_constant(barrier)
            .zip(t.g.as_constant(threads))
            .filter(|_| !counts);
    let operands = if fixed.is_some() {
        Vec::new()
    } else {
        vec![barrier, threads, votes]
    };
    let fixed = fixed.map(|(barrier, threads)| (barrier as u32, threads as u32));
    t.pause(
        Pause::Barrier {
            fixed,
            waits,
            counts,
        },
        operands,
        None,
    );
    if !counts {
        return Ok(());
    }
    let [yes, voters] = exchanged(t, true);
    let (any, all) = (
        t.g.nonzero(yes),
        t.g.op(Pure::Compare(IntTest::Equal), &[yes, voters]),
    );
    t.result(s, s.require(&[("popc", yes), ("or", any), ("and", all)])?)
}
