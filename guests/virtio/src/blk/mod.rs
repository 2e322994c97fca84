//! virtio-blk (virtio 1.2, 5.2), over a [`Store`] that may answer later.
//!
//! A request is cut into pieces, and several may be under way. Requests are completed in the order
//! in which they came, and each can be done twice, so a disk can [resume](crate::Revival::Resume).
//! A request that the disk cannot meet gets an error status. Only one that cannot be read or answered
//! stops the device.

mod ram;
mod request;
mod slice;
mod store;
mod wire;

pub use ram::Ram;
pub use slice::{Drive, Job, Lane, SharedDrive, Slice};
pub use store::{DEPTH, Failed, PIECE, SECTOR, Shape, Store};
pub use wire::{feature, kind, status};

use crate::{Budget, Chain, Device, Fault, Function, GuestMemory, Model, Queue};
use alloc::{boxed::Box, collections::VecDeque, vec::Vec};
use request::Request;
use wire::{Config, Id};
use zerocopy::{FromZeros, IntoBytes};

const QUEUE_SIZE: u16 = 128;
/// What a piece costs beside its bytes.
const PIECE_COST: u32 = 4;

/// The device. Its work is done by [`Function::poll`].
pub struct Blk {
    config: Config,
    id: Id,
    shape: Shape,
    store: Box<dyn Store>,
    /// Oldest first. Only the newest can have pieces that have yet to be started.
    requests: VecDeque<Request>,
    spare: Vec<Chain>,
    /// The store's pieces from before a reset. Nothing starts until they have ended, so that an old
    /// write cannot land on a new one.
    stale: usize,
}

impl Device for Blk {
    fn model(&self) -> Model {
        let read_only = if self.shape.read_only { feature::RO } else { 0 };
        let features = feature::SEG_MAX | feature::BLK_SIZE | feature::FLUSH | read_only;
        Model { id: 2, class: 0x0180, features, required: 0, queues: &[QUEUE_SIZE] }
    }

    fn config(&self) -> &[u8] {
        self.config.as_bytes()
    }

    fn reset(&mut self) {
        self.stale += self.requests.drain(..).map(|request| request.under_way()).sum::<usize>();
    }
}

impl Blk {
    /// A disk whose serial number is the first 20 bytes of `name`. It is also read-only if its store is.
    pub fn new(name: &str, store: Box<dyn Store>, read_only: bool) -> Self {
        let mut shape = store.shape();
        shape.read_only |= read_only;
        let config = Config {
            capacity: shape.size / u64::from(SECTOR),
            // The header and the status take a descriptor each.
            seg_max: u32::from(QUEUE_SIZE) - 2,
            block_size: shape.block_size,
            ..Config::new_zeroed()
        };
        let id = core::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0));
        Self { config, id, shape, store, requests: VecDeque::new(), spare: Vec::new(), stale: 0 }
    }

    /// Moves the oldest request on, if it can.
    fn retire(
        &mut self,
        queue: &mut Queue,
        memory: &GuestMemory,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        if let Some(request) = self.requests.pop_front_if(|request| request.is_done()) {
            self.spare.push(request.answer(queue, memory)?);
            return Ok(true);
        }
        let Some(oldest) = self.requests.front_mut() else { return Ok(false) };
        oldest.finish_piece(&mut *self.store, memory, budget)
    }

    /// Starts the newest request's next piece or takes another request, if it can.
    fn admit(
        &mut self,
        (queue, features): (&mut Queue, u64),
        memory: &GuestMemory,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        if let Some(newest) = self.requests.back_mut().filter(|request| !request.is_started()) {
            return newest.start_piece(&mut *self.store, memory, budget);
        } else if self.requests.len() == DEPTH {
            return Ok(false);
        }
        let mut chain = self.spare.pop().unwrap_or_default();
        if !queue.pop(memory, &mut chain, budget) {
            self.spare.push(chain);
            return Ok(false);
        }
        self.requests.push_back(Request::new(chain, memory, self.shape, &self.id, features)?);
        Ok(true)
    }

    fn advance(
        &mut self,
        (queue, features): (&mut Queue, u64),
        memory: &GuestMemory,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        if self.stale != 0 {
            let has_ended = self.store.finish(&mut |_| ()).is_some();
            self.stale -= usize::from(has_ended);
            return Ok(has_ended);
        }
        Ok(self.retire(queue, memory, budget)? || self.admit((queue, features), memory, budget)?)
    }
}

impl Function<Blk> {
    /// Works until it waits for the guest or the store, or until the budget is spent. In that last
    /// case it returns true: poll again soon. Flush afterwards.
    #[must_use]
    pub fn poll(&mut self, memory: &GuestMemory, budget: &mut Budget) -> bool {
        let features = self.transport.features();
        let Some(queue) = self.transport.queue(0) else { return false };
        while !budget.is_spent() {
            match self.device.advance((queue, features), memory, budget) {
                Ok(true) => {}
                Ok(false) => return budget.is_spent(),
                Err(fault) => {
                    queue.fail(fault);
                    return false;
                }
            }
        }
        true
    }
}
