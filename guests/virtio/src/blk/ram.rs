//! A store in memory. It answers at once, and its bytes are copied once.

use super::{Failed, SECTOR, Shape, Store};
use crate::{Fault, span::index};
use alloc::rc::Rc;
use core::cell::RefCell;
use core::ops::{DerefMut, Range};

/// One disk's way to some bytes.
pub struct Ram<B> {
    bytes: Rc<RefCell<B>>,
    size: u64,
    /// What the piece under way reads, which is nothing for a write or a flush.
    piece: Option<Range<usize>>,
}

impl<B: DerefMut<Target = [u8]>> Ram<B> {
    /// A store of the whole sectors among the first `size` of `bytes`.
    pub fn new(bytes: B, size: u64) -> Self {
        let size = size.min(bytes.len() as u64);
        Self { bytes: Rc::new(RefCell::new(bytes)), size, piece: None }
    }

    /// Another disk's way to the same bytes. They are dropped with the last.
    #[must_use]
    pub fn share(&self) -> Self {
        Self { bytes: self.bytes.clone(), size: self.size, piece: None }
    }
}

fn range(offset: u64, size: u32) -> Range<usize> {
    index(offset)..index(offset) + size as usize
}

impl<B: DerefMut<Target = [u8]>> Store for Ram<B> {
    fn shape(&self) -> Shape {
        Shape {
            size: self.size - self.size % u64::from(SECTOR),
            block_size: SECTOR,
            read_only: false,
        }
    }

    fn has_room(&self) -> bool {
        self.piece.is_none()
    }

    fn read(&mut self, offset: u64, size: u32) {
        self.piece = Some(range(offset, size));
    }

    fn write(
        &mut self,
        offset: u64,
        size: u32,
        fill: &mut dyn FnMut(&mut [u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        fill(&mut self.bytes.borrow_mut()[range(offset, size)])?;
        self.piece = Some(0..0);
        Ok(())
    }

    fn flush(&mut self) {
        self.piece = Some(0..0);
    }

    fn finish(&mut self, deliver: &mut dyn FnMut(&[u8])) -> Option<Result<(), Failed>> {
        let piece = self.piece.take()?;
        if !piece.is_empty() {
            deliver(&self.bytes.borrow()[piece]);
        }
        Some(Ok(()))
    }
}
