//! Which registers each block may still read.

use crate::ir::{BlockId, Function, Op, Reg};

pub(crate) struct Liveness {
    /// By block, sorted: the registers whose value on entry may be read.
    pub live_in: Vec<Vec<Reg>>,
    /// By register: the blocks that get it.
    pub readers: Vec<Vec<BlockId>>,
    /// By register: the blocks that set it.
    pub writers: Vec<Vec<BlockId>>,
}

impl Liveness {
    /// Walks back from each read, so the work is the total length of the live ranges.
    pub fn of(function: &Function) -> Self {
        let (blocks, registers) = (function.blocks.len(), function.registers.len());
        let (mut readers, mut writers) = (vec![Vec::new(); registers], vec![Vec::new(); registers]);
        let mut predecessors = vec![Vec::new(); blocks];
        for (id, block) in function.blocks.iter().enumerate() {
            block.end.targets().iter().for_each(|&target| predecessors[target].push(id));
            for inst in &block.graph.insts {
                match inst.op {
                    Op::Get(reg) => readers[reg.0 as usize].push(id),
                    Op::Set(reg) => writers[reg.0 as usize].push(id),
                    _ => {}
                }
            }
        }

        let mut live_in = vec![Vec::new(); blocks];
        let mut writes = vec![None; blocks];
        for reg in (0..registers as u32).map(Reg) {
            writers[reg.0 as usize].iter().for_each(|&block| writes[block] = Some(reg));
            let mut work = readers[reg.0 as usize].clone();
            while let Some(block) = work.pop() {
                if live_in[block].last() != Some(&reg) {
                    live_in[block].push(reg);
                    work.extend(predecessors[block].iter().filter(|&&before| writes[before] != Some(reg)));
                }
            }
        }
        Self { live_in, readers, writers }
    }

    /// Whether any of `blocks` may read `reg`.
    pub fn is_live_at(&self, blocks: &[BlockId], reg: Reg) -> bool {
        blocks.iter().any(|&block| self.live_in[block].binary_search(&reg).is_ok())
    }
}
