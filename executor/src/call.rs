//! Calls to device functions and to the driver's.
//!
//! Arguments and results are variables in local memory, which a call copies between the caller and the callee.

use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use warpstep_frontend::FunctionId;
use warpstep_lowering::abi::{WARP_SIZE, function_at};
use warpstep_lowering::mask::lanes;
use warpstep_lowering::service::{Call, Pause};
use warpstep_lowering::step::Place;
use warpstep_lowering::{Level, with_host_vectors};

use crate::fault::{FaultKind, LaneFault};
use crate::launch::Thread;
use crate::machine::{Machine, Petition};
use crate::mask::{LaneMask, first};
use crate::memory::{LocalMemory, interleaved};
use crate::program::Callee;
use crate::split::Split;

/// The least stack that a call takes, so that endless recursion overflows it.
const RETURN_ADDRESS: u32 = 16;
/// The most host memory for the calls that a split is in. Hardware would save their registers on the stack.
const MAX_CALL_BYTES: usize = 128 << 20;
/// In a timed run all of a GPU's warps recurse at once, so they share this much.
const MAX_TIMED_CALL_BYTES: usize = 4 << 30;

/// A function's address, and the lanes that call it.
#[derive(Clone, Copy)]
struct Target {
    address: u64,
    lanes: LaneMask,
}

/// A parameter or a result in local memory.
#[derive(Clone, Copy)]
struct Variable {
    address: u32,
    bytes: usize,
}

impl Variable {
    /// The variable at `place` among those of a function, which start at local address `stack`.
    fn new(stack: u32, place: &Range<u32>) -> Self {
        Self {
            address: stack + place.start,
            bytes: place.len(),
        }
    }

    /// Which words of the warp's local memory hold a lane's value.
    fn words(self, lane: usize) -> impl Iterator<Item = usize> {
        let offsets = (0..self.bytes as u64).step_by(4);
        offsets.map(move |offset| interleaved(u64::from(self.address) + offset, lane) / 4)
    }

    fn read(self, local: &LocalMemory, lane: usize) -> Vec<u8> {
        self.words(lane)
            .flat_map(|word| local.buffer.words()[word].to_le_bytes())
            .take(self.bytes)
            .collect()
    }

    fn write(self, local: &mut LocalMemory, lane: usize, value: u64) {
        let halves = [value as u32, (value >> 32) as u32];
        for (word, half) in self.words(lane).zip(halves) {
            local.buffer.words_mut()[word] = half;
        }
    }
}

/// Starts the call at which a split has paused. Its `operands` are the top of the stack and the callee's address.
pub(crate) fn start(
    machine: &mut Machine,
    split: &mut Split,
    local: &mut LocalMemory,
    call: &Call,
    operands: &[Place],
) -> Result<(), LaneFault> {
    let caller_stack = split.top().stack;
    let caller_depth = split.stack.len() - 1;
    let stack_top = highest_value(machine, split, operands[0]);
    // The last to be pushed runs first.
    for &Target { address, lanes } in targets(machine, split, operands[1]).iter().rev() {
        let blame = |kind: FaultKind| kind.in_lane(first(lanes));
        let running = machine.running();
        let id = match function_at(address) {
            Some(id) if id != running.launch.kernel.id() => id,
            _ => return Err(blame(FaultKind::InvalidCall(address))),
        };
        let mut compile_time = Duration::ZERO;
        match running.callee(id, &mut compile_time) {
            None => return Err(blame(FaultKind::InvalidCall(address))),
            Some(Callee::System) => system_call(machine, local, id, call, caller_stack, lanes)?,
            Some(Callee::Unsupported(problem)) => {
                machine.fault = Some(running.unsupported(id, problem));
            }
            Some(Callee::Native(callee)) => {
                if is_too_deep(machine, split) {
                    return Err(blame(FaultKind::StackOverflow));
                }
                let stack = stack_top
                    .saturating_add(RETURN_ADDRESS)
                    .checked_next_multiple_of(callee.locals.align)
                    .unwrap_or(u32::MAX);
                let new_top = stack.saturating_add(callee.locals.size);
                local.reserve(new_top).map_err(blame)?;
                for (argument, parameter) in call.arguments.iter().zip(&callee.locals.parameters) {
                    let from = Variable::new(caller_stack, argument);
                    let to = Variable::new(stack, parameter);
                    copy(local, from, to, lanes);
                }
                let threads = &machine.threads[machine.warp];
                split.push(callee, threads, machine.warp, lanes, stack, caller_depth);
            }
        }
        machine.compile_time += compile_time;
    }
    Ok(())
}

/// The highest value that a running lane has at a place.
fn highest_value(machine: &Machine, split: &Split, place: Place) -> u32 {
    let value = |lane| machine.operand(split.frame(), place, lane) as u32;
    if place.level == Level::Warp {
        return value(0);
    }
    lanes(split.running()).map(value).max().unwrap_or(0)
}

/// Groups the running lanes by the address that they have at a place.
fn targets(machine: &Machine, split: &Split, place: Place) -> SmallVec<[Target; 4]> {
    let mut targets = SmallVec::<[Target; 4]>::new();
    if place.level == Level::Warp {
        targets.push(Target {
            address: machine.operand(split.frame(), place, 0),
            lanes: split.running(),
        });
        return targets;
    }
    for lane in lanes(split.running()) {
        let address = machine.operand(split.frame(), place, lane);
        let lanes = 1 << lane;
        match targets.iter_mut().find(|known| known.address == address) {
            Some(known) => known.lanes |= lanes,
            None => targets.push(Target { address, lanes }),
        }
    }
    targets
}

fn is_too_deep(machine: &Machine, split: &Split) -> bool {
    let bytes = split.call_bytes();
    if bytes > MAX_CALL_BYTES {
        return true;
    }
    if machine.recorder.is_none() {
        return false;
    }
    let launch = &machine.running().launch;
    let resident_blocks = launch.blocks().min(launch.resident_blocks()) as usize;
    bytes * resident_blocks * launch.warps() > MAX_TIMED_CALL_BYTES
}

/// Ends a split's top function, and gives its results to the caller.
pub(crate) fn finish(split: &mut Split, local: &mut LocalMemory) {
    let Some((callee, lanes)) = split.pop() else {
        return;
    };
    // A kernel has no caller.
    let Some(caller) = split.stack.get(callee.caller) else {
        return;
    };
    let Some(Pause::Call(call)) = caller.paused_at().map(|point| &point.pause) else {
        return;
    };
    for (result, destination) in callee.function().locals.results.iter().zip(&call.results) {
        let from = Variable::new(callee.stack, result);
        let to = Variable::new(caller.stack, destination);
        copy(local, from, to, lanes);
    }
}

/// Copies a variable for the lanes of `mask`.
fn copy(local: &mut LocalMemory, from: Variable, to: Variable, mask: LaneMask) {
    // Local memory is interleaved, so each row holds one word of all lanes.
    let (rows, _) = local.buffer.words_mut().as_chunks_mut::<WARP_SIZE>();
    let source = from.address as usize / 4;
    let target = to.address as usize / 4;
    let words = from.bytes.min(to.bytes).div_ceil(4);
    with_host_vectors(
        #[inline(always)]
        || {
            for word in 0..words {
                let new = rows[source + word];
                let old = rows[target + word];
                // Writing every lane lets this become a vector blend.
                for (lane, slot) in rows[target + word].iter_mut().enumerate() {
                    let is_active = mask & (1 << lane) != 0;
                    *slot = if is_active { new[lane] } else { old[lane] };
                }
            }
        },
    );
}

/// Calls one of the driver's functions for each lane of `mask`, in order.
fn system_call(
    machine: &mut Machine,
    local: &mut LocalMemory,
    callee: FunctionId,
    call: &Call,
    stack: u32,
    mask: LaneMask,
) -> Result<(), LaneFault> {
    // A child grid, or the next owner of freed memory, must find this thread's atomics done.
    machine.reductions.go_direct();
    let running = machine.running().clone();
    let name = &running.launch.kernel.function(callee).name;
    let mut first_fault = None;
    for lane in lanes(mask) {
        let read = |place| Variable::new(stack, place).read(local, lane);
        let arguments: Vec<Vec<u8>> = call.arguments.iter().map(read).collect();
        let arguments: Vec<&[u8]> = arguments.iter().map(Vec::as_slice).collect();
        machine.enter(machine.warp, mask, local);
        let mut thread = CallingThread {
            block: machine.context().block_index,
            machine,
            lane,
        };
        match running.launch.system.call(name, &arguments, &mut thread) {
            Ok(result) => {
                if let Some(place) = call.results.first() {
                    Variable::new(stack, place).write(local, lane, result);
                }
            }
            Err(kind) => {
                // The other lanes still call, so that each failed assertion is reported.
                first_fault.get_or_insert(kind.in_lane(lane));
            }
        }
    }
    first_fault.map_or(Ok(()), Err)
}

/// The lane that is making a system call.
struct CallingThread<'a> {
    machine: &'a mut Machine,
    block: [u32; 3],
    lane: usize,
}

impl Thread for CallingThread<'_> {
    fn block_index(&self) -> [u32; 3] {
        self.block
    }

    fn thread_index(&self) -> [u32; 3] {
        self.machine.thread_index(self.lane)
    }

    fn await_children(&mut self) {
        self.machine.petition = Some(Petition::AwaitChildren(self.block));
    }

    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), FaultKind> {
        for (offset, byte) in into.iter_mut().enumerate() {
            let address = address.wrapping_add(offset as u64);
            *byte = self.machine.read_byte(address, self.lane)?;
        }
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), FaultKind> {
        for (offset, &byte) in bytes.iter().enumerate() {
            let address = address.wrapping_add(offset as u64);
            self.machine.write_byte(address, self.lane, byte)?;
        }
        Ok(())
    }
}
