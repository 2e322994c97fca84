//! Trees of pages. A tree of height 0 is a page of data, and a higher one is a page of the numbers of
//! lower ones. The number 0 is a tree of holes.
//!
//! A tree is freed in one step however large it is: the free list is a list of trees, and each is
//! taken apart only when its top page is used again.

use super::table::Stock;
use crate::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(super) const PAGE_SIZE: u64 = 4096;
const FANOUT: usize = 1024;

pub(super) type Page = [u32; FANOUT];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct PageInfo {
    height: u32,
    /// The pages in the tree that it is the top of.
    weight: u32,
    /// The next tree in the free list.
    next: u32,
}

pub(super) struct Pages<'a> {
    stock: &'a mut Stock,
    infos: &'a mut [PageInfo],
    pages: &'a mut [Page],
}

/// The pages of data that a tree has room for.
pub(super) const fn reach(height: u32) -> u64 {
    (FANOUT as u64).pow(height)
}

/// Which branch of a tree leads to the page of data with this index.
#[allow(clippy::cast_possible_truncation)]
fn branch(height: u32, index: u64) -> usize {
    (index / reach(height - 1) % FANOUT as u64) as usize
}

fn at(page: u32) -> usize {
    page as usize - 1
}

impl<'a> Pages<'a> {
    pub fn new(stock: &'a mut Stock, infos: &'a mut [PageInfo], pages: &'a mut [Page]) -> Self {
        Self { stock, infos, pages }
    }

    pub fn capacity(&self) -> u64 {
        self.pages.len() as u64
    }

    pub fn free(&self) -> u64 {
        self.capacity() - u64::from(self.stock.used)
    }

    pub fn weight(&self, tree: u32) -> u32 {
        if tree == 0 { 0 } else { self.infos[at(tree)].weight }
    }

    pub fn bytes(&mut self, page: u32) -> &mut [u8] {
        self.pages[at(page)].as_mut_bytes()
    }

    /// Follows the way to a page of data, and counts the pages that are missing from it.
    fn descend(
        &self,
        mut tree: u32,
        mut height: u32,
        index: u64,
    ) -> core::result::Result<u32, u32> {
        while tree != 0 && height != 0 {
            (tree, height) = (self.pages[at(tree)][branch(height, index)], height - 1);
        }
        if tree == 0 { Err(height + 1) } else { Ok(tree) }
    }

    /// A page of data, unless it is a hole.
    pub fn find(&self, tree: u32, height: u32, index: u64) -> Option<u32> {
        self.descend(tree, height, index).ok()
    }

    /// A page of data, which is added as zeros if it is a hole.
    pub fn provide(&mut self, tree: &mut u32, height: u32, index: u64) -> Result<u32> {
        let missing = match self.descend(*tree, height, index) {
            Ok(page) => return Ok(page),
            Err(missing) if self.free() < missing.into() => return Err(Errno::NOSPC),
            Err(missing) => missing,
        };
        if *tree == 0 {
            *tree = self.take(height)?;
        }
        let mut page = *tree;
        for height in (1..=height).rev() {
            self.infos[at(page)].weight += missing.min(height);
            let branch = branch(height, index);
            if self.pages[at(page)][branch] == 0 {
                self.pages[at(page)][branch] = self.take(height - 1)?;
            }
            page = self.pages[at(page)][branch];
        }
        Ok(page)
    }

    /// Frees all but the first `keep` pages of data, and returns what is left of the tree.
    pub fn prune(&mut self, tree: u32, height: u32, keep: u64) -> u32 {
        if tree == 0 || keep >= reach(height) {
            return tree;
        } else if keep == 0 {
            self.stock.used -= self.weight(tree);
            self.shelve(tree);
            return 0;
        }
        let (used, reach) = (self.stock.used, reach(height - 1));
        for branch in branch(height, keep)..FANOUT {
            let keep = keep.saturating_sub(branch as u64 * reach);
            self.pages[at(tree)][branch] =
                self.prune(self.pages[at(tree)][branch], height - 1, keep);
        }
        self.infos[at(tree)].weight -= used - self.stock.used;
        tree
    }

    fn shelve(&mut self, tree: u32) {
        self.infos[at(tree)].next = core::mem::replace(&mut self.stock.returned, tree);
    }

    /// A page of zeros.
    fn take(&mut self, height: u32) -> Result<u32> {
        let page = match self.stock.returned {
            0 => self.stock.fresh(self.pages.len())?,
            page => {
                let PageInfo { height, next, .. } = self.infos[at(page)];
                self.stock.returned = next;
                for branch in (0..if height == 0 { 0 } else { FANOUT }).rev() {
                    match self.pages[at(page)][branch] {
                        0 => {}
                        tree => self.shelve(tree),
                    }
                }
                page
            }
        };
        self.stock.used += 1;
        self.infos[at(page)] = PageInfo { height, weight: 1, next: 0 };
        self.pages[at(page)].fill(0);
        Ok(page)
    }
}
