//! What the driver and the device tell each other (virtio 1.2, 5.2.3 to 5.2.6).

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The features of a disk.
pub mod feature {
    /// The configuration says how many buffers a request may have.
    pub const SEG_MAX: u64 = 1 << 2;
    /// It cannot be written.
    pub const RO: u64 = 1 << 5;
    /// The configuration has the size of a block.
    pub const BLK_SIZE: u64 = 1 << 6;
    /// Writes are durable only after a flush. For a driver that declines this, each is at once.
    pub const FLUSH: u64 = 1 << 9;
}

/// The types of request.
pub mod kind {
    /// Read sectors.
    pub const READ: u32 = 0;
    /// Write sectors.
    pub const WRITE: u32 = 1;
    /// Make the completed writes durable.
    pub const FLUSH: u32 = 4;
    /// Get the serial number.
    pub const GET_ID: u32 = 8;
}

/// The last byte of an answer.
pub mod status {
    /// It has been done.
    pub const OK: u8 = 0;
    /// The request is wrong, or the store has failed.
    pub const IO_ERROR: u8 = 1;
    /// There is no such type of request.
    pub const UNSUPPORTED: u8 = 2;
}

/// The serial number, padded with zeros.
pub(super) type Id = [u8; 20];

/// The configuration, as far as the offered features reach.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Config {
    /// In sectors.
    pub capacity: u64,
    pub size_max: u32,
    pub seg_max: u32,
    pub geometry: u32,
    pub block_size: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Header {
    pub kind: u32,
    priority: u32,
    pub sector: u64,
}

impl Header {
    pub const SIZE: u32 = 16;
}
