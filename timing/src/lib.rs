//! The cycle-level GPU model and its configuration.
