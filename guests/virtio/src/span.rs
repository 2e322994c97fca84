//! Ranges of guest addresses, and sets of the blocks that they lie in.

use alloc::{vec, vec::Vec};
use cloison_abi::GuestPhys;
use core::ops::Range;

/// RAM comes and goes in blocks of this many bytes.
pub const BLOCK: u64 = 2 << 20;

/// A range of guest-physical addresses. Nothing about it has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first address.
    pub start: GuestPhys,
    /// The number of bytes.
    pub size: u64,
}

impl Span {
    /// The `size` bytes at `start`.
    pub const fn new(start: u64, size: u64) -> Self {
        Self { start: GuestPhys(start), size }
    }

    /// The first address after it, or the last one that there is.
    pub const fn end(self) -> u64 {
        self.start.0.saturating_add(self.size)
    }

    /// The numbers of the blocks that it has a byte in.
    pub(crate) fn touched(self) -> Range<u64> {
        if self.size == 0 { 0..0 } else { self.start.0 / BLOCK..(self.end() - 1) / BLOCK + 1 }
    }

    /// The numbers of the blocks that it has every byte of.
    pub(crate) fn covered(self) -> Range<u64> {
        self.start.0.div_ceil(BLOCK)..self.end() / BLOCK
    }
}

/// A set of block numbers below a limit. The others are never members.
#[derive(Clone)]
pub(crate) struct Blocks {
    words: Vec<u64>,
    limit: u64,
}

impl Blocks {
    pub fn new(limit: u64) -> Self {
        Self { words: vec![0; index(limit.div_ceil(64))], limit }
    }

    #[inline]
    pub fn contains(&self, block: u64) -> bool {
        self.words.get(index(block / 64)).is_some_and(|word| word >> (block % 64) & 1 != 0)
    }

    pub fn count(&self, blocks: Range<u64>) -> u64 {
        self.masks(blocks).map(|(at, mask)| u64::from((self.words[at] & mask).count_ones())).sum()
    }

    pub fn insert(&mut self, blocks: Range<u64>) {
        self.masks(blocks).for_each(|(at, mask)| self.words[at] |= mask);
    }

    pub fn remove(&mut self, blocks: Range<u64>) {
        self.masks(blocks).for_each(|(at, mask)| self.words[at] &= !mask);
    }

    /// Each word that has some of `blocks`, with their bits.
    fn masks(&self, blocks: Range<u64>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let (start, end) = (blocks.start, blocks.end.min(self.limit));
        let words = if start < end { start / 64..end.div_ceil(64) } else { 0..0 };
        words.map(move |word| {
            let from = start.saturating_sub(word * 64);
            let to = (end - word * 64).min(64);
            (index(word), u64::MAX << from & u64::MAX >> (64 - to))
        })
    }
}

/// Loses nothing: the crate is for x86-64 alone.
#[inline]
#[allow(clippy::cast_possible_truncation)]
pub(crate) const fn index(value: u64) -> usize {
    value as usize
}
