//! Where a pair of rings lies in a channel's pages. `docs/ipc.md` has the same layout in bytes.
//!
//! All zeros is a valid, empty channel, so neither end has to come first. Each control word has
//! 128 bytes to itself, because processors fetch cache lines in pairs.

use crate::Error;
use crate::sync::AtomicU64;
use core::fmt;

/// The version of the structures' layouts. The first end to attach records it.
pub const LAYOUT_VERSION: u64 = 1;

/// Bytes in a word, the unit of every access and of every position.
pub(crate) const WORD: usize = size_of::<u64>();

pub(crate) const CACHE_LINE_WORDS: usize = 64 / WORD;
pub(crate) const LINE_WORDS: usize = 128 / WORD;
const CONTROL_WORDS: usize = 4 * LINE_WORDS;
const HEADER_WORDS: usize = 2 * CONTROL_WORDS;
const MIN_WORDS: usize = 4096 / WORD;
const MAX_WORDS: usize = (1 << 32) / WORD;

/// A partition's place in a channel's `between` list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// Position 0.
    First,
    /// Position 1.
    Second,
}

impl End {
    /// The end at the other side.
    pub const fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

/// The shared words of one direction.
pub(crate) struct Ring<'a> {
    control: &'a [AtomicU64; CONTROL_WORDS],
    pub records: &'a [AtomicU64],
}

impl fmt::Debug for Ring<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring").field("words", &self.records.len()).finish_non_exhaustive()
    }
}

impl<'a> Ring<'a> {
    /// The ring on which `sender` sends. `words` must have passed [`capacity`].
    #[inline]
    pub fn of(sender: End, words: &'a [AtomicU64], capacity: usize) -> Self {
        let index = sender as usize;
        Self {
            control: &words.as_chunks().0[index],
            records: &words[HEADER_WORDS + index * capacity..][..capacity],
        }
    }

    /// The position of the next record to receive. Only the receiver writes it.
    #[inline]
    pub fn head(&self) -> &'a AtomicU64 {
        &self.control[LINE_WORDS]
    }

    /// Set by a receiver that wants a doorbell for the next message.
    #[inline]
    pub fn receiver_sleeps(&self) -> &'a AtomicU64 {
        &self.control[2 * LINE_WORDS]
    }

    /// Set by a sender that wants a doorbell when room is made.
    #[inline]
    pub fn sender_sleeps(&self) -> &'a AtomicU64 {
        &self.control[3 * LINE_WORDS]
    }
}

/// The words of records in each ring of a channel that has `words` in all.
pub(crate) fn capacity(words: usize) -> Result<usize, Error> {
    if !(MIN_WORDS..=MAX_WORDS).contains(&words) {
        return Err(Error::Unsuitable);
    }
    Ok((words - HEADER_WORDS) / 2 / LINE_WORDS * LINE_WORDS)
}

/// The longest message, in bytes. With its own header and the next one it takes half of the ring,
/// so an empty ring has room for it before or after any position.
#[inline]
pub(crate) fn max_message(capacity: usize) -> usize {
    (capacity / 2 - 2) * WORD
}

/// The numbers of the bits that are set, lowest first.
#[inline]
pub(crate) fn members(mut set: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then_some(set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
