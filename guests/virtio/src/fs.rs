//! virtio-fs (virtio 1.2, 5.11), which carries FUSE requests and knows nothing of what they say.
//!
//! Each of its two queues has at most one request under way, whose answer may take any time.

use crate::{Budget, Chain, Device, Function, GuestMemory, Model};
use alloc::vec::Vec;

/// The most bytes in a mount tag.
pub const MAX_TAG_LEN: usize = 36;

/// One of the queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// For the requests that take no reply, and must not wait behind the others.
    Urgent = 0,
    /// For all others.
    Ordinary = 1,
}

impl Lane {
    /// Both, in the order in which to serve them.
    pub const ALL: [Self; 2] = [Self::Urgent, Self::Ordinary];
}

/// A folder, as one guest has it.
pub struct Fs<M> {
    /// What its server keeps for this guest.
    pub mount: M,
    /// The tag, and the number of queues for ordinary requests.
    config: [u8; MAX_TAG_LEN + 4],
    chains: [Chain; 2],
    was_reset: bool,
}

impl<M> Fs<M> {
    /// A device that is mounted by this tag, which is cut off at [`MAX_TAG_LEN`].
    pub fn new(tag: &str, mount: M) -> Self {
        let mut config = [0; _];
        config[..MAX_TAG_LEN].iter_mut().zip(tag.bytes()).for_each(|(to, byte)| *to = byte);
        config[MAX_TAG_LEN..].copy_from_slice(&1u32.to_le_bytes());
        Self { mount, config, chains: Default::default(), was_reset: false }
    }

    /// Whether it has been reset since this was last asked. Then the guest holds nothing any more.
    pub fn take_reset(&mut self) -> bool {
        core::mem::take(&mut self.was_reset)
    }
}

impl<M> Device for Fs<M> {
    fn model(&self) -> Model {
        Model { id: 26, class: 0x0180, features: 0, required: 0, queues: &[128, 128] }
    }

    fn config(&self) -> &[u8] {
        &self.config
    }

    fn reset(&mut self) {
        self.chains.iter_mut().for_each(Chain::clear);
        self.was_reset = true;
    }
}

impl<M> Function<Fs<M>> {
    /// Copies at most `limit` bytes of the next request, unless the last one has yet to be answered.
    #[must_use]
    pub fn take_request(
        &mut self,
        memory: &GuestMemory,
        lane: Lane,
        (request, limit): (&mut Vec<u8>, usize),
        budget: &mut Budget,
    ) -> bool {
        let chain = &mut self.device.chains[lane as usize];
        let Some(queue) = self.transport.queue(lane as usize) else { return false };
        if queue.holds(chain) || !queue.pop(memory, chain, budget) {
            return false;
        }
        let size = chain.readable().min(limit.try_into().unwrap_or(u32::MAX));
        budget.spend_bytes(size);
        request.resize(size as usize, 0);
        chain.reader(memory).read(request).map_err(|fault| queue.fail(fault)).is_ok()
    }

    /// Answers the request that was last taken from a queue. One from before a reset gets nothing.
    pub fn answer(&mut self, memory: &GuestMemory, lane: Lane, reply: &[u8]) {
        let chain = &mut self.device.chains[lane as usize];
        let queue = self.transport.queue(lane as usize);
        let Some(queue) = queue.filter(|queue| queue.holds(chain)) else { return chain.clear() };
        let mut writer = chain.writer(memory);
        match writer.write(reply).map(|()| writer.written()) {
            Ok(written) => queue.complete(memory, chain, written),
            Err(fault) => queue.fail(fault),
        }
    }
}
