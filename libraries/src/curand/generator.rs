//! What a `curandGenerator_t` stands for, and how it fills an array.

use super::{LENGTH_NOT_MULTIPLE, ordering, seeding};
use crate::driver::{self, Address, Device, Stream};
use crate::error::{Error, Result, extent, require};
use crate::kernels::random::{Algorithm, Distribution, Random, THREADS};
use crate::ptx::Type;
use crate::queue::Queue;

/// What a call asks for.
pub struct Request {
    pub distribution: Distribution,
    pub ty: Type,
    pub outputs: Address,
    pub count: u64,
    pub mean: f64,
    pub deviation: f64,
}

#[derive(Clone)]
pub struct Generator {
    algorithm: Algorithm,
    /// Whether its outputs go to the host's memory.
    is_on_host: bool,
    pub stream: Stream,
    seed: u64,
    ordering: i32,
    /// Where in its sequence it starts when it is next seeded. As in cuRAND, each whole turn adds one, even Philox's of four words.
    offset: u64,
    /// Where it is in its sequence.
    position: u64,
    /// Its subsequences' states, once it has needed them.
    states: Option<Address>,
    /// Whether those are the states for its seed and its position.
    is_seeded: bool,
}

impl Generator {
    pub fn new(algorithm: Algorithm, is_on_host: bool) -> Self {
        Self {
            algorithm,
            is_on_host,
            stream: Stream::default(),
            seed: 0,
            ordering: ordering::DEFAULT,
            offset: 0,
            position: 0,
            states: None,
            is_seeded: false,
        }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn set_seed(&mut self, seed: u64) {
        if seed != self.seed {
            self.seed = seed;
            self.restart();
        }
    }

    pub fn set_offset(&mut self, offset: u64) {
        self.offset = offset;
        self.position = offset;
        self.restart();
    }

    /// The orderings that are built have the same sequence, but a change between them restarts it.
    pub fn set_ordering(&mut self, ordering: i32) {
        if ordering != self.ordering {
            self.ordering = ordering;
            self.restart();
        }
    }

    /// Goes to its offset. Its states are worked out anew before its next outputs.
    pub fn restart(&mut self) {
        // With no offset, cuRAND's Philox stays where it is within its first turn.
        if self.offset != 0 {
            self.position = self.offset;
        }
        self.is_seeded = false;
    }

    /// How many turns its position stands for.
    fn turns(&self) -> u64 {
        self.position / u64::from(self.algorithm.step_words())
    }

    /// The address of its states, which are put in the GPU's memory if they are not up to date.
    pub fn seeded_states(&mut self) -> Result<Address> {
        if let Some(states) = self.states.filter(|_| self.is_seeded) {
            return Ok(states);
        }
        let words = seeding::states(self.algorithm, self.seed, self.turns());
        let bytes = size_of_val(&words[..]) as u64;
        Device::current()?;
        if self.stream.is_capturing()? {
            return Err(Error::not_built(
                "with a generator that is not seeded yet, in a capture,",
            ));
        }
        let states = match self.states {
            Some(states) => states,
            None => *self.states.insert(self.stream.allocate(bytes)?),
        };
        let source = words.as_ptr().expose_provenance() as u64;
        self.stream.copy_and_wait(states, source, bytes)?;
        self.is_seeded = true;
        Ok(states)
    }

    pub fn generate(&mut self, request: &Request) -> Result {
        let step_words = self.algorithm.step_words();
        let width = self.algorithm.turn_outputs(request.distribution);
        let count = extent(request.count.try_into().unwrap_or(i64::MAX))?;
        // A position cannot lie between the two outputs of a turn that counts as one.
        let outputs_per_position = width / step_words;
        if !count.is_multiple_of(outputs_per_position) {
            return Err(Error::Particular(LENGTH_NOT_MULTIPLE));
        }
        if count == 0 {
            return Ok(());
        }
        require(request.outputs != 0)?;

        let mut queue = Queue::new(self.stream, 0..0)?;
        let bytes = request.count * u64::from(request.ty.bytes());
        let outputs = match self.is_on_host {
            true => queue.scratch(bytes)?,
            false => request.outputs,
        };
        let subsequences = self.algorithm.subsequences();
        let kernel = Random {
            algorithm: self.algorithm,
            distribution: request.distribution,
            ty: request.ty,
            states: self.seeded_states()?,
            key: seeding::words(self.seed),
            first_subsequence: (self.turns() % u64::from(subsequences)) as u32,
            skipped: (self.position % u64::from(step_words)) as u32,
            outputs,
            count,
            mean: request.mean,
            deviation: request.deviation,
        };
        let threads = (kernel.skipped + count).div_ceil(width).min(subsequences);
        queue.launch(&kernel, threads.div_ceil(THREADS).into(), [1, 1])?;
        let whole_turns = (kernel.skipped + count) / width;
        self.offset = self.offset.wrapping_add(whole_turns.into());
        self.position = self
            .position
            .wrapping_add((count / outputs_per_position).into());
        if self.is_on_host {
            self.stream.copy_and_wait(request.outputs, outputs, bytes)?;
        }
        Ok(())
    }

    /// Frees its states. The program may have destroyed its stream already.
    pub fn release(self) -> Result {
        let Some(states) = self.states else {
            return Ok(());
        };
        Device::current()?;
        driver::synchronize()?;
        Stream::default().free(states)
    }
}
