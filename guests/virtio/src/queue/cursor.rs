//! A chain's buffers as streams of bytes, however the driver has cut them up.
//!
//! Each access is checked again, as RAM may have been unplugged since the chain was taken. One that
//! is longer than what is left fails before it moves anything.

use super::chain::Segment;
use crate::{Fault, GuestMemory, Span, span::index};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone)]
struct Cursor<'a> {
    memory: &'a GuestMemory,
    segments: &'a [Segment],
    /// How far into the first segment it is.
    offset: u32,
    left: u32,
}

impl Cursor<'_> {
    /// The bytes up to the end of the segment. There must be some left.
    fn run(&self) -> u32 {
        self.segments[0].size - self.offset
    }

    /// Passes `size` bytes of the run.
    fn advance(&mut self, size: u32) -> Span {
        let span = Span::new(self.segments[0].address + u64::from(self.offset), size.into());
        self.left -= size;
        self.offset += size;
        if self.run() == 0 {
            (self.segments, self.offset) = (&self.segments[1..], 0);
        }
        span
    }

    /// Passes `size` bytes, and shows each contiguous piece with the number of bytes before it.
    #[inline]
    fn pieces(
        &mut self,
        size: usize,
        mut visit: impl FnMut(Span, usize) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let size =
            u32::try_from(size).ok().filter(|&size| size <= self.left).ok_or(Fault::Short)?;
        let mut done = 0;
        while done < size {
            let piece = self.run().min(size - done);
            visit(self.advance(piece), done as usize)?;
            done += piece;
        }
        Ok(())
    }
}

/// The readable part of a chain. A clone reads the guest's bytes again, and they may have changed:
/// send on the copy of a header that was checked, never the guest's.
#[derive(Clone)]
pub struct Reader<'a>(Cursor<'a>);

impl<'a> Reader<'a> {
    pub(super) fn new(memory: &'a GuestMemory, segments: &'a [Segment], left: u32) -> Self {
        Self(Cursor { memory, segments, offset: 0, left })
    }

    /// How many separate pieces of RAM are left.
    pub fn pieces(&self) -> u32 {
        u32::try_from(self.0.segments.len()).unwrap_or(u32::MAX)
    }

    /// The bytes that have yet to be read.
    pub fn left(&self) -> u32 {
        self.0.left
    }

    /// Fills `bytes`.
    pub fn read(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        let memory = self.0.memory;
        self.0.pieces(bytes.len(), |piece, at| {
            memory.read(piece.start, &mut bytes[at..at + index(piece.size)])
        })
    }

    /// Reads a value.
    pub fn get<T: FromBytes + IntoBytes>(&mut self) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        self.read(value.as_mut_bytes())?;
        Ok(value)
    }

    /// Passes over some bytes.
    pub fn skip(&mut self, size: u32) -> Result<(), Fault> {
        self.0.pieces(size as usize, |_, _| Ok(()))
    }
}

/// The writable part of a chain. A clone keeps a place, such as that of a header to fill in last.
#[derive(Clone)]
pub struct Writer<'a> {
    cursor: Cursor<'a>,
    size: u32,
}

impl<'a> Writer<'a> {
    pub(super) fn new(memory: &'a GuestMemory, segments: &'a [Segment], size: u32) -> Self {
        Self { cursor: Cursor { memory, segments, offset: 0, left: size }, size }
    }

    /// The room that is left.
    pub fn left(&self) -> u32 {
        self.cursor.left
    }

    /// The bytes that have been written or skipped.
    pub fn written(&self) -> u32 {
        self.size - self.cursor.left
    }

    /// Writes all of `bytes`.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let memory = self.cursor.memory;
        self.cursor.pieces(bytes.len(), |piece, at| {
            memory.write(piece.start, &bytes[at..at + index(piece.size)])
        })
    }

    /// Writes a value.
    pub fn put<T: IntoBytes + Immutable>(&mut self, value: &T) -> Result<(), Fault> {
        self.write(value.as_bytes())
    }

    /// Leaves some bytes as they are.
    pub fn skip(&mut self, size: u32) -> Result<(), Fault> {
        self.cursor.pieces(size as usize, |_, _| Ok(()))
    }
}

/// Whose fault it is that a [`copy`] failed. The other guest's device must not suffer for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyFault {
    /// The reader's.
    Source(Fault),
    /// The writer's.
    Destination(Fault),
}

/// Moves `size` bytes straight from one chain to another, which may be another guest's.
pub fn copy(from: &mut Reader, to: &mut Writer, mut size: u32) -> Result<(), CopyFault> {
    let (from, to) = (&mut from.0, &mut to.cursor);
    if size > from.left {
        return Err(CopyFault::Source(Fault::Short));
    } else if size > to.left {
        return Err(CopyFault::Destination(Fault::Short));
    }
    while size > 0 {
        let piece = size.min(from.run()).min(to.run());
        let (source, destination) = (from.advance(piece), to.advance(piece));
        from.memory.copy_to(source, to.memory, destination.start).map_err(|fault| {
            match from.memory.check(source) {
                Ok(()) => CopyFault::Destination(fault),
                Err(_) => CopyFault::Source(fault),
            }
        })?;
        size -= piece;
    }
    Ok(())
}
