//! A launch that is under way, as all its host threads share it.

use std::sync::Arc;

use warpstep_checker::Subject;
use warpstep_frontend::{FunctionId, Module};
use warpstep_lowering::KernelLayout;

use crate::launch::{Launch, coordinates};
use crate::program::Program;

/// A launch, with the code for its block size.
pub(crate) struct Running {
    pub launch: Launch,
    pub program: Arc<Program>,
}

impl Subject for Running {
    fn module(&self) -> &Module {
        &self.launch.kernel.image.module
    }

    fn kernel(&self) -> FunctionId {
        self.launch.kernel.id()
    }

    fn layout(&self) -> &KernelLayout {
        &self.launch.kernel.layout
    }

    fn dynamic_shared_bytes(&self) -> u32 {
        self.launch.dynamic_shared_bytes
    }

    fn threads(&self) -> usize {
        self.launch.threads()
    }

    fn is_clustered(&self) -> bool {
        self.launch.cluster_blocks() > 1
    }

    fn indices(&self, block: u32, thread: usize) -> [[u32; 3]; 2] {
        let block_index = self.launch.block_at(block.into()).index;
        let thread_index = coordinates(thread as u64, self.launch.block);
        [block_index, thread_index]
    }
}
