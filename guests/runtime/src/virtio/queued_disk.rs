//! A virtio disk for a program that must never wait for it.
//!
//! A request owns its buffer, which is in `lent` from when the device can see it until the device has
//! returned it or has been reset.

use super::hal::Memory;
use super::{DeviceType, Error, SECTOR_SIZE, Transport};
use crate::dma::Buffer;
use crate::pci::{Function, Message};
use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{Ordering::SeqCst, fence};
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport as _;
use zerocopy::IntoBytes;

const QUEUE: u16 = 0;
const QUEUE_SIZE: usize = 64;
/// A header, the data and a status.
const DESCRIPTORS: usize = 3;

/// Features, and offsets in the configuration (virtio 1.2, 5.2.3 and 5.2.4).
const RO: u64 = 1 << 5;
const BLK_SIZE: u64 = 1 << 6;
const FLUSH: u64 = 1 << 9;
const CAPACITY_AT: usize = 0;
const BLOCK_SIZE_AT: usize = 20;

/// What a [`QueuedDisk`] can be asked. Data is the first `len` bytes of the request's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Read { sector: u64, len: usize },
    Write { sector: u64, len: usize },
    Flush,
}

/// A request that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ended<T> {
    /// What it was started with.
    pub tag: T,
    /// Its buffer.
    pub buffer: Buffer,
    /// Whether the disk has done it.
    pub succeeded: bool,
}

/// A disk with many requests under way, each known by a `T`. Dropping it resets the device.
pub struct QueuedDisk<T> {
    transport: Transport,
    ring: Box<VirtQueue<Memory, QUEUE_SIZE>>,
    /// By token.
    lent: Vec<Option<Request<T>>>,
    /// Requests that ended at once, and raise no interrupt: see [`start`](Self::start).
    settled: Vec<Ended<T>>,
    features: u64,
    sectors: u64,
    block_size: u32,
}

struct Request<T> {
    tag: T,
    operation: Operation,
    buffer: Buffer,
    /// The header, and then the status.
    envelope: Buffer,
}

impl<T> Request<T> {
    const HEADER: usize = 16;

    /// Shows its parts: those that the device reads, and those that it writes.
    fn parts<R>(
        &mut self,
        show: impl for<'b> FnOnce(&'b [&'b [u8]], &'b mut [&'b mut [u8]]) -> R,
    ) -> R {
        let (header, status) = self.envelope.split_at_mut(Self::HEADER);
        match self.operation {
            Operation::Read { len, .. } => show(&[header], &mut [&mut self.buffer[..len], status]),
            Operation::Write { len, .. } => show(&[header, &self.buffer[..len]], &mut [status]),
            Operation::Flush => show(&[header], &mut [status]),
        }
    }
}

impl<T> QueuedDisk<T> {
    /// Starts a virtio block device, which sends `message` when a request has ended.
    pub fn new(function: Function, message: Message) -> Result<Self, Error> {
        let mut transport = Transport::new(function, DeviceType::Block)?;
        transport.with_function(|it| it.msix_entry(0).map(|mut entry| entry.route(message)))?;
        let features = transport.begin(RO | BLK_SIZE | FLUSH);
        let half = |at| transport.read_config_space::<u32>(at).map(u64::from);
        let sectors = half(CAPACITY_AT)? | half(CAPACITY_AT + 4)? << 32;
        let block_size = match features & BLK_SIZE {
            0 => 512,
            _ => transport.read_config_space(BLOCK_SIZE_AT)?,
        };
        let ring = Box::new(VirtQueue::new(&mut transport, QUEUE, false, false)?);
        let (lent, settled) = ((0..QUEUE_SIZE).map(|_| None).collect(), Vec::new());
        let disk = Self { transport, ring, lent, settled, features, sectors, block_size };
        disk.transport.finish().map(|()| disk)
    }

    /// Its bytes.
    pub fn size(&self) -> u64 {
        self.sectors.saturating_mul(SECTOR_SIZE as u64)
    }

    /// The least that it reads or writes, in bytes.
    pub fn block_size(&self) -> u32 {
        self.block_size
    }

    /// Whether it refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.features & RO != 0
    }

    /// Whether a request must end before another can start.
    pub fn is_full(&self) -> bool {
        self.ring.available_desc() < DESCRIPTORS
    }

    /// Starts a request. Panics if the disk is full, or if `len` is 0 or beyond the buffer.
    ///
    /// A flush of a disk without a cache ends at once, and so does a request that the heap has no
    /// room for. No message is sent for those, so call [`finish`](Self::finish) before sleeping.
    pub fn start(&mut self, tag: T, operation: Operation, buffer: Buffer) {
        let header: [u64; 2] = match operation {
            Operation::Read { sector, .. } => [0, sector],
            Operation::Write { sector, .. } => [1, sector],
            Operation::Flush if self.features & FLUSH != 0 => [4, 0],
            Operation::Flush => return self.settled.push(Ended { tag, buffer, succeeded: true }),
        };
        let Ok(mut envelope) = Buffer::new(Request::<T>::HEADER + 1) else {
            return self.settled.push(Ended { tag, buffer, succeeded: false });
        };
        envelope.fill(u8::MAX);
        envelope[..Request::<T>::HEADER].copy_from_slice(header.as_bytes());
        let mut request = Request { tag, operation, buffer, envelope };
        // SAFETY: both buffers stay in `lent` while the device holds them.
        let token = request.parts(|reads, writes| unsafe { self.ring.add(reads, writes) });
        self.lent[usize::from(token.expect("the disk is full"))] = Some(request);
        // The device must see the new index before its wish for a notification is read.
        fence(SeqCst);
        if self.ring.should_notify() {
            self.transport.notify(QUEUE);
        }
    }

    /// A request that has ended, in any order.
    pub fn finish(&mut self) -> Option<Ended<T>> {
        self.settled.pop().or_else(|| {
            let token = self.ring.peek_used()?;
            let mut request = self.lent.get_mut(usize::from(token))?.take()?;
            // SAFETY: this is what was added under that token.
            let used = request.parts(|it, writes| unsafe { self.ring.pop_used(token, it, writes) });
            let succeeded = used.is_ok() && request.envelope[Request::<T>::HEADER] == 0;
            Some(Ended { tag: request.tag, buffer: request.buffer, succeeded })
        })
    }
}

impl<T> Drop for QueuedDisk<T> {
    fn drop(&mut self) {
        self.transport.stop();
    }
}
