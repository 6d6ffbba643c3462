//! Tests the model from step records that are written here, and its configuration from text.

mod asynchronous;
mod beyond;
mod clock;
mod configuration;
mod gpgpusim;
mod hints;
mod keys;
mod launches;
mod mechanisms;
mod memory;
mod network;
mod observing;
mod policies;
mod power;
mod properties;
mod scheduled;
mod sm;
mod support;
