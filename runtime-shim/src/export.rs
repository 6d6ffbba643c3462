//! Turns plain functions into C entry points.

/// Defines functions whose first parameter is a [`Call`](crate::call::Call), and exports each under every
/// name in its `#[names]`. A name decides the API and the default stream of the call.
///
/// A name whose meaning differs between toolkits goes in `#[by_toolkit]`, and is exported with the symbol version of
/// each.
macro_rules! export {
    ($(
        $(#[doc = $doc:literal])*
        $(#[names $names:tt])?
        $(#[by_toolkit $versioned:tt])?
        fn $function:ident $parameters:tt -> $result:ty $body:block
    )+) => {$(
        $(#[doc = $doc])*
        #[allow(clippy::too_many_arguments, reason = "CUDA decides the signature")]
        fn $function $parameters -> $result $body

        export!(@names [$($names)?] [] $function $parameters $result);
        export!(@names [$($versioned)?] [(11, 12, 13)] $function $parameters $result);
    )+};
    (@names [$(($($name:ident),* $(,)?))?] $versions:tt $function:ident $parameters:tt $result:ty) => {
        $($(export!(@versions $name $versions $function $parameters $result);)*)?
    };
    (@versions $name:ident [] $function:ident $parameters:tt $result:ty) => {
        export!(@entry (stringify!($name)) $name None, $function $parameters $result);
    };
    (@versions $name:ident [($($version:tt),+)] $function:ident $parameters:tt $result:ty) => {$(
        export!(@entry (export!(@symbol $name $version)) $name Some($version), $function $parameters $result);
        std::arch::global_asm!(concat!(
            ".symver ", export!(@symbol $name $version), ", ", stringify!($name), export!(@suffix $version)
        ));
    )+};
    (@symbol $name:ident $version:tt) => { concat!("warpstep_", stringify!($name), "_", $version) };
    (@suffix 11) => { "@libcudart.so.11.0" };
    (@suffix 12) => { "@libcudart.so.12" };
    (@suffix 13) => { "@@libcudart.so.13" };
    (
        @entry ($($symbol:tt)+) $name:ident $toolkit:expr, $function:ident
        ($call:tt: Call $(, $parameter:ident: $type:ty)* $(,)?) $result:ty
    ) => {
        const _: () = {
            #[unsafe(export_name = $($symbol)+)]
            extern "C" fn entry($($parameter: $type),*) -> <$result as $crate::call::Reply>::Raw {
                const CALL: $crate::call::Call = $crate::call::Call::new(stringify!($name), $toolkit);
                CALL.run(|| $function(CALL $(, $parameter)*))
            }
        };
    };
}

pub(crate) use export;
