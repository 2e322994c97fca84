//! Counts the CPUs that are interrupting a partition, in such a way that a flood of new ones cannot
//! keep the supervisor from learning that the earlier ones have finished.

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

#[derive(Default)]
pub struct Visitors {
    era: AtomicUsize,
    /// Of those that came in an even era, and in an odd one.
    counts: [AtomicU32; 2],
}

impl Visitors {
    pub fn admit<T>(&self, visit: impl FnOnce() -> T) {
        let count = loop {
            let era = self.era.load(SeqCst);
            let count = &self.counts[era % 2];
            count.fetch_add(1, SeqCst);
            if self.era.load(SeqCst) == era {
                break count;
            }
            count.fetch_sub(1, SeqCst);
        };
        visit();
        count.fetch_sub(1, SeqCst);
    }

    pub fn are_gone(&self) -> bool {
        self.counts.iter().all(|count| count.load(SeqCst) == 0)
    }

    /// Whether those that came before this era have all left.
    pub fn earlier_are_gone(&self) -> bool {
        self.counts[!self.era.load(SeqCst) % 2].load(SeqCst) == 0
    }

    /// Only when the earlier ones are gone.
    pub fn begin_era(&self) {
        self.era.fetch_add(1, SeqCst);
    }
}
