//! The PTX of a kernel and its callees, in *pieces*: basic blocks, cut wherever a traced warp can pause.

use std::ops::Range;

use petgraph::algo::dominators;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::Reversed;
use warpstep_estimate::{Listing, ends_block, is_fixed, space};
use warpstep_frontend::{FunctionId, Instruction, Module, Operand, Space};
use warpstep_translate::{depends_on_order, labels, reachable_functions};

use crate::loops;
use crate::opcodes::Role;
use crate::text::Place;

pub(crate) struct Piece {
    /// The numbers of its instructions.
    pub numbers: Range<u32>,
    function: FunctionId,
    /// How many of its function's loops it lies in.
    pub loop_depth: u8,
}

/// Instructions are numbered as in a [`Listing`].
pub(crate) struct Ptx<'a> {
    /// The kernel's comes first.
    pub function_names: Vec<&'a str>,
    pub instructions: Vec<&'a Instruction>,
    pub pieces: Vec<Piece>,
    /// By instruction.
    piece_numbers: Vec<u32>,
    roles: Vec<Option<Role>>,
    /// Each instruction's place and number, in the order of the file.
    places: Vec<(Place, u32)>,
    dominators: Tree,
    post_dominators: Tree,
}

impl<'a> Ptx<'a> {
    /// Also makes the pieces the blocks of the kernel's outline.
    pub fn new(module: &'a Module, kernel: FunctionId, outline: &mut Listing) -> Self {
        let function_of = |id: FunctionId| &module.functions[id.0 as usize];
        let mut ptx = Self {
            function_names: vec![&function_of(kernel).name],
            instructions: Vec::new(),
            pieces: Vec::new(),
            piece_numbers: Vec::new(),
            roles: Vec::new(),
            places: Vec::new(),
            dominators: Tree::default(),
            post_dominators: Tree::default(),
        };
        for id in reachable_functions(module, kernel) {
            let function = function_of(id);
            if id != kernel {
                ptx.function_names.push(&function.name);
            }
            ptx.add_function(id, function.body.as_deref().unwrap_or_default());
        }
        ptx.places.sort_unstable();
        for (number, listed) in (0..).zip(&mut outline.instructions) {
            listed.block = ptx.piece_of(number);
            listed.starts_block = ptx.pieces[listed.block as usize].numbers.start == number;
        }
        ptx.analyse_flow(outline);
        ptx
    }

    fn add_function(&mut self, id: FunctionId, body: &'a [Instruction]) {
        let mut starts_piece = vec![false; body.len() + 1];
        starts_piece[0] = true;
        labels(body).for_each(|label| starts_piece[label as usize] = true);
        let mut place = Place::default();
        for (index, instruction) in body.iter().enumerate() {
            let number = self.instructions.len() as u32;
            if starts_piece[index] || depends_on_order(instruction) {
                self.pieces.push(Piece {
                    numbers: number..number,
                    function: id,
                    loop_depth: 0,
                });
            }
            starts_piece[index + 1] |= ends_block(instruction);
            self.pieces
                .last_mut()
                .expect("a function starts one")
                .numbers
                .end += 1;
            self.piece_numbers.push(self.pieces.len() as u32 - 1);
            self.instructions.push(instruction);
            self.roles.push(role(instruction));

            let shares_line = place.line == instruction.line;
            place.ordinal = if shares_line { place.ordinal + 1 } else { 0 };
            place.line = instruction.line;
            self.places.push((place, number));
        }
    }

    /// Finds the loops and the dominators.
    fn analyse_flow(&mut self, outline: &Listing) {
        let mut graph = DiGraph::<(), ()>::new();
        let nodes: Vec<NodeIndex> = self.pieces.iter().map(|_| graph.add_node(())).collect();
        let entry = graph.add_node(());
        let exit = graph.add_node(());
        for (piece, &node) in self.pieces.iter().zip(&nodes) {
            let first = outline.first_instruction(piece.function);
            // A label can stand after a function's last instruction.
            let node_at = |number: u32| match self.piece_numbers.get(number as usize) {
                Some(&other) if self.pieces[other as usize].function == piece.function => {
                    nodes[other as usize]
                }
                _ => exit,
            };
            if piece.numbers.start == first {
                graph.add_edge(entry, node, ());
            }
            let last = self.instruction(piece.numbers.end - 1);
            let ends_function = matches!(last.opcode, "ret" | "exit" | "trap");
            if ends_function {
                graph.add_edge(node, exit, ());
            }
            for label in labels(std::slice::from_ref(last)) {
                graph.add_edge(node, node_at(first + label), ());
            }
            if last.guard.is_some() || !ends_function && !matches!(last.opcode, "bra" | "brx") {
                graph.add_edge(node, node_at(piece.numbers.end), ());
            }
        }
        let successors_of = |node| {
            graph
                .neighbors(node)
                .map(|next| next.index() as u32)
                .collect()
        };
        let successors: Vec<Vec<u32>> = graph.node_indices().map(successors_of).collect();
        for (piece, depth) in self.pieces.iter_mut().zip(loops::depths(&successors)) {
            piece.loop_depth = depth;
        }
        let count = graph.node_count();
        self.dominators = Tree::new(&dominators::simple_fast(&graph, entry), count);
        self.post_dominators = Tree::new(&dominators::simple_fast(Reversed(&graph), exit), count);
    }

    pub fn instruction(&self, number: u32) -> &'a Instruction {
        self.instructions[number as usize]
    }

    pub fn piece_of(&self, number: u32) -> u32 {
        self.piece_numbers[number as usize]
    }

    pub fn role(&self, number: u32) -> Option<Role> {
        self.roles[number as usize]
    }

    /// The instruction at a place, or else the next one, and whether it is the former.
    pub fn find(&self, place: Place) -> (u32, bool) {
        let position = self.places.partition_point(|&(other, _)| other < place);
        match self.places.get(position) {
            Some(&(found, number)) => (number, found == place),
            None => (0, false),
        }
    }

    /// Whether a thread can go through a piece more than once.
    pub fn repeats(&self, piece: u32) -> bool {
        let piece = &self.pieces[piece as usize];
        piece.loop_depth > 0 || piece.function != self.pieces[0].function
    }

    /// Whether a thread that goes through the `other` piece is sure to go through this one, before or after.
    pub fn is_implied_by(&self, piece: u32, other: u32) -> bool {
        self.pieces[piece as usize].function != self.pieces[other as usize].function
            || self.dominators.is_above(piece, other)
            || self.post_dominators.is_above(piece, other)
    }

    /// Whether a thread gets to a piece only by way of another, and then goes there whichever way it has left that.
    pub fn comes_only_after(&self, piece: u32, other: u32) -> bool {
        piece != other
            && self.dominators.is_above(other, piece)
            && self.post_dominators.is_above(piece, other)
    }

    /// Whether an instruction loads data that no thread changes, so that it gives the same whenever it is made.
    pub fn is_read_only_load(&self, number: u32) -> bool {
        let instruction = self.instruction(number);
        instruction.opcode == "ld" && instruction.modifiers.contains(&"nc")
    }

    /// Whether an instruction can change an `mbarrier` through a command.
    pub fn may_signal(&self, number: u32) -> bool {
        let instruction = self.instruction(number);
        let is_sent =
            matches!(instruction.opcode, "st" | "red") && instruction.modifiers.contains(&"async");
        is_sent || self.role(number) == Some(Role::Mbarrier)
    }

    /// Whether a warp may have to wait for others after an instruction.
    pub fn may_wait(&self, number: u32) -> bool {
        self.role(number).is_some() && ends_block(self.instruction(number))
    }
}

fn role(instruction: &Instruction) -> Option<Role> {
    let has = |name: &str| instruction.modifiers.contains(&name);
    Some(match instruction.opcode {
        // Parameters are operands, or in registers.
        "ld" if space(instruction) == Some(Space::Param) && is_fixed(instruction) => return None,
        "st" if space(instruction) == Some(Space::Param) => return None,
        "ld" | "ldu" | "ldmatrix" | "tex" | "tld4" | "suld" => Role::Load,
        "st" | "stmatrix" | "sust" => Role::Store,
        "wmma" if has("load") => Role::Load,
        "wmma" if has("store") => Role::Store,
        "atom" | "red" | "sured" => Role::Atomic,
        "cp" | "wgmma" if has("wait_group") || has("wait_all") => Role::Await,
        "cp" if has("commit_group") => return None,
        "cp" if has("bulk") => Role::BulkCopy,
        "prefetch" if has("tensormap") => Role::BulkCopy,
        "prefetch" | "prefetchu" => Role::Prefetch,
        "cp" if has("mbarrier") => Role::Mbarrier,
        "cp" => Role::AsyncCopy,
        "mbarrier" => Role::Mbarrier,
        "bar" if has("warp") => return None,
        "barrier" if has("cluster") => Role::ClusterBarrier,
        "bar" | "barrier" => Role::Barrier,
        "membar" | "fence" => Role::Fence,
        "nanosleep" => Role::Sleep,
        "setmaxnreg" => Role::SetRegisters,
        _ if depends_on_order(instruction) => Role::Clock,
        _ => return None,
    })
}

/// The bytes that an `ld` or `st` moves for each lane.
pub(crate) fn access_bytes(instruction: &Instruction) -> Option<u32> {
    if !matches!(instruction.opcode, "ld" | "st") {
        return None;
    }
    let elements = instruction
        .operands
        .iter()
        .find_map(|operand| match operand {
            Operand::Vector(elements) => Some(elements.len() as u32),
            _ => None,
        });
    Some(instruction.types.last()?.bits() / 8 * elements.unwrap_or(1))
}

/// A dominator tree. Each node has the interval of its descendants in a walk that visits parents first.
#[derive(Default)]
struct Tree(Vec<Range<u32>>);

impl Tree {
    fn new(dominators: &dominators::Dominators<NodeIndex>, count: usize) -> Self {
        let mut children = vec![Vec::new(); count];
        for node in 0..count {
            if let Some(parent) = dominators.immediate_dominator(NodeIndex::new(node)) {
                children[parent.index()].push(node);
            }
        }
        let mut intervals = vec![0..0; count];
        let mut visited = 0;
        let mut path = vec![dominators.root().index()];
        while let Some(&node) = path.last() {
            if let Some(child) = children[node].pop() {
                visited += 1;
                intervals[child].start = visited;
                path.push(child);
            } else {
                intervals[node].end = visited + 1;
                path.pop();
            }
        }
        Self(intervals)
    }

    fn is_above(&self, node: u32, other: u32) -> bool {
        node == other || self.0[node as usize].contains(&self.0[other as usize].start)
    }
}
