//! Automation for a checkout.

fn main() {}
