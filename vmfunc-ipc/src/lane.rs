//! One lane of a queue: a bounded, lock-free FIFO for many producers and many consumers.
//!
//! As in Nikolaev's SCQ, each cell carries its lap, and a consumer voids the cell of a producer that
//! has fallen behind instead of waiting for it. Unlike SCQ it keeps messages in the cells, so an
//! operation touches one ring and not two rings and an array.
//!
//! A cell's stamp only grows: free, writing, full or void, and then free for the next lap.
//! - A producer claims the first free position, writes, and marks it full, unless it was voided.
//! - A consumer copies the first full position out and then frees it. If another did so first, the
//!   copy is discarded. So a consumer holds nothing, and can die anywhere.
//! - A cell is voided only for the sake of a full one behind it, so someone always gets ahead. It
//!   stays its producer's, and is stepped over in each lap until that producer frees it.
//!
//! The head and the tail are hints, which may lag. Every index is masked and every loop is counted.

use crate::Error;
use crate::layout::{CACHE_LINE_WORDS, WORD};
use crate::map::{copy_in, copy_out};
use crate::sync::{AtomicU64, GRACE, prefetch_for_writing, spin_loop};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// A stamp holds a full cell's length in bytes, then the state, then the lap.
const LENGTH: u64 = 0xffff;
const WRITING: u64 = 1 << 16;
const FULL: u64 = 2 << 16;
const VOID: u64 = 3 << 16;
const LAP: u64 = 4 << 16;

/// A producer fetches the cell this far ahead. Each exchange waits for all earlier stores, so its
/// cache misses would otherwise come one after another.
const AHEAD: u64 = 32;

/// The shared words of one lane.
#[derive(Clone, Copy)]
pub(crate) struct Lane<'a> {
    pub tail: &'a AtomicU64,
    pub head: &'a AtomicU64,
    pub cells: &'a [AtomicU64],
    /// Words in a cell.
    pub stride: usize,
    /// The lane has 2 to this power cells.
    pub order: u32,
}

impl Lane<'_> {
    /// Adds a message that fits a cell, and returns its position.
    #[inline(always)]
    pub fn push(self, message: &[u8]) -> Result<u64, Error> {
        let position = self.tail.load(Acquire);
        let (stamp, _, free) = self.cell(position);
        if stamp.load(Acquire) == free && self.fill(position, message) {
            return Ok(position);
        }
        self.seek_and_push(message)
    }

    /// Returns whether the cell was free, and stayed ours until the message was in it.
    #[inline(always)]
    fn fill(&self, position: u64, message: &[u8]) -> bool {
        let (stamp, payload, free) = self.cell(position);
        if stamp.compare_exchange(free, free | WRITING, Acquire, Relaxed).is_err() {
            return false;
        }
        self.tail.store(position.wrapping_add(1), Release);
        prefetch_for_writing(self.cell(position.wrapping_add(AHEAD)).0);
        copy_in(payload, message);
        let full = free | FULL | message.len() as u64;
        let kept = stamp.compare_exchange(free | WRITING, full, SeqCst, Relaxed).is_ok();
        if !kept {
            // From void, in whichever lap it has reached, to free in the next.
            stamp.fetch_add(LAP - VOID, SeqCst);
        }
        kept
    }

    #[cold]
    fn seek_and_push(self, message: &[u8]) -> Result<u64, Error> {
        let mut position = self.tail.load(Acquire);
        for _ in 0..self.steps() {
            let (stamp, _, free) = self.cell(position);
            let seen = stamp.load(Acquire);
            if seen == free {
                if self.fill(position, message) {
                    return Ok(position);
                }
            } else if seen > free {
                position = self.after(position, seen);
            } else if seen & VOID == VOID {
                _ = stamp.compare_exchange(seen, free | VOID, SeqCst, Relaxed);
            } else {
                return Err(Error::Full);
            }
        }
        self.tail.store(position, Release);
        Err(Error::Contended)
    }

    /// Takes the first message. `buffer` may be overwritten even if there is none.
    #[inline(always)]
    pub fn pop(self, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
        // If the message fills the buffer, its length is often a constant, which unrolls the copy.
        let position = self.head.load(Acquire);
        let (stamp, payload, free) = self.cell(position);
        let seen = stamp.load(Acquire);
        if seen & !LENGTH == free | FULL
            && seen & LENGTH == buffer.len() as u64
            && buffer.len() <= payload.len() * WORD
            && self.drain(position, seen, buffer)
        {
            return Ok(Some(buffer.len()));
        }
        if seen == free { Ok(None) } else { self.seek_and_pop(buffer) }
    }

    /// Copies a message that was `seen`, and returns whether no other consumer took it first.
    #[inline(always)]
    fn drain(&self, position: u64, seen: u64, buffer: &mut [u8]) -> bool {
        let (stamp, payload, free) = self.cell(position);
        copy_out(buffer, payload);
        dirty(payload);
        let ours = stamp.compare_exchange(seen, free.wrapping_add(LAP), SeqCst, Relaxed).is_ok();
        if ours {
            self.head.store(position.wrapping_add(1), Release);
        }
        ours
    }

    fn seek_and_pop(self, buffer: &mut [u8]) -> Result<Option<usize>, Error> {
        let mut position = self.head.load(Acquire);
        let mut grace = GRACE;
        for _ in 0..self.steps() {
            let (stamp, payload, free) = self.cell(position);
            let seen = stamp.load(Acquire);
            if seen & !LENGTH == free | FULL {
                let needed = (seen & LENGTH) as usize;
                if needed > payload.len() * WORD {
                    return Err(Error::Corrupt);
                }
                let buffer = buffer.get_mut(..needed).ok_or(Error::BufferTooSmall { needed })?;
                if self.drain(position, seen, buffer) {
                    return Ok(Some(needed));
                }
            } else if seen >= free | VOID {
                position = self.after(position, seen);
            } else if seen != free | WRITING || self.is_empty_from(position) {
                return Ok(None);
            } else if grace > 0 {
                grace -= 1;
                spin_loop();
            } else {
                _ = stamp.compare_exchange(seen, free | VOID, SeqCst, Relaxed);
            }
        }
        self.head.store(position, Release);
        Err(Error::Contended)
    }

    /// Whether [`pop`](Self::pop) would find nothing.
    pub fn is_empty(&self) -> bool {
        self.is_empty_from(self.head.load(Acquire))
    }

    fn is_empty_from(&self, mut position: u64) -> bool {
        for _ in 0..self.steps() {
            let (stamp, _, free) = self.cell(position);
            match stamp.load(Acquire) {
                seen if seen <= free => return true,
                seen if seen & !LENGTH == free | FULL => return false,
                seen => position = self.after(position, seen),
            }
        }
        false
    }

    /// Whether [`push`](Self::push) would fail with [`Error::Full`].
    pub fn is_full(&self) -> bool {
        let mut position = self.tail.load(Acquire);
        for _ in 0..self.steps() {
            let (stamp, _, free) = self.cell(position);
            match stamp.load(Acquire) {
                seen if seen > free => position = self.after(position, seen),
                seen => return seen != free && seen & VOID != VOID,
            }
        }
        false
    }

    /// Whether the message that was pushed at `position` is still there.
    pub fn holds(&self, position: u64) -> bool {
        let (stamp, _, free) = self.cell(position);
        stamp.load(Acquire) & !LENGTH == free | FULL
    }

    /// A position's stamp, its payload, and the value of the stamp when it is free.
    #[inline]
    fn cell(&self, position: u64) -> (&AtomicU64, &[AtomicU64], u64) {
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits are wanted")]
        let index = position as usize & ((1 << self.order) - 1);
        let cell = &self.cells[index * self.stride..][..self.stride];
        (&cell[0], &cell[1..], (position >> self.order).wrapping_mul(LAP))
    }

    /// The next position worth a look. Whatever lies two laps before a stamp is over and done with,
    /// which lets a stale hint catch up.
    #[inline]
    fn after(&self, position: u64, stamp: u64) -> u64 {
        position.wrapping_add(1).max((stamp / LAP).saturating_sub(2) << self.order)
    }

    /// Enough for the stalest hint to catch up, and for some bad luck.
    #[inline]
    fn steps(&self) -> usize {
        (4 << self.order) + 64
    }
}

/// Writes to the cache line, if there is one, that a small cell's payload has to itself, and changes
/// nothing. Consumers write to all the other lines, and one that they only read would come back to
/// the producers far more slowly, as in a ring. A large cell would need too many exchanges.
#[inline]
fn dirty(payload: &[AtomicU64]) {
    let first = (payload.as_ptr().addr() / WORD).wrapping_neg() % CACHE_LINE_WORDS;
    if (first + CACHE_LINE_WORDS..2 * CACHE_LINE_WORDS).contains(&payload.len()) {
        _ = payload[first].compare_exchange(0, 0, Relaxed, Relaxed);
    }
}
