//! The passes between warp IR and step code, in the order in which they run.

pub(crate) mod order;

pub(crate) mod liveness;

pub(crate) mod classify;
mod form;
pub(crate) mod frontier;
mod rewrite;

pub(crate) mod coalesce;

pub(crate) mod schedule;
