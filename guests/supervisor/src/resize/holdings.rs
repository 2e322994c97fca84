//! What one partition owns at present, from its creation to its destruction.

use super::memory::Memory;
use super::{Board, Estate, Keep};
use crate::accounts::Account;
use crate::devices::{Equipment, Fitting};
use crate::platform::refusal;
use crate::{Hypervisor, Next, ledger};
use alloc::{format, rc::Rc, string::String, vec::Vec};
use cloison_abi::hypercall::Error;
use cloison_abi::status::{Ownership, Standing};
use cloison_abi::{ApicId, CpuId, GuestPhys, Name, PartitionId};
use cloison_loader::{Boot, Layout};
use cloison_plan::{Partition, PartitionPlan};
use core::{mem, time::Duration};
use serde::{Deserialize, Serialize};

/// What the ledger does not say.
#[derive(Serialize, Deserialize)]
struct Saved {
    boot_cpu: u16,
    target: u64,
    devices: Vec<Fitting>,
}

pub(crate) struct Holdings {
    pub(super) id: PartitionId,
    pub(super) name: Name,
    /// The first one boots.
    pub(super) cpus: Vec<CpuId>,
    pub(crate) memory: Memory,
    pub(super) devices: Equipment,
    pub(crate) board: Board,
    pub(crate) account: Account,
    /// It takes memory through virtio-mem, and not through its board.
    pub(super) has_virtio_mem: bool,
    pub(super) watchdog_ms: u32,
    pub(super) apic_ids: Rc<[ApicId]>,
    /// Its CPUs or devices have changed since its guest was laid out.
    pub(super) changed: bool,
    saved: Keep,
}

/// Lays a guest out for a share of the machine. `machine` has every CPU's APIC id.
pub(crate) fn lay_out<'a>(
    description: &Partition,
    boot: Boot<'a>,
    share: &PartitionPlan,
    machine: &[ApicId],
) -> Result<Layout<'a>, String> {
    let devices: Vec<_> = share.devices.iter().map(Fitting::from).collect();
    layout(&description.name, boot, &share.cpus, &devices, machine)
}

fn layout<'a>(
    name: &str,
    boot: Boot<'a>,
    cpus: &[CpuId],
    devices: &[Fitting],
    machine: &[ApicId],
) -> Result<Layout<'a>, String> {
    let wires: Vec<_> = devices.iter().filter_map(Fitting::wire).collect();
    boot.layout_with_devices(cpus, machine, &wires)
        .map_err(|error| format!("Cannot load {name}. {error}"))
}

impl Holdings {
    fn empty(
        hypervisor: &impl Hypervisor,
        estate: &Estate,
        id: PartitionId,
        (description, is_linux): (&Partition, bool),
    ) -> Self {
        let (account, saved) = estate.page_of(id);
        Self {
            id,
            name: Name::new(&description.name).unwrap_or_default(),
            cpus: Vec::new(),
            memory: Memory::new(id, description),
            devices: Equipment::default(),
            board: hypervisor.board(id),
            account,
            has_virtio_mem: is_linux && !description.growth().is_empty(),
            watchdog_ms: description.watchdog_ms.unwrap_or(0),
            apic_ids: estate.apic_ids.clone(),
            changed: false,
            saved,
        }
    }

    /// Gives an empty partition its `share`, which has been set aside and cleaned. After a failure the
    /// estate is as it was: destroy the partition, and put the share back.
    pub(crate) fn create(
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
        id: PartitionId,
        guest @ (description, _): (&Partition, bool),
        share: &PartitionPlan,
    ) -> Result<Self, String> {
        let refused = refusal("create", &description.name);
        let mut this = Self::empty(hypervisor, estate, id, guest);
        share.cpus.iter().try_for_each(|&cpu| hypervisor.assign_cpu(id, cpu)).map_err(refused)?;
        this.cpus = share.cpus.clone();
        let mut rest = this.memory.assign_base(hypervisor, &share.memory).map_err(refused)?;
        let target = rest.iter().map(|extent| extent.size).sum();
        for extent in if this.has_virtio_mem { Vec::new() } else { mem::take(&mut rest) } {
            let top = this.memory.growth.start + this.memory.plugged();
            this.memory.plug(hypervisor, top, extent).map_err(refused)?;
        }
        for device in &share.devices {
            this.devices.assign(hypervisor, (id, &description.name), device.into())?;
        }

        rest.into_iter().for_each(|extent| estate.reserve.return_clean(extent));
        this.account.clear();
        this.register(estate, target, hypervisor.now());
        Ok(this)
    }

    /// Finds out what a partition has, after a crash of the supervisor. It must have settled before
    /// the estate was read.
    pub(crate) fn recover(
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
        id: PartitionId,
        guest: (&Partition, bool),
    ) -> Result<Self, Error> {
        let mut this = Self::empty(hypervisor, estate, id, guest);
        let saved: Saved = postcard::from_bytes(&this.saved.read()).or(Err(Error::NotFound))?;
        let ours = Ownership { standing: Standing::Partition as u16, owner: id.0 };
        let cpus = ledger::cpus(hypervisor)?.into_iter();
        this.cpus = cpus.filter(|(_, it)| it.ownership == ours).map(|(cpu, _)| cpu).collect();
        this.cpus.sort_by_key(|cpu| cpu.0 != saved.boot_cpu);
        this.memory.find(hypervisor, this.has_virtio_mem)?;
        this.devices = Equipment::recover(hypervisor, ours, saved.devices)?;
        this.changed = true;
        let target = if this.has_virtio_mem { saved.target } else { this.memory.plugged() };
        this.register(estate, target, hypervisor.now());
        Ok(this)
    }

    fn register(&mut self, estate: &mut Estate, target: u64, now: Duration) {
        self.memory.set_target(&mut estate.reserve, target);
        self.devices().iter().for_each(|it| estate.reserve.set_holder(it.id(), Some(self.name)));
        self.charge(now);
        self.save();
    }

    /// Gives all back to the reserve, once the partition has been destroyed.
    pub(crate) fn destroyed(self, estate: &mut Estate, now: Duration) {
        self.cpus.iter().for_each(|&cpu| estate.reserve.return_cpu(cpu, now));
        self.devices().iter().for_each(|device| estate.reserve.set_holder(device.id(), None));
        self.memory.surrender(&mut estate.reserve);
        self.saved.write(&[]);
    }

    pub(super) fn save(&self) {
        let saved = Saved {
            boot_cpu: self.cpus.first().map_or(0, |cpu| cpu.0),
            target: self.memory.target(),
            devices: self.devices().into(),
        };
        self.saved.write(&postcard::to_allocvec(&saved).unwrap_or_default());
    }

    /// Brings its account up to date.
    pub(crate) fn charge(&self, now: Duration) {
        self.account.hold(self.cpus.len(), self.memory_size(), now);
    }

    /// The first one boots.
    pub(crate) fn cpus(&self) -> &[CpuId] {
        &self.cpus
    }

    /// The bytes that it has, or that are kept for it.
    pub(crate) fn memory_size(&self) -> u64 {
        self.memory.base_size() + self.memory.plugged().max(self.memory.target())
    }

    pub(crate) fn is_ram(&self, address: GuestPhys) -> bool {
        self.memory.mapped_at(address).is_some()
    }

    pub(crate) fn devices(&self) -> &[Fitting] {
        self.devices.all()
    }

    /// A new layout, if the last one no longer fits. Loading must then begin again.
    pub(crate) fn new_layout<'a>(&mut self, boot: Boot<'a>) -> Result<Option<Layout<'a>>, String> {
        if !self.changed {
            return Ok(None);
        }
        let layout = layout(self.name.as_str(), boot, &self.cpus, self.devices(), &self.apic_ids)?;
        self.changed = false;
        Ok(Some(layout))
    }

    /// Gets a stopped partition ready to be loaded: its devices are released, reset and assigned, so
    /// that none can write to what is loaded. [`Next::Idle`] means that it is.
    pub(crate) fn renew(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        _estate: &mut Estate,
        now: Duration,
    ) -> Result<Next, String> {
        self.devices.renew(hypervisor, (self.id, self.name.as_str()), now)
    }

    /// To be called just before each start.
    pub(crate) fn before_start(&mut self) {
        self.devices.mark_used();
        self.post_all();
    }
}
