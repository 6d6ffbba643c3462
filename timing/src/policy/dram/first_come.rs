//! Serves requests in the order in which they came.

use std::collections::VecDeque;

use super::{DramRequest, DramScheduler};

pub struct FirstCome;

impl DramScheduler for FirstCome {
    fn pick(&mut self, _: &VecDeque<DramRequest>, _: Option<u64>) -> usize {
        0
    }
}
