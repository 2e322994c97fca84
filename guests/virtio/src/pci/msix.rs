//! The MSI-X table (PCI 3.0, 6.8.2). Every interrupt waits in its pending bit until a flush finds
//! it unmasked.

use super::config::BUS_MASTER;
use super::{Transport, extract, registers::join};
use crate::span::index;
use zerocopy::IntoBytes;

/// In place of a vector: no interrupt.
pub(super) const NO_VECTOR: u16 = 0xffff;
/// In an entry's control word.
pub(super) const MASKED: u32 = 1;
/// In the capability's control word.
pub(super) const ENABLE: u16 = 1 << 15;
pub(super) const MASK_ALL: u16 = 1 << 14;

/// An interrupt. The guest chose both values, so the sender must check where it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Msi {
    /// Where it is written.
    pub address: u64,
    /// What is written.
    pub data: u32,
}

impl Transport {
    /// One for each queue, and one for the configuration.
    pub(super) fn vectors(&self) -> usize {
        self.model.queues.len() + 1
    }

    /// What a vector register holds once `vector` has been written to it.
    pub(super) fn accept_vector(&self, vector: u16) -> u16 {
        if usize::from(vector) < self.vectors() { vector } else { NO_VECTOR }
    }

    pub(super) fn raise(&mut self, vector: u16) {
        if self.registers.msix_control & ENABLE != 0 && usize::from(vector) < self.vectors() {
            self.pending |= 1 << vector;
        }
    }

    pub(super) fn deliver(&mut self, mut send: impl FnMut(Msi)) {
        let is_open = self.registers.msix_control & (ENABLE | MASK_ALL) == ENABLE;
        if self.pending == 0 || !is_open || self.registers.command & BUS_MASTER == 0 {
            return;
        }
        for (vector, &[low, high, data, control]) in self.registers.table.iter().enumerate() {
            if self.pending & 1 << vector != 0 && control & MASKED == 0 {
                self.pending &= !(1 << vector);
                send(Msi { address: join(low, high), data });
            }
        }
    }

    pub(super) fn read_table(&self, offset: u64, size: usize) -> u64 {
        extract(self.registers.table[..self.vectors()].as_bytes(), offset, size)
    }

    pub(super) fn write_table(&mut self, offset: u64, bytes: &[u8]) {
        let (vectors, at) = (self.vectors(), index(offset));
        let table = &mut self.registers.table[..vectors];
        if let Some(place) = table.as_mut_bytes().get_mut(at..at + bytes.len()) {
            place.copy_from_slice(bytes);
            table.iter_mut().for_each(|[.., control]| *control &= MASKED);
        }
    }
}
