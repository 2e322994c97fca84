//! Moves devices from dirty to a partition, and back. Resets run side by side, and nothing waits.

use super::Fitting;
use crate::platform::refusal;
use crate::{Hypervisor, Next, ledger};
use alloc::string::{String, ToString};
use alloc::{collections::BTreeMap, format, vec::Vec};
use cloison_abi::status::{Ownership, Standing};
use cloison_abi::{DeviceId, PartitionId, hypercall::Error};
use cloison_plan::DevicePlan;
use core::{mem, time::Duration};

const POLL: Duration = Duration::from_millis(2);
/// Only a backstop: the hypervisor says when a device is lost.
const PATIENCE: Duration = Duration::from_secs(120);

/// The devices that are still being reset.
pub(crate) struct Resets {
    dirty: Vec<(DeviceId, String)>,
    /// The others of their groups have been added.
    is_complete: bool,
    poll_at: Duration,
    deadline: Duration,
}

impl Resets {
    pub(crate) fn new(dirty: Vec<DevicePlan>, now: Duration) -> Self {
        Self::of(&Vec::from_iter(dirty.iter().map(Fitting::from)), now)
    }

    pub(crate) fn of<'a>(dirty: impl IntoIterator<Item = &'a Fitting>, now: Duration) -> Self {
        let dirty = dirty.into_iter().map(|device| (device.id(), device.to_string())).collect();
        Self { dirty, is_complete: false, poll_at: now, deadline: now + PATIENCE }
    }

    /// Adds the others of their groups that have no owner, as one could reach the next owner's memory,
    /// and leaves out those that are clean.
    fn complete(&mut self, hypervisor: &mut impl Hypervisor) -> Result<(), Error> {
        let statuses = ledger::devices(hypervisor)?;
        let status = |id: DeviceId| &statuses[usize::from(id.0)];
        let groups: Vec<_> = self.dirty.iter().map(|&(id, _)| status(id).group).collect();
        for (id, other) in (0..).map(DeviceId).zip(&statuses) {
            let is_listed = self.dirty.iter().any(|&(listed, _)| listed == id);
            if groups.contains(&other.group) && ledger::unowned(other.ownership) && !is_listed {
                self.dirty.push((id, other.address.to_string()));
            }
        }
        self.dirty.retain(|&(id, _)| status(id).ownership.standing != Standing::Free as u16);
        self.is_complete = true;
        Ok(())
    }

    /// Takes each a step further if that is due. [`Next::Idle`] means that all are free.
    pub(crate) fn step(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
    ) -> Result<Next, String> {
        if !self.is_complete && !self.dirty.is_empty() {
            self.complete(hypervisor).map_err(refusal("describe", "the devices"))?;
        }
        if self.poll_at <= now {
            self.poll_at = now + POLL;
            for (id, title) in mem::take(&mut self.dirty) {
                match hypervisor.clean_device(id) {
                    Ok(()) => {}
                    Err(Error::Busy) if now < self.deadline => self.dirty.push((id, title)),
                    Err(Error::Busy | Error::NotFound) => {
                        return Err(format!(
                            "Device {title} has not come back from its reset. Turn the machine off and \
                             on again, or use another device."
                        ));
                    }
                    Err(error) => return Err(refusal("reset", &title)(error)),
                }
            }
        }
        Ok(Next::at((!self.dirty.is_empty()).then_some(self.poll_at)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    /// The partition has it, and has not run since it was reset.
    Fresh,
    Used,
    /// It has been taken away to be reset.
    Released,
}

/// One partition's devices.
#[derive(Default)]
pub(crate) struct Equipment {
    all: Vec<Fitting>,
    conditions: BTreeMap<DeviceId, Condition>,
    resets: Option<Resets>,
}

impl Equipment {
    /// Takes up those of `saved` that `owner` has. If it is stopped, those without an owner were being
    /// reset for it.
    pub(crate) fn recover(
        hypervisor: &mut impl Hypervisor,
        owner: Ownership,
        is_running: bool,
        saved: Vec<Fitting>,
    ) -> Result<Self, Error> {
        let mut this = Self::default();
        for device in saved {
            match hypervisor.device(device.id())?.ownership {
                ownership if ownership == owner => this.add(device, Condition::Used),
                ownership if ledger::unowned(ownership) && !is_running => {
                    this.add(device, Condition::Released)
                }
                _ => {}
            }
        }
        Ok(this)
    }

    pub(crate) fn all(&self) -> &[Fitting] {
        &self.all
    }

    fn add(&mut self, device: Fitting, condition: Condition) {
        if self.conditions.insert(device.id(), condition).is_none() {
            self.all.push(device);
        }
    }

    /// Gives a free device to a partition that has its memory.
    pub(crate) fn give(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
        device: &Fitting,
        is_running: bool,
    ) -> Result<(), Error> {
        hypervisor.assign_device(partition, device.id(), &device.request())?;
        self.add(device.clone(), if is_running { Condition::Used } else { Condition::Fresh });
        Ok(())
    }

    /// Takes a device for good.
    pub(crate) fn take(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        partition: PartitionId,
        device: DeviceId,
    ) -> Result<(), Error> {
        if self.conditions.get(&device) != Some(&Condition::Released) {
            release(hypervisor, partition, device)?;
        }
        self.conditions.remove(&device);
        self.all.retain(|other| other.id() != device);
        self.resets = None;
        Ok(())
    }

    /// Takes note that the partition runs.
    pub(crate) fn mark_used(&mut self) {
        self.conditions.values_mut().for_each(|condition| *condition = Condition::Used);
    }

    fn those(&self, condition: Condition) -> Vec<Fitting> {
        self.all.iter().filter(|it| self.conditions[&it.id()] == condition).cloned().collect()
    }

    /// Releases, resets and assigns those that a stopped partition has used. [`Next::Idle`] means
    /// that all are fresh.
    pub(crate) fn renew(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        owner: (PartitionId, &str),
        now: Duration,
    ) -> Result<Next, String> {
        for device in self.those(Condition::Used) {
            let released = release(hypervisor, owner.0, device.id());
            released.map_err(refusal("release", &device.to_string()))?;
            self.add(device, Condition::Released);
            self.resets = None;
        }
        let released = self.those(Condition::Released);
        let mut resets = self.resets.take().unwrap_or_else(|| Resets::of(&released, now));
        let next = resets.step(hypervisor, now)?;
        if next == Next::Idle {
            for device in &released {
                let given = self.give(hypervisor, owner.0, device, false);
                given.map_err(|error| device.refusal(owner.1, error))?;
            }
        } else {
            self.resets = Some(resets);
        }
        Ok(next)
    }
}

fn release(
    hypervisor: &mut impl Hypervisor,
    owner: PartitionId,
    id: DeviceId,
) -> Result<(), Error> {
    match hypervisor.release_device(owner, id) {
        // An earlier supervisor has released it, and it had not settled by the recovery.
        Err(Error::NotFound) => Ok(()),
        result => result,
    }
}
