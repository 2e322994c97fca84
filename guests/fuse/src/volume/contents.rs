//! The bytes of a file, which may have holes. Those of its pages that lie beyond its size are zeros.

use super::pages::{PAGE_SIZE, Pages, reach};
use crate::{Errno, Result};
use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The heights of the trees that hold a file, from its start on. A small file needs no index.
const HEIGHTS: [u32; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3];
const MAX_SIZE: u64 = reach(3) * PAGE_SIZE;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Contents {
    size: u64,
    trees: [u32; HEIGHTS.len()],
}

/// Which tree has the page with this index, and the index within that.
fn locate(mut index: u64) -> (usize, u64) {
    let mut tree = 0;
    while index >= reach(HEIGHTS[tree]) {
        (index, tree) = (index - reach(HEIGHTS[tree]), tree + 1);
    }
    (tree, index)
}

/// The index of the page that `offset` is in, and as many of `size` bytes from there as it has.
fn piece(offset: u64, size: usize) -> (u64, Range<usize>) {
    #[allow(clippy::cast_possible_truncation)]
    let (start, page_size) = ((offset % PAGE_SIZE) as usize, PAGE_SIZE as usize);
    (offset / PAGE_SIZE, start..page_size.min(start.saturating_add(size)))
}

impl Contents {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes that it takes up.
    pub fn footprint(&self, pages: &Pages) -> u64 {
        self.trees.iter().map(|&tree| u64::from(pages.weight(tree)) * PAGE_SIZE).sum()
    }

    fn page(&self, pages: &Pages, index: u64) -> Option<u32> {
        let (tree, index) = locate(index);
        pages.find(self.trees[tree], HEIGHTS[tree], index)
    }

    pub fn read(&self, pages: &mut Pages, offset: u64, bytes: &mut [u8]) -> usize {
        let left = usize::try_from(self.size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let (size, mut done) = (bytes.len().min(left), 0);
        while done < size {
            let (index, part) = piece(offset + done as u64, size - done);
            let to = &mut bytes[done..][..part.len()];
            done += part.len();
            match self.page(pages, index) {
                Some(page) => to.copy_from_slice(&pages.bytes(page)[part]),
                None => to.fill(0),
            }
        }
        size
    }

    /// Writes as much as there is room for. It fails only if that is nothing.
    pub fn write(&mut self, pages: &mut Pages, offset: u64, bytes: &[u8]) -> Result<usize> {
        if offset.saturating_add(bytes.len() as u64) > MAX_SIZE {
            return Err(Errno::FBIG);
        }
        let mut done = 0;
        while done < bytes.len() {
            let (index, part) = piece(offset + done as u64, bytes.len() - done);
            let ((tree, index), from) = (locate(index), &bytes[done..][..part.len()]);
            match pages.provide(&mut self.trees[tree], HEIGHTS[tree], index) {
                Ok(page) => pages.bytes(page)[part].copy_from_slice(from),
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
            done += from.len();
            self.size = self.size.max(offset + done as u64);
        }
        Ok(done)
    }

    pub fn resize(&mut self, pages: &mut Pages, size: u64) -> Result<()> {
        if size > MAX_SIZE {
            return Err(Errno::FBIG);
        } else if size < self.size {
            self.prune(pages, size.div_ceil(PAGE_SIZE));
            let (index, tail) = piece(size, usize::MAX);
            if let Some(page) = self.page(pages, index) {
                pages.bytes(page)[tail].fill(0);
            }
        }
        self.size = size;
        Ok(())
    }

    pub fn clear(&mut self, pages: &mut Pages) {
        self.prune(pages, 0);
        self.size = 0;
    }

    fn prune(&mut self, pages: &mut Pages, mut keep: u64) {
        for (tree, height) in self.trees.iter_mut().zip(HEIGHTS) {
            *tree = pages.prune(*tree, height, keep);
            keep = keep.saturating_sub(reach(height));
        }
    }
}
