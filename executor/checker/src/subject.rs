//! The launch that is being checked, and the names of things in it.

use std::ops::Range;

use warpstep_frontend::{FunctionId, Module, Operand, VariableId, demangle};
use warpstep_lowering::KernelLayout;

use crate::Side;
use crate::allocations::relative;

/// One launch.
pub trait Subject: Send + Sync {
    /// Its module.
    fn module(&self) -> &Module;
    /// Its kernel.
    fn kernel(&self) -> FunctionId;
    /// Where its shared variables are.
    fn layout(&self) -> &KernelLayout;
    /// Its dynamic shared memory, in bytes.
    fn dynamic_shared_bytes(&self) -> u32;
    /// The threads in each block.
    fn threads(&self) -> usize;
    /// Whether its clusters have more than one block.
    fn is_clustered(&self) -> bool;
    /// `blockIdx` and `threadIdx` of a thread, given its block's number and its own.
    fn indices(&self, block: u32, thread: usize) -> [[u32; 3]; 2];
}

/// A line of a function.
pub(crate) type Line = (FunctionId, u32);

impl dyn Subject {
    pub(crate) fn kernel_name(&self) -> String {
        demangle(&self.module().functions[self.kernel().0 as usize].name)
    }

    /// The shared addresses that exist.
    pub(crate) fn shared(&self) -> Range<u64> {
        let layout = self.layout();
        (layout.dynamic_start - layout.static_shared).into()
            ..(layout.dynamic_start + self.dynamic_shared_bytes()).into()
    }

    /// Those of one variable.
    pub(crate) fn shared_variable(&self, id: VariableId) -> Option<Range<u64>> {
        let (start, size) = (
            u64::from(*self.layout().shared.get(&id)?),
            self.module().variables[id.0 as usize].size,
        );
        Some(
            start
                ..start
                    + if size == 0 {
                        self.dynamic_shared_bytes().into()
                    } else {
                        size
                    },
        )
    }

    /// Says where a shared address lies from a variable, or else from the nearest one.
    pub(crate) fn describe_shared(&self, address: u64, variable: Option<VariableId>) -> String {
        let distance = |id: &VariableId| {
            let range = self.shared_variable(*id).unwrap_or_default();
            (
                range
                    .start
                    .saturating_sub(address)
                    .max((address + 1).saturating_sub(range.end)),
                *id,
            )
        };
        let Some(id) =
            variable.or_else(|| self.layout().shared.keys().copied().min_by_key(distance))
        else {
            return relative(address, &self.shared(), "shared memory");
        };
        let name = demangle(&self.module().variables[id.0 as usize].name);
        let name = format!(
            "shared variable `{}`",
            name.rsplit("::").next().unwrap_or_default()
        );
        // Shared addresses wrap at 32 bits.
        relative(
            address as i32 as u64,
            &self.shared_variable(id).unwrap_or_default(),
            &name,
        )
    }

    pub(crate) fn side(
        &self,
        action: String,
        (function, line): Line,
        block: u32,
        thread: usize,
    ) -> Side {
        let ([block, thread], function) = (
            self.indices(block, thread),
            &self.module().functions[function.0 as usize],
        );
        let mut before = &function.sources[..function
            .sources
            .partition_point(|source| source.ptx_line <= line)];
        let (mut places, mut source) = (
            Vec::new(),
            function
                .source_at(line)
                .filter(|source| source.position.line != 0),
        );
        while let Some(found) = source {
            places.push((found.position.file.to_string(), found.position.line));
            // The call was itself given a position earlier, which says where that was inlined.
            let call = before
                .iter()
                .rposition(|earlier| Some(&earlier.position) == found.inlined_at.as_ref());
            source = call.map(|call| &before[call]);
            before = &before[..call.unwrap_or(0)];
            places.extend(
                found
                    .inlined_at
                    .iter()
                    .filter(|_| call.is_none())
                    .map(|at| (at.file.to_string(), at.line)),
            );
        }
        if places.is_empty() {
            places.push((function.file.to_string(), line));
        }
        Side {
            action,
            block,
            thread,
            places,
        }
    }

    /// Whether code can go from one line to a later one without going back or leaving the function.
    pub(crate) fn leads_to(&self, (function, from): Line, (other, to): Line) -> bool {
        let body = self.module().functions[function.0 as usize]
            .body
            .as_deref()
            .unwrap_or_default();
        let [from, to] =
            [from, to].map(|line| body.partition_point(|instruction| instruction.line < line));
        let mut reached = vec![false; body.len() + 1];
        reached[from] = function == other && from < to;
        for (index, instruction) in body.iter().enumerate().take(to).skip(from) {
            if reached[index] {
                let leaves = matches!(instruction.opcode, "bra" | "brx" | "ret" | "exit" | "trap");
                reached[index + 1] |= !leaves || instruction.guard.is_some();
                if let Some(Operand::Label(target)) = instruction.operands.first() {
                    reached[target.0 as usize] |= target.0 as usize > index;
                }
            }
        }
        reached[to]
    }
}
