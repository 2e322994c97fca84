//! Giving a partition CPUs, each with its ways into the partition's gates, and taking them back.

use super::{Holdings, Partition};
use crate::channel::Kept;
use crate::cpu::{Cpu, Requests};
use crate::gate::{Grant, Views};
use crate::machine::Machine;
use cloison_abi::status::PartitionState;
use cloison_abi::{CpuId, gate::Context, hypercall::Error};
use cloison_ledger::Owner;
use core::sync::atomic::Ordering::SeqCst;

impl Partition {
    /// `caller` is the CPU that runs this.
    pub fn assign_cpu(
        &self,
        machine: &'static Machine,
        caller: &Cpu,
        cpu: &Cpu,
    ) -> Result<(), Error> {
        let (mut holdings, mut views) = (self.holdings.lock(), None);
        holdings.cpus.try_reserve(1).map_err(|_| Error::Exhausted)?;
        for (grant, _) in &holdings.grants {
            Views::add(&mut views, machine.format, *grant, self.as_caller(&holdings, cpu))?;
        }
        // A stop begins under this lock, so it either calls the new CPU out or has been seen here.
        let record = self.record.lock();
        let is_running = self.is_running();
        if self.is(PartitionState::Stopping) {
            return Err(Error::Busy);
        }
        let owned = machine.cpu_ledger.claim(cpu.id, 1, Owner::Partition(self.id));
        holdings.cpus.push(owned.map_err(|_| Error::Taken)?);
        *cpu.views.lock() = views;
        if is_running {
            cpu.enlist();
            self.present.fetch_add(1, SeqCst);
            cpu.call(machine, Requests::JOIN);
        }
        self.cpus.insert(cpu.id.0);
        drop(record);
        is_running.then(|| self.describe(machine, caller, &holdings));
        Ok(())
    }

    /// Interrupts that are under way may still reach the CPU, until the partition has settled.
    pub fn release_cpu(&self, machine: &Machine, caller: &Cpu, cpu: &Cpu) -> Result<(), Error> {
        let mut holdings = self.holdings.lock();
        let position = match holdings.cpus.iter().position(|owned| owned.first() == cpu.id) {
            Some(0) => return Err(Error::Denied),
            position => position.ok_or(Error::NotFound)?,
        };
        holdings.leaving.cpus.try_reserve(1).map_err(|_| Error::Exhausted)?;
        // It stays a member until it has left, so that it still flushes and sees gates close.
        cpu.dismiss(machine)?;
        self.visitors.earlier_are_gone().then_some(()).ok_or(Error::Busy)?;
        self.cpus.remove(cpu.id.0);
        self.visitors.begin_era();
        self.synchronize(machine);
        self.close_routes(machine, cpu.apic_id);
        *cpu.views.lock() = None;
        let owned = holdings.cpus.remove(position);
        holdings.leaving.cpus.push(owned);
        self.describe(machine, caller, &holdings);
        Ok(())
    }

    /// Lets its CPUs call a gate, and those that it gets later. After `Exhausted` only some can.
    pub fn grant(&self, machine: &Machine, grant: Grant, buffer: Kept) -> Result<(), Error> {
        let mut holdings = self.at_rest()?;
        if holdings.grants.iter().any(|(other, _)| other.slot == grant.slot) {
            return Err(Error::Taken);
        }
        holdings.grants.try_reserve(1).map_err(|_| Error::Exhausted)?;
        holdings.grants.push((grant, buffer));
        grant.gate.callers.insert(self.id.0);
        self.cpus(machine).try_for_each(|cpu| {
            Views::add(&mut cpu.views.lock(), machine.format, grant, self.as_caller(&holdings, cpu))
        })
    }

    fn as_caller(&self, holdings: &Holdings, cpu: &Cpu) -> Context {
        let (caller, caller_name) = (self.id, holdings.name);
        Context { caller, caller_name, cpu: cpu.id, reserved: 0, buffer_size: 0, state_size: 0 }
    }

    #[inline]
    pub fn owns(&self, cpu: CpuId) -> bool {
        self.cpus.contains(cpu.0)
    }

    /// Whether one of its CPUs is to go on running it.
    pub fn keeps(&self, cpu: &Cpu) -> bool {
        self.is_running() && !cpu.dismissed.load(SeqCst)
    }

    pub fn cpus<'a>(&self, machine: &'a Machine) -> impl Iterator<Item = &'a Cpu> {
        self.cpus.iter().filter_map(|id| machine.cpu(CpuId(id)))
    }
}
