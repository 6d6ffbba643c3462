//! What all of the libraries' entry points share: their pointers, their handles, and how a result reaches the caller.

mod handles;
mod pointer;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use self::handles::Handle;
pub use self::pointer::Pointer;
use crate::driver;
use crate::error::{Error, Result};

/// A library's status code for a failure. Success is 0 in all of them.
pub type Statuses = fn(&Error) -> i32;

/// Runs the body of an entry point.
pub fn run(name: &str, statuses: Statuses, body: impl FnOnce() -> Result) -> i32 {
    let panicked = |_| {
        Err(Error::not_built(
            "with these arguments, because of a bug that you should report,",
        ))
    };
    let Err(error) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked) else {
        return 0;
    };
    if let Error::NotBuilt(how) = &error {
        driver::refuse(&format!("{name} {how} is not supported"));
    }
    statuses(&error)
}

/// The body of each function that is not built.
#[inline(never)]
pub fn refuse(name: &str, statuses: Statuses) -> i32 {
    driver::refuse(&format!("{name} is not supported"));
    statuses(&Error::not_built(""))
}

/// Defines functions and exports each under the names in its `#[names]`, with the module's `status` for failures.
///
/// A name can bring constants, which become the function's first arguments: those before its `;`. With `#[wide]`, each
/// name is also exported with `_64` after it, and a parameter of the type `Int` has 32 bits in the one and 64 in the other.
macro_rules! export {
    ($(
        $(#[doc = $doc:literal])*
        #[names $names:tt]
        $(#[$wide:ident])?
        fn $function:ident($($constant:ident: $constant_type:ty;)* [$($parameter:ident: $type:ty),* $(,)?]) $body:block
    )+) => {$(
        $(#[doc = $doc])*
        #[allow(clippy::too_many_arguments, reason = "the library decides the signature")]
        fn $function($($constant: $constant_type,)* $($parameter: $type),*) -> $crate::error::Result $body

        export!(@names $names [$($wide)?] $function ($($parameter: $type),*));
    )+};
    (@names ($($name:ident $(($($constant:expr),+))?),+ $(,)?) $wide:tt $function:ident $parameters:tt) => {
        $(export!(@widths $name [$($($constant),+)?] $wide $function $parameters);)+
    };
    (@widths $name:ident $constants:tt [$($wide:ident)?] $function:ident $parameters:tt) => {
        export!(@entry (stringify!($name)) i32, $constants $function $parameters);
        $(export!(@$wide $name $constants $function $parameters);)?
    };
    (@wide $name:ident $constants:tt $function:ident $parameters:tt) => {
        export!(@entry (concat!(stringify!($name), "_64")) i64, $constants $function $parameters);
    };
    (@entry ($symbol:expr) $int:ty, [$($constant:expr),*] $function:ident ($($parameter:ident: $type:ty),*)) => {
        const _: () = {
            #[allow(dead_code, reason = "not every function has such a parameter")]
            type Int = $int;

            #[unsafe(export_name = $symbol)]
            #[allow(clippy::useless_conversion, reason = "only an `Int` changes")]
            extern "C" fn entry($($parameter: $type),*) -> i32 {
                $crate::abi::run($symbol, status, || self::$function($($constant,)* $($parameter.into()),*))
            }
        };
    };
}

pub(crate) use export;
