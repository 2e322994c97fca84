//! Interrupt routes. A device is never told a CPU or a vector, only the entry that holds them.

use super::{Domain, Message, SharedUnit, Source, Table, Target};
use alloc::vec::Vec;
use cloison_abi::device::MAX_ROUTES;
use cloison_abi::machine::LOCAL_APIC;
use cloison_abi::{ApicId, PartitionId};
use cloison_hypervisor_core::{low, routes::Routes};
use spin::mutex::TicketMutex;

/// The way through the IOMMU for one isolation group, or for one I/O APIC.
pub struct Remapper {
    unit: Option<SharedUnit>,
    /// `None` where interrupts are not remapped.
    table: Option<Table>,
    pub requesters: Vec<u16>,
    routes: TicketMutex<Routes<(Target, Source)>>,
}

/// The right to interrupt one CPU with one vector. Dropping it blocks the message.
pub struct Route {
    remapper: &'static Remapper,
    index: u16,
    pub cpu: ApicId,
    pub message: Message,
}

impl Remapper {
    /// `vectors` is how many interrupts can be in use at once.
    pub fn new(
        unit: Option<SharedUnit>,
        remaps: bool,
        requesters: Vec<u16>,
        vectors: usize,
    ) -> Self {
        // A route is replaced by opening the new one first, which takes a spare entry.
        let capacity = u16::try_from(MAX_ROUTES.min(vectors + 1)).unwrap_or(0);
        unit.inspect(|unit| {
            requesters.iter().for_each(|requester| unit.lock().prepare(*requester))
        });
        let table = unit.filter(|_| remaps).map(|unit| {
            let table = unit.lock().new_table(capacity);
            table.unwrap_or_else(|| {
                fatal!("the devices have more interrupts than the IOMMU can remap. Remove some.")
            })
        });
        Self { unit, table, requesters, routes: TicketMutex::new(Routes::new(capacity)) }
    }

    pub fn confines_dma(&self) -> bool {
        self.unit.is_some()
    }

    pub fn confines_interrupts(&self) -> bool {
        self.table.is_some()
    }

    /// Sets what one of its requesters may do.
    pub fn bind(&self, requester: u16, owner: PartitionId, dma: Option<Domain>, interrupts: bool) {
        self.unit.inspect(|unit| {
            unit.lock().bind(requester, owner, dma, self.table.filter(|_| interrupts))
        });
    }

    /// `None` if the table is full, or if this machine cannot address the CPU.
    pub fn open(&'static self, target: Target, source: Source) -> Option<Route> {
        let Some((unit, table)) = self.unit.zip(self.table) else {
            let (id, data) =
                (Some(target.cpu.0).filter(|id| *id < 0xff)?, u32::from(target.vector));
            let message = Message {
                address: low(LOCAL_APIC.0) | id << 12,
                data,
                pin_entry: u64::from(id) << 56 | u64::from(data),
            };
            return Some(Route { remapper: self, index: 0, cpu: target.cpu, message });
        };
        let (mut routes, mut unit) = (self.routes.lock(), unit.lock());
        // An index that equals the vector is right even where it is not remapped.
        let acquire = || routes.acquire((target, source), target.vector.into());
        let (index, new) = unit.reaches(target.cpu).then(acquire)??;
        if new {
            unit.set_entry(table, index, Some((target, source)), &self.requesters);
        }
        Some(Route {
            remapper: self,
            index,
            cpu: target.cpu,
            message: unit.message(table, index, target.cpu),
        })
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        let Remapper { unit, table, requesters, routes } = self.remapper;
        let mut routes = routes.lock();
        if let Some((unit, table)) = unit.zip(*table).filter(|_| routes.release(self.index)) {
            unit.lock().set_entry(table, self.index, None, requesters);
        }
    }
}
