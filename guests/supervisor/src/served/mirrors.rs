//! The addresses at which the supervisor sees the RAM of the partitions that it serves.

use crate::resize::MIRRORS;
use alloc::collections::BTreeMap;
use cloison_abi::GuestPhys;

/// The size of each mirror, by its base.
#[derive(Default)]
pub(crate) struct Mirrors(BTreeMap<GuestPhys, u64>);

impl Mirrors {
    /// The lowest place that has room for `size` bytes.
    pub(crate) fn find(&self, size: u64) -> Option<GuestPhys> {
        MIRRORS.into_iter().find_map(|range| {
            let mut start = range.start;
            for (&base, &length) in self.0.range(range.clone()) {
                if base >= start + size {
                    break;
                }
                start = base + length;
            }
            (start + size <= range.end).then_some(start)
        })
    }

    pub(crate) fn insert(&mut self, base: GuestPhys, size: u64) {
        self.0.insert(base, size);
    }

    pub(crate) fn remove(&mut self, base: GuestPhys) {
        self.0.remove(&base);
    }
}
