//! A modern virtio PCI function with MSI-X (virtio 1.2, 4.1).
//!
//! It has one 32-bit BAR, which is its slot's share of [`served::REGISTERS`]. It has no INTx pin, so
//! a driver uses MSI-X or polls. An access that means nothing is ignored, and reads as zeros.

mod common;
mod config;
mod msix;
mod registers;
mod transport;

pub use msix::Msi;
pub use registers::{SAVED_SIZE, Saved};
pub use transport::{Revival, Transport};

use crate::{Device, GuestMemory, span::index};
use cloison_abi::GuestPhys;
use cloison_abi::machine::{ECAM, ECAM_SIZE, served};

/// Offsets in the BAR. Each structure has a page to itself.
mod bar {
    pub const PAGE: u64 = 0x1000;
    pub const COMMON: u64 = 0;
    pub const ISR: u64 = 0x1000;
    pub const DEVICE: u64 = 0x2000;
    pub const MSIX_TABLE: u64 = 0x3000;
    pub const MSIX_PENDING: u64 = 0x4000;
}

const SLOTS: u64 = 32;
/// The configuration space of a slot's eight functions.
const ECAM_SLOT_SIZE: u64 = ECAM_SIZE / SLOTS;

/// Where in its slot an access falls.
enum Place {
    Config(u64),
    Bar(u64),
}

fn decode(address: GuestPhys) -> Option<(u8, Place)> {
    let within = |base: GuestPhys, size: u64| {
        let offset = address.0.checked_sub(base.0).filter(|offset| offset / size < SLOTS)?;
        Some((u8::try_from(offset / size).ok()?, offset % size))
    };
    let config = within(ECAM, ECAM_SLOT_SIZE).map(|(slot, at)| (slot, Place::Config(at)));
    config.or_else(|| {
        within(served::REGISTERS, served::SLOT_SIZE).map(|(slot, at)| (slot, Place::Bar(at)))
    })
}

/// The PCI slot that a forwarded access is for.
pub fn slot_of(address: GuestPhys) -> Option<u8> {
    decode(address).map(|(slot, _)| slot)
}

/// The `size` bytes at `offset`, as a number. Those beyond the end are zeros.
fn extract(bytes: &[u8], offset: u64, size: usize) -> u64 {
    let bytes = bytes.iter().skip(index(offset)).take(size);
    bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A device in a PCI slot.
pub struct Function<D> {
    /// Its registers, queues and interrupts.
    pub transport: Transport,
    /// What is particular to its kind.
    pub device: D,
}

impl<D: Device> Function<D> {
    /// As firmware leaves it: with its BAR assigned, and decoding and bus mastering on.
    ///
    /// # Panics
    ///
    /// If there is no such slot, or the model has more queues than it may.
    pub fn new(slot: u8, device: D) -> Self {
        assert!(u64::from(slot) < SLOTS, "a PCI bus has 32 slots");
        Self { transport: Transport::new(slot, device.model()), device }
    }

    /// As it was when it was [saved](Transport::save). The guest is then interrupted on every vector,
    /// in case one was lost, so poll and flush. Bytes that were never saved, such as zeros, give a
    /// new function.
    pub fn restore(slot: u8, device: D, saved: &Saved, memory: &GuestMemory, how: Revival) -> Self {
        let mut function = Self::new(slot, device);
        function.transport.restore(saved, memory, how);
        function
    }

    /// Makes it as new, for a partition that starts again.
    pub fn power_cycle(&mut self) {
        self.transport.power_cycle();
        self.device.reset();
    }

    /// Answers a read of 1 to 8 bytes, from its configuration space in ECAM or from its BAR.
    pub fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        self.transport.read(&self.device, address, size.into())
    }

    /// Takes a write. It may start a queue or unmask an interrupt, so poll and flush afterwards.
    pub fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        self.transport.write(&mut self.device, address, size.into(), value);
    }
}

impl Transport {
    fn place(&self, address: GuestPhys, size: usize) -> Option<Place> {
        let (slot, place) = decode(address)?;
        let answers = match place {
            Place::Config(offset) => offset < bar::PAGE,
            Place::Bar(_) => self.decodes_memory(),
        };
        (answers && slot == self.slot && (1..=8).contains(&size)).then_some(place)
    }

    fn read(&mut self, device: &dyn Device, address: GuestPhys, size: usize) -> u64 {
        match self.place(address, size) {
            Some(Place::Config(offset)) => self.read_config(device, offset, size),
            Some(Place::Bar(offset)) => self.read_bar(device, offset, size),
            None => extract(&[0xff; 8], 0, size),
        }
    }

    fn write(&mut self, device: &mut dyn Device, address: GuestPhys, size: usize, value: u64) {
        let bytes = value.to_le_bytes();
        match self.place(address, size) {
            Some(Place::Config(offset)) => self.write_config(device, offset, &bytes[..size]),
            Some(Place::Bar(offset)) => self.write_bar(device, offset, &bytes[..size]),
            None => {}
        }
    }

    fn read_bar(&mut self, device: &dyn Device, offset: u64, size: usize) -> u64 {
        let within = offset % bar::PAGE;
        match offset - within {
            bar::COMMON => self.read_common(within, size),
            bar::ISR if within == 0 => core::mem::take(&mut self.isr).into(),
            bar::DEVICE => extract(device.config(), within, size),
            bar::MSIX_TABLE => self.read_table(within, size),
            bar::MSIX_PENDING => extract(&[self.pending], within, size),
            _ => 0,
        }
    }

    fn write_bar(&mut self, device: &mut dyn Device, offset: u64, bytes: &[u8]) {
        let within = offset % bar::PAGE;
        match offset - within {
            bar::COMMON => self.write_common(device, within, bytes),
            bar::DEVICE if index(within) + bytes.len() <= device.config().len() => {
                device.write_config(index(within), bytes);
            }
            bar::MSIX_TABLE => self.write_table(within, bytes),
            _ => {}
        }
    }
}
