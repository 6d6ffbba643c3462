//! The control flow of a listing, in *units*: stretches that a warp issues whole once it has entered them.
//!
//! Some branches lie within the code for one PTX instruction, such as that round the slow path of a division. The PTX
//! does not show which way those go, so they go their usual way, and the blocks on both sides become one unit.

use std::collections::BTreeMap;
use std::ops::Range;

use warpstep_machine_code::Class;

use crate::guide::DetourKind;
use crate::listing::{Disassembly, Instruction};
use crate::loops;
use crate::opcodes::Role;
use crate::origins::Origin;
use crate::ptx::Ptx;

/// The PTX instructions whose machine code can have branches of its own.
const BRANCHING: [&str; 14] = [
    "div",
    "rem",
    "rcp",
    "sqrt",
    "rsqrt",
    "atom",
    "red",
    "barrier",
    "mbarrier",
    "cp",
    "prefetch",
    "fence",
    "st",
    "setmaxnreg",
];
/// How many blocks of such code are searched for the instruction's own work.
const DEEPEST_SEARCH: u32 = 4;
/// The most instructions that a routine spends on telling its special operands apart.
const SPECIAL_TESTS: usize = 13;

/// A unit.
#[derive(Default)]
pub(crate) struct Stretch {
    /// The positions of its instructions, in the order in which they issue.
    pub ranges: Vec<Range<u32>>,
    pub successors: Vec<u32>,
    /// By the position of the branch that leads to each.
    pub detours: Vec<(u32, DetourKind, Vec<Range<u32>>)>,
    /// Whether lanes can end in it, and whether it ends with a wait for the lanes that have parted from them.
    pub can_exit: bool,
    pub reconverges: bool,
    /// Whether it ends with a branch that the PTX does not have.
    pub has_own_branch: bool,
    /// How many loops it lies in. A function that is called twice counts as one.
    pub loop_depth: u8,
}

impl Stretch {
    pub fn positions(&self) -> impl Iterator<Item = u32> {
        self.ranges.iter().cloned().flatten()
    }

    /// Whether it lies in more loops than a piece does. Only a kernel with no calls can tell.
    pub fn repeats_more_than(&self, piece: u32, ptx: &Ptx) -> bool {
        ptx.function_names.len() == 1 && self.loop_depth > ptx.pieces[piece as usize].loop_depth
    }

    /// Whether another unit starts where it ends.
    pub fn falls_into(&self, other: &Self) -> bool {
        self.ranges.last().map(|last| last.end) == other.ranges.first().map(|first| first.start)
    }

    fn append(&mut self, range: Range<u32>) {
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }
}

/// The first unit is empty, and leads to the kernel's start.
pub(crate) struct Flow {
    pub units: Vec<Stretch>,
}

/// A listing's basic blocks.
struct Blocks<'a> {
    disassembly: &'a Disassembly<'a>,
    origins: &'a [Origin],
    ptx: &'a Ptx<'a>,
    /// The position of each, and of the end.
    starts: Vec<u32>,
}

impl Flow {
    pub fn of(disassembly: &Disassembly, origins: &[Origin], ptx: &Ptx) -> Self {
        let blocks = Blocks::new(disassembly, origins, ptx);
        let mut successors: Vec<Vec<u32>> = (0..blocks.count())
            .map(|block| blocks.usual_successors(block))
            .collect();
        blocks.add_returns(&mut successors);

        // Only the edges from blocks that can be reached count.
        let mut entrances = vec![0; successors.len()];
        entrances[0] = 1;
        let mut unvisited = vec![0];
        while let Some(block) = unvisited.pop() {
            for &next in &successors[block as usize] {
                entrances[next as usize] += 1;
                unvisited.extend((entrances[next as usize] == 1).then_some(next));
            }
        }
        let continuation = |block: u32| match successors[block as usize][..] {
            [next] if entrances[next as usize] == 1 && !blocks.ends_unit(block) => Some(next),
            _ => None,
        };

        let mut units = vec![Stretch::default()];
        let mut unit_numbers = vec![None; successors.len()];
        let mut unbuilt = vec![(0, 0)];
        while let Some((from, first)) = unbuilt.pop() {
            let number = *unit_numbers[first as usize].get_or_insert_with(|| {
                let mut unit = Stretch::default();
                let mut last = first;
                for block in std::iter::successors(Some(first), |&block| continuation(block)) {
                    blocks.ranges(block).for_each(|range| unit.append(range));
                    let is_usual = |other: u32| entrances[other as usize] > 0;
                    unit.detours.extend(blocks.detour(
                        block,
                        &successors[block as usize],
                        is_usual,
                    ));
                    last = block;
                }
                unit.can_exit = blocks.last(last).name == "EXIT";
                unit.reconverges = blocks.last(last).name == "BSYNC";
                let origin = origins[blocks.range(last).end as usize - 1];
                unit.has_own_branch = blocks.last(last).name == "BRA"
                    && ptx.instruction(origin.nearest).opcode != "bra";
                let number = units.len() as u32;
                units.push(unit);
                unbuilt.extend(successors[last as usize].iter().map(|&next| (number, next)));
                number
            });
            units[from as usize].successors.push(number);
        }
        let successors = Vec::from_iter(units.iter().map(|unit| unit.successors.clone()));
        for (unit, depth) in units.iter_mut().zip(loops::depths(&successors)) {
            unit.loop_depth = depth;
        }
        Self { units }
    }
}

impl<'a> Blocks<'a> {
    fn new(disassembly: &'a Disassembly, origins: &'a [Origin], ptx: &'a Ptx) -> Self {
        let mut starts: Vec<u32> = disassembly.labels.values().copied().collect();
        for (after, origin) in (1..).zip(origins) {
            if matches!(origin.class, Class::Branch | Class::Reconverge) {
                starts.push(after);
            }
        }
        starts.push(origins.len() as u32);
        starts.sort_unstable();
        starts.dedup();
        Self {
            disassembly,
            origins,
            ptx,
            starts,
        }
    }

    fn count(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    fn range(&self, block: u32) -> Range<u32> {
        self.starts[block as usize]..self.starts[block as usize + 1]
    }

    fn last(&self, block: u32) -> &Instruction<'a> {
        self.disassembly.at(self.range(block).end - 1)
    }

    fn block_at(&self, position: u32) -> u32 {
        self.starts.partition_point(|&start| start <= position) as u32 - 1
    }

    fn function_of(&self, block: u32) -> usize {
        self.disassembly.function_of(self.range(block).start)
    }

    /// The blocks that its last instruction names.
    fn targets(&self, block: u32) -> impl Iterator<Item = u32> {
        let labels = self.last(block).labels();
        let positions = labels.filter_map(|label| self.disassembly.labels.get(label));
        let blocks = positions.map(|&position| self.block_at(position));
        blocks.filter(|&block| block < self.count())
    }

    /// The block after it in its function.
    fn next(&self, block: u32) -> Option<u32> {
        let next = block + 1;
        (next < self.count() && self.function_of(next) == self.function_of(block)).then_some(next)
    }

    /// Whether it ends with a call through a pointer.
    fn calls_indirectly(&self, block: u32) -> bool {
        let last = self.last(block);
        last.name == "CALL" && !last.operands().any(|operand| operand.starts_with('`'))
    }

    /// The first block of the routine of ptxas's own that it calls, if it does.
    fn routine(&self, block: u32) -> Option<u32> {
        let callee = self.targets(block).next()?;
        let is_routine = self.disassembly.functions[self.function_of(callee)].is_routine;
        let enters = self.function_of(callee) != self.function_of(block);
        (self.last(block).name == "CALL" && is_routine && enters).then_some(callee)
    }

    /// Its instructions, and then those of the usual way through a routine that it calls.
    fn ranges(&self, block: u32) -> impl Iterator<Item = Range<u32>> {
        let way = self.routine(block).map(|entry| self.way_through(entry));
        let blocks = std::iter::once(block).chain(way.into_iter().flatten());
        blocks.map(|block| self.range(block))
    }

    /// A routine tests for NaN first and for zero last, which is by far the commonest reason to call it. So this is the
    /// longest of the ways to its return that are not much longer than the shortest.
    fn way_through(&self, entry: u32) -> Vec<u32> {
        // By block: one way there for each length. A routine's branches all lead forward.
        let mut ways = BTreeMap::from([(entry, BTreeMap::from([(0, Vec::new())]))]);
        let mut complete = BTreeMap::new();
        while let Some((block, arrivals)) = ways.pop_first() {
            for (length, mut way) in near_shortest(arrivals) {
                let length = length + self.range(block).len();
                way.push(block);
                for next in self
                    .successors(block)
                    .into_iter()
                    .filter(|&next| next > block)
                {
                    ways.entry(next).or_default().insert(length, way.clone());
                }
                if self.last(block).name == "RET" {
                    complete.insert(length, way);
                }
            }
        }
        near_shortest(complete)
            .last()
            .map(|(_, way)| way)
            .unwrap_or_default()
    }

    /// Whether the block after it starts a unit, even if nothing else leads there.
    fn ends_unit(&self, block: u32) -> bool {
        let last = self.last(block);
        let origin = self.origins[self.range(block).end as usize - 1];
        // Lanes that have parted within one PTX instruction meet again there.
        let is_within = self.branches_within(origin);
        last.name == "EXIT" && !self.skips_guarded_access(block)
            || last.name == "BSYNC" && !is_within
    }

    /// Whether it ends with a branch or an exit that stands for the guard of an access in the block after it.
    fn skips_guarded_access(&self, block: u32) -> bool {
        let original = self
            .ptx
            .instruction(self.origins[self.range(block).end as usize - 1].nearest);
        let is_original =
            matches!(original.opcode, "bra" | "ret" | "exit") && original.guard.is_some();
        let has_lost_guard = |position: u32| {
            let origin = self.origins[position as usize];
            origin.role.is_some_and(Role::has_records)
                && self.ptx.instruction(origin.nearest).guard.is_some()
                && self.disassembly.at(position).guard.is_empty()
        };
        let next = self
            .next(block)
            .filter(|_| !is_original && !self.last(block).guard.is_empty());
        next.is_some_and(|next| self.range(next).any(has_lost_guard))
    }

    /// Where it can lead, apart from returns.
    fn successors(&self, block: u32) -> Vec<u32> {
        let last = self.last(block);
        // A branch can have a second condition as an operand, as in `BRA P1` or `BRA.DIV UR4`.
        let is_conditional =
            !last.guard.is_empty() || last.name == "BRA" && last.operands().count() > 1;
        let mut successors: Vec<u32> = match last.name {
            "CALL" if self.calls_indirectly(block) => {
                let callees = self.disassembly.functions[1..].iter();
                let callees =
                    callees.filter(|callee| !callee.is_routine && !callee.instructions.is_empty());
                callees
                    .map(|callee| self.block_at(callee.instructions.start))
                    .collect()
            }
            "CALL" if self.routine(block).is_some() => Vec::new(),
            "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "CALL" => {
                self.targets(block).collect()
            }
            _ => Vec::new(),
        };
        let goes_on = match last.name {
            // The driver's functions, such as `vprintf`, are not in the listing.
            "CALL" => successors.is_empty() || self.calls_indirectly(block),
            "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "RET" | "EXIT" | "KILL" => false,
            _ => true,
        };
        if goes_on || is_conditional {
            successors.extend(self.next(block));
        }
        successors
    }

    /// The same, less the unusual side of a branch within one PTX instruction.
    fn usual_successors(&self, block: u32) -> Vec<u32> {
        let successors = self.successors(block);
        let last = self.last(block);
        let (&[taken, untaken], "BRA") = (&successors[..], last.name) else {
            return successors;
        };
        // That leads to a slower version of a `*.sync` instruction, for lanes that come to it apart.
        if last.has("DIV") {
            return vec![untaken];
        }
        let origin = self.origins[self.range(block).end as usize - 1];
        let is_same = |position: u32| self.origins[position as usize].nearest == origin.nearest;
        if taken > block && self.skips_guarded_access(block) {
            vec![untaken]
        } else if !self.branches_within(origin) {
            successors
        } else if taken <= block {
            // A loop for retries has little else in it.
            let body = self.range(taken).start..self.range(block).end;
            let others = body.clone().filter(|&position| !is_same(position)).count();
            if 2 * others < body.len() {
                vec![untaken]
            } else {
                successors
            }
        } else if self.routine(untaken).is_some() {
            vec![taken]
        } else if !self.range(untaken).any(is_same) {
            successors
        } else if !self.does_work(untaken, origin, 0) && self.does_work(taken, origin, 0) {
            vec![taken]
        } else {
            vec![untaken]
        }
    }

    /// The code on the unusual side of a block's branch, if that is a slow path or the retry of an atomic.
    fn detour(
        &self,
        block: u32,
        usual: &[u32],
        is_usual: impl Fn(u32) -> bool,
    ) -> Option<(u32, DetourKind, Vec<Range<u32>>)> {
        let other = self
            .successors(block)
            .into_iter()
            .find(|next| !usual.contains(next))?;
        let end = self.range(block).end;
        if other <= block {
            let body = self.range(other).start..end;
            let swaps = body
                .clone()
                .any(|position| self.disassembly.at(position).has("CAST"));
            return swaps.then(|| (end - 1, DetourKind::Retry, vec![body]));
        }
        self.routine(other)?;
        let onward = |&block: &u32| {
            self.successors(block)
                .first()
                .copied()
                .filter(|&next| !is_usual(next))
        };
        let way = std::iter::successors(Some(other), onward).take(DEEPEST_SEARCH as usize);
        Some((
            end - 1,
            DetourKind::SlowPath,
            way.flat_map(|block| self.ranges(block)).collect(),
        ))
    }

    fn branches_within(&self, origin: Origin) -> bool {
        origin.is_exact && BRANCHING.contains(&self.ptx.instruction(origin.nearest).opcode)
    }

    /// Whether the code for a PTX instruction, from a block on, has its access or its barrier. An atomic on a generic
    /// address has code for each space, and is taken to be for global memory.
    fn does_work(&self, block: u32, origin: Origin, depth: u32) -> bool {
        let origins =
            &self.origins[self.range(block).start as usize..self.range(block).end as usize];
        let is_own = |other: &Origin| other.nearest == origin.nearest;
        let is_work = |other: &Origin| other.role.is_some() && other.class != Class::SharedAtomic;
        if origins.iter().any(|other| is_own(other) && is_work(other)) {
            return true;
        }
        depth < DEEPEST_SEARCH
            && origins.last().is_some_and(is_own)
            && (self.successors(block).into_iter())
                .any(|next| self.does_work(next, origin, depth + 1))
    }

    /// Has each return lead to the blocks after the calls of its function.
    fn add_returns(&self, successors: &mut [Vec<u32>]) {
        let mut after_calls = vec![Vec::new(); self.disassembly.functions.len()];
        for block in (0..self.count()).filter(|&block| self.last(block).name == "CALL") {
            for &callee in &successors[block as usize] {
                let function = self.function_of(callee);
                // A call can also be a long jump within a function.
                if self.range(callee).start
                    == self.disassembly.functions[function].instructions.start
                {
                    after_calls[function].extend(self.next(block));
                }
            }
        }
        for block in (0..self.count()).filter(|&block| self.last(block).name == "RET") {
            successors[block as usize].extend(&after_calls[self.function_of(block)]);
        }
    }
}

/// Of some ways by their lengths, those that are at most [`SPECIAL_TESTS`] longer than the shortest.
fn near_shortest(ways: BTreeMap<usize, Vec<u32>>) -> impl Iterator<Item = (usize, Vec<u32>)> {
    let shortest = ways.keys().next().copied().unwrap_or(0);
    ways.into_iter()
        .take_while(move |&(length, _)| length <= shortest + SPECIAL_TESTS)
}
