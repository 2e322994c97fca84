//! The simplest request of each kind of device (virtio 1.2, chapter 5).

use alloc::{vec, vec::Vec};

/// By their virtio device ids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Network = 1,
    Disk = 2,
    Vsock = 19,
    Folder = 26,
}

pub struct Request {
    pub bytes: Vec<u8>,
    pub answer_size: u64,
}

const NET_HEADER: usize = 12;
/// For local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
const VSOCK_STREAM: u32 = 1;
const VSOCK_REQUEST: u32 = 1;
const FUSE_STATFS: u32 = 17;
const FUSE_INIT: u32 = 26;

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// A request about the root of a folder.
fn fuse(opcode: u32, arguments: &[u32]) -> Request {
    let length = u32::try_from(40 + 4 * arguments.len()).expect("it is short");
    let bytes = [words(&[length, opcode, 2, 0, 1, 0, 0, 0, 0, 0]), words(arguments)].concat();
    Request { bytes, answer_size: 256 }
}

/// A write to the first sector, without its data.
pub fn disk_write() -> Request {
    Request { bytes: words(&[1, 0, 0, 0]), answer_size: 1 }
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Disk, Self::Network, Self::Vsock, Self::Folder];

    pub fn name(self) -> &'static str {
        match self {
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Vsock => "vsock",
            Self::Folder => "folder",
        }
    }

    /// Whether what it sends arrives in another guest's first queue.
    pub fn has_peers(self) -> bool {
        matches!(self, Self::Network | Self::Vsock)
    }

    /// The queue for its requests.
    pub fn queue(self) -> usize {
        usize::from(self != Self::Disk)
    }

    /// A NIC's address, and vsock's streams.
    pub fn features(self) -> u64 {
        match self {
            Self::Network => 1 << 5,
            Self::Vsock => 1,
            Self::Disk | Self::Folder => 0,
        }
    }

    /// What must come before any other request.
    pub fn greeting(self) -> Option<Request> {
        (self == Self::Folder).then(|| fuse(FUSE_INIT, &[7, 31, 0, 0]))
    }

    /// A read of the first sector, a broadcast, a call to a peer, or a question about free space.
    pub fn request(self, identity: u64, token: u32) -> Request {
        let own = identity.to_le_bytes();
        match self {
            Self::Disk => Request { bytes: vec![0; 16], answer_size: 513 },
            Self::Network => {
                let parts: [&[u8]; 6] = [
                    &[0; NET_HEADER],
                    &[0xff; 6],
                    &own[..6],
                    &ETHER_TYPE,
                    &token.to_le_bytes(),
                    &[0; 200],
                ];
                Request { bytes: parts.concat(), answer_size: 0 }
            }
            Self::Vsock => {
                // CIDs 3 and 4 call each other, and the token is the port that calls.
                let cid = word_at(&own, 0).unwrap_or(0);
                let kind = VSOCK_STREAM | VSOCK_REQUEST << 16;
                Request {
                    bytes: words(&[cid, 0, cid ^ 7, 0, token, 9, 0, kind, 0, 0, 0]),
                    answer_size: 0,
                }
            }
            Self::Folder => fuse(FUSE_STATFS, &[]),
        }
    }

    pub fn is_good(self, answer: &[u8]) -> bool {
        match self {
            Self::Disk => answer.last() == Some(&0),
            Self::Folder => word_at(answer, 4) == Some(0),
            Self::Network | Self::Vsock => true,
        }
    }

    /// The token in what has arrived.
    pub fn token(self, bytes: &[u8]) -> Option<u32> {
        match self {
            Self::Vsock => word_at(bytes, 16)
                .filter(|_| word_at(bytes, 28).is_some_and(|it| it >> 16 == VSOCK_REQUEST)),
            _ => word_at(bytes, NET_HEADER + 14),
        }
    }
}
