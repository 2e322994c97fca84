//! Moves devices from dirty to a partition, and back. Resets run side by side, and nothing waits.

use super::Fitting;
use crate::platform::refusal;
use crate::{Hypervisor, Next, ledger};
use alloc::string::{String, ToString};
use alloc::{collections::BTreeMap, format, vec::Vec};
use cloison_abi::{DeviceId, PartitionId, hypercall::Error, status::Ownership};
use cloison_plan::DevicePlan;
use core::{mem, time::Duration};

const POLL: Duration = Duration::from_millis(2);
/// Only a backstop: the hypervisor says when a device is lost.
const PATIENCE: Duration = Duration::from_secs(120);

/// The devices that are still being reset.
pub(crate) struct Resets {
    dirty: Vec<(DeviceId, String)>,
    poll_at: Duration,
    deadline: Duration,
}

impl Resets {
    pub(crate) fn new(dirty: Vec<DevicePlan>, now: Duration) -> Self {
        Self::of(&Vec::from_iter(dirty.iter().map(Fitting::from)), now)
    }

    pub(crate) fn of<'a>(dirty: impl IntoIterator<Item = &'a Fitting>, now: Duration) -> Self {
        let dirty = dirty.into_iter().map(|device| (device.id(), device.to_string())).collect();
        Self { dirty, poll_at: now, deadline: now + PATIENCE }
    }

    /// Takes each a step further if that is due. [`Next::Idle`] means that all are free.
    pub(crate) fn step(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        now: Duration,
    ) -> Result<Next, String> {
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
    /// Takes up those of `saved` that the ledger has not given to another than `owner`.
    pub(crate) fn recover(
        hypervisor: &mut impl Hypervisor,
        owner: Ownership,
        saved: Vec<Fitting>,
    ) -> Result<Self, Error> {
        let mut this = Self::default();
        for device in saved {
            match hypervisor.device(device.id())?.ownership {
                ownership if ownership == owner => this.add(device, Condition::Used),
                ownership if ledger::unowned(ownership) => this.add(device, Condition::Released),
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
    pub(crate) fn assign(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        (partition, owner): (PartitionId, &str),
        device: Fitting,
    ) -> Result<(), String> {
        hypervisor.assign_device(partition, device.id(), &device.request()).map_err(|error| {
            let subject = format!("{device} to {owner}");
            match error {
                Error::Exhausted => format!(
                    "Cannot give {subject}: its BARs do not fit the partition's PCI windows, or \
                     the hypervisor's memory has run out. Give {owner} fewer devices."
                ),
                _ => refusal("give", &subject)(error),
            }
        })?;
        self.add(device, Condition::Fresh);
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
            let released = hypervisor.release_device(owner.0, device.id());
            released.map_err(refusal("release", &device.to_string()))?;
            self.add(device, Condition::Released);
            self.resets = None;
        }
        let released = self.those(Condition::Released);
        let mut resets = self.resets.take().unwrap_or_else(|| Resets::of(&released, now));
        let next = resets.step(hypervisor, now)?;
        if next == Next::Idle {
            released.into_iter().try_for_each(|device| self.assign(hypervisor, owner, device))?;
        } else {
            self.resets = Some(resets);
        }
        Ok(next)
    }
}
