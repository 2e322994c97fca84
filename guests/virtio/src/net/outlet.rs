//! The receiving end of a frame: a guest's receive queue, or the uplink.

use super::frame::{Body, Frame, Header};
use super::{Counters, Net, Patience, RECEIVE, feature};
use crate::{Budget, Chain, CopyFault, Fault, Gathered, Port, Writer};
use zerocopy::FromZeros;

/// The longest frame that an uplink carries.
pub const MAX_UPLINK_FRAME: usize = 1514;

/// A real NIC without offloads, which must accept frames for any address. Nothing here may wait.
pub trait Uplink {
    /// Takes the next frame that has arrived, and gives its size.
    fn receive(&mut self, frame: &mut [u8; MAX_UPLINK_FRAME]) -> Option<usize>;
    /// Whether it can take a frame.
    fn has_room(&mut self) -> bool;
    /// Sends a frame. It has room.
    fn send(&mut self, frame: &[u8]);
}

pub(super) trait Outlet {
    /// Gets room for a frame of `size` bytes. The budget is not spent yet.
    fn claim(&mut self, size: u32, budget: &mut Budget) -> Gathered;
    /// Fills the room with a frame that needs no offload.
    fn put(&mut self, frame: &[u8]);
    /// Leaves the room unused.
    fn release(&mut self) {}
    fn accounts(&mut self) -> (&mut Counters, &mut Patience);
}

pub(super) struct ToGuest<'a, 'b> {
    pub port: &'a mut Port<'b, Net>,
    pub room: &'a mut Chain,
}

impl ToGuest<'_, '_> {
    pub fn takes_whole(&self, frame: &Frame) -> bool {
        self.port.function.transport.features() & frame.needs == frame.needs
    }

    /// Fills the room straight from the sender's buffers. An error is the sender's.
    pub fn pass(&mut self, frame: &Frame, body: Body) -> Result<(), Fault> {
        self.fill(frame.header, |writer| {
            writer.put(&frame.ethernet).map_err(CopyFault::Destination)?;
            body.copy_to(writer)
        })
    }

    fn fill(
        &mut self,
        header: Header,
        write: impl FnOnce(&mut Writer) -> Result<(), CopyFault>,
    ) -> Result<(), Fault> {
        let Port { function, memory } = self.port;
        let Some(queue) = function.transport.queue(RECEIVE) else { return Ok(()) };
        let mut writer = self.room.writer(memory);
        let header = Header { buffers: self.room.buffers(), ..header };
        let filled = writer.put(&header).map_err(CopyFault::Destination);
        match filled.and_then(|()| write(&mut writer)).map(|()| writer.written()) {
            Ok(written) => queue.complete(memory, self.room, written),
            Err(CopyFault::Destination(fault)) => queue.fail(fault),
            Err(CopyFault::Source(fault)) => {
                queue.put_back(self.room);
                return Err(fault);
            }
        }
        Ok(())
    }
}

impl Outlet for ToGuest<'_, '_> {
    fn claim(&mut self, size: u32, budget: &mut Budget) -> Gathered {
        let Port { function, memory } = self.port;
        let merges = function.transport.features() & feature::MRG_RXBUF != 0;
        let Some(queue) = function.transport.queue(RECEIVE) else { return Gathered::Never };
        let size = Header::SIZE + size;
        match queue.gather(memory, self.room, if merges { size } else { 0 }, budget) {
            Gathered::Enough if self.room.writable() < size => {
                queue.put_back(self.room);
                Gathered::Never
            }
            gathered => gathered,
        }
    }

    fn put(&mut self, frame: &[u8]) {
        // Only a sender's buffers can make this fail, and none is read.
        let _ = self.fill(Header::new_zeroed(), |writer| Body::Local(frame).copy_to(writer));
    }

    fn release(&mut self) {
        if let Some(queue) = self.port.function.transport.queue(RECEIVE) {
            queue.put_back(self.room);
        }
    }

    fn accounts(&mut self) -> (&mut Counters, &mut Patience) {
        let device = &mut self.port.function.device;
        (&mut device.counters, &mut device.patience)
    }
}

pub(super) struct ToUplink<'a> {
    pub nic: &'a mut dyn Uplink,
    pub counters: &'a mut Counters,
    pub patience: &'a mut Patience,
}

impl Outlet for ToUplink<'_> {
    fn claim(&mut self, size: u32, budget: &mut Budget) -> Gathered {
        budget.spend(1);
        if size as usize > MAX_UPLINK_FRAME {
            Gathered::Never
        } else if self.nic.has_room() {
            Gathered::Enough
        } else {
            Gathered::NotYet
        }
    }

    fn put(&mut self, frame: &[u8]) {
        self.nic.send(frame);
    }

    fn accounts(&mut self) -> (&mut Counters, &mut Patience) {
        (self.counters, self.patience)
    }
}
