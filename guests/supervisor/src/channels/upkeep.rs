//! Looks after the channels that something has happened to, one in each step and by turns, and frees
//! those that nobody uses any more.

use super::{Backing, Channel, Channels, End, Key};
use crate::journal::{Journal, Topic};
use crate::reserve::Reserve;
use crate::{Hypervisor, Next};
use alloc::vec::Vec;
use cloison_abi::PartitionId;
use cloison_abi::channel::{Kind, State};
use cloison_abi::hypercall::Error;
use core::time::Duration;

/// How often to ask whether an end's CPUs have let go of the pages.
const POLL: Duration = Duration::from_millis(1);

impl Channels {
    /// Takes out a partition that has been destroyed, and tells its peers.
    pub(crate) fn leave(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        journal: &mut Journal,
        partition: PartitionId,
    ) {
        let keys = Vec::from_iter(self.keys_of(partition));
        for &key in &keys {
            self[key].ends.retain(|end| end.partition != partition);
            self.joined.remove(&(partition, key));
            self.stirred.insert(key);
            self.save(journal, key);
        }
        self.tell(hypervisor, keys.iter().flat_map(|&key| &self[key].ends));
    }

    /// Whether no channel is waiting to be freed.
    pub(crate) fn is_tidy(&self) -> bool {
        !self.stirred.iter().any(|&key| self[key].is_unused())
    }

    /// Brings the next channel that is not as it should be a step closer to that.
    pub(crate) fn follow(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        journal: &mut Journal,
        now: Duration,
    ) -> Next {
        let mut round = self.stirred.range(self.turn..).chain(&self.stirred);
        let Some(&key) = round.next() else {
            self.turn = Key::default();
            return Next::Idle;
        };
        self.turn = Key(key.0 + 1);
        if self[key].is_unused() {
            // It stays stirred until that has worked.
            let _ = self.free(hypervisor, reserve, journal, key);
        } else if self[key].is_unsettled() {
            self.follow_ends(hypervisor, reserve, journal, key);
        }

        let Self { all, stirred, .. } = self;
        stirred.retain(|key| all.get(key).is_some_and(|it| it.is_unused() || it.is_unsettled()));
        let waiting = stirred.iter().map(|&other| {
            let channel = &all[&other];
            let is_flushing = |end: &End| end.is_settled() || end.state == State::Closing;
            let only_waits = if channel.is_unused() {
                other <= key
            } else {
                channel.ends.iter().all(is_flushing)
            };
            if only_waits { Next::At(now + POLL) } else { Next::Now }
        });
        waiting.min().unwrap_or(Next::Idle)
    }

    fn free(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        reserve: &mut Reserve,
        journal: &mut Journal,
        key: Key,
    ) -> Result<(), Error> {
        let channel = &self[key];
        if let Some(id) = channel.id() {
            // An end that has never been attached can be detached all the same.
            for end in &channel.ends {
                hypervisor.detach_channel(id, end.partition, end.slot, end.offset)?;
            }
            hypervisor.destroy_channel(id)?;
        }
        journal.remove(Topic::Channel, key.0);
        journal.commit();
        let Some(Channel { backing, ends, .. }) = self.all.remove(&key) else { return Ok(()) };
        if let Backing::Cleaning(memory, _) | Backing::Made(_, memory) = backing {
            reserve.return_memory(memory);
        }
        ends.iter().for_each(|end| _ = self.joined.remove(&(end.partition, key)));
        Ok(())
    }
}

impl Channel {
    fn is_unused(&self) -> bool {
        !self.role.kept && self.user().is_none()
    }

    /// Whether it opens on demand, and is not as its ends want it.
    pub(super) fn is_unsettled(&self) -> bool {
        let is_needless = match self.backing {
            Backing::None => false,
            Backing::Cleaning(..) => true,
            Backing::Made(..) => !self.ends.iter().any(End::is_attached),
        };
        self.role.kind == Kind::OnDemand && (is_needless || !self.ends.iter().all(End::is_settled))
    }
}
