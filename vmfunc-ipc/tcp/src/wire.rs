//! The messages between a client and the stack. Each is a [`Header`] and then any data.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most data in one message.
pub const MAX_DATA: usize = 4096;
/// The longest message.
pub const MAX_MESSAGE: usize = size_of::<Header>() + MAX_DATA;
/// The most calls that the stack holds for one client. Further ones wait in the channel.
pub const MAX_CALLS: usize = 256;
/// The most sockets that one client has: connections, closing ones too, and one for each listener.
pub const MAX_SOCKETS: usize = 128;

/// The start of a message.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    /// An [`Operation`] in a request. In a reply, 0 or a [`Refusal`].
    pub code: U16,
    /// A port, or the most bytes to receive.
    pub number: U16,
    /// A listener or a connection, which means nothing to another client.
    pub handle: U32,
}

/// What a client asks. Those that wait hold up no other call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Listens on the port in `number`, and gives the listener.
    Listen = 1,
    /// Waits for a connection to a listener, and gives it.
    Accept = 2,
    /// Connects to the port in `number` at the IPv4 address in the data, and gives the connection.
    Connect = 3,
    /// Waits for data on a connection, and gives at most `number` bytes. None means the end.
    Receive = 4,
    /// The same for any connection of a listener that nobody has accepted. It also gives the connection.
    ReceiveAny = 5,
    /// Waits until all the data has been queued on a connection.
    Send = 6,
    /// Gives up a listener or a connection. What has been queued is still sent.
    Close = 7,
}

impl Operation {
    /// The operation with this code.
    pub fn from_code(code: u16) -> Option<Self> {
        use Operation::*;
        [Listen, Accept, Connect, Receive, ReceiveAny, Send, Close]
            .into_iter()
            .find(|it| *it as u16 == code)
    }
}

/// Why the stack did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The request is malformed, or its handle is closed or of the wrong kind.
    #[error("the network stack does not understand the request, or the socket is closed")]
    Invalid = 1,
    /// There is a listener on that port.
    #[error("the port has a listener already; choose another")]
    PortTaken = 2,
    /// The client has [`MAX_SOCKETS`], or the stack's memory is full.
    #[error("the network stack has no room for another socket; close some, or give it more memory")]
    Full = 3,
    /// The other side has refused or reset the connection, or no longer answers.
    #[error("the connection was refused, reset or timed out")]
    Reset = 4,
    /// The stack has no address yet, or the destination is no host's.
    #[error(
        "the destination cannot be reached; check it, and that the network stack has an address"
    )]
    Unreachable = 5,
}

impl Refusal {
    /// The refusal with this code. One that is newer than this library counts as `Invalid`.
    pub fn from_code(code: u16) -> Self {
        let known = [Self::PortTaken, Self::Full, Self::Reset, Self::Unreachable];
        known.into_iter().find(|it| *it as u16 == code).unwrap_or(Self::Invalid)
    }
}
