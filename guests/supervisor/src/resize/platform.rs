//! What the supervisor needs from the machine in order to change it while it runs. No method waits.

use cloison_abi::hypercall::Error;
use cloison_abi::switchboard::Switchboard;
use cloison_abi::{CpuId, GuestPhys, HostPhys, PartitionId};
use cloison_board::{Notices, Replies};
use cloison_virtio::GuestMemory;
use core::{ops::Range, time::Duration};

/// The supervisor's addresses that are for mirrors of other partitions' RAM, and for nothing else.
pub const MIRRORS: [Range<GuestPhys>; 2] =
    [GuestPhys(16 << 30)..GuestPhys(128 << 30), GuestPhys(288 << 30)..GuestPhys(512 << 30)];

/// The two pages that the supervisor shares with one partition.
#[derive(Clone, Copy)]
pub struct Board {
    /// What the supervisor says.
    pub notices: &'static Notices,
    /// What the guest says, which may be anything.
    pub replies: &'static Replies,
}

/// The clock, the shared pages, and the [calls](cloison_abi::hypercall::Call) that move resources.
pub trait Elastic {
    /// The machine's clock, read at this moment. It runs on when the supervisor is started again.
    fn now(&self) -> Duration;
    /// The Unix time at which that clock showed 0.
    fn epoch(&self) -> Duration;
    /// The time-stamp counter.
    fn ticks(&self) -> u64;
    /// Ticks of the time-stamp counter in a second.
    fn tsc_hz(&self) -> u64;
    /// The bytes of the supervisor's heap that are in use.
    fn heap_used(&self) -> u64;
    /// Those that are not.
    fn heap_free(&self) -> u64;
    /// The switchboard.
    fn switchboard(&self) -> &'static Switchboard;
    /// The board of a partition that exists.
    fn board(&self, partition: PartitionId) -> Board;
    /// `DestroyPartition`.
    fn destroy_partition(&mut self, partition: PartitionId) -> Result<(), Error>;
    /// `ReleaseCpu`.
    fn release_cpu(&mut self, partition: PartitionId, cpu: CpuId) -> Result<(), Error>;
    /// `PlugMemory`.
    fn plug_memory(
        &mut self,
        partition: PartitionId,
        start: HostPhys,
        size: u64,
        address: GuestPhys,
    ) -> Result<(), Error>;
    /// `UnplugMemory`, from a partition other than the supervisor.
    fn unplug_memory(
        &mut self,
        partition: PartitionId,
        address: GuestPhys,
        size: u64,
    ) -> Result<(), Error>;
    /// `Settle`.
    fn settle(&mut self, partition: PartitionId) -> Result<(), Error>;
    /// `FindMemory`.
    fn find_memory(&mut self, partition: PartitionId, at: GuestPhys) -> Result<HostPhys, Error>;
    /// `ServeDevices`.
    fn serve_devices(
        &mut self,
        partition: PartitionId,
        slots: u32,
        base: GuestPhys,
    ) -> Result<(), Error>;
    /// The mirror that `ServeDevices` has put at `base`. Its `size` bytes lie in [`MIRRORS`].
    fn mirror(&mut self, base: GuestPhys, size: u64) -> GuestMemory;
    /// `SendInterrupt`.
    fn send_interrupt(
        &mut self,
        partition: PartitionId,
        address: u64,
        data: u32,
    ) -> Result<(), Error>;
    /// `RaiseEvent`.
    fn raise_event(&mut self, partition: PartitionId) -> Result<(), Error>;
}
