//! What the supervisor calls: taking requests, and answering them when their work is done.

use super::{Mem, Pending, Poll, Reply, Response, Verdict, Work};
use crate::{Budget, Function, GuestMemory, Revival, Saved, Span};

/// The descriptors that one poll reads.
const POLL_BUDGET: u32 = 32;

/// [Flush](crate::Transport::flush) after each of these that changes something.
impl Function<Mem> {
    /// Goes on after a crash. `mem` must have been made from the blocks that the guest really has.
    /// A request that was under way is carried out from wherever it had got to.
    pub fn resume(slot: u8, mem: Mem, saved: &Saved, memory: &GuestMemory) -> Self {
        let mut function = Self::restore(slot, mem, saved, memory, Revival::Resume);
        function.device.may_replay = function.transport.is_running();
        function
    }

    /// Where its blocks lie.
    pub fn region(&self) -> Span {
        self.device.region()
    }

    /// The bytes that the guest has. Work counts from when it is finished.
    pub fn plugged(&self) -> u64 {
        self.device.config.plugged_size
    }

    /// The bytes that the guest is to have.
    pub fn requested(&self) -> u64 {
        self.device.config.requested_size
    }

    /// Asks the guest to have `size` bytes, rounded down to blocks and to the region's size. Asking
    /// for the same again makes Linux try again, which it otherwise does after 50 seconds or more.
    pub fn set_requested(&mut self, size: u64) {
        self.device.request(size);
        self.transport.config_changed();
        self.transport.interrupt_config();
    }

    /// Counts the plugged blocks again, after the caller has itself added some to `memory` or removed
    /// some, as it may while the partition is stopped. Any work is forgotten.
    pub fn recount(&mut self, memory: &GuestMemory) {
        self.device.pending = None;
        self.set_plugged(memory.present(self.region()));
    }

    /// Answers requests until one needs the caller. It [listens](crate::Transport::listen) by itself.
    pub fn poll(&mut self, memory: &mut GuestMemory) -> Poll {
        let mut budget = Budget::new(POLL_BUDGET);
        if let Some(reply) = self.device.owed.take() {
            self.reply(memory, reply);
        }
        loop {
            if let Some(pending) = self.device.pending {
                return Poll::Work(pending.work);
            }
            let Some(queue) = self.transport.queue(0) else { return Poll::Idle };
            if !queue.pop(memory, &mut self.device.chain, &mut budget) {
                let again = budget.is_spent() || self.transport.listen(memory);
                return if again { Poll::Again } else { Poll::Idle };
            }
            match self.device.judge(memory) {
                Ok(Verdict::Now(reply)) => self.reply(memory, reply),
                Ok(Verdict::Wait(pending)) => self.device.pending = Some(pending),
                Err(fault) => self.transport.fail(fault),
            }
        }
    }

    /// Reports that the work has been done. Poll next: a plug that is no longer wanted, because the
    /// request has been lowered or the device reset, is followed by an unplug of the same blocks.
    pub fn finish(&mut self, memory: &mut GuestMemory) {
        let Some(Pending { work, freed, then }) = self.device.pending.take() else { return };
        match work {
            Work::Plug(span) if self.is_awaited() && self.device.has_room_for(span) => {
                memory.add(span);
                self.set_plugged(self.plugged() + span.size);
            }
            Work::Plug(span) => {
                let undo = Pending { work: Work::Unplug(span), freed: 0, then: Reply::NACK };
                self.device.pending = Some(undo);
                return;
            }
            Work::Unplug(_) => self.set_plugged(self.plugged().saturating_sub(freed)),
        }
        self.reply(memory, then);
    }

    /// Reports that a plug cannot be done now, and that none of its blocks is mapped. An unplug
    /// cannot be declined, and stays pending.
    pub fn decline(&mut self, memory: &GuestMemory) {
        if self.device.pending.take_if(|pending| matches!(pending.work, Work::Plug(_))).is_some() {
            self.reply(memory, Reply::BUSY);
        }
    }

    fn is_awaited(&mut self) -> bool {
        self.transport.queue(0).is_some_and(|queue| queue.holds(&self.device.chain))
    }

    fn set_plugged(&mut self, size: u64) {
        self.device.config.plugged_size = size;
        self.transport.config_changed();
    }

    fn reply(&mut self, memory: &GuestMemory, reply: Reply) {
        let chain = &mut self.device.chain;
        let Some(queue) = self.transport.queue(0) else {
            self.device.owed = Some(reply);
            return;
        };
        let (kind, state) = match reply {
            _ if !queue.holds(chain) => return,
            Reply::Retry => return queue.put_back(chain),
            Reply::Answer(kind, state) => (kind, state),
        };
        let mut writer = chain.writer(memory);
        match writer.put::<Response>(&[kind, 0, 0, 0, state]).map(|()| writer.written()) {
            Ok(written) => queue.complete(memory, chain, written),
            Err(fault) => queue.fail(fault),
        }
    }
}
