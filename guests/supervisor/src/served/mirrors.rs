//! The addresses at which the supervisor sees the RAM of the partitions that it serves.

use crate::resize::MIRRORS;
use alloc::collections::BTreeMap;
use cloison_abi::GuestPhys;
use cloison_plan::services::MEMORY_SLOT;
use serde::{Deserialize, Serialize};

/// Where one partition's RAM appears, and for which of its PCI slots.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mirror {
    pub(crate) base: u64,
    pub(crate) size: u64,
    /// A mask, which is not empty.
    pub(crate) slots: u32,
}

impl Mirror {
    /// Whether its partition takes memory through virtio-mem.
    pub(crate) fn has_virtio_mem(&self) -> bool {
        self.slots >> MEMORY_SLOT != 0
    }
}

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

    pub(crate) fn insert(&mut self, mirror: Mirror) {
        self.0.insert(GuestPhys(mirror.base), mirror.size);
    }

    pub(crate) fn remove(&mut self, mirror: Mirror) {
        self.0.remove(&GuestPhys(mirror.base));
    }
}
