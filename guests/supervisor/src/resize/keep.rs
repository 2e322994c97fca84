//! Memory that outlives a crash of the supervisor, for what the ledger does not know.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

const WORD: usize = size_of::<u64>();

/// Words that are zero at first.
#[derive(Clone, Copy)]
pub(crate) struct Keep(&'static [AtomicU64]);

impl Keep {
    pub(crate) fn new(words: &'static [AtomicU64]) -> Self {
        Self(words)
    }

    /// Offsets and sizes are in bytes, and whole words.
    pub(crate) fn part(self, offset: usize, size: usize) -> Self {
        Self(&self.0[offset / WORD..][..size / WORD])
    }

    pub(crate) fn get(self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }

    pub(crate) fn set(self, index: usize, word: u64) {
        self.0[index].store(word, Relaxed);
    }

    /// Replaces the contents with a length, and as many of `bytes` as fit.
    pub(crate) fn write(self, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min((self.0.len() - 1) * WORD)];
        let (whole, rest) = bytes.as_chunks();
        let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = whole.iter().copied().map(u64::from_le_bytes).chain([last]);
        self.0[1..].iter().zip(words).for_each(|(target, word)| target.store(word, Relaxed));
        self.set(0, bytes.len() as u64);
    }

    /// What was last written.
    pub(crate) fn read(self) -> Vec<u8> {
        let bytes = self.0[1..].iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        bytes.take(self.get(0).try_into().unwrap_or(0)).collect()
    }
}
