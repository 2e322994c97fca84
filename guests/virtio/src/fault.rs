//! Why a device stops.

use crate::Span;

/// A reason for a device to stop until its driver resets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A ring or a buffer is not all in the guest's RAM.
    #[error("the {} bytes at {:#x} are not all in its RAM", .0.size, .0.start.0)]
    Outside(Span),
    /// A queue was enabled with a size or an address that it cannot have.
    #[error("a queue has a bad size or a misaligned ring")]
    BadQueue,
    /// The available index went back, or further on than the ring is long.
    #[error("the available index jumped to {0}")]
    WildIndex(u16),
    /// A head or a link leads out of its table.
    #[error("descriptor {0} is beyond the end of its table")]
    NoDescriptor(u16),
    /// A chain loops, or has too many descriptors or bytes.
    #[error("a chain of descriptors loops or is too long")]
    LongChain,
    /// An indirect table was not negotiated, is nested or chained, or has a bad length.
    #[error("an indirect descriptor is malformed")]
    BadIndirect,
    /// A readable buffer is where only writable ones may be.
    #[error("a readable buffer is where a writable one belongs")]
    Misordered,
    /// A chain ends before what must be read from it or written to it.
    #[error("a buffer is too short")]
    Short,
    /// What a request says is against the rules of its kind of device.
    #[error("{0}")]
    Request(&'static str),
    /// The device was [revived](crate::Revival::NeedsReset) without its state.
    #[error("the supervisor restarted")]
    Revived,
}
