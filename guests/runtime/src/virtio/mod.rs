//! Modern virtio devices, on top of `virtio-drivers`: a [`Disk`], a [`Nic`], and the [`Transport`]
//! and [`Queue`] from which to build others.

mod disk;
mod hal;
mod nic;
mod queue;
mod queued_disk;
mod transport;

use crate::{dma, pci};
pub use disk::{AwakeDisk, Disk, SECTOR_SIZE};
pub use nic::{MAX_FRAME, Nic, Receiver, Transmitter};
pub use queue::{Queue, Used};
pub use queued_disk::{Ended, Operation, QueuedDisk};
pub use transport::Transport;
pub use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::pci::{VIRTIO_VENDOR_ID, VirtioPciError};

const FIRST_DEVICE_ID: u16 = 0x1040;

/// Claims the first virtio device of this type that has no owner.
pub fn find(kind: DeviceType) -> Result<pci::Function, Error> {
    Ok(pci::find(VIRTIO_VENDOR_ID, FIRST_DEVICE_ID + kind as u16)?)
}

/// Why a virtio device did not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The PCI function lacks something.
    #[error(transparent)]
    Pci(#[from] pci::Error),
    /// It is not a modern virtio device.
    #[error(transparent)]
    Transport(#[from] VirtioPciError),
    /// A queue or a request failed.
    #[error(transparent)]
    Driver(#[from] virtio_drivers::Error),
    /// The heap is full.
    #[error(transparent)]
    Memory(#[from] dma::OutOfMemory),
    /// It is of this type, and the driver is for another.
    #[error("the driver does not suit a virtio device of type {0:?}")]
    WrongType(DeviceType),
    /// It does not work with the driver's features, or has no room for its interrupts.
    #[error("the device refused the driver's features or interrupts")]
    Refused,
    /// Another task owns the queue.
    #[error("the queue is taken; it returns when its owner drops it")]
    Taken,
    /// The data has a length that the device cannot take.
    #[error("the length {0} is not a whole number of sectors, or does not fit a frame")]
    BadLength(usize),
    /// The request goes beyond the disk, which has this many sectors.
    #[error("the request goes beyond the disk's {0} sectors")]
    BeyondEnd(u64),
    /// The device did not answer in time.
    #[error("the device did not answer in time")]
    TimedOut,
}
