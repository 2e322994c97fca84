//! What holds a disk's bytes.

use crate::Fault;

/// The unit of a request's position, whatever the size of a block.
pub const SECTOR: u32 = 512;
/// The most bytes that a store moves at a time.
pub const PIECE: u32 = 64 << 10;
/// The most pieces, and the most requests, that one disk has under way.
pub const DEPTH: usize = 4;

/// What never changes about a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Its bytes.
    pub size: u64,
    /// The least that can be read or written: a power of two from [`SECTOR`] to [`PIECE`].
    pub block_size: u32,
    /// It cannot be written.
    pub read_only: bool,
}

impl Shape {
    /// Whether these bytes are whole blocks of it.
    pub fn holds(self, offset: u64, size: u64) -> bool {
        (offset | size).is_multiple_of(self.block_size.into())
            && offset.checked_add(size).is_some_and(|end| end <= self.size)
    }
}

/// The medium could not do a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failed;

/// Bytes that are read and written in pieces. No call waits.
///
/// A piece is started only if there [is room](Self::has_room), and is at most [`PIECE`] bytes that the
/// shape [holds](Shape::holds). Pieces that are under way together may take effect in any order.
pub trait Store {
    /// What it is.
    fn shape(&self) -> Shape;

    /// Whether another piece can be started before one is finished.
    fn has_room(&self) -> bool;

    /// Starts a read.
    fn read(&mut self, offset: u64, size: u32);

    /// Starts a write of what `fill` supplies now. If that fails, there is no piece to finish.
    fn write(
        &mut self,
        offset: u64,
        size: u32,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault>;

    /// Starts to make the finished writes durable.
    fn flush(&mut self);

    /// The outcome of the oldest piece, if it has one. `deliver` gets the bytes of a good read.
    fn finish(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Option<Result<(), Failed>>;
}
