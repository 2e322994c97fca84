//! Opens and closes channels as their ends ask.
//!
//! An end is told `Open` only after it has been attached. It is detached only if it has been told
//! `Closing` and has then still been seen closed: a guest writes OPEN and then reads its directory,
//! so one of the two sees what the other wrote, and a guest that sees `Open` keeps the pages.
//!
//! A step works on one channel and cleans at most one block, and the channels take turns. A channel
//! holds at most its own size, so a guest gains nothing by opening and closing in a loop.

use super::{Backing, Channels, End};
use crate::reserve::Reserve;
use crate::{Hypervisor, Next};
use alloc::vec::Vec;
use cloison_abi::channel::{Kind, State};
use cloison_abi::hypercall::Error;
use cloison_abi::{BLOCK_SIZE, PartitionId};
use core::time::Duration;

/// How often to ask whether an end's CPUs have let go of the pages.
const POLL: Duration = Duration::from_millis(1);

impl Channels {
    /// Takes note of the slots that a running partition has open.
    pub(crate) fn note_open_slots(&mut self, partition: PartitionId, slots: u64) {
        self.ends_of(partition).for_each(|end| end.wanted = slots >> end.slot & 1 != 0);
    }

    /// Whether a partition has been taken out of all its on-demand channels.
    pub(crate) fn has_left_all(&self, partition: PartitionId) -> bool {
        let ends = self.all.iter().filter(|it| it.kind == Kind::OnDemand).flat_map(|it| &it.ends);
        ends.filter(|end| end.partition == partition).all(|end| end.state == State::Closed)
    }

    /// Brings the next channel that is not as its ends want it a step closer to that.
    pub(crate) fn follow(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        now: Duration,
    ) -> Next {
        let count = self.all.len();
        let mut round = (0..count).map(|step| (self.turn + step) % count);
        let Some(index) = round.find(|&index| self.is_unsettled(index)) else { return Next::Idle };
        self.turn = index + 1;

        let states = |this: &Self| Vec::from_iter(this.all[index].ends.iter().map(|end| end.state));
        let before = states(self);
        (0..before.len()).for_each(|position| self.let_go(hypervisor, index, position));
        self.release(hypervisor, reserve, index);
        self.admit(hypervisor, reserve, index);
        if states(self) != before {
            self.tell(hypervisor, self.all[index].ends.iter());
        }

        let waiting = (0..count).filter(|&index| self.is_unsettled(index));
        let next = waiting.map(|index| {
            let mut ends = self.all[index].ends.iter();
            let only_flushes = ends.all(|end| end.is_settled() || end.state == State::Closing);
            if only_flushes { Next::At(now + POLL) } else { Next::Now }
        });
        next.min().unwrap_or(Next::Idle)
    }

    fn is_unsettled(&self, index: usize) -> bool {
        let channel = &self.all[index];
        channel.kind == Kind::OnDemand
            && (matches!(channel.backing, Backing::Cleaning(..))
                || !channel.ends.iter().all(End::is_settled))
    }

    /// Detaches an end if it has closed the channel, or stopped.
    fn let_go(&mut self, hypervisor: &mut impl Hypervisor, index: usize, position: usize) {
        let End { partition, slot, offset, state, wanted, running, .. } =
            self.all[index].ends[position];
        if state == State::Open && !wanted {
            self.all[index].ends[position].state = State::Closing;
            let status = self.publish(hypervisor, partition).and(hypervisor.partition(partition));
            if running && !status.is_ok_and(|status| status.open_slots >> slot & 1 == 0) {
                let end = &mut self.all[index].ends[position];
                (end.state, end.wanted) = (State::Open, true);
                self.tell(hypervisor, self.all[index].ends[position..=position].iter());
            }
        }
        let channel = &mut self.all[index];
        let end = &mut channel.ends[position];
        match (end.state, channel.backing) {
            (State::NoMemory, _) if !end.wanted => end.state = State::Closed,
            (State::Closing, Backing::Made(id))
                if hypervisor.detach_channel(id, partition, slot, offset).is_ok() =>
            {
                (end.state, end.left) = (State::Closed, true);
            }
            _ => {}
        }
    }

    /// Gives up memory that nobody has or waits for.
    fn release(&mut self, hypervisor: &mut impl Hypervisor, reserve: &mut Reserve, index: usize) {
        let channel = &mut self.all[index];
        let released = match channel.backing {
            Backing::Made(id) if !channel.ends.iter().any(End::is_attached) => {
                hypervisor.destroy_channel(id).is_ok()
            }
            Backing::Cleaning(..) => !channel.ends.iter().any(End::is_waiting),
            _ => false,
        };
        if released {
            channel.taken.take().into_iter().for_each(|extent| reserve.return_memory(extent));
            channel.backing = Backing::None;
            channel.ends.iter_mut().for_each(|end| end.left = false);
        }
    }

    /// Attaches the ends that wait, once there is clean memory.
    fn admit(&mut self, hypervisor: &mut impl Hypervisor, reserve: &mut Reserve, index: usize) {
        if !self.all[index].ends.iter().any(End::is_waiting) {
            return;
        }
        let backing = self.provide(hypervisor, reserve, index).unwrap_or(Backing::None);
        let channel = &mut self.all[index];
        if let Some(extent) = channel.taken.take_if(|_| matches!(backing, Backing::None)) {
            reserve.return_memory(extent);
        }
        channel.backing = backing;
        for end in channel.ends.iter_mut().filter(|end| end.is_waiting()) {
            let attached = match backing {
                Backing::None => false,
                Backing::Cleaning(..) => return,
                Backing::Made(id) => {
                    hypervisor.attach_channel(id, end.partition, end.slot, end.offset).is_ok()
                }
            };
            end.state = if attached { State::Open } else { State::NoMemory };
            end.left &= !attached;
        }
        self.release(hypervisor, reserve, index);
    }

    /// The next stage of a channel's memory.
    fn provide(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        index: usize,
    ) -> Result<Backing, Error> {
        let channel = &mut self.all[index];
        match channel.backing {
            Backing::None => {
                let size = channel.size.next_multiple_of(BLOCK_SIZE);
                let (extent, dirty) = reserve.take_contiguous(size).ok_or(Error::Exhausted)?;
                channel.taken = Some(extent);
                Ok(Backing::Cleaning(extent, if dirty.is_empty() { size } else { 0 }))
            }
            Backing::Cleaning(extent, clean) if clean < extent.size => {
                hypervisor.clean_memory(extent.start + clean)?;
                Ok(Backing::Cleaning(extent, clean + BLOCK_SIZE))
            }
            Backing::Cleaning(extent, _) => {
                hypervisor.create_channel(extent.start, channel.size).map(Backing::Made)
            }
            made @ Backing::Made(_) => Ok(made),
        }
    }
}

impl End {
    fn is_waiting(&self) -> bool {
        self.wanted && self.state == State::Closed
    }

    fn is_settled(&self) -> bool {
        self.state != State::Closing && self.wanted == (self.state != State::Closed)
    }
}
