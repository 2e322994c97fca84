//! The real clock, the real shared pages, and the calls that move resources.

use crate::hypercalls::Hypercalls;
use cloison_abi::hypercall::{Call, Error};
use cloison_abi::machine::supervisor::{BOARDS, SWITCHBOARD};
use cloison_abi::switchboard::Switchboard;
use cloison_abi::{CpuId, GuestPhys, HostPhys, MAX_CPUS, PAGE_SIZE, PartitionId};
use cloison_guest::{info, time};
use cloison_supervisor::{Board, Elastic, MIRRORS};
use cloison_virtio::GuestMemory;
use core::time::Duration;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

impl Elastic for Hypercalls {
    fn now(&self) -> Duration {
        let (ticks, hz) = (time::ticks(), info().tsc_hz);
        Duration::from_secs(ticks / hz) + Duration::from_nanos(ticks % hz * NANOS_PER_SECOND / hz)
    }

    fn epoch(&self) -> Duration {
        Duration::from_secs(info().tsc_epoch)
    }

    fn ticks(&self) -> u64 {
        time::ticks()
    }

    fn tsc_hz(&self) -> u64 {
        info().tsc_hz
    }

    fn heap_used(&self) -> u64 {
        let memory = cloison_guest::memory();
        memory.total - memory.free
    }

    fn heap_free(&self) -> u64 {
        cloison_guest::memory().free
    }

    fn switchboard(&self) -> &'static Switchboard {
        // SAFETY: the hypervisor maps it there for good, and it holds nothing but atomics.
        unsafe { &*(SWITCHBOARD.0 as *const Switchboard) }
    }

    fn board(&self, partition: PartitionId) -> Board {
        assert!(usize::from(partition.0) < MAX_CPUS);
        let notices = BOARDS.0 + u64::from(partition.0) * 2 * PAGE_SIZE;
        // SAFETY: the hypervisor maps a slot's pages there for good, and they hold nothing but atomics.
        unsafe {
            Board {
                notices: &*(notices as *const _),
                replies: &*((notices + PAGE_SIZE) as *const _),
            }
        }
    }

    fn destroy_partition(&mut self, partition: PartitionId) -> Result<(), Error> {
        self.request(Call::DestroyPartition, [partition.0.into()]).map(drop)
    }

    fn release_cpu(&mut self, partition: PartitionId, cpu: CpuId) -> Result<(), Error> {
        self.request(Call::ReleaseCpu, [partition.0.into(), cpu.0.into()]).map(drop)
    }

    fn plug_memory(
        &mut self,
        partition: PartitionId,
        start: HostPhys,
        size: u64,
        address: GuestPhys,
    ) -> Result<(), Error> {
        self.request(Call::PlugMemory, [partition.0.into(), start.0, size, address.0]).map(drop)
    }

    fn unplug_memory(
        &mut self,
        partition: PartitionId,
        address: GuestPhys,
        size: u64,
    ) -> Result<(), Error> {
        // The supervisor may hold references into its own.
        if partition == PartitionId::SUPERVISOR {
            return Err(Error::Denied);
        }
        self.request(Call::UnplugMemory, [partition.0.into(), address.0, size]).map(drop)
    }

    fn settle(&mut self, partition: PartitionId) -> Result<(), Error> {
        self.request(Call::Settle, [partition.0.into()]).map(drop)
    }

    fn find_memory(&mut self, partition: PartitionId, at: GuestPhys) -> Result<HostPhys, Error> {
        self.request(Call::FindMemory, [partition.0.into(), at.0]).map(HostPhys)
    }

    fn serve_devices(
        &mut self,
        partition: PartitionId,
        slots: u32,
        base: GuestPhys,
    ) -> Result<(), Error> {
        self.request(Call::ServeDevices, [partition.0.into(), slots.into(), base.0]).map(drop)
    }

    fn mirror(&mut self, base: GuestPhys, size: u64) -> GuestMemory {
        assert!(MIRRORS.iter().any(|it| it.contains(&base) && size <= it.end.0 - base.0));
        // SAFETY: nothing but mirrors is ever mapped there, and touching a hole stops the supervisor.
        unsafe { GuestMemory::mirror(base.0 as *mut u8, size) }
    }

    fn send_interrupt(
        &mut self,
        partition: PartitionId,
        address: u64,
        data: u32,
    ) -> Result<(), Error> {
        self.request(Call::SendInterrupt, [partition.0.into(), address, data.into()]).map(drop)
    }

    fn raise_event(&mut self, partition: PartitionId) -> Result<(), Error> {
        self.request(Call::RaiseEvent, [partition.0.into()]).map(drop)
    }
}
