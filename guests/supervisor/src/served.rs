//! A partition's virtio-mem device, and the accesses to all the PCI functions that the supervisor
//! emulates. The others are [services](crate::services).
//!
//! A step answers each CPU that waits once, and does one bounded piece of work for each partition, so
//! no guest can hold up another. Guest RAM is reached only through the checked mirror.

mod mem;
mod mirrors;
mod slots;

use crate::resize::Memory;
use crate::roster::Roster;
use crate::{Elastic, Hypervisor, Ring};
use cloison_abi::switchboard::Forwarded;
use cloison_abi::{GuestPhys, PartitionId};
use cloison_plan::services::MEMORY_SLOT;
use cloison_virtio::mem::Mem;
use cloison_virtio::{Fault, Function, GuestMemory, Msi, Span, slot_of};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;
pub(crate) use mirrors::{Mirror, Mirrors};
pub(crate) use slots::{SavedSlots, Slot};

/// Time that the supervisor has spent on a guest's requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    pub(crate) ours: Duration,
    pub(crate) zeroing: Duration,
}

pub(crate) struct Served {
    id: PartitionId,
    mirror: GuestMemory,
    mem: Function<Mem>,
    saved: SavedSlots,
    task: mem::Task,
    /// Since someone last took it.
    pub(crate) effort: Effort,
    /// A fault has been reported since its start.
    has_faulted: bool,
}

impl Served {
    pub(crate) const KEEP_SIZE: usize = SavedSlots::SIZE;

    fn growth(memory: &Memory) -> Span {
        Span { start: memory.growth.start, size: memory.limit() }
    }

    /// The end of the addresses at which its guest may plug blocks, and so the size of its mirror.
    pub(crate) fn reach(memory: &Memory) -> u64 {
        Mem::region_for(Self::growth(memory)).end()
    }

    /// A device that goes on from what is `saved`, which is nothing for a new partition.
    pub(crate) fn new(
        hypervisor: &mut impl Elastic,
        (id, place): (PartitionId, Mirror),
        (memory, target): (&Memory, u64),
        saved: SavedSlots,
    ) -> Self {
        let mut mirror = hypervisor.mirror(GuestPhys(place.base), place.size);
        memory.ranges().for_each(|(start, size)| mirror.add(Span { start, size }));
        let mem = Mem::new(Self::growth(memory), target, &mirror);
        let mem = Function::resume(MEMORY_SLOT, mem, &saved.get(MEMORY_SLOT), &mirror);
        let (task, effort) = Default::default();
        Self { id, mirror, mem, saved, task, effort, has_faulted: false }
    }

    /// Makes the device as new, for the partition's next start.
    pub(crate) fn power_cycle(&mut self) {
        self.mem.power_cycle();
        self.has_faulted = false;
        self.saved.update(&mut self.mem.transport);
    }

    fn access(&mut self, (address, size): (GuestPhys, u16), written: Option<u64>) -> Option<u64> {
        let Some(value) = written else { return Some(self.mem.read(address, size)) };
        self.mem.write(address, size, value);
        self.saved.update(&mut self.mem.transport);
        None
    }

    /// Shows the guest what has been done.
    fn flush(&mut self, hypervisor: &mut impl Elastic) {
        // The guest chose the message, and one that is not for its own CPUs is dropped.
        let send = |Msi { address, data }| _ = hypervisor.send_interrupt(self.id, address, data);
        self.mem.transport.flush(&self.mirror, send);
        self.saved.update(&mut self.mem.transport);
    }

    /// The first fault since the start. A guest could fill the event log with the others.
    pub(crate) fn take_fault(&mut self) -> Option<Fault> {
        let fault = self.mem.transport.take_fault()?;
        (!core::mem::replace(&mut self.has_faulted, true)).then_some(fault)
    }
}

impl<R: Ring> Roster<'_, R> {
    /// Answers the CPUs that wait for a served device.
    pub(crate) fn answer_accesses(&mut self, hypervisor: &impl Hypervisor) {
        let switchboard = hypervisor.switchboard();
        for cpu in switchboard.waiting.iter() {
            switchboard.waiting.remove(cpu);
            let access @ Forwarded { address, size, value, is_write, .. } =
                &switchboard.accesses[usize::from(cpu)];
            let (ticket, id) = (access.ticket.load(Acquire), access.partition.load(Relaxed));
            if ticket == access.answered.load(Relaxed) {
                continue;
            }
            let written = (is_write.load(Relaxed) != 0).then(|| value.load(Relaxed));
            let place = (GuestPhys(address.load(Relaxed)), size.load(Relaxed));
            let answer = self.access(PartitionId(id), place, written);
            access.answer.store(answer.unwrap_or(u64::MAX), Relaxed);
            access.answered.store(ticket, Release);
        }
    }

    fn access(
        &mut self,
        id: PartitionId,
        at: (GuestPhys, u16),
        written: Option<u64>,
    ) -> Option<u64> {
        // A CPU may have stopped with its partition before it had its answer.
        let partition = self.partitions.get_mut(id).filter(|it| it.is_running())?;
        match slot_of(at.0)? {
            MEMORY_SLOT => {
                if written.is_some() {
                    self.estate.attention.insert(id.0);
                }
                partition.holdings.served.as_mut()?.access(at, written)
            }
            slot => self.services.access((id, slot), at, written),
        }
    }
}
