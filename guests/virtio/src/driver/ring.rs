//! The driver's side of a split virtqueue.

use super::Driver;
use crate::{GuestMemory, Span};
use alloc::{vec, vec::Vec};
use cloison_abi::GuestPhys;

const IS_RAM: &str = "the rings are RAM";

/// A chain that the device has given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Used {
    /// Its first descriptor.
    pub head: u16,
    /// The bytes that the device says it wrote.
    pub written: u32,
}

/// A queue of a [`Driver`].
pub struct Ring {
    /// The descriptor table.
    pub descriptors: GuestPhys,
    /// The available ring.
    pub available: GuestPhys,
    /// The used ring.
    pub used: GuestPhys,
    memory: GuestMemory,
    size: u16,
    has_event_index: bool,
    free: Vec<u16>,
    /// For each head that the device has, the descriptors to free when it comes back.
    lent: Vec<Vec<u16>>,
    offered: u16,
    /// `offered` at the last `needs_kick`.
    kicked: u16,
    seen: u16,
}

impl Ring {
    /// The descriptor flag for a link to another.
    pub const NEXT: u16 = 1;
    /// The descriptor flag for a buffer that the device writes.
    pub const WRITE: u16 = 2;
    /// The descriptor flag for a table.
    pub const INDIRECT: u16 = 4;

    pub(super) fn new(driver: &mut Driver, size: u16, has_event_index: bool) -> Self {
        let entries = usize::from(size);
        Self {
            descriptors: driver.space(16 * entries).start,
            available: driver.space(6 + 2 * entries).start,
            used: driver.space(6 + 8 * entries).start,
            memory: driver.memory.clone(),
            size,
            has_event_index,
            free: (0..size).rev().collect(),
            lent: vec![Vec::new(); entries],
            offered: 0,
            kicked: 0,
            seen: 0,
        }
    }

    /// How many descriptors are free.
    pub fn room(&self) -> usize {
        self.free.len()
    }

    /// Offers a chain, and gives its head.
    pub fn add(&mut self, readable: &[Span], writable: &[Span]) -> u16 {
        let indices = self.take(readable.len() + writable.len());
        self.link(self.descriptors, &indices, readable, writable);
        self.lend(indices)
    }

    pub(super) fn add_indirect(
        &mut self,
        table: Span,
        readable: &[Span],
        writable: &[Span],
    ) -> u16 {
        let entries: Vec<u16> = (0..).take(readable.len() + writable.len()).collect();
        self.link(table.start, &entries, readable, writable);
        let indices = self.take(1);
        self.describe(self.descriptors, indices[0], table, Self::INDIRECT, 0);
        self.lend(indices)
    }

    fn take(&mut self, count: usize) -> Vec<u16> {
        (0..count).map(|_| self.free.pop().expect("the ring is full")).collect()
    }

    fn link(&self, table: GuestPhys, indices: &[u16], readable: &[Span], writable: &[Span]) {
        for (at, &span) in readable.iter().chain(writable).enumerate() {
            let write = if at < readable.len() { 0 } else { Self::WRITE };
            let (link, next) = indices.get(at + 1).map_or((0, 0), |&next| (Self::NEXT, next));
            self.describe(table, indices[at], span, write | link, next);
        }
    }

    fn lend(&mut self, indices: Vec<u16>) -> u16 {
        let head = indices[0];
        self.lent[usize::from(head)] = indices;
        self.offer(head);
        head
    }

    /// Writes any descriptor into a table, however wrong.
    pub fn describe(&self, table: GuestPhys, index: u16, span: Span, flags: u16, next: u16) {
        let rest = span.size & 0xffff_ffff | u64::from(flags) << 32 | u64::from(next) << 48;
        self.memory.put(table + 16 * u64::from(index), &[span.start.0, rest]).expect(IS_RAM);
    }

    /// Makes any head available, however wrong.
    pub fn offer(&mut self, head: u16) {
        let entry = self.available + 4 + 2 * u64::from(self.offered % self.size);
        self.offered = self.offered.wrapping_add(1);
        self.memory.store(entry, head).expect(IS_RAM);
        self.memory.store(self.available + 2, self.offered).expect(IS_RAM);
    }

    /// Whether the device wants to be notified of what has been offered since this was last asked.
    pub fn needs_kick(&mut self) -> bool {
        let old = core::mem::replace(&mut self.kicked, self.offered);
        if self.has_event_index {
            let event = self.memory.load(self.used + 4 + 8 * u64::from(self.size)).expect(IS_RAM);
            self.offered.wrapping_sub(event).wrapping_sub(1) < self.offered.wrapping_sub(old)
        } else {
            self.memory.load(self.used).expect(IS_RAM) & 1 == 0
        }
    }

    /// Takes the next chain that has come back, and asks for an interrupt for the one after it.
    pub fn take_used(&mut self) -> Option<Used> {
        if self.memory.load(self.used + 2).expect(IS_RAM) == self.seen {
            return None;
        }
        let entry = self.used + 4 + 8 * u64::from(self.seen % self.size);
        let [head, written]: [u32; 2] = self.memory.get(entry).expect(IS_RAM);
        let lent = &mut self.lent[head as usize];
        let head = *lent.first().expect("the device gave back a chain that it did not have");
        self.free.append(lent);
        self.seen = self.seen.wrapping_add(1);
        self.interrupt_after(Some(0));
        Some(Used { head, written })
    }

    /// Asks for an interrupt only once more than `count` further chains are back, or for none.
    /// Without an event index, any count is as 0.
    pub fn interrupt_after(&self, count: Option<u16>) {
        let (address, value) = if self.has_event_index {
            let event = self.seen.wrapping_add(count.unwrap_or(u16::MAX));
            (self.available + 4 + 2 * u64::from(self.size), event)
        } else {
            (self.available, count.is_none().into())
        };
        self.memory.store(address, value).expect(IS_RAM);
    }
}
