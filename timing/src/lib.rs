//! The cycle-level GPU model and its configuration.

mod option_file;

pub use option_file::{OptionError, OptionFile};
