//! A virtqueue that owns the buffers which the device holds.
//!
//! A buffer is in `lent` from when the device can see it until the device has returned it or has been
//! reset, and is neither touched nor freed meanwhile.

use super::hal::Memory;
use super::{Error, Transport};
use crate::dma::Buffer;
use crate::time::Instant;
use core::sync::atomic::{Ordering::SeqCst, fence};
use virtio_drivers::queue::VirtQueue;
use virtio_drivers::transport::Transport as _;

/// A queue for `SIZE` buffers, which is a power of two. Dropping it resets the whole device.
pub struct Queue<const SIZE: usize> {
    transport: Transport,
    index: u16,
    ring: VirtQueue<Memory, SIZE>,
    /// By token.
    lent: [Option<Request>; SIZE],
}

struct Request {
    buffer: Buffer,
    len: usize,
    device_writes: bool,
}

/// A buffer that the device has finished with.
#[derive(Debug)]
#[non_exhaustive]
pub struct Used {
    /// The buffer.
    pub buffer: Buffer,
    /// How many of its bytes the device wrote.
    pub written: usize,
}

impl<const SIZE: usize> Queue<SIZE> {
    /// Makes the device's queue with this index, between [`Transport::begin`] and
    /// [`Transport::finish`].
    pub fn new(transport: &Transport, index: u16) -> Result<Self, Error> {
        let mut transport = transport.clone();
        let ring = VirtQueue::new(&mut transport, index, false, false)?;
        Ok(Self { transport, index, ring, lent: [const { None }; SIZE] })
    }

    /// Whether the device holds `SIZE` buffers.
    pub fn is_full(&self) -> bool {
        self.ring.available_desc() == 0
    }

    /// Whether the device holds none.
    pub fn is_empty(&self) -> bool {
        self.ring.available_desc() == SIZE
    }

    /// Has the device read the first `len` bytes of `buffer`. Panics if the queue is full, or if
    /// `len` is 0 or beyond the buffer.
    pub fn send(&mut self, buffer: Buffer, len: usize) {
        self.add(Request { buffer, len, device_writes: false });
    }

    /// Has the device write to `buffer`. Panics if the queue is full or the buffer empty.
    pub fn offer(&mut self, buffer: Buffer) {
        self.add(Request { len: buffer.len(), buffer, device_writes: true });
    }

    /// The next buffer that the device has finished with, if there is one.
    pub fn pop(&mut self) -> Option<Used> {
        let token = self.ring.peek_used()?;
        let Request { mut buffer, len, device_writes } =
            self.lent.get_mut(usize::from(token))?.take()?;
        let part = &mut buffer[..len];
        // SAFETY: this is what was added under that token.
        let written = unsafe {
            if device_writes {
                self.ring.pop_used(token, &[], &mut [part])
            } else {
                self.ring.pop_used(token, &[part], &mut [])
            }
        };
        Some(Used { written: (written.ok()? as usize).min(len), buffer })
    }

    /// Routes its interrupt to this CPU, and says whether there is nothing to [`pop`](Self::pop) until
    /// that comes.
    pub fn arm(&self) -> Result<bool, Error> {
        self.transport.wait_for(self.index, None, || Some(!self.ring.can_pop()))
    }

    /// Like [`pop`](Self::pop), but halts until there is one: see [`Transport::wait_for`].
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<Used, Error> {
        self.transport.clone().wait_for(self.index, deadline, || self.pop())
    }

    fn add(&mut self, mut request: Request) {
        let part = &mut request.buffer[..request.len];
        // SAFETY: the buffer stays in `lent` while the device holds it.
        let token = unsafe {
            if request.device_writes {
                self.ring.add(&[], &mut [part])
            } else {
                self.ring.add(&[part], &mut [])
            }
        };
        self.lent[usize::from(token.expect("the queue is full"))] = Some(request);
        // The device must see the new index before its wish for a notification is read.
        fence(SeqCst);
        if self.ring.should_notify() {
            self.transport.notify(self.index);
        }
    }
}

impl<const SIZE: usize> Drop for Queue<SIZE> {
    fn drop(&mut self) {
        self.transport.stop();
    }
}
