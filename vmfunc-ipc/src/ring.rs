//! One direction of a channel: a single-producer ring of variable-size records.
//!
//! A record is a header word and a contiguous payload. There is no shared tail: the receiver polls
//! the header at its head, so news of a message arrives in the same cache line as its first bytes.
//! The sender reads the head only when its cached copy says that the ring is full.
//!
//! Invariants, for a correct peer:
//! - The word at the tail is zero. The sender clears the next one before it publishes a record.
//! - The head equals the tail only when the ring is empty.
//! - The sender may write any free word. The receiver may rewrite, unchanged, a word that it has yet
//!   to release.
//! - One store commits a send and one commits a receive, so an end may die at any instruction.
//!
//! Whatever the peer does, both private positions stay inside the ring and every loop is bounded.

use crate::layout::{CACHE_LINE_WORDS, Ring, WORD, max_message};
use crate::map::copy_out;
use crate::sync::{AtomicU64, prefetch_for_writing};
use crate::{Error, SharedMap};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A header holds its kind in the high half and a length in bytes in the low half.
const EMPTY: u64 = 0;
const MESSAGE: u64 = 1 << 32;
/// The next record is at position 0, and is a message.
const WRAP: u64 = 2 << 32;

/// A streaming sender fetches the lines this many words past its tail.
const AHEAD: usize = 16 * CACHE_LINE_WORDS;
/// Pieces of a byte stream that are this long count as bulk.
const LONG_PIECE: usize = 512;

/// What a receive is tuned for. The peer cannot tell the difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    /// The time that this message takes.
    Single,
    /// The rate of many.
    Stream,
}

/// Where a message lies. It has been checked to fit, together with the header after it.
#[derive(Clone, Copy)]
struct Record {
    start: usize,
    len: usize,
}

impl Record {
    /// The position of the next header.
    #[inline]
    fn end(self) -> usize {
        self.start + 1 + self.len.div_ceil(WORD)
    }

    #[inline]
    fn fits(self, ring: &Ring<'_>) -> bool {
        self.len <= max_message(ring.records.len()) && self.end() < ring.records.len()
    }

    /// Rewrites, unchanged, the last word of each cache line that ends in this record.
    ///
    /// On AMD's processors a line that its reader has written to moves back whole when the sender
    /// prefetches it. One that was only read stays shared, and the sender's stores then wait for
    /// one invalidation after another, which takes up to ten times as long.
    #[inline]
    fn dirty(self, ring: &Ring<'_>) {
        let (words, mut last) = (&ring.records[..self.end()], self.start | (CACHE_LINE_WORDS - 1));
        while let Some(word) = words.get(last) {
            word.store(word.load(Relaxed), Relaxed);
            last += CACHE_LINE_WORDS;
        }
    }

    #[inline]
    fn payload<'a>(self, ring: &Ring<'a>) -> SharedMap<'a> {
        SharedMap::of(&ring.records[self.start + 1..self.end()], self.len)
    }

    /// The message that has been published at `position`, if any.
    #[inline]
    fn read(ring: &Ring<'_>, position: usize) -> Result<Option<Self>, Error> {
        let (start, header) = match ring.records[position].load(Acquire) {
            EMPTY => return Ok(None),
            WRAP => (0, ring.records[0].load(Acquire)),
            header => (position, header),
        };
        // Any other kind leaves high bits set, and fails as a length.
        usize::try_from(header ^ MESSAGE)
            .ok()
            .map(|len| Self { start, len })
            .filter(|record| record.fits(ring))
            .map(Some)
            .ok_or(Error::Corrupt)
    }
}

#[inline]
fn read_head(ring: &Ring<'_>) -> Result<usize, Error> {
    Receiver::resume(ring).map(|receiver| receiver.head)
}

/// The one store that makes a written message visible.
#[derive(Debug)]
#[must_use]
pub(crate) struct Commit {
    position: usize,
    header: u64,
}

impl Commit {
    #[inline]
    pub fn publish(self, ring: &Ring<'_>) {
        ring.records[self.position].store(self.header, Release);
    }
}

/// The sender's private state.
#[derive(Debug)]
pub(crate) struct Sender {
    tail: usize,
    cached_head: usize,
}

impl Sender {
    /// Finds the tail by following the records that have not been received.
    pub fn resume(ring: &Ring<'_>) -> Result<Self, Error> {
        let cached_head = read_head(ring)?;
        let mut tail = cached_head;
        for _ in 0..ring.records.len() {
            match Record::read(ring, tail)? {
                Some(record) => tail = record.end(),
                None => return Ok(Self { tail, cached_head }),
            }
        }
        Err(Error::Corrupt)
    }

    /// Has `fill` write a message of `len` bytes. If it unwinds, nothing has been sent.
    #[inline(always)]
    pub fn write(
        &mut self,
        ring: &Ring<'_>,
        len: usize,
        fill: impl FnOnce(SharedMap<'_>),
    ) -> Result<Commit, Error> {
        let record = self.reserve(ring, len)?;
        fill(record.payload(ring));
        ring.records[record.end()].store(EMPTY, Relaxed);
        let mut commit = Commit { position: self.tail, header: MESSAGE | len as u64 };
        if record.start != self.tail {
            ring.records[record.start].store(commit.header, Relaxed);
            commit.header = WRAP;
        }
        self.tail = record.end();
        Ok(commit)
    }

    /// Takes the cache line after the tail's, if it is free, so that a later send need not wait for
    /// it. A store does that on every processor, and a prefetch does not.
    #[inline]
    pub fn claim_next_line(&self, ring: &Ring<'_>) {
        if let Some(word) = self.free_word(ring, CACHE_LINE_WORDS) {
            word.store(EMPTY, Relaxed);
        }
    }

    /// Starts to fetch free lines that a stream will soon reach. The processor's own prefetching
    /// stops at each page.
    #[inline]
    pub fn prefetch(&self, ring: &Ring<'_>) {
        if let Some(word) = self.free_word(ring, AHEAD) {
            prefetch_for_writing(word);
        }
    }

    /// The word this far past the tail, unless the head or the end of the ring comes first.
    #[inline]
    fn free_word<'a>(&self, ring: &Ring<'a>, distance: usize) -> Option<&'a AtomicU64> {
        let position = self.tail + distance;
        let taken = self.tail < self.cached_head && self.cached_head <= position;
        ring.records.get(position).filter(|_| !taken)
    }

    /// Whether a send of `len` bytes would fail with [`Error::Full`].
    #[inline]
    pub fn is_full(&mut self, ring: &Ring<'_>, len: usize) -> bool {
        matches!(self.reserve(ring, len), Err(Error::Full))
    }

    #[inline(always)]
    fn reserve(&mut self, ring: &Ring<'_>, len: usize) -> Result<Record, Error> {
        let capacity = ring.records.len();
        let max = max_message(capacity);
        if len > max {
            return Err(Error::TooLarge { len, max });
        }
        if let Some(record) = self.place(capacity, len) {
            return Ok(record);
        }
        core::hint::cold_path();
        self.cached_head = read_head(ring)?;
        self.place(capacity, len).ok_or(Error::Full)
    }

    #[inline]
    fn place(&self, capacity: usize, len: usize) -> Option<Record> {
        let before = |start, limit| Some(Record { start, len }).filter(|at| at.end() < limit);
        if self.tail < self.cached_head {
            before(self.tail, self.cached_head)
        } else {
            before(self.tail, capacity).or_else(|| before(0, self.cached_head))
        }
    }
}

/// The receiver's private state.
#[derive(Debug)]
pub(crate) struct Receiver {
    head: usize,
    /// How many bytes of the message at the head a byte stream has read.
    taken: usize,
}

impl Receiver {
    #[inline]
    pub fn resume(ring: &Ring<'_>) -> Result<Self, Error> {
        let word = ring.head().load(Acquire);
        let (head, taken) = ((word & 0xffff_ffff) as usize, (word >> 32) as usize);
        if head < ring.records.len() { Ok(Self { head, taken }) } else { Err(Error::Corrupt) }
    }

    /// The word that the next message changes.
    #[inline]
    pub fn next_header<'a>(&self, ring: &Ring<'a>) -> &'a AtomicU64 {
        &ring.records[self.head]
    }

    #[inline]
    pub fn is_empty(&self, ring: &Ring<'_>) -> bool {
        self.next_header(ring).load(Acquire) == EMPTY
    }

    /// Shows the next message to `read`, and then removes it unless that failed.
    #[inline]
    pub fn receive<R>(
        &mut self,
        ring: &Ring<'_>,
        flow: Flow,
        read: impl FnOnce(SharedMap<'_>) -> Result<R, Error>,
    ) -> Result<Option<R>, Error> {
        let Some(record) = Record::read(ring, self.head)? else { return Ok(None) };
        let value = read(record.payload(ring))?;
        self.remove(ring, record, flow);
        Ok(Some(value))
    }

    /// Copies the next message to the start of `buffer`, and removes it.
    #[inline(always)]
    pub fn receive_into(
        &mut self,
        ring: &Ring<'_>,
        flow: Flow,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, Error> {
        // If the message fills the buffer, its length is often a constant. Then the copy is
        // unrolled, and no address has to wait for the header.
        let record = Record { start: self.head, len: buffer.len() };
        match self.next_header(ring).load(Acquire) {
            EMPTY => Ok(None),
            header if header ^ MESSAGE == record.len as u64 && record.fits(ring) => {
                copy_out(buffer, record.payload(ring).words());
                self.remove(ring, record, flow);
                Ok(Some(record.len))
            }
            _ => self.receive(ring, flow, |message| {
                let needed = message.len();
                let buffer = buffer.get_mut(..needed).ok_or(Error::BufferTooSmall { needed })?;
                copy_out(buffer, message.words());
                Ok(needed)
            }),
        }
    }

    #[inline(always)]
    fn remove(&mut self, ring: &Ring<'_>, record: Record, flow: Flow) {
        if flow == Flow::Stream {
            record.dirty(ring);
        }
        self.head = record.end();
        ring.head().store(self.head as u64, Release);
    }

    /// Takes as much of the next message as fits in `buffer`.
    #[inline]
    pub fn receive_part(
        &mut self,
        ring: &Ring<'_>,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, Error> {
        let Some(record) = Record::read(ring, self.head)? else { return Ok(None) };
        let left = record.len.checked_sub(self.taken).ok_or(Error::Corrupt)?;
        let len = left.min(buffer.len());
        record.payload(ring).read(self.taken, &mut buffer[..len])?;
        if len == left && record.len >= LONG_PIECE {
            record.dirty(ring);
        }
        (self.head, self.taken) =
            if len == left { (record.end(), 0) } else { (self.head, self.taken + len) };
        ring.head().store(self.head as u64 | (self.taken as u64) << 32, Release);
        Ok(Some(len))
    }
}
