//! Shared bytes with no protocol: a whole channel as a plain map, or one message in place.
//!
//! No reference to the bytes is ever made, since a peer may change them at any time.

use crate::layout::WORD;
use crate::sync::AtomicU64;
use crate::{Error, Transport};
use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

/// A run of shared bytes. Reads and writes are relaxed and atomic for each aligned word, so order
/// them with [`words`](Self::words) or with a message on another channel.
#[derive(Clone, Copy)]
pub struct SharedMap<'a> {
    words: &'a [AtomicU64],
    len: usize,
}

impl fmt::Debug for SharedMap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedMap").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<'a> SharedMap<'a> {
    /// All of a channel's pages.
    pub fn new(transport: &'a impl Transport) -> Self {
        let words = transport.words();
        Self { words, len: words.len() * WORD }
    }

    /// `words` must be just enough for `len` bytes.
    #[inline]
    pub(crate) fn of(words: &'a [AtomicU64], len: usize) -> Self {
        Self { words, len }
    }

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The same bytes as little-endian words, of which the last may be partly padding.
    #[inline]
    pub fn words(&self) -> &'a [AtomicU64] {
        self.words
    }

    /// Fills `buffer` with the bytes from `offset` on.
    #[inline]
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<(), Error> {
        let (first, rest) = buffer.split_at_mut(self.unaligned(offset, buffer.len())?);
        if !first.is_empty() {
            let word = self.words[offset / WORD].load(Relaxed).to_le_bytes();
            first.copy_from_slice(&word[offset % WORD..][..first.len()]);
        }
        copy_out(rest, &self.words[offset.div_ceil(WORD)..]);
        Ok(())
    }

    /// Writes `bytes` at `offset`. Their neighbours in the same word are undisturbed, even if
    /// someone else is writing them.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let (first, rest) = bytes.split_at(self.unaligned(offset, bytes.len())?);
        let (whole, last) = rest.split_at(rest.len() / WORD * WORD);
        self.patch(offset, first);
        copy_in(&self.words[offset.div_ceil(WORD)..], whole);
        self.patch(offset + bytes.len() - last.len(), last);
        Ok(())
    }

    /// Checks a range, and returns how many of its bytes come before a word boundary.
    #[inline]
    fn unaligned(&self, offset: usize, len: usize) -> Result<usize, Error> {
        if offset > self.len || len > self.len - offset {
            return Err(Error::OutOfRange { offset, len, size: self.len });
        }
        Ok(len.min(offset.wrapping_neg() % WORD))
    }

    /// Changes part of one word, without a loop that a peer could keep going.
    #[inline]
    fn patch(&self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            let word = &self.words[offset / WORD];
            let old = word.load(Relaxed);
            let mut new = old.to_le_bytes();
            new[offset % WORD..][..bytes.len()].copy_from_slice(bytes);
            word.fetch_xor(old ^ u64::from_le_bytes(new), Relaxed);
        }
    }
}

/// Copies `bytes` to the start of `words`, padded with zeros to a word.
#[inline]
pub(crate) fn copy_in(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    for (word, chunk) in words[..whole.len()].iter().zip(whole) {
        word.store(u64::from_le_bytes(*chunk), Relaxed);
    }
    if !rest.is_empty() {
        let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        words[whole.len()].store(last, Relaxed);
    }
}

/// Fills `bytes` from the start of `words`.
#[inline]
pub(crate) fn copy_out(bytes: &mut [u8], words: &[AtomicU64]) {
    let (whole, rest) = bytes.as_chunks_mut();
    let count = whole.len();
    for (chunk, word) in whole.iter_mut().zip(&words[..count]) {
        *chunk = word.load(Relaxed).to_le_bytes();
    }
    if !rest.is_empty() {
        rest.copy_from_slice(&words[count].load(Relaxed).to_le_bytes()[..rest.len()]);
    }
}
