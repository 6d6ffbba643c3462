//! The warpstep command.

fn main() {}
