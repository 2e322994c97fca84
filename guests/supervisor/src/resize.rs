//! What partitions own, and the operations that change it while they exist.

mod board;
mod holdings;
mod keep;
mod memory;
mod operations;
mod platform;

use crate::accounts::Account;
use crate::events::EventLog;
use crate::outbox::Outbox;
use crate::requests::{Answer, unknown_request};
use crate::reserve::Reserve;
use crate::roster::Roster;
use crate::{Hypervisor, Next, Ring, ledger};
use alloc::rc::Rc;
use cloison_abi::{ApicId, PartitionId, hypercall};
use cloison_plan::System;
use cloison_protocol::{Error, Reply, Request, RequestId};
use core::time::Duration;
pub(crate) use holdings::{Holdings, lay_out};
pub(crate) use keep::Keep;
#[allow(unused_imports)]
pub(crate) use operations::{DEVICES, Operations, Spent, Step, Turn};
pub use platform::{Board, Elastic};

/// The bytes that are kept for each partition.
const PAGE: usize = 4096;

/// All that belongs to no one partition.
pub(crate) struct Estate {
    pub(crate) reserve: Reserve,
    pub(crate) log: EventLog,
    /// Every CPU's, in the order of their numbers.
    pub(crate) apic_ids: Rc<[ApicId]>,
    /// The devices that have a name, and the user's consent to unconfined ones. It has no partitions.
    pub(crate) named: System,
    keep: Keep,
}

impl Estate {
    /// The bytes that it needs to keep, on a machine with this many CPUs.
    pub(crate) fn keep_size(cpus: usize) -> usize {
        EventLog::SIZE + (cpus + 1) * PAGE
    }

    /// Reads the ledger. `keep` is zero at the machine's boot, and after a crash is as it was left.
    pub(crate) fn new(
        hypervisor: &mut impl Hypervisor,
        system: &System,
        keep: Keep,
    ) -> Result<Self, hypercall::Error> {
        let mut named = System::default();
        named.devices = system.devices.clone();
        named.allow_unconfined_devices = system.allow_unconfined_devices;
        Ok(Self {
            reserve: Reserve::read(hypervisor)?,
            log: EventLog(keep.part(0, EventLog::SIZE)),
            apic_ids: ledger::cpus(hypervisor)?.iter().map(|(_, cpu)| cpu.apic_id).collect(),
            named,
            keep,
        })
    }

    fn page_of(&self, id: PartitionId) -> (Account, Keep) {
        let page = self.keep.part(EventLog::SIZE + usize::from(id.0) * PAGE, PAGE);
        (Account(page.part(0, Account::SIZE)), page.part(Account::SIZE, PAGE - Account::SIZE))
    }
}

/// What a change of size or a move has yet to do.
pub(crate) enum Work {}

impl<R: Ring> Roster<'_, R> {
    /// Answers `Resize`, `MoveDevice`, `Log` and `Usage`.
    pub(crate) fn answer_resize(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        (_id, request): (RequestId, Request),
    ) -> Result<Answer, Error> {
        match request {
            Request::Log { first } => Ok(Answer::Now(Reply::Log(self.estate.log.read(first)))),
            Request::Usage => Ok(Answer::Now(Reply::Usage(self.usage(hypervisor)))),
            _ => Err(unknown_request()),
        }
    }

    pub(crate) fn advance_resize(
        &mut self,
        _hypervisor: &mut impl Hypervisor,
        work: &mut Work,
        _turn: &mut Turn,
        _outbox: &mut Outbox,
    ) -> Result<Step, Error> {
        match *work {}
    }

    /// Deals with what guests are waiting for. It comes first in each step.
    pub(crate) fn serve(&mut self, hypervisor: &mut impl Hypervisor, _now: Duration) -> Next {
        let kicks = &hypervisor.switchboard().kicks;
        kicks.iter().for_each(|id| kicks.remove(id));
        Next::Idle
    }

    /// To be called when a partition has been found stopped.
    pub(crate) fn after_stop(&mut self, _hypervisor: &mut impl Hypervisor, _id: PartitionId) {}

    /// Does a little of what nobody waits for. It is for steps that leave nothing else to do.
    pub(crate) fn tidy(&mut self, hypervisor: &mut impl Hypervisor, now: Duration) -> Next {
        match self.operations.head_start() {
            Some(until) if now < until => Next::At(until),
            _ => self.estate.reserve.tidy(hypervisor, now),
        }
    }
}
