//! The memory that is plugged into the fake machine's supervisor, which outlives that.

use crate::fake::{BLOCK, Machine};
use cloison_abi::{BLOCK_SIZE, GuestPhys, PartitionId};
use cloison_supervisor::Annex;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::{cell::RefCell, rc::Rc, sync::atomic::AtomicU64};

#[derive(Default)]
struct Memory {
    /// Those that have been lent, by number.
    blocks: BTreeMap<u64, Vec<u8>>,
    loans: Vec<Range<u64>>,
}

#[derive(Default)]
pub struct State {
    memory: Rc<RefCell<Memory>>,
    keep: Option<&'static [AtomicU64]>,
}

/// A copy, which goes back when it is dropped.
struct Loan {
    memory: Rc<RefCell<Memory>>,
    range: Range<u64>,
    bytes: Vec<u8>,
}

/// A whole block is moved, and not copied.
fn only_block(range: &Range<u64>) -> Option<u64> {
    let block = range.start / BLOCK_SIZE;
    (*range == (block * BLOCK_SIZE..(block + 1) * BLOCK_SIZE)).then_some(block)
}

impl Memory {
    fn assert_unlent(&self, range: &Range<u64>) {
        assert!(self.loans.iter().all(|loan| loan.end <= range.start || range.end <= loan.start));
    }

    /// Visits a range's share of each block.
    fn visit(&mut self, Range { mut start, end }: Range<u64>, mut visitor: impl FnMut(&mut [u8])) {
        while start < end {
            let block = self.blocks.entry(start / BLOCK_SIZE).or_insert_with(|| vec![0; BLOCK]);
            let size = (end - start).min(BLOCK_SIZE - start % BLOCK_SIZE);
            visitor(
                &mut block[(start % BLOCK_SIZE).try_into().unwrap()..][..size.try_into().unwrap()],
            );
            start += size;
        }
    }
}

impl Machine {
    pub fn lend(&mut self, GuestPhys(start): GuestPhys, size: u64) -> Annex {
        let (range, mut bytes) = (start..start + size, Vec::new());
        for block in start / BLOCK_SIZE..range.end.div_ceil(BLOCK_SIZE) {
            assert!(
                self.elastic
                    .ram
                    .contains_key(&(PartitionId::SUPERVISOR, GuestPhys(block * BLOCK_SIZE)))
            );
        }
        let mut memory = self.annex.memory.borrow_mut();
        memory.assert_unlent(&range);
        memory.loans.push(range.clone());
        match only_block(&range) {
            Some(block) => bytes = memory.blocks.remove(&block).unwrap_or_else(|| vec![0; BLOCK]),
            None => memory.visit(range.clone(), |part| bytes.extend_from_slice(part)),
        }
        Annex(Box::new(Loan { memory: self.annex.memory.clone(), range, bytes }))
    }
}

impl State {
    pub fn keep(&mut self, size: u64) -> &'static [AtomicU64] {
        self.keep
            .get_or_insert_with(|| Vec::from_iter((0..size / 8).map(|_| AtomicU64::new(0))).leak())
    }

    pub fn discard(&mut self, GuestPhys(start): GuestPhys, size: u64) {
        let mut memory = self.memory.borrow_mut();
        memory.assert_unlent(&(start..start + size));
        memory.blocks.retain(|block, _| !(start..start + size).contains(&(block * BLOCK_SIZE)));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut memory = self.memory.borrow_mut();
        memory.loans.retain(|loan| *loan != self.range);
        if let Some(block) = only_block(&self.range) {
            memory.blocks.insert(block, std::mem::take(&mut self.bytes));
            return;
        }
        let mut rest = &self.bytes[..];
        memory.visit(self.range.clone(), |part| {
            part.copy_from_slice(rest.split_off(..part.len()).unwrap())
        });
    }
}

impl Deref for Loan {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
