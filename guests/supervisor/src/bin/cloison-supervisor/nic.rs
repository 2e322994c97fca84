//! A virtio NIC as a network's uplink.
//!
//! The runtime's `Nic` halts while its transmit queue is full, which the supervisor may never do.
//! Without a control queue, a virtio NIC passes on the frames for every address.

use alloc::{boxed::Box, format, string::String, vec::Vec};
use cloison_abi::machine::supervisor::LINK_VECTOR;
use cloison_guest::virtio::{DeviceType, Error, Queue, Transport};
use cloison_guest::{cpu, dma::Buffer, pci};
use cloison_virtio::net::{MAX_UPLINK_FRAME, Uplink};

const QUEUE_SIZE: usize = 128;
/// With no offloads, the header before each frame is all zeros.
const HEADER_SIZE: usize = 12;
const BUFFER_SIZE: usize = HEADER_SIZE + MAX_UPLINK_FRAME;

struct Nic {
    receive: Queue<QUEUE_SIZE>,
    transmit: Queue<QUEUE_SIZE>,
    /// Transmit buffers that the device does not have.
    unused: Vec<Buffer>,
}

pub fn open(slot: u8) -> Result<Box<dyn Uplink>, String> {
    let device = pci::Device::at(slot).ok_or("it does not answer.")?;
    start(device).map_err(|error| format!("{error}. An uplink must be a modern virtio NIC."))
}

fn start(device: pci::Device) -> Result<Box<dyn Uplink>, Error> {
    let transport = Transport::new(device.claim()?, DeviceType::Network)?;
    let message = pci::Message::fixed(cpu::current(), LINK_VECTOR);
    transport.with_function(|function| function.msix_entry(0).map(|mut it| it.route(message)))?;
    transport.begin(0);
    let (mut receive, transmit) = (Queue::new(&transport, 0)?, Queue::new(&transport, 1)?);
    transport.finish()?;
    while !receive.is_full() {
        receive.offer(Buffer::new(BUFFER_SIZE)?);
    }
    let unused = (0..QUEUE_SIZE).map(|_| Buffer::new(BUFFER_SIZE)).collect::<Result<_, _>>()?;
    Ok(Box::new(Nic { receive, transmit, unused }))
}

impl Uplink for Nic {
    fn receive(&mut self, frame: &mut [u8; MAX_UPLINK_FRAME]) -> Option<usize> {
        let used = self.receive.pop()?;
        let size = used.written.saturating_sub(HEADER_SIZE);
        frame[..size].copy_from_slice(&used.buffer[HEADER_SIZE..][..size]);
        self.receive.offer(used.buffer);
        Some(size)
    }

    fn has_room(&mut self) -> bool {
        self.unused.extend(self.transmit.pop().map(|used| used.buffer));
        !self.unused.is_empty()
    }

    fn send(&mut self, frame: &[u8]) {
        if let Some(mut buffer) = self.unused.pop() {
            buffer[HEADER_SIZE..][..frame.len()].copy_from_slice(frame);
            self.transmit.send(buffer, HEADER_SIZE + frame.len());
        }
    }
}
