//! A guest's driver, for tests of devices. It panics when something is wrong.
//!
//! It finds its way by the specification, and shares no offsets with the device's side.

mod ring;

pub use ring::{Ring, Used};

use crate::{Device, Function, GuestMemory, Msi, Span, feature, status};
use alloc::vec::Vec;
use cloison_abi::{GuestPhys, machine::ECAM};

/// The way to a device's registers.
pub trait Bus {
    /// Reads `size` bytes.
    fn read(&mut self, address: GuestPhys, size: u16) -> u64;
    /// Writes `size` bytes.
    fn write(&mut self, address: GuestPhys, size: u16, value: u64);
}

impl<D: Device> Bus for Function<D> {
    fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        Function::read(self, address, size)
    }

    fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        Function::write(self, address, size, value);
    }
}

/// Offsets in the common configuration, named as in virtio 1.2, 4.1.4.3.
#[allow(missing_docs)]
pub mod common {
    pub const DEVICE_FEATURE_SELECT: u64 = 0x00;
    pub const DEVICE_FEATURE: u64 = 0x04;
    pub const DRIVER_FEATURE_SELECT: u64 = 0x08;
    pub const DRIVER_FEATURE: u64 = 0x0c;
    pub const CONFIG_MSIX_VECTOR: u64 = 0x10;
    pub const NUM_QUEUES: u64 = 0x12;
    pub const DEVICE_STATUS: u64 = 0x14;
    pub const CONFIG_GENERATION: u64 = 0x15;
    pub const QUEUE_SELECT: u64 = 0x16;
    pub const QUEUE_SIZE: u64 = 0x18;
    pub const QUEUE_MSIX_VECTOR: u64 = 0x1a;
    pub const QUEUE_ENABLE: u64 = 0x1c;
    pub const QUEUE_DESC: u64 = 0x20;
    pub const QUEUE_DRIVER: u64 = 0x28;
    pub const QUEUE_DEVICE: u64 = 0x30;
}

/// The driver of one function. Vector 0 is for the configuration, and each queue's follows.
pub struct Driver {
    /// The guest's own view of its RAM.
    pub memory: GuestMemory,
    /// The queues, once it has started.
    pub rings: Vec<Ring>,
    /// The function's configuration space.
    pub pci: GuestPhys,
    /// The MSI-X capability.
    pub msix: GuestPhys,
    /// The MSI-X table.
    pub table: GuestPhys,
    /// The MSI-X pending bits.
    pub pending: GuestPhys,
    /// The capability that is a window into the BAR.
    pub window: GuestPhys,
    /// The common configuration.
    pub common: GuestPhys,
    /// Where to notify.
    pub notify: GuestPhys,
    /// The interrupt status.
    pub isr: GuestPhys,
    /// The device's own configuration.
    pub config: GuestPhys,
    /// What is left of the RAM that it allocates from.
    free: Span,
}

impl Driver {
    /// Walks the capabilities of the function in `slot`. Rings and buffers will be put in `arena`.
    pub fn probe(bus: &mut impl Bus, slot: u8, memory: &GuestMemory, arena: Span) -> Self {
        let pci = ECAM + (u64::from(slot) << 15);
        assert_eq!(bus.read(pci, 2), 0x1af4, "no virtio device is in slot {slot}");
        let bar = GuestPhys(bus.read(pci + 0x10, 4));
        let [mut msix, mut window] = [GuestPhys(0); 2];
        let mut structures = [GuestPhys(0); 4];
        let mut next = bus.read(pci + 0x34, 1);
        while next != 0 {
            let at = pci + next;
            match (bus.read(at, 1), bus.read(at + 3, 1)) {
                (0x11, _) => msix = at,
                (9, 5) => window = at,
                (9, kind) => structures[crate::span::index(kind) - 1] = bar + bus.read(at + 8, 4),
                (id, _) => panic!("unknown capability {id:#x}"),
            }
            next = bus.read(at + 1, 1);
        }
        let [common, notify, isr, config] = structures;
        let [table, pending] = [4, 8].map(|offset| bar + bus.read(msix + offset, 4));
        let (memory, rings, free) = (memory.clone(), Vec::new(), arena);
        Self { memory, rings, pci, msix, table, pending, window, common, notify, isr, config, free }
    }

    /// What [`start`](Self::start) has a vector send.
    pub fn msi(vector: u16) -> Msi {
        Msi { address: 0xfee0_0000, data: 0x40 + u32::from(vector) }
    }

    /// Resets the device and asks for `features` and `VERSION_1`. False if it refuses them.
    pub fn negotiate(&mut self, bus: &mut impl Bus, features: u64) -> bool {
        bus.write(self.common + common::DEVICE_STATUS, 1, 0);
        self.rings.clear();
        self.add_status(bus, status::ACKNOWLEDGE | status::DRIVER);
        for half in 0..2 {
            let bits = (features | feature::VERSION_1) >> (32 * half) & 0xffff_ffff;
            bus.write(self.common + common::DRIVER_FEATURE_SELECT, 4, half);
            bus.write(self.common + common::DRIVER_FEATURE, 4, bits);
        }
        self.add_status(bus, status::FEATURES_OK);
        self.has_status(bus, status::FEATURES_OK)
    }

    /// Brings the device up as Linux does, with every queue of `size` entries.
    pub fn start(&mut self, bus: &mut impl Bus, features: u64, size: u16) {
        assert!(self.negotiate(bus, features), "the device refuses features {features:#x}");
        bus.write(self.msix + 2, 2, 0x8000);
        self.route(bus, 0, common::CONFIG_MSIX_VECTOR);
        let queues = bus.read(self.common + common::NUM_QUEUES, 2);
        for queue in (0..).take_while(|&queue: &u16| u64::from(queue) < queues) {
            let ring = Ring::new(self, size, features & feature::EVENT_IDX != 0);
            bus.write(self.common + common::QUEUE_SELECT, 2, queue.into());
            bus.write(self.common + common::QUEUE_SIZE, 2, size.into());
            for (register, address) in [
                (common::QUEUE_DESC, ring.descriptors),
                (common::QUEUE_DRIVER, ring.available),
                (common::QUEUE_DEVICE, ring.used),
            ] {
                bus.write(self.common + register, 4, address.0 & 0xffff_ffff);
                bus.write(self.common + register + 4, 4, address.0 >> 32);
            }
            self.route(bus, queue + 1, common::QUEUE_MSIX_VECTOR);
            bus.write(self.common + common::QUEUE_ENABLE, 2, 1);
            self.rings.push(ring);
        }
        self.add_status(bus, status::DRIVER_OK);
    }

    fn route(&self, bus: &mut impl Bus, vector: u16, register: u64) {
        let Msi { address, data } = Self::msi(vector);
        for (word, value) in (0..).zip([address, 0, data.into(), 0]) {
            bus.write(self.table + 16 * u64::from(vector) + 4 * word, 4, value);
        }
        bus.write(self.common + register, 2, vector.into());
        assert_eq!(bus.read(self.common + register, 2), vector.into(), "a vector was refused");
    }

    /// Sets bits of the device [`status`].
    pub fn add_status(&self, bus: &mut impl Bus, bits: u8) {
        let old = bus.read(self.common + common::DEVICE_STATUS, 1);
        bus.write(self.common + common::DEVICE_STATUS, 1, old | u64::from(bits));
    }

    /// Whether any of these bits of the device [`status`] is set.
    pub fn has_status(&self, bus: &mut impl Bus, bits: u8) -> bool {
        bus.read(self.common + common::DEVICE_STATUS, 1) & u64::from(bits) != 0
    }

    /// Reads a 64-bit field of the device's configuration, in halves.
    pub fn config_64(&self, bus: &mut impl Bus, offset: u64) -> u64 {
        bus.read(self.config + offset, 4) | bus.read(self.config + offset + 4, 4) << 32
    }

    /// A new buffer that holds `bytes`. It is never freed.
    pub fn buffer(&mut self, bytes: &[u8]) -> Span {
        let span = Span { start: self.free.start, size: bytes.len() as u64 };
        let taken = span.size.next_multiple_of(16);
        let left = self.free.size.checked_sub(taken).expect("the driver's arena is full");
        self.free = Span { start: span.start + taken, size: left };
        self.memory.write(span.start, bytes).expect("the arena is RAM");
        span
    }

    /// A new buffer of zeros.
    pub fn space(&mut self, size: usize) -> Span {
        self.buffer(&alloc::vec![0; size])
    }

    /// What a buffer holds.
    pub fn bytes(&self, span: Span) -> Vec<u8> {
        let mut bytes = alloc::vec![0; crate::span::index(span.size)];
        self.memory.read(span.start, &mut bytes).expect("the buffer is RAM");
        bytes
    }

    /// Offers a chain through a new indirect table, and gives its head.
    pub fn add_indirect(&mut self, queue: usize, readable: &[Span], writable: &[Span]) -> u16 {
        let table = self.space(16 * (readable.len() + writable.len()));
        self.rings[queue].add_indirect(table, readable, writable)
    }

    /// Offers a virtio-mem [request](crate::mem::request), and gives the buffer for its response.
    pub fn mem_request(&mut self, kind: u16, address: u64, blocks: u16) -> Span {
        let request = [kind.into(), address, blocks.into()].map(u64::to_le_bytes);
        let (request, response) = (self.buffer(request.as_flattened()), self.buffer(&[0xff; 10]));
        self.rings[0].add(&[request], &[response]);
        response
    }

    /// The type and the state of the next virtio-mem [response](crate::mem::response), if it has come.
    pub fn mem_response(&mut self, buffer: Span) -> Option<(u16, u16)> {
        assert_eq!(self.rings[0].take_used()?.written, 10);
        let [kind, .., state]: [u16; 5] = self.memory.get(buffer.start).expect("the buffer is RAM");
        Some((kind, state))
    }
}
