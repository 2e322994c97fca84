//! A private copy of a chain of descriptors, which the guest can no longer change.

use super::{Budget, Layout, Reader, Writer};
use crate::{Fault, GuestMemory, Span};
use alloc::vec::Vec;
use cloison_abi::GuestPhys;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most descriptors that a chain may have from one table. It is not the queue's size, as Linux
/// puts more than that in an indirect table when the queue is small.
pub const MAX_SEGMENTS: u16 = 1024;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Descriptor {
    address: u64,
    size: u32,
    flags: u16,
    next: u16,
}

impl Descriptor {
    const SIZE: u32 = 16;
    const NEXT: u16 = 1;
    const WRITE: u16 = 2;
    const INDIRECT: u16 = 4;

    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    fn span(&self) -> Span {
        Span::new(self.address, self.size.into())
    }
}

/// A buffer that is not empty, and was RAM when it was taken.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub address: u64,
    pub size: u32,
}

/// An entry of the available ring.
pub(super) struct Head {
    pub index: u16,
    pub writable: u32,
}

/// Buffers taken from a queue: readable ones, and then writable ones.
///
/// Keep one and use it again: it allocates only when it meets a longer chain than ever before.
#[derive(Default)]
pub struct Chain {
    pub(super) heads: Vec<Head>,
    segments: Vec<Segment>,
    /// How many of the segments are readable.
    split: usize,
    readable: u32,
    writable: u32,
    /// The descriptors read for it, and how many of them were in the queue's own table.
    visited: u32,
    direct: u32,
    /// The queue's epoch, or 0 while the chain is empty.
    pub(super) epoch: u64,
    /// The position in the available ring after its last head.
    pub(super) end: u16,
}

impl Chain {
    /// The bytes that the device may read.
    pub fn readable(&self) -> u32 {
        self.readable
    }

    /// The bytes that the device may write.
    pub fn writable(&self) -> u32 {
        self.writable
    }

    /// How many entries of the ring it stands for. Only a gathered chain has more than one.
    pub fn buffers(&self) -> u16 {
        u16::try_from(self.heads.len()).unwrap_or(u16::MAX)
    }

    /// How many separate pieces of RAM it has.
    pub fn segments(&self) -> usize {
        self.segments.len()
    }

    /// Reads it from the start.
    pub fn reader<'a>(&'a self, memory: &'a GuestMemory) -> Reader<'a> {
        Reader::new(memory, &self.segments[..self.split], self.readable)
    }

    /// Writes it from the start of its writable part.
    pub fn writer<'a>(&'a self, memory: &'a GuestMemory) -> Writer<'a> {
        Writer::new(memory, &self.segments[self.split..], self.writable)
    }

    /// Forgets the buffers without giving them back, as a device does when it is reset.
    pub fn clear(&mut self) {
        self.heads.clear();
        self.segments.clear();
        (self.split, self.readable, self.writable) = (0, 0, 0);
        (self.visited, self.direct, self.epoch) = (0, 0, 0);
    }

    /// Whether the driver has no descriptor left to offer, or the chain is as long as it may get.
    pub(super) fn fills(&self, queue_size: u16) -> bool {
        self.direct >= queue_size.into() || self.visited >= 2 * u32::from(MAX_SEGMENTS)
    }

    /// Adds the descriptors from `head` on. A loop is found by counting: no chain can have more
    /// descriptors from a table than the table has.
    pub(super) fn walk(
        &mut self,
        memory: &GuestMemory,
        layout: &Layout,
        allow_indirect: bool,
        head: u16,
        budget: &mut Budget,
    ) -> Result<(), Fault> {
        let (mut table, mut entries) = (layout.descriptors, u32::from(layout.size));
        let (mut index, mut left) = (head, entries.min(MAX_SEGMENTS.into()));
        let (mut is_indirect, mut is_writing) = (false, false);
        let writable_before = self.writable;
        loop {
            if u32::from(index) >= entries {
                return Err(Fault::NoDescriptor(index));
            }
            left = left.checked_sub(1).ok_or(Fault::LongChain)?;
            let offset = u64::from(index) * u64::from(Descriptor::SIZE);
            let descriptor: Descriptor = memory.get(GuestPhys(table + offset))?;
            budget.spend(1);
            self.visited += 1;
            self.direct += u32::from(!is_indirect);
            memory.check(descriptor.span())?;

            if descriptor.has(Descriptor::INDIRECT) {
                let is_whole = descriptor.size.is_multiple_of(Descriptor::SIZE);
                let is_last = !is_indirect && !descriptor.has(Descriptor::NEXT);
                if !allow_indirect || !is_last || !is_whole || descriptor.size == 0 {
                    return Err(Fault::BadIndirect);
                }
                (table, entries) = (descriptor.address, descriptor.size / Descriptor::SIZE);
                (index, left, is_indirect) = (0, entries.min(MAX_SEGMENTS.into()), true);
                continue;
            }
            if is_writing && !descriptor.has(Descriptor::WRITE) {
                return Err(Fault::Misordered);
            }
            is_writing = descriptor.has(Descriptor::WRITE);
            self.push(&descriptor)?;
            if !descriptor.has(Descriptor::NEXT) {
                self.heads.push(Head { index: head, writable: self.writable - writable_before });
                return Ok(());
            }
            index = descriptor.next;
        }
    }

    fn push(&mut self, descriptor: &Descriptor) -> Result<(), Fault> {
        let Descriptor { address, size, .. } = *descriptor;
        if size == 0 {
            return Ok(());
        }
        (self.readable + self.writable).checked_add(size).ok_or(Fault::LongChain)?;
        self.segments.push(Segment { address, size });
        if descriptor.has(Descriptor::WRITE) {
            self.writable += size;
        } else {
            self.readable += size;
            self.split += 1;
        }
        Ok(())
    }
}
