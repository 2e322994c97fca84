//! A partition: what it owns, and where it is in its life.
//!
//! ```text
//! Vacant --create--> Stopped --start--> Running --stop--> Stopping --the last CPU leaves--> Stopped
//!    ^------destroy-----'
//! ```
//!
//! What a partition owns changes only while it is stopped and has no [visitor](Partition::visit), so
//! its exits read that without a lock, and no interrupt that was checked for it can reach a CPU's
//! next owner.

mod devices;
mod interrupts;
mod life;
mod passthrough;
mod ports;
mod resources;

use crate::channel::Slots;
use crate::memory::pool;
use crate::vendor::Start;
use alloc::vec::Vec;
use cloison_abi::hypercall::Error;
use cloison_abi::set::Set;
use cloison_abi::status::{Incident, PartitionState, PartitionStatus, Refusal};
use cloison_abi::{CpuId, HostPhys, Name, PartitionId};
use cloison_hypervisor_core::paging::{AddressSpace, Format};
use cloison_ledger::{Block, Owned};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
pub use devices::{Operation, Register, VirtualDevices};
use ports::PortBitmap;
use resources::AtRest;
pub use resources::explain;
use spin::mutex::{TicketMutex, TicketMutexGuard};

/// The values that stand for what a partition owns. Dropping them returns it to the ledger, dirty.
#[derive(Default)]
struct Holdings {
    name: Name,
    /// The first one boots.
    cpus: Vec<Owned<CpuId>>,
    /// In the order of the guest's addresses.
    memory: Vec<Owned<Block>>,
    /// How the first CPU begins.
    start: Option<Start>,
}

#[repr(align(128))]
pub struct Partition {
    pub id: PartitionId,
    pub space: AddressSpace,
    /// Its RAM as its devices see it, if there is an IOMMU.
    pub dma: Option<AddressSpace>,
    pub ports: PortBitmap,
    pub devices: VirtualDevices,
    pub slots: Slots,
    /// What a hypercall from ring 3 must show.
    pub token: AtomicU64,
    /// The pages that the guest reads as its info page and its directory.
    info: HostPhys,
    pub directory: HostPhys,
    /// The CPUs in `holdings`, for exits to read.
    cpus: Set,
    state: AtomicU32,
    /// The CPUs that have yet to leave since the start.
    present: AtomicU32,
    visitors: AtomicU32,
    holdings: TicketMutex<Holdings>,
    passthrough: TicketMutex<passthrough::Passthrough>,
    record: TicketMutex<PartitionStatus>,
}

impl Partition {
    pub fn vacant(id: PartitionId, format: Format, dma_format: Option<Format>) -> Self {
        let empty = |format| AddressSpace::new(format).expect("the pool has room at boot");
        Self {
            id,
            space: empty(format),
            dma: dma_format.map(empty),
            passthrough: TicketMutex::default(),
            ports: PortBitmap::new(),
            devices: VirtualDevices::new(),
            slots: Slots::default(),
            token: AtomicU64::default(),
            info: pool::leak_page(),
            directory: pool::leak_page(),
            cpus: Set::default(),
            state: AtomicU32::new(PartitionState::Vacant as u32),
            present: AtomicU32::default(),
            visitors: AtomicU32::default(),
            holdings: TicketMutex::default(),
            record: TicketMutex::default(),
        }
    }

    fn is(&self, state: PartitionState) -> bool {
        self.state.load(SeqCst) == state as u32
    }

    fn set_state(&self, state: PartitionState) {
        self.state.store(state as u32, SeqCst);
    }

    pub fn is_vacant(&self) -> bool {
        self.is(PartitionState::Vacant)
    }

    pub fn is_running(&self) -> bool {
        self.is(PartitionState::Running)
    }

    /// Runs `action`, on a CPU that may not be the partition's, if the partition is running. It
    /// keeps its CPUs until that has returned.
    pub fn visit<T>(&self, action: impl FnOnce() -> T) {
        // Checking first keeps new visitors away from a stopped partition, so their count drains.
        if self.is_running() {
            self.visitors.fetch_add(1, SeqCst);
            self.is_running().then(action);
            self.visitors.fetch_sub(1, SeqCst);
        }
    }

    /// The right to change the partition, which is had only when nothing else is using it.
    fn at_rest(&self) -> Result<TicketMutexGuard<'_, Holdings>, Error> {
        match PartitionState::from_number(self.state.load(SeqCst)) {
            Some(PartitionState::Stopped) if self.visitors.load(SeqCst) == 0 => {
                Ok(self.holdings.lock())
            }
            Some(PartitionState::Stopped | PartitionState::Stopping) => Err(Error::Busy),
            _ => Err(Error::WrongState),
        }
    }

    pub fn require_rest(&self) -> Result<(), Error> {
        self.at_rest().map(drop)
    }

    pub fn name(&self) -> Name {
        self.holdings.lock().name
    }

    /// Notes something that the guest tried and did not get.
    pub fn refuse(&self, refusal: Refusal, incident: Incident) {
        let entry = &mut self.record.lock().refusals[refusal as usize];
        *entry = Incident { count: entry.count.saturating_add(1), ..incident };
    }

    pub fn status(&self) -> PartitionStatus {
        let record = self.record.lock();
        self.devices.slots_announced.store(false, SeqCst);
        PartitionStatus {
            state: self.state.load(SeqCst),
            open_slots: self.devices.open_slots.load(SeqCst),
            ..*record
        }
    }
}
