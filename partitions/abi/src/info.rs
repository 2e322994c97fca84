//! The read-only page that tells a partition what it owns.

use crate::{ApicId, MAX_CPUS, Name, PartitionId};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Found at [`INFO_PAGE`](crate::machine::INFO_PAGE). The hypervisor writes it from the ledger.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PartitionInfo {
    /// [`VERSION`](crate::VERSION).
    pub version: u32,
    /// The partition's slot.
    pub id: PartitionId,
    /// How many entries of `apic_ids` are in use.
    pub cpu_count: u16,
    /// The partition's name.
    pub name: Name,
    /// Bytes of base RAM, without what has been plugged in. It is laid out as [`LOW_RAM_END`](crate::machine::LOW_RAM_END) describes.
    pub memory: u64,
    /// Ticks of the time-stamp counter in a second.
    pub tsc_hz: u64,
    /// Ticks of the local APIC timer in a second, with a divisor of 1.
    pub apic_timer_hz: u64,
    /// The Unix time, in seconds, at which the time-stamp counter was 0.
    pub tsc_epoch: u64,
    /// What to add to a guest-physical address to get the address that a device must be given.
    /// It is 0 under an IOMMU. Without one it holds only if the RAM is one extent below 2 GiB in size.
    pub dma_offset: u64,
    /// The partition's CPUs. The first one boots, and the others wait for INIT and SIPI.
    pub apic_ids: [ApicId; MAX_CPUS],
    /// [`Features`].
    pub features: u64,
}

bitflags::bitflags! {
    /// What the machine offers that CPUID does not show.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u64 {
        /// MONITOR and MWAIT work in ring 0, with no exit. CPUID hides them, so that Linux halts.
        const MWAIT = 1 << 0;
        /// Gates can be called by VMFUNC.
        const VMFUNC = 1 << 1;
    }
}
