//! Follows a warp through the machine code, given the pieces of PTX that it has gone through.
//!
//! Each *visit* to a piece is *absorbed* by the unit that the warp is in, if that has a copy of the piece left.
//! Otherwise the warp goes on to the unit that fits the coming visits best. So seven turns of a loop take its version
//! with four turns, then that with two, and then that with one.

use smallvec::SmallVec;

use crate::guide::{Detour, DetourKind, Guide, NONE, Segment, Slot, Source, Unit};

const ALL_LANES: u32 = u32::MAX;
/// How many visits a unit looks past, of lanes that are elsewhere, for more to absorb.
const MOST_PASSED: u32 = 8;
/// How many visits are searched, each way, for an access that ptxas has moved out of its piece.
const FARTHEST_ACCESS: usize = 64;
/// What it costs to go to a unit that no route leads to, and how many such units are tried.
const JUMP_COST: u32 = 48;
const MOST_JUMPS: usize = 16;
/// What it costs to go through a light piece with no machine code, and how many in a row a warp can.
const SKIP_COST: u32 = 6;
const MOST_SKIPPED: u8 = 4;
/// The most visits that wait for more before their unit is chosen.
const MOST_HELD: usize = 512;
/// How many pieces that were done ahead of their visits a warp remembers.
const MOST_DONE_AHEAD: usize = 16;

/// Some lanes go through a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// The piece, which is a block of the kernel's outline.
    pub piece: u32,
    /// The lanes. The follower takes out those that it has found machine code for.
    pub lanes: u32,
}

/// Why a warp's visits end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It has only run far enough ahead, so the last of them can wait for the next.
    RunAhead,
    /// All of them must issue before it goes on.
    Pause,
    /// It has ended.
    Exit,
}

/// Takes what a warp issues.
pub trait Sink {
    /// Some lanes enter a block of the machine code.
    fn enter(&mut self, block: u32, lanes: u32);

    /// The instruction with this `number` in that block makes the accesses that a PTX instruction made in a visit.
    fn access(&mut self, number: u32, visit: usize, instruction: u32);

    /// The same for the warp's latest visit to a piece, where that came before those at hand.
    fn reload(&mut self, number: u32, piece: u32, instruction: u32);

    /// The lanes for which a PTX instruction took its slow path in a visit.
    fn slow_lanes(&self, visit: usize, instruction: u32) -> u32;

    /// How many lanes beyond the first had the busiest bank, in a visit's atomic on shared memory.
    fn retries(&self, visit: usize, instruction: u32) -> u32;
}

/// The unit that some lanes were last in.
#[derive(Clone, Copy)]
struct Position {
    lanes: u32,
    unit: u32,
}

/// One passage through a unit.
#[derive(Default)]
struct Passage {
    unit: u32,
    /// The lanes that are in it, and those that can still join.
    lanes: u32,
    admitted: u32,
    /// How many of its segments have issued, and how many must by the next pause.
    issued: u32,
    due: u32,
    /// By cover: how many of its copies are used up.
    used: SmallVec<[u16; 8]>,
}

/// Where one warp is in the machine code. The default is at the start.
#[derive(Default)]
pub struct Cursor {
    /// Oldest first. No lane is in two.
    positions: SmallVec<[Position; 2]>,
    passage: Passage,
    skipped: u8,
    /// Oldest first.
    done_ahead: SmallVec<[DoneAhead; 2]>,
}

/// A piece whose work some lanes have done in an earlier unit, since ptxas has moved it up over a branch.
#[derive(Clone, Copy)]
struct DoneAhead {
    piece: u32,
    lanes: u32,
    unit: u32,
    copy: u32,
}

/// A copy stands for a visit by some lanes.
#[derive(Clone, Copy)]
struct Match {
    copy: u32,
    visit: u32,
    lanes: u32,
}

/// What a unit would absorb.
#[derive(Default)]
struct Fit {
    unit: u32,
    admitted: u32,
    /// As in [`Passage`].
    used: SmallVec<[u16; 8]>,
    matches: Vec<Match>,
    weight: u32,
    /// Whether it could have absorbed more, had there been more visits.
    is_cut_short: bool,
}

/// What to do with a visit that the current unit cannot absorb.
enum Choice {
    /// Enter the unit of [`Follower::best`].
    Enter,
    Skip,
    Hold,
}

/// A unit on the way of some lanes.
#[derive(Clone, Copy)]
struct Stage {
    unit: u32,
    lanes: u32,
    /// Whether lanes that came other ways issue it together with these.
    is_shared: bool,
}

/// The working memory for following warps. One host thread needs one.
#[derive(Default)]
pub struct Follower {
    best: Fit,
    trial: Fit,
    /// The current passage's matches among the visits at hand, and the same by copy: its visit, or [`NONE`].
    matches: Vec<Match>,
    visits_by_copy: Vec<u32>,
    stages: Vec<Stage>,
}

/// One call of [`Follower::follow`].
struct Walk<'a, S> {
    guide: &'a Guide,
    memory: &'a mut Follower,
    cursor: &'a mut Cursor,
    visits: &'a mut [Visit],
    stop: Stop,
    sink: &'a mut S,
    /// The visit that it has come to.
    now: usize,
    has_issued: bool,
}

impl Follower {
    /// Tells `sink` what a warp issues for its next visits. Gives how many of them it has dealt with: the rest must come
    /// again, with the lanes that they have left.
    pub fn follow(
        &mut self,
        guide: &Guide,
        cursor: &mut Cursor,
        visits: &mut [Visit],
        stop: Stop,
        sink: &mut impl Sink,
    ) -> usize {
        if cursor.positions.is_empty()
            && let Some(&Visit { lanes, .. }) = visits.first()
        {
            cursor.positions.push(Position { lanes, unit: 0 });
        }
        self.visits_by_copy.resize(guide.most_copies, NONE);
        // Pieces that no unit covers tell nothing about the way.
        for visit in visits.iter_mut() {
            if guide.pieces[visit.piece as usize].units.is_empty() {
                visit.lanes = 0;
            }
        }
        let mut walk = Walk {
            guide,
            memory: self,
            cursor,
            visits,
            stop,
            sink,
            now: 0,
            has_issued: false,
        };
        walk.run();
        walk.now
    }
}

impl<'a, S: Sink> Walk<'a, S> {
    fn unit(&self, number: u32) -> &'a Unit {
        &self.guide.units[number as usize]
    }

    fn run(&mut self) {
        while let Some(&visit) = self.visits.get(self.now) {
            if visit.lanes == 0 || self.is_done_ahead(visit) {
                self.now += 1;
            } else if !self.continue_passage(visit) {
                match self.choose(visit) {
                    Choice::Enter => self.start_passage(),
                    Choice::Skip => {
                        self.cursor.skipped = self.cursor.skipped.saturating_add(1);
                        self.now += 1;
                    }
                    Choice::Hold => break,
                }
            }
        }

        if self.stop == Stop::Exit {
            self.end_passage();
            self.exit();
        } else {
            self.issue_passage(self.cursor.passage.due);
        }
        // A loop of which ptxas has left nothing to recognise must take time too.
        if !self.has_issued && self.stop != Stop::Pause && self.now == self.visits.len() {
            self.sink.enter(self.guide.filler, ALL_LANES);
        }
    }

    /// Has the current unit absorb a visit, and those after it. Tells whether it can.
    #[inline]
    fn continue_passage(&mut self, visit: Visit) -> bool {
        let passage = &self.cursor.passage;
        let unit = self.unit(passage.unit);
        let has_copy = |cover: usize| passage.used[cover] < unit.covers[cover].copies;
        if visit.lanes & passage.admitted == 0 || !unit.cover_of(visit.piece).is_some_and(has_copy)
        {
            return false;
        }
        let fit = &mut self.memory.best;
        fit.admitted = passage.admitted;
        fit.used.clone_from(&passage.used);
        fit.extend(unit, passage.issued, self.visits, self.now);
        self.absorb();
        true
    }

    /// Finds the unit that fits the visits from this one on best, among those that cover its piece.
    fn choose(&mut self, visit: Visit) -> Choice {
        let piece = &self.guide.pieces[visit.piece as usize];
        let mut positions = self.cursor.positions.iter().rev();
        let position = positions.find(|position| position.lanes & visit.lanes != 0);
        let origin_number = position.map_or(0, |position| position.unit);
        let origin = self.unit(origin_number);
        // Which version of a loop runs first is not always the one that was guessed.
        let jump_cost = match origin.cover_of(visit.piece) {
            Some(_) => 1 + piece.weight / 2,
            None => JUMP_COST + piece.weight,
        };
        let may_hold = self.stop == Stop::RunAhead && self.visits.len() - self.now < MOST_HELD;

        let mut best_order = None;
        let mut best_cost = u32::MAX;
        let mut jumps = 0;
        for &number in &piece.units {
            let route = origin
                .route_to(number)
                .map(|route| origin.routes[route].penalty);
            let travel_cost = route.unwrap_or(jump_cost).min(jump_cost + 1);
            jumps += usize::from(route.is_none());
            if travel_cost > best_cost || route.is_none() && jumps > MOST_JUMPS {
                continue;
            }
            let unit = self.unit(number);
            let trial = &mut self.memory.trial;
            trial.start(number, unit, self.visits, self.now);
            let mut waste = trial.waste(unit);
            if trial.is_cut_short && waste > 0 {
                if may_hold && route == Some(0) {
                    return Choice::Hold;
                }
                if self.stop == Stop::Pause && unit.has_pause {
                    waste = 0;
                }
            }
            let cost = travel_cost.saturating_add(waste);
            let order = Some((u32::MAX - cost, trial.weight, unit.copies.len()));
            if order > best_order {
                best_order = order;
                best_cost = cost;
                std::mem::swap(&mut self.memory.best, &mut self.memory.trial);
            }
        }
        // A unit that is in no loop has all the turns of one that ptxas has unrolled, even if they were miscounted.
        let is_done = self.memory.best.unit == origin_number && !origin.repeats;
        if is_done
            || piece.is_light
                && best_cost > SKIP_COST + piece.weight / 4
                && self.cursor.skipped < MOST_SKIPPED
        {
            return Choice::Skip;
        }
        Choice::Enter
    }

    /// Notes the pieces that the current passage has issued and not been visited for, and that no other unit has.
    #[inline]
    fn note_done_ahead(&mut self) {
        let passage = &self.cursor.passage;
        let done_ahead = &mut self.cursor.done_ahead;
        for (cover, &used) in self.guide.units[passage.unit as usize]
            .covers
            .iter()
            .zip(&passage.used)
        {
            if used == 0
                && cover.is_required
                && self.guide.pieces[cover.piece as usize].units.len() == 1
            {
                if done_ahead.len() == MOST_DONE_AHEAD {
                    done_ahead.remove(0);
                }
                done_ahead.push(DoneAhead {
                    piece: cover.piece,
                    lanes: passage.lanes,
                    unit: passage.unit,
                    copy: cover.first_copy,
                });
            }
        }
    }

    /// Tells whether a visit is to such a piece. Only its accesses are then left to issue.
    #[inline]
    fn is_done_ahead(&mut self, visit: Visit) -> bool {
        let is_for_visit =
            |done: &&mut DoneAhead| done.piece == visit.piece && done.lanes & visit.lanes != 0;
        let Some(done) = self.cursor.done_ahead.iter_mut().find(is_for_visit) else {
            return false;
        };
        done.lanes &= !visit.lanes;
        let DoneAhead { unit, copy, .. } = *done;
        let found = Match {
            copy,
            visit: self.now as u32,
            lanes: visit.lanes,
        };
        self.issue_apart(self.unit(unit), found, &(0..0));
        true
    }

    /// Ends the current passage, and takes the lanes of the best fit to its unit.
    fn start_passage(&mut self) {
        self.end_passage();
        self.note_done_ahead();
        let fit = &self.memory.best;
        let target = fit.unit;
        self.cursor
            .done_ahead
            .retain(|done| done.unit != target && done.lanes != 0);
        let lanes = fit
            .matches
            .iter()
            .fold(0, |lanes, found| lanes | found.lanes);
        let passage = &mut self.cursor.passage;
        passage.unit = target;
        passage.lanes = 0;
        passage.admitted = fit.admitted;
        passage.issued = 0;
        passage.due = 0;
        self.cursor.skipped = 0;

        for index in 0..self.cursor.positions.len() {
            let position = self.cursor.positions[index];
            let origin = self.unit(position.unit);
            if position.lanes & lanes != 0
                && let Some(route) = origin.route_to(target)
                && origin.routes[route].via != NONE
                && origin.routes[route].penalty <= JUMP_COST + self.memory.best.weight
            {
                self.plan(origin, origin.routes[route].via, position.lanes & lanes);
            }
        }
        self.travel();
        self.absorb();
    }

    /// Makes the matches of the best fit part of the current passage.
    #[inline]
    fn absorb(&mut self) {
        let passage = &mut self.cursor.passage;
        let unit = &self.guide.units[passage.unit as usize];
        let memory = &mut *self.memory;
        let lanes_before = passage.lanes;
        for &found in &memory.best.matches {
            self.visits[found.visit as usize].lanes &= !found.lanes;
            passage.lanes |= found.lanes;
            let copy = &unit.copies[found.copy as usize];
            if passage.due >= copy.due_after {
                passage.due = passage.due.max(copy.due);
            }
            memory.visits_by_copy[found.copy as usize] = found.visit;
            memory.matches.push(found);
        }
        std::mem::swap(&mut passage.used, &mut memory.best.used);

        if passage.lanes != lanes_before {
            let positions = &mut self.cursor.positions;
            positions.retain(|position| {
                position.lanes &= !passage.lanes;
                position.lanes != 0
            });
            positions.push(Position {
                lanes: passage.lanes,
                unit: passage.unit,
            });
        }
    }

    /// Issues the rest of the current unit.
    #[inline]
    fn end_passage(&mut self) {
        let passage = &self.cursor.passage;
        let unit = self.unit(passage.unit);
        // A loop that pauses in each turn shows only now that it had too few for this version.
        let lacks_turns = passage.issued > 0
            && (unit.covers.iter().zip(&passage.used))
                .any(|(cover, &used)| cover.is_required && cover.copies > 1 && used < cover.copies);
        let end = if lacks_turns {
            passage.due
        } else {
            unit.segments.len() as u32
        };
        self.issue_passage(end);
    }

    /// Issues the current unit's segments up to `end`, with the accesses of all visits that it has absorbed.
    fn issue_passage(&mut self, end: u32) {
        let passage = &mut self.cursor.passage;
        let unit = &self.guide.units[passage.unit as usize];
        let lanes = passage.lanes;
        let segments = passage.issued..end.max(passage.issued);
        passage.issued = segments.end;
        if segments.len() < unit.segments.len() {
            self.issue_out_of_place(unit, &segments);
        }
        for segment in &unit.segments[segments.start as usize..segments.end as usize] {
            let condition = self.memory.visits_by_copy.get(segment.condition as usize);
            if condition != Some(&NONE) {
                self.issue_segment(unit, segment, lanes, true);
            }
        }
        for found in self.memory.matches.drain(..) {
            self.memory.visits_by_copy[found.copy as usize] = NONE;
        }
    }

    /// Issues by themselves the slots that ptxas has moved past a pause, whose addresses are known only on this side.
    #[inline(never)]
    fn issue_out_of_place(&mut self, unit: &Unit, segments: &std::ops::Range<u32>) {
        for index in 0..self.memory.matches.len() {
            self.issue_apart(unit, self.memory.matches[index], segments);
        }
    }

    /// Issues by themselves a match's slots that are not in some segments.
    fn issue_apart(&mut self, unit: &Unit, found: Match, segments: &std::ops::Range<u32>) {
        let span = &unit.copies[found.copy as usize].slot_segments;
        if span.is_empty() || segments.start <= span.start && span.end <= segments.end {
            return;
        }
        let first = unit.segments[span.start as usize].slots.start as usize;
        let end = unit.segments[span.end as usize - 1].slots.end as usize;
        for slot in &unit.slots[first..end] {
            if matches!(slot.source, Source::Copy(copy) if copy == found.copy)
                && !segments.contains(&slot.segment)
            {
                self.sink.enter(slot.own_block, found.lanes);
                self.sink
                    .access(slot.number, found.visit as usize, slot.instruction);
                self.has_issued = true;
            }
        }
    }

    /// `has_matches` tells whether the unit is that of the current passage, and not one on the way.
    #[inline]
    fn issue_segment(&mut self, unit: &Unit, segment: &Segment, lanes: u32, has_matches: bool) {
        self.sink.enter(segment.block, lanes);
        self.has_issued = true;
        for slot in &unit.slots[segment.slots.start as usize..segment.slots.end as usize] {
            match slot.source {
                Source::Copy(copy) if has_matches => {
                    let visit = self.memory.visits_by_copy[copy as usize];
                    if visit != NONE {
                        self.sink
                            .access(slot.number, visit as usize, slot.instruction);
                    }
                }
                Source::Copy(_) => {}
                Source::Elsewhere(piece) => self.access_elsewhere(slot, piece),
                Source::Earlier(piece) => self.access_again(slot, piece),
            }
        }
        if let Some(detour) = segment.detour.as_ref().filter(|_| has_matches) {
            self.take_detour(detour, lanes);
        }
    }

    fn take_detour(&mut self, detour: &Detour, lanes: u32) {
        let visit = self.memory.visits_by_copy[detour.copy as usize];
        if visit == NONE {
            return;
        }
        let (lanes, times) = match detour.kind {
            DetourKind::SlowPath => {
                let slow = self.sink.slow_lanes(visit as usize, detour.instruction) & lanes;
                (slow, u32::from(slow != 0))
            }
            DetourKind::Retry => (lanes, self.sink.retries(visit as usize, detour.instruction)),
        };
        for _ in 0..times {
            detour
                .blocks
                .iter()
                .for_each(|&block| self.sink.enter(block, lanes));
        }
    }

    /// Gives a slot the accesses of the visit to its piece that is nearest to the current passage.
    #[inline(never)]
    fn access_elsewhere(&mut self, slot: &Slot, piece: u32) {
        let first = self.memory.matches.first();
        let here = first.map_or(self.now, |found| found.visit as usize);
        let around = |distance: usize| [here + distance, here.wrapping_sub(distance + 1)];
        let is_to_piece = |&index: &usize| {
            self.visits
                .get(index)
                .is_some_and(|visit| visit.piece == piece)
        };
        if let Some(visit) = (0..FARTHEST_ACCESS).flat_map(around).find(is_to_piece) {
            self.sink.access(slot.number, visit, slot.instruction);
        }
    }

    /// Gives a slot the accesses of the latest visit to its piece.
    #[inline(never)]
    fn access_again(&mut self, slot: &Slot, piece: u32) {
        let first = self.memory.matches.first();
        let here = first.map_or(self.now, |found| found.visit as usize);
        match self.visits[..here]
            .iter()
            .rposition(|visit| visit.piece == piece)
        {
            Some(visit) => self.sink.access(slot.number, visit, slot.instruction),
            None => self.sink.reload(slot.number, piece, slot.instruction),
        }
    }

    /// Adds to the stages the units of a route of `origin`'s, up to and including `last`.
    fn plan(&mut self, origin: &Unit, last: u32, lanes: u32) {
        let mut way = SmallVec::<[u32; 8]>::new();
        let mut unit = last;
        while unit != NONE {
            way.push(unit);
            unit = origin.routes[origin.route_to(unit).expect("a route leads there")].via;
        }
        // Each group of lanes comes by itself to where they wait for each other.
        let meeting = way.iter().rposition(|&unit| self.unit(unit).reconverges);
        for (distance, &unit) in way.iter().enumerate().rev() {
            let is_shared = meeting.is_none_or(|meeting| distance < meeting);
            let stages = &mut self.memory.stages;
            match stages
                .iter_mut()
                .find(|stage| is_shared && stage.is_shared && stage.unit == unit)
            {
                Some(stage) => stage.lanes |= lanes,
                None => stages.push(Stage {
                    unit,
                    lanes,
                    is_shared,
                }),
            }
        }
    }

    /// Issues the stages.
    #[inline]
    fn travel(&mut self) {
        if self.memory.stages.is_empty() {
            return;
        }
        self.memory.stages.sort_by_key(|stage| stage.is_shared);
        for index in 0..self.memory.stages.len() {
            let stage = self.memory.stages[index];
            let unit = self.unit(stage.unit);
            for segment in unit
                .segments
                .iter()
                .filter(|segment| segment.condition == NONE)
            {
                self.issue_segment(unit, segment, stage.lanes, false);
            }
        }
        self.memory.stages.clear();
    }

    /// Takes all lanes that are not at an exit to one.
    fn exit(&mut self) {
        for position in std::mem::take(&mut self.cursor.positions) {
            let origin = self.unit(position.unit);
            if let Some(route) = origin.routes.get(origin.exit as usize) {
                self.plan(origin, route.unit, position.lanes);
            }
        }
        self.travel();
        self.cursor.passage = Passage::default();
    }
}

impl Fit {
    /// Makes it that of a new passage through a unit, from a visit to one of its pieces on.
    #[inline]
    fn start(&mut self, number: u32, unit: &Unit, visits: &[Visit], first: usize) {
        let visit = visits[first];
        let cover = unit.cover_of(visit.piece).expect("it covers the piece");
        self.unit = number;
        // Lanes that skip a predicated piece are in the unit all the same.
        self.admitted = if unit.covers[cover].is_required {
            visit.lanes
        } else {
            ALL_LANES
        };
        self.used.clear();
        self.used.resize(unit.covers.len(), 0);
        self.extend(unit, 0, visits, first);
    }

    /// Finds the matches from a visit on, when so many of the unit's segments have `issued`.
    #[inline]
    fn extend(&mut self, unit: &Unit, issued: u32, visits: &[Visit], first: usize) {
        self.matches.clear();
        self.weight = 0;
        self.is_cut_short = false;
        let mut staying = self.admitted;
        let mut inside = 0;
        let mut passed = 0;
        for (index, visit) in visits.iter().enumerate().skip(first) {
            let lanes = visit.lanes & staying;
            let cover = unit.cover_of(visit.piece).filter(|_| lanes != 0);
            if let Some(copy) = cover.and_then(|cover| self.take_copy(unit, cover, issued)) {
                self.matches.push(Match {
                    copy,
                    visit: index as u32,
                    lanes,
                });
                inside |= lanes;
                if self.matches.len() == unit.copies.len() {
                    return;
                }
                passed = 0;
            } else if visit.lanes != 0 {
                staying &= !visit.lanes;
                passed += 1;
                if staying & inside == 0 || passed > MOST_PASSED {
                    return;
                }
            }
        }
        self.is_cut_short = true;
    }

    /// Uses up the next copy of a cover, if there is one.
    #[inline]
    fn take_copy(&mut self, unit: &Unit, position: usize, issued: u32) -> Option<u32> {
        let cover = &unit.covers[position];
        let used = &mut self.used[position];
        let next = |used: u16| cover.first_copy + u32::from(used);
        // A predicated piece has been left out of the turns that have issued without it.
        while issued > 0
            && !cover.is_required
            && *used + 1 < cover.copies
            && unit.copies[next(*used) as usize].due <= issued
        {
            *used += 1;
        }
        if *used == cover.copies {
            return None;
        }
        *used += 1;
        self.weight += cover.weight;
        Some(next(*used - 1))
    }

    /// The weight of the work that the unit requires, and that no visit is left for.
    #[inline]
    fn waste(&self, unit: &Unit) -> u32 {
        let covers = unit.covers.iter().zip(&self.used);
        let required = covers.filter(|(cover, _)| cover.is_required);
        required
            .map(|(cover, used)| cover.weight * u32::from(cover.copies - used))
            .sum()
    }
}
