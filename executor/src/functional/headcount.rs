//! Counts the helpers of a launch, so that exactly as many join or leave as should, however many try at once.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub(super) struct Headcount(AtomicUsize);

impl Headcount {
    /// Adds a helper if there are fewer than `wanted`. Tells whether it has.
    pub fn try_join(&self, wanted: usize) -> bool {
        self.change(|count| (count < wanted).then(|| count + 1))
    }

    /// Takes one away if there are more than `wanted`. Tells whether it has.
    #[inline]
    pub fn try_leave(&self, wanted: usize) -> bool {
        self.change(|count| (count > wanted).then(|| count - 1))
    }

    #[inline]
    fn change(&self, new_count: impl Fn(usize) -> Option<usize>) -> bool {
        let changed = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, new_count);
        changed.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_surplus_leaves_and_only_the_shortfall_joins() {
        let helpers = Headcount::default();
        let of_fifteen = |attempt: &dyn Fn() -> bool| (0..15).filter(|_| attempt()).count();
        assert_eq!(of_fifteen(&|| helpers.try_join(7)), 7);
        assert_eq!(of_fifteen(&|| helpers.try_leave(5)), 2);
        assert_eq!(of_fifteen(&|| helpers.try_join(7)), 2);
    }
}
