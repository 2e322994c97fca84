//! The PCI devices that the supervisor emulates for a partition.
//!
//! A step answers each CPU that waits once, and does one bounded piece of work for each partition, so
//! no guest can hold up another. Guest RAM is reached only through the checked mirror.

mod mem;
mod mirrors;

use crate::resize::{Keep, Memory};
use crate::roster::Roster;
use crate::{Elastic, Hypervisor, Ring};
use cloison_abi::hypercall::Error;
use cloison_abi::switchboard::Forwarded;
use cloison_abi::{GuestPhys, PartitionId};
use cloison_virtio::mem::Mem;
use cloison_virtio::{
    Device, Fault, Function, GuestMemory, Msi, SAVED_SIZE, Span, Transport, slot_of,
};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;
pub(crate) use mirrors::Mirrors;

/// Served devices take the slots from here down.
const MEM_SLOT: u8 = 31;
/// How many a partition's page has room for.
const MAX_DEVICES: usize = 6;
const SAVED_SLOT: usize = 8 + SAVED_SIZE.next_multiple_of(8);

/// What all kinds of device have in common.
trait Slot {
    fn transport(&mut self) -> &mut Transport;
    fn read(&mut self, address: GuestPhys, size: u16) -> u64;
    fn write(&mut self, address: GuestPhys, size: u16, value: u64);
    fn power_cycle(&mut self);
}

impl<D: Device> Slot for Function<D> {
    fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }

    fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        Self::read(self, address, size)
    }

    fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        Self::write(self, address, size, value);
    }

    fn power_cycle(&mut self) {
        Self::power_cycle(self);
    }
}

struct Devices {
    mem: Function<Mem>,
}

impl Devices {
    /// From the highest slot down.
    fn all(&mut self) -> impl Iterator<Item = &mut dyn Slot> {
        [&mut self.mem as &mut dyn Slot].into_iter()
    }
}

/// Time that the supervisor has spent on a guest's requests.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    pub(crate) ours: Duration,
    pub(crate) zeroing: Duration,
}

pub(crate) struct Served {
    id: PartitionId,
    /// Where its RAM appears in the supervisor.
    pub(crate) base: GuestPhys,
    mirror: GuestMemory,
    devices: Devices,
    /// The registers of each device.
    saved: Keep,
    task: mem::Task,
    /// Since someone last took it.
    pub(crate) effort: Effort,
    /// A fault has been reported since its start.
    has_faulted: bool,
}

impl Served {
    pub(crate) const KEEP_SIZE: usize = MAX_DEVICES * SAVED_SLOT;

    fn growth(memory: &Memory) -> Span {
        Span { start: memory.growth.start, size: memory.limit() }
    }

    /// The end of the addresses at which its guest may plug blocks, and so the size of its mirror.
    pub(crate) fn reach(memory: &Memory) -> u64 {
        Mem::region_for(Self::growth(memory)).end()
    }

    /// Has the hypervisor forward the accesses of a partition that has no memory yet.
    pub(crate) fn prepare(
        hypervisor: &mut impl Elastic,
        id: PartitionId,
        base: GuestPhys,
    ) -> Result<(), Error> {
        hypervisor.serve_devices(id, 1 << MEM_SLOT, base)
    }

    /// Devices that go on from what is `saved`, which is nothing after [`Self::forget`].
    pub(crate) fn new(
        hypervisor: &mut impl Elastic,
        (id, base): (PartitionId, GuestPhys),
        (memory, target): (&Memory, u64),
        saved: Keep,
    ) -> Self {
        let mut mirror = hypervisor.mirror(base, Self::reach(memory));
        memory.ranges().for_each(|(start, size)| mirror.add(Span { start, size }));
        let registers = saved.part(0, SAVED_SLOT).read().try_into().unwrap_or([0; _]);
        let mem = Mem::new(Self::growth(memory), target, &mirror);
        let devices = Devices { mem: Function::resume(MEM_SLOT, mem, &registers, &mirror) };
        let (task, effort) = Default::default();
        Self { id, base, mirror, devices, saved, task, effort, has_faulted: false }
    }

    /// Wipes what an earlier partition has left.
    pub(crate) fn forget(saved: Keep) {
        (0..MAX_DEVICES).for_each(|index| saved.part(index * SAVED_SLOT, SAVED_SLOT).write(&[]));
    }

    /// Real devices get the slots below this.
    pub(crate) fn lowest_slot(&self) -> u8 {
        MEM_SLOT
    }

    /// Makes the devices as new, for the partition's next start.
    pub(crate) fn power_cycle(&mut self) {
        self.devices.all().for_each(Slot::power_cycle);
        self.has_faulted = false;
        self.save();
    }

    fn access(&mut self, address: GuestPhys, size: u16, written: Option<u64>) -> Option<u64> {
        let slot = slot_of(address)?;
        let device = self.devices.all().nth(MEM_SLOT.checked_sub(slot)?.into())?;
        let Some(value) = written else { return Some(device.read(address, size)) };
        device.write(address, size, value);
        self.save();
        None
    }

    fn save(&mut self) {
        for (index, transport) in self.devices.all().map(Slot::transport).enumerate() {
            if transport.take_changed() {
                self.saved.part(index * SAVED_SLOT, SAVED_SLOT).write(&transport.save());
            }
        }
    }

    /// Shows the guest what has been done.
    fn flush(&mut self, hypervisor: &mut impl Elastic) {
        for transport in self.devices.all().map(Slot::transport) {
            // The guest chose the message, and one that is not for its own CPUs is dropped.
            let send =
                |Msi { address, data }| _ = hypervisor.send_interrupt(self.id, address, data);
            transport.flush(&self.mirror, send);
        }
        self.save();
    }

    /// The first fault since the start. A guest could fill the event log with the others.
    pub(crate) fn take_fault(&mut self) -> Option<Fault> {
        let fault = self.devices.all().find_map(|device| device.transport().take_fault())?;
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
            let served =
                self.partitions.get_mut(PartitionId(id)).and_then(|it| it.holdings.served.as_mut());
            let answer = served.and_then(|it| {
                it.access(GuestPhys(address.load(Relaxed)), size.load(Relaxed), written)
            });
            access.answer.store(answer.unwrap_or(u64::MAX), Relaxed);
            access.answered.store(ticket, Release);
            if written.is_some() {
                self.estate.attention.insert(id);
            }
        }
    }
}
