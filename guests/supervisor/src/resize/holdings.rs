//! What one partition owns at present, from its creation to its destruction.

use super::board::Bulletin;
use super::poller::Poller;
use super::{Board, Estate, Keep, Leaving, Memory};
use crate::accounts::Account;
use crate::devices::{Equipment, Fitting};
use crate::events::Kind;
use crate::platform::refusal;
use crate::served::{Mirror, SavedSlots, Served};
use crate::{Hypervisor, Next, ledger};
use alloc::{format, rc::Rc, string::String, vec::Vec};
use cloison_abi::hypercall::Error;
use cloison_abi::status::{Ownership, PartitionState, Standing};
use cloison_abi::{ApicId, CpuId, GuestPhys, Name, PartitionId};
use cloison_loader::{Boot, Layout};
use cloison_plan::{Partition, PartitionPlan, services::MEMORY_SLOT};
use core::{mem, time::Duration};
use serde::{Deserialize, Serialize};

/// What the ledger does not say.
#[derive(Serialize, Deserialize)]
struct Saved {
    boot_cpu: u16,
    target: u64,
    mirror: Option<Mirror>,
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
    pub(super) bulletin: Bulletin,
    pub(super) leaving: Leaving,
    pub(super) is_linux: bool,
    /// It has one if the supervisor serves it any function.
    pub(crate) mirror: Option<Mirror>,
    /// With this it takes memory through virtio-mem, and not through its board.
    pub(crate) served: Option<Served>,
    pub(super) watchdog_ms: u32,
    pub(super) apic_ids: Rc<[ApicId]>,
    /// Its CPUs or devices have changed since its guest was laid out.
    pub(super) changed: bool,
    poller: Poller,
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
        let (account, _, saved) = estate.page_of(id);
        Self {
            id,
            name: Name::new(&description.name).unwrap_or_default(),
            cpus: Vec::new(),
            memory: Memory::new(id, description),
            devices: Equipment::default(),
            board: hypervisor.board(id),
            account,
            bulletin: Bulletin::new(id, hypervisor.board(id)),
            leaving: Leaving::default(),
            is_linux,
            mirror: None,
            served: None,
            poller: Poller::default(),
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
        let mirror = this.prepare_serving(hypervisor, estate, share.served_slots)?;
        let has_virtio_mem = mirror.is_some_and(|it| it.has_virtio_mem());
        share.cpus.iter().try_for_each(|&cpu| hypervisor.assign_cpu(id, cpu)).map_err(refused)?;
        this.cpus = share.cpus.clone();
        let mut rest = this.memory.assign_base(hypervisor, &share.memory).map_err(refused)?;
        let target = rest.iter().map(|extent| extent.size).sum();
        for extent in if has_virtio_mem { Vec::new() } else { mem::take(&mut rest) } {
            let top = this.memory.growth.start + this.memory.plugged();
            this.memory.plug(hypervisor, top, extent).map_err(refused)?;
        }
        for device in &share.devices {
            let device = Fitting::from(device);
            let given = this.devices.give(hypervisor, id, &device, false);
            given.map_err(|error| device.refusal(&description.name, error))?;
        }

        rest.into_iter().for_each(|extent| estate.reserve.return_clean(extent));
        this.account.clear();
        SavedSlots(estate.page_of(id).1).forget(mirror.map_or(0, |it| it.slots));
        this.register(hypervisor, estate, target, mirror);
        Ok(this)
    }

    /// Has the hypervisor forward the accesses to its `services`, and to virtio-mem if it needs that.
    fn prepare_serving(
        &self,
        hypervisor: &mut impl Hypervisor,
        estate: &Estate,
        services: u32,
    ) -> Result<Option<Mirror>, String> {
        let is_elastic = self.memory.limit() != 0;
        let slots = services | u32::from(self.is_linux && is_elastic) << MEMORY_SLOT;
        if slots == 0 {
            return Ok(None);
        }
        let size = if is_elastic { Served::reach(&self.memory) } else { self.memory.base_end() };
        let base = estate.mirrors.find(size).ok_or_else(|| {
            format!(
                "Cannot create {}: the supervisor has no addresses left for the memory of another \
                 partition with services or virtio-mem. Lower its `max_memory`, or destroy such a partition.",
                self.name
            )
        })?;
        (hypervisor.serve_devices(self.id, slots, base))
            .map_err(refusal("create", self.name.as_str()))?;
        Ok(Some(Mirror { base: base.0, size, slots }))
    }

    /// Finds out what a partition has, after a crash of the supervisor. It must not have settled since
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
        let reach = saved.mirror.filter(Mirror::has_virtio_mem).map(|mirror| mirror.size);
        this.memory.find(hypervisor, reach)?;
        // It may have given up something that could not settle yet.
        this.memory.find_leaving(estate.owned.remove(&id).unwrap_or_default());
        this.leaving.add_device();
        let is_running = hypervisor.partition(id)?.state != PartitionState::Stopped as u32;
        this.devices = Equipment::recover(hypervisor, ours, is_running, saved.devices)?;
        this.changed = true;
        // Linux goes back to the last size that it completed, and any other guest keeps its piece.
        let target = if reach.is_some() { saved.target } else { this.memory.plugged() };
        let kind = if target > saved.target { Kind::MemoryAdded } else { Kind::MemoryRemoved };
        if let change @ 1.. = target.abs_diff(saved.target) {
            estate.log.append(hypervisor, this.name.as_str(), kind, Some(change), "");
        }
        this.register(hypervisor, estate, target, saved.mirror);
        if is_running {
            this.repair_board(hypervisor.now());
            // An access may have been taken from the switchboard, and not answered.
            this.cpus.iter().for_each(|cpu| _ = hypervisor.switchboard().waiting.insert(cpu.0));
            estate.attention.insert(id.0);
        }
        Ok(this)
    }

    fn register(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
        target: u64,
        mirror: Option<Mirror>,
    ) {
        self.memory.set_target(&mut estate.reserve, target);
        self.mirror = mirror.inspect(|&mirror| estate.mirrors.insert(mirror));
        if let Some(mirror) = mirror.filter(Mirror::has_virtio_mem) {
            let saved = SavedSlots(estate.page_of(self.id).1);
            self.served =
                Some(Served::new(hypervisor, (self.id, mirror), (&self.memory, target), saved));
        }
        self.devices().iter().for_each(|it| estate.reserve.set_holder(it.id(), Some(self.name)));
        self.charge(hypervisor.now());
        self.save();
    }

    /// Gives all back to the reserve, once the partition has been destroyed.
    pub(crate) fn destroyed(self, estate: &mut Estate, now: Duration) {
        self.mirror.into_iter().for_each(|mirror| estate.mirrors.remove(mirror));
        self.devices().iter().for_each(|device| estate.reserve.set_holder(device.id(), None));
        let cpus = self.cpus.into_iter().chain(self.leaving.into_cpus());
        cpus.for_each(|cpu| estate.reserve.return_cpu(cpu, now));
        self.memory.surrender(&mut estate.reserve);
        self.saved.write(&[]);
    }

    pub(super) fn save(&self) {
        self.save_with(None);
    }

    /// Also names a device that it is about to get. After a crash, the ledger says whether it did.
    pub(super) fn save_with(&self, coming: Option<&Fitting>) {
        let saved = Saved {
            boot_cpu: self.cpus.first().map_or(0, |cpu| cpu.0),
            target: self.memory.target(),
            mirror: self.mirror,
            devices: self.devices().iter().chain(coming).cloned().collect(),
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
        self.memory.base_size() + self.memory.size()
    }

    /// Its CPUs and its bytes.
    pub(super) fn size(&self) -> (usize, u64) {
        (self.cpus.len(), self.memory_size())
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
        estate: &mut Estate,
        now: Duration,
    ) -> Result<Next, String> {
        self.served.iter_mut().for_each(Served::power_cycle);
        if self.settle(hypervisor, estate).is_err() {
            return Ok(self.poller.next(now));
        }
        estate.attention.insert(self.id.0);
        self.devices.renew(hypervisor, (self.id, self.name.as_str()), now)
    }

    /// To be called just before each start.
    pub(crate) fn before_start(&mut self) {
        self.devices.mark_used();
        self.post_all();
    }

    pub(super) fn after_stop(&mut self, hypervisor: &impl Hypervisor) {
        self.served.iter_mut().for_each(Served::power_cycle);
        self.account.add_busy(self.busy_time(hypervisor));
        self.clear_busy_time();
    }

    /// Succeeds once it can reach nothing that it has given up.
    pub(super) fn settle(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
    ) -> Result<(), Error> {
        self.leaving.settle(hypervisor, self.id, (&mut self.memory, &mut estate.reserve))
    }

    /// Does a little of what its guest waits for, and of what operations have left behind.
    pub(super) fn attend(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        estate: &mut Estate,
        has_operation: bool,
        now: Duration,
    ) -> Next {
        let mut next = Ok(Next::Idle);
        if let Some(served) = &mut self.served {
            next =
                served.work(hypervisor, (&mut self.memory, &mut estate.reserve), &mut self.leaving);
            if let Some(fault) = served.take_fault() {
                let detail =
                    format!("A virtio device has stopped until its driver resets it: {fault}");
                estate.log.append(hypervisor, self.name.as_str(), Kind::Failed, None, &detail);
            }
        }
        if !has_operation {
            next = next.and_then(|next| self.settle(hypervisor, estate).map(|()| next));
            self.leaving.return_departed(&mut estate.reserve, now);
        }
        next.inspect(|_| self.poller = Poller::default()).unwrap_or_else(|_| self.poller.next(now))
    }
}
