//! Records that are numbered from 1, so that 0 can mean none.

use crate::{Errno, Result};
use core::ops::{Index, IndexMut, RangeInclusive};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Which records are free. Zeros say that all are, whatever they hold.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Stock {
    /// How many are in use.
    pub used: u32,
    /// None beyond this one has ever been used.
    pub highest: u32,
    /// The first of a list of those that have been given back.
    pub returned: u32,
}

impl Stock {
    /// The next record that has never been used, out of `count`.
    pub fn fresh(&mut self, count: usize) -> Result<u32> {
        if self.highest as usize == count {
            return Err(Errno::NOSPC);
        }
        self.highest += 1;
        Ok(self.highest)
    }
}

/// A free record is zeros, but for the number of the next in its first four bytes.
pub(super) struct Table<'a, T> {
    stock: &'a mut Stock,
    records: &'a mut [T],
}

impl<'a, T: FromBytes + IntoBytes + Immutable> Table<'a, T> {
    pub fn new(stock: &'a mut Stock, records: &'a mut [T]) -> Self {
        Self { stock, records }
    }

    pub fn capacity(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn free(&self) -> u64 {
        self.capacity() - u64::from(self.stock.used)
    }

    pub fn ever_used(&self) -> RangeInclusive<u32> {
        1..=self.stock.highest
    }

    /// A record of zeros.
    pub fn take(&mut self) -> Result<u32> {
        let number = match self.stock.returned {
            0 => self.stock.fresh(self.records.len())?,
            number => {
                let link = self[number].as_bytes().first_chunk().expect("a record holds a link");
                self.stock.returned = u32::from_ne_bytes(*link);
                number
            }
        };
        self.stock.used += 1;
        self[number].zero();
        Ok(number)
    }

    pub fn give_back(&mut self, number: u32) {
        let link = core::mem::replace(&mut self.stock.returned, number).to_ne_bytes();
        self.stock.used -= 1;
        self[number].zero();
        self[number].as_mut_bytes()[..link.len()].copy_from_slice(&link);
    }
}

impl<T> Index<u32> for Table<'_, T> {
    type Output = T;
    fn index(&self, number: u32) -> &T {
        &self.records[number as usize - 1]
    }
}

impl<T> IndexMut<u32> for Table<'_, T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        &mut self.records[number as usize - 1]
    }
}
