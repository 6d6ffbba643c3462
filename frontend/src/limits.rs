//! The sizes past which input is refused.

/// The longest PTX text, in bytes.
pub const MAX_TEXT_BYTES: usize = 1 << 30;

/// The deepest nesting of `{}`, `()` and `[]`, counted together.
pub const MAX_NESTING: usize = 1000;

/// The most registers that one function may use. Those that it only declares do not count.
pub const MAX_REGISTERS: usize = 1 << 24;

/// How far the `name<N>` shorthand for variables and branch targets may expand in one file: the sum of `N` times
/// the length of `name`. Registers are not expanded, and do not count.
pub const MAX_SHORTHAND_BYTES: u64 = 1 << 18;

/// The most targets of all the `brx.idx` instructions in one file, each of which holds a copy of its list.
pub const MAX_JUMP_TARGETS: usize = 1 << 24;

/// The largest variable, in bytes.
pub const MAX_VARIABLE_BYTES: u64 = 1 << 40;

/// The largest fatbin, and the largest entry after decompression, in bytes.
pub const MAX_FATBIN_BYTES: u64 = 1 << 31;
