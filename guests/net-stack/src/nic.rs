//! The runtime's NIC, as smoltcp wants one.

use cloison_guest::virtio::{self, DeviceType, Error, MAX_FRAME, Nic, Receiver, Transmitter};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;

pub struct Card {
    pub mac: [u8; 6],
    receiver: Receiver,
    inbox: [u8; MAX_FRAME],
    outlet: Outlet,
}

pub struct Outlet {
    transmitter: Transmitter,
    frame: [u8; MAX_FRAME],
}

pub struct Arrived<'a>(&'a [u8]);

impl Card {
    pub fn open() -> Result<Self, Error> {
        let nic = Nic::new(virtio::find(DeviceType::Network)?)?;
        let outlet = Outlet { transmitter: nic.transmitter()?, frame: [0; _] };
        Ok(Self { mac: nic.mac(), receiver: nic.receiver()?, inbox: [0; _], outlet })
    }

    /// Whether no frame has arrived. The next one then interrupts this CPU.
    pub fn arm(&self) -> bool {
        self.receiver.arm().unwrap_or_else(|error| panic!("the NIC cannot interrupt: {error}"))
    }
}

impl phy::Device for Card {
    type RxToken<'a> = Arrived<'a>;
    type TxToken<'a> = &'a mut Outlet;

    fn receive(&mut self, _: Instant) -> Option<(Arrived<'_>, &mut Outlet)> {
        let length = self.receiver.try_receive(|frame| {
            self.inbox[..frame.len()].copy_from_slice(frame);
            frame.len()
        })?;
        Some((Arrived(&self.inbox[..length]), &mut self.outlet))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Outlet> {
        Some(&mut self.outlet)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = MAX_FRAME;
        capabilities
    }
}

impl phy::RxToken for Arrived<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Outlet {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let result = write(&mut self.frame[..length]);
        // A frame that the NIC does not take is lost, as it could be on the wire.
        let _ = self.transmitter.send(&self.frame[..length]);
        result
    }
}
