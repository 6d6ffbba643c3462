//! The logs that a program can ask of the driver's compiler and linker. Their other options tune machine code.

use super::prelude::*;
use crate::error::Error;

// `CUjit_option` numbers of log buffers. The next number is that of the buffer's size.
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

/// The buffer for errors and its size, if there is one.
pub struct Log(Option<(Buffer, usize)>);

// SAFETY: CUDA obliges the program to keep the buffer for as long as the link that it was given for.
unsafe impl Send for Log {}

impl Log {
    /// Finds the logs among some options, and empties them.
    pub fn among(count: u32, options: In<u32>, values: In<usize>) -> Result<Self> {
        let options = options.slice(count as usize)?;
        let position = |option| options.iter().position(|&given| given == option);
        let open = |log| -> Result<_> {
            let Some((buffer, size)) = position(log).zip(position(log + 1)) else { return Ok(None) };
            let (buffer, capacity) = (values.cast::<Buffer>().at(buffer)?, values.at(size)? as u32 as usize);
            Ok(buffer.fill_with_text("", capacity).ok().map(|_| (buffer, capacity)))
        };
        open(INFO_LOG).and(open(ERROR_LOG)).map(Self)
    }

    /// Writes down why a step failed, if it did.
    pub fn note<T>(&self, result: Result<T>) -> Result<T> {
        if let (Err(Error::Device(error)), Some((buffer, capacity))) = (&result, self.0) {
            buffer.fill_with_text(&error.to_string(), capacity)?;
        }
        result
    }
}
