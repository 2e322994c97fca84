//! A virtio NIC, whose two queues are values that tasks own.
//!
//! The network driver of `virtio-drivers` keeps both queues in one value, so this one is built on
//! that crate's virtqueues. Each queue has an MSI-X entry, which follows the CPU that waits on it.

use super::transport::PATIENCE;
use super::{DeviceType, Error, Queue, Transport, Used};
use crate::dma::Buffer;
use crate::pci::Function;
use crate::time::{Duration, Instant};
use crate::wakelock::{Loan, Managed, Sleep, Wakelock};
use virtio_drivers::transport::Transport as _;

/// The longest Ethernet frame, without its checksum.
pub const MAX_FRAME: usize = 1514;

const RECEIVE: u16 = 0;
const TRANSMIT: u16 = 1;
const QUEUE_SIZE: usize = 32;
const HAS_MAC: u64 = 1 << 5;
/// With no offloads, the header before each frame is all zeros (virtio 1.2, section 5.1.6).
const HEADER_SIZE: usize = 12;
const BUFFER_SIZE: usize = HEADER_SIZE + MAX_FRAME;
/// How long frames that are queued may keep the NIC from sleeping.
const LINGER: Duration = Duration::from_secs(1);

type Ring = Queue<QUEUE_SIZE>;

/// A NIC, which is in D3hot unless a queue is taken or a wakelock is held.
pub struct Nic {
    driver: Managed<Driver>,
    mac: [u8; 6],
}

struct Driver {
    transport: Transport,
    receive: Option<Ring>,
    transmit: Option<Ring>,
}

impl Nic {
    /// Takes a virtio network device, which needs a MAC address and two MSI-X entries.
    pub fn new(mut function: Function) -> Result<Self, Error> {
        let second_entry = function.msix_entry(1).map(drop);
        let transport = Transport::new(function, DeviceType::Network)?;
        second_entry?;
        transport.assign_entry(TRANSMIT, 1);
        if transport.begin(HAS_MAC) != HAS_MAC {
            return Err(Error::Refused);
        }
        let mac = transport.read_consistent(|| transport.read_config_space(0))?;
        Ok(Self { driver: Managed::new(Driver { transport, receive: None, transmit: None }), mac })
    }

    /// Its MAC address.
    pub fn mac(&self) -> [u8; 6] {
        self.mac
    }

    /// Holds it awake while no queue is taken, so that it keeps the frames that arrive.
    pub fn wakelock(&self) -> Result<Wakelock<impl Sleep + Send + use<>>, Error> {
        self.driver.wakelock()
    }

    /// Takes the receive queue.
    pub fn receiver(&self) -> Result<Receiver, Error> {
        self.driver.wakelock()?.lend(|nic| &mut nic.receive).map(Receiver).ok_or(Error::Taken)
    }

    /// Takes the transmit queue.
    pub fn transmitter(&self) -> Result<Transmitter, Error> {
        self.driver.wakelock()?.lend(|nic| &mut nic.transmit).map(Transmitter).ok_or(Error::Taken)
    }
}

impl Sleep for Driver {
    type Error = Error;

    fn sleep(&mut self) {
        if let Some(queue) = &mut self.transmit {
            let deadline = Some(Instant::now() + LINGER);
            while !queue.is_empty() && queue.wait(deadline).is_ok() {}
        }
        (self.receive, self.transmit) = (None, None);
        self.transport.sleep();
    }

    fn wake(&mut self) -> Result<(), Error> {
        self.transport.wake()?;
        self.transport.begin(HAS_MAC);
        self.transmit = Some(Queue::new(&self.transport, TRANSMIT)?);
        let receive = self.receive.insert(Queue::new(&self.transport, RECEIVE)?);
        self.transport.finish()?;
        while !receive.is_full() {
            receive.offer(Buffer::new(BUFFER_SIZE)?);
        }
        Ok(())
    }
}

/// The receive queue of a [`Nic`]. It holds that awake, and returns to it when dropped.
pub struct Receiver(Loan<Driver, Ring>);

impl Receiver {
    /// Shows `read` the next frame, if one has arrived.
    pub fn try_receive<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.0.pop().map(|used| self.deliver(used, read))
    }

    /// For waiting on other things too: see [`Queue::arm`].
    pub fn arm(&self) -> Result<bool, Error> {
        self.0.arm()
    }

    /// Halts until a frame arrives or the deadline passes, and shows it to `read`.
    pub fn receive<T>(
        &mut self,
        deadline: Option<Instant>,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, Error> {
        self.0.wait(deadline).map(|used| self.deliver(used, read))
    }

    fn deliver<T>(&mut self, used: Used, read: impl FnOnce(&[u8]) -> T) -> T {
        let answer = read(used.buffer.get(HEADER_SIZE..used.written).unwrap_or_default());
        self.0.offer(used.buffer);
        answer
    }
}

/// The transmit queue of a [`Nic`]. It holds that awake, and returns to it when dropped.
pub struct Transmitter(Loan<Driver, Ring>);

impl Transmitter {
    /// Queues a frame, halting first if the queue is full.
    pub fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        if !(1..=MAX_FRAME).contains(&frame.len()) {
            return Err(Error::BadLength(frame.len()));
        }
        let mut buffer = match self.0.pop() {
            Some(used) => used.buffer,
            None if self.0.is_full() => self.0.wait(Some(Instant::now() + PATIENCE))?.buffer,
            None => Buffer::new(BUFFER_SIZE)?,
        };
        buffer[HEADER_SIZE..][..frame.len()].copy_from_slice(frame);
        self.0.send(buffer, HEADER_SIZE + frame.len());
        Ok(())
    }
}
