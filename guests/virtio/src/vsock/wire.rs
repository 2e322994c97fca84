//! The header of a packet (virtio 1.2, 5.10.6).

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub mod op {
    pub const REQUEST: u16 = 1;
    pub const RESET: u16 = 3;
    pub const DATA: u16 = 5;
    /// The request for credit.
    pub const LAST: u16 = 7;
}

pub mod kind {
    pub const STREAM: u16 = 1;
    pub const SEQPACKET: u16 = 2;
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Header {
    pub source_cid: u64,
    pub destination_cid: u64,
    pub source_port: u32,
    pub destination_port: u32,
    pub size: u32,
    pub kind: u16,
    pub op: u16,
    pub flags: u32,
    /// The sender's buffer, and how much it has ever taken out of it.
    pub credit: [u32; 2],
}

impl Header {
    pub const SIZE: u32 = 44;

    /// The reset that this packet's destination would answer it with.
    pub fn refusal(&self) -> Self {
        Self {
            source_cid: self.destination_cid,
            destination_cid: self.source_cid,
            source_port: self.destination_port,
            destination_port: self.source_port,
            kind: self.kind,
            op: op::RESET,
            ..Self::new_zeroed()
        }
    }

    /// The reset that this packet's source would follow it with.
    pub fn retraction(&self) -> Self {
        self.refusal().refusal()
    }
}
