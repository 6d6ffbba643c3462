//! cuRAND's host API, with the sequences of its XORWOW and Philox generators.

mod generator;
mod seeding;

use self::generator::{Generator, Request};
use crate::abi::{Handle, Pointer, export};
use crate::driver::{Address, Stream};
use crate::error::{Error, Result};
use crate::kernels::random::Algorithm;
use crate::kernels::random::Distribution::{self, *};
use crate::ptx::Type::{self, *};
use crate::versions::CURAND;

/// Those of `curandStatus_t`.
const TYPE_ERROR: i32 = 103;
const LENGTH_NOT_MULTIPLE: i32 = 105;

/// Those of `curandOrdering_t`.
mod ordering {
    pub const BEST: i32 = 100;
    pub const DEFAULT: i32 = 101;
    pub const SEEDED: i32 = 102;
    pub const LEGACY: i32 = 103;
    pub const DYNAMIC: i32 = 104;
}

pub fn status(error: &Error) -> i32 {
    match error {
        Error::NotInitialized => 101,
        Error::OutOfMemory => 102,
        Error::Declined => TYPE_ERROR,
        Error::Invalid => 104,
        Error::Driver => 201,
        Error::ArchMismatch => 204,
        Error::NotBuilt(_) => 999,
        Error::Particular(status) => *status,
    }
}

type Rng = Handle<Generator>;

/// Does something with a generator, while other threads can still use their handles.
fn change(handle: Rng, action: impl FnOnce(&mut Generator) -> Result) -> Result {
    let mut generator = handle.get().map_err(|_| Error::NotInitialized)?;
    let result = action(&mut generator);
    handle.set(generator)?;
    result
}

/// A `curandRngType_t`.
fn algorithm(code: i32) -> Result<Algorithm> {
    let name = match code {
        100 | 101 => return Ok(Algorithm::Xorwow),
        161 => return Ok(Algorithm::Philox),
        121 => "MRG32k3a",
        141 => "MTGP32",
        142 => "MT19937",
        200..=204 => "Sobol",
        _ => return Err(Error::Declined),
    };
    Err(Error::not_built(format!("with the generator {name}")))
}

export! {
    #[names(curandCreateGenerator(false), curandCreateGeneratorHost(true))]
    fn create(is_on_host: bool; [handle: Pointer<Rng>, code: i32]) {
        handle.write(Handle::new(Generator::new(algorithm(code)?, is_on_host)))
    }

    #[names(curandDestroyGenerator)]
    fn destroy([handle: Rng]) {
        let generator = handle.get().map_err(|_| Error::NotInitialized)?;
        handle.destroy()?;
        generator.release()
    }

    #[names(curandGetVersion)]
    fn version([version: Pointer<i32>]) {
        version.write(CURAND.short_number())
    }

    #[names(curandGetProperty)]
    fn property([which: i32, value: Pointer<i32>]) {
        value.write(CURAND.property(which)?)
    }

    #[names(curandSetStream)]
    fn set_stream([handle: Rng, stream: Stream]) {
        change(handle, |generator| {
            generator.stream = stream;
            Ok(())
        })
    }

    #[names(curandSetPseudoRandomGeneratorSeed)]
    fn set_seed([handle: Rng, seed: u64]) {
        change(handle, |generator| {
            generator.set_seed(seed);
            Ok(())
        })
    }

    #[names(curandSetGeneratorOffset)]
    fn set_offset([handle: Rng, offset: u64]) {
        change(handle, |generator| {
            generator.set_offset(offset);
            Ok(())
        })
    }

    #[names(curandSetGeneratorOrdering)]
    fn set_ordering([handle: Rng, ordering: i32]) {
        use ordering::*;
        change(handle, |generator| match ordering {
            BEST | DEFAULT | LEGACY => {
                generator.set_ordering(ordering);
                Ok(())
            }
            SEEDED if generator.algorithm() == Algorithm::Xorwow => Err(Error::not_built("with the seeded ordering")),
            DYNAMIC => Err(Error::not_built("with the dynamic ordering")),
            _ => Err(Error::Invalid),
        })
    }

    /// No generator here is quasirandom.
    #[names(curandSetQuasiRandomGeneratorDimensions, curandGenerateLongLong)]
    fn need_quasirandom([handle: Rng]) {
        change(handle, |_| Err(Error::Declined))
    }

    #[names(curandGenerateSeeds)]
    fn generate_seeds([handle: Rng]) {
        change(handle, |generator| {
            generator.restart();
            generator.seeded_states().map(drop)
        })
    }

    #[names(curandGenerateNormalDouble(Normal, F64), curandGenerateLogNormalDouble(LogNormal, F64))]
    fn generate(distribution: Distribution; ty: Type; [handle: Rng, outputs: Address, count: u64, mean: f64, deviation: f64]) {
        let request = Request { distribution, ty, outputs, count, mean, deviation };
        change(handle, |generator| generator.generate(&request))
    }

    #[names(curandGenerateNormal(Normal), curandGenerateLogNormal(LogNormal))]
    fn generate_floats(distribution: Distribution; [handle: Rng, outputs: Address, count: u64, mean: f32, deviation: f32]) {
        generate(distribution, F32, handle, outputs, count, mean.into(), deviation.into())
    }

    #[names(curandGenerate(Bits, S32), curandGenerateUniform(Uniform, F32), curandGenerateUniformDouble(Uniform, F64))]
    fn generate_uniform(distribution: Distribution; ty: Type; [handle: Rng, outputs: Address, count: u64]) {
        generate(distribution, ty, handle, outputs, count, 0.0, 1.0)
    }
}
