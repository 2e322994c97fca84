//! The fake machine's channels and gates, with the rules of the ABI.

use cloison_abi::gate::Definition;
use cloison_abi::{ChannelId, PartitionId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Channel {
    /// The slot and the offset of each end.
    pub ends: BTreeMap<PartitionId, (usize, u64)>,
    /// The blocks that have been written, by number.
    pub blocks: BTreeMap<u64, Vec<u8>>,
    /// An end's CPUs have been asked to flush.
    pub flushing: bool,
}

impl Channel {
    pub fn byte(&self, offset: usize) -> u8 {
        let block = self.blocks.get(&((offset / crate::fake::BLOCK) as u64));
        block.map_or(0, |bytes| bytes[offset % crate::fake::BLOCK])
    }

    /// Sets every byte of its first blocks.
    pub fn scribble(&mut self, blocks: u64) {
        self.blocks = (0..blocks).map(|block| (block, vec![0xee; crate::fake::BLOCK])).collect();
    }
}

pub struct Gate {
    pub definition: Definition,
    /// The slot, the buffer and the directness of each caller.
    pub grants: BTreeMap<PartitionId, (u8, ChannelId, bool)>,
    /// It has not been destroyed.
    pub exists: bool,
    pub open: bool,
    /// How many more times closing it gives `Busy`.
    pub busy: u32,
}
