//! Packets that wait for their receiver, and how one is put in its buffers.

use super::RECEIVE;
use super::wire::{Header, op};
use crate::{Budget, Chain, CopyFault, Fault, Gathered, GuestMemory, Port, copy};
use alloc::{boxed::Box, collections::VecDeque};
use core::time::Duration;

/// The most data in one receive buffer, as a copy that has begun is finished.
const MAX_PIECE: u32 = 64 << 10;

/// The packets from one guest to another, oldest first.
pub(super) type Lane = VecDeque<Packet>;

pub(super) struct Packet {
    /// Checked, and private.
    pub header: Header,
    /// The sender's buffers, which it has not got back. Without data it has them back at once.
    pub data: Option<Box<Chain>>,
    /// The bytes of data that have been delivered.
    pub done: u32,
    pub deadline: Duration,
}

/// How far a delivery has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Delivered,
    /// The receiver has no buffer, or the budget is spent.
    Waits,
}

impl Packet {
    pub fn bare(header: Header) -> Self {
        Self { header, data: None, done: 0, deadline: Duration::MAX }
    }

    /// Copies it straight to the receiver, as one packet for each buffer that it takes. An error is
    /// the fault of the sender, whose RAM is `source`.
    pub fn deliver<D>(
        &mut self,
        source: &GuestMemory,
        to: &mut Port<D>,
        room: &mut Chain,
        budget: &mut Budget,
    ) -> Result<Progress, Fault> {
        let Some(queue) = to.function.transport.queue(RECEIVE) else { return Ok(Progress::Waits) };
        let mut data = self.data.as_ref().map(|chain| chain.reader(source));
        if let Some(data) = &mut data {
            data.skip(Header::SIZE + self.done)?;
        }
        while queue.gather(to.memory, room, 0, budget) == Gathered::Enough {
            if room.writable() <= Header::SIZE {
                queue.fail(Fault::Short);
                break;
            }
            let left = self.header.size - self.done;
            let size = left.min(room.writable() - Header::SIZE).min(MAX_PIECE);
            let mut piece = Header { size, ..self.header };
            if piece.op == op::DATA && piece.size < left {
                // These flags mark the ends of a message and of a record.
                piece.flags = 0;
            }
            budget.spend_bytes(piece.size);
            let mut writer = room.writer(to.memory);
            let written = writer.put(&piece).map_err(CopyFault::Destination).and_then(|()| {
                data.as_mut().map_or(Ok(()), |data| copy(data, &mut writer, piece.size))
            });
            match written {
                Ok(()) => queue.complete(to.memory, room, Header::SIZE + piece.size),
                Err(CopyFault::Destination(fault)) => {
                    queue.fail(fault);
                    break;
                }
                Err(CopyFault::Source(fault)) => {
                    queue.put_back(room);
                    return Err(fault);
                }
            }
            self.done += piece.size;
            if piece.size == left {
                return Ok(Progress::Delivered);
            }
        }
        Ok(Progress::Waits)
    }
}
