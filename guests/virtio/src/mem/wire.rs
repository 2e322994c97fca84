//! What the driver reads and writes (virtio 1.2, 5.15.4 and 5.15.6).

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The types of request.
pub mod request {
    /// Plug some blocks.
    pub const PLUG: u16 = 0;
    /// Unplug some blocks.
    pub const UNPLUG: u16 = 1;
    /// Unplug every block.
    pub const UNPLUG_ALL: u16 = 2;
    /// Ask whether some blocks are plugged.
    pub const STATE: u16 = 3;
}

/// The types of response, and the states that one can report.
pub mod response {
    /// Done.
    pub const ACK: u16 = 0;
    /// More than the host has requested. Linux reads the configuration and tries again at once.
    pub const NACK: u16 = 1;
    /// Not now. Linux tries again after 50 seconds, or when the configuration changes.
    pub const BUSY: u16 = 2;
    /// The request makes no sense. Linux gives the device up.
    pub const ERROR: u16 = 3;

    /// All the blocks are plugged.
    pub const PLUGGED: u16 = 0;
    /// None is.
    pub const UNPLUGGED: u16 = 1;
    /// Some are.
    pub const MIXED: u16 = 2;
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Config {
    pub block_size: u64,
    pub node_and_padding: u64,
    pub start: u64,
    pub region_size: u64,
    pub usable_size: u64,
    pub plugged_size: u64,
    pub requested_size: u64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Request {
    pub kind: u16,
    pub padding: [u16; 3],
    pub address: u64,
    pub blocks: u16,
    pub more_padding: [u16; 3],
}

/// The type, padding, and the state.
pub(super) type Response = [u16; 5];
