//! Everything that a driver has set. The same bytes are the live state and the saved one, so that
//! nothing can be left out of a save. Any value of any field is harmless.

use super::config::{BUS_MASTER, MEMORY_SPACE};
use super::msix::{MASKED, NO_VECTOR};
use crate::{MAX_QUEUES, Model, queue::Layout};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The size of a saved function.
pub const SAVED_SIZE: usize = size_of::<Registers>();

/// A saved function.
pub type Saved = [u8; SAVED_SIZE];

/// Marks bytes that have been saved, and how they are laid out.
pub(super) const SIGNATURE: u32 = u32::from_le_bytes(*b"vio1");

/// What a reset of the PCI function clears.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Registers {
    pub signature: u32,
    pub command: u16,
    pub msix_control: u16,
    /// The window from configuration space into the BAR.
    pub window_offset: u32,
    pub window_length: u32,
    pub window_bar: u8,
    /// Not 0 while the BAR shows its size.
    pub is_sizing: u8,
    pub interrupt_line: u8,
    pub generation: u8,
    unused: [u8; 4],
    /// For each vector: the address in two halves, the data and the control word.
    pub table: [[u32; 4]; MAX_QUEUES + 1],
    pub virtio: Virtio,
}

/// What a reset of the virtio device clears.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Virtio {
    pub features: [u32; 2],
    pub device_feature_select: u32,
    pub driver_feature_select: u32,
    pub config_vector: u16,
    pub queue_select: u16,
    pub status: u8,
    unused: [u8; 3],
    pub queues: [QueueRegisters; MAX_QUEUES],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QueueRegisters {
    pub size: u16,
    pub vector: u16,
    pub enable: u16,
    unused: u16,
    /// The descriptor table, the available ring and the used ring, each in two halves.
    pub addresses: [u32; 6],
}

pub(super) fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Registers {
    pub fn new(model: &Model) -> Self {
        Self {
            signature: SIGNATURE,
            command: MEMORY_SPACE | BUS_MASTER,
            table: [[0, 0, 0, MASKED]; _],
            virtio: Virtio::new(model),
            ..Self::new_zeroed()
        }
    }
}

impl Virtio {
    pub fn new(model: &Model) -> Self {
        let queues = core::array::from_fn(|queue| QueueRegisters {
            size: model.queues.get(queue).copied().unwrap_or(0),
            vector: NO_VECTOR,
            ..QueueRegisters::new_zeroed()
        });
        Self { config_vector: NO_VECTOR, queues, ..Self::new_zeroed() }
    }
}

impl QueueRegisters {
    pub fn layout(&self) -> Layout {
        let [descriptors, available, used] =
            [0, 2, 4].map(|at| join(self.addresses[at], self.addresses[at + 1]));
        Layout { size: self.size, descriptors, available, used }
    }
}
