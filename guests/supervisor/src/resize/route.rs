//! Works out which devices a move concerns and how their next owner will see them, or refuses it.
//!
//! The checks are the planner's, on a system of the partitions that would have devices afterwards.

use super::limits::invalid;
use super::scene::Scene;
use super::{Estate, Holdings};
use crate::devices::{self, Fitting};
use crate::outbox::{failure, refused};
use crate::{Hypervisor, ledger};
use alloc::string::{String, ToString};
use alloc::{format, vec, vec::Vec};
use cloison_abi::device::DeviceStatus;
use cloison_abi::machine::pin;
use cloison_abi::machine::slot::FIRST_DEVICE;
use cloison_abi::status::Standing;
use cloison_abi::{BLOCK_SIZE, CpuId, DeviceId, HostPhys, Name, PartitionId};
use cloison_plan::{Cpus, Device, Extent, Hardware, ImageId, Inventory, Location};
use cloison_plan::{Partition, Selector, System, Uart};
use cloison_protocol::{Error, ErrorKind};

/// The device that has been asked for, and the others of its group that have an owner.
pub(super) struct Cargo {
    statuses: Vec<DeviceStatus>,
    asked: Device,
    ids: Vec<DeviceId>,
    /// Whoever has any of them.
    pub(super) holder: Option<Name>,
}

impl Cargo {
    /// Finds a device by its name or its PCI address.
    pub(super) fn find(
        hypervisor: &mut impl Hypervisor,
        estate: &Estate,
        text: &str,
    ) -> Result<Self, Error> {
        let statuses = ledger::devices(hypervisor).map_err(refused)?;
        let machine: Vec<_> =
            (0..).map(DeviceId).zip(&statuses).map(|(id, it)| Hardware::new(id, it)).collect();
        let matching = |device: &Device| {
            Vec::from_iter(machine.iter().filter(|it| it.matches(device.selector)))
        };
        let (hardware, named) = match estate.named.device(text) {
            Some(device) => match matching(device)[..] {
                [only] => (only, Some(device)),
                ref all => {
                    let (selector, count) = (device.selector, all.len());
                    return invalid(format!(
                        "Device {text} is {selector}, and the machine has {count} of those. Give the \
                         address of one that `cloison device list` lists."
                    ));
                }
            },
            None => {
                let is_meant = |it: &&Hardware| {
                    let place = it.location.to_string();
                    place.eq_ignore_ascii_case(text.strip_prefix("0000:").unwrap_or(text))
                        || made_up_name(it.location) == text
                };
                let Some(hardware) = machine.iter().find(is_meant) else {
                    return invalid(format!(
                        "No device has the name or the address {text:.64}. `cloison device list` lists them."
                    ));
                };
                let is_its = |device: &&Device| matches!(matching(device)[..], [only] if only.id == hardware.id);
                (hardware, estate.named.devices.iter().find(is_its))
            }
        };
        let status = &statuses[usize::from(hardware.id.0)];
        let name = named.map_or_else(|| made_up_name(hardware.location), |it| it.name.clone());
        let mut asked = Device::new(name, selector(status));
        asked.intx = named.is_some_and(|device| device.intx);

        let group = (0..).map(DeviceId).zip(&statuses).filter(|(_, it)| it.group == status.group);
        let held = group
            .map(|(id, _)| id)
            .filter(|&id| id != hardware.id && estate.reserve.holder(id).is_some());
        let ids: Vec<_> = [hardware.id].into_iter().chain(held).collect();
        let holder = ids.iter().find_map(|&id| estate.reserve.holder(id));
        if holder.is_some_and(|name| name.as_str() == cloison_plan::SUPERVISOR_NAME) {
            return invalid(format!(
                "The supervisor drives {text:.64} for a network or a disk. Destroy the partitions that \
                 use that first."
            ));
        }
        Ok(Self { statuses, asked, ids, holder })
    }

    /// Those of them that `giver` has.
    pub(super) fn held_by(&self, giver: &Holdings) -> Vec<Fitting> {
        giver.devices().iter().filter(|it| self.ids.contains(&it.id())).cloned().collect()
    }

    /// How `taker` will see those that it lacks.
    pub(super) fn fit<H: Hypervisor>(
        &self,
        scene: &mut Scene<H>,
        taker: PartitionId,
    ) -> Result<Vec<Fitting>, Error> {
        let holders = scene.estate.reserve.holders();
        let mut holders: Vec<_> =
            holders.filter_map(|name| scene.partitions.find(name.as_str())).collect();
        holders.sort_unstable();
        holders.dedup();
        holders.retain(|&id| id != taker);
        // The planner blames the later of two claims, so the taker comes last.
        let parties = holders.into_iter().chain([taker]).map(|id| &scene.partitions[id].holdings);
        let (system, machine) = self.afterwards(scene.hypervisor, scene.estate, parties);

        let cpus = (1..).map(CpuId).take(system.partitions.len());
        let memory = Extent { start: HostPhys(0), size: system.memory_needed() };
        let inventory = Inventory::new(cpus, [memory]).with_devices(machine);
        let (taker, last) = (&scene.partitions[taker].holdings, system.partitions.len() - 1);
        let plan = system
            .check_kernels(&inventory, |index| index == last && taker.is_linux)
            .and_then(|()| cloison_plan::plan(&system, &inventory))
            .map_err(|errors| {
                let messages: Vec<_> = errors.into_iter().map(|error| error.to_string()).collect();
                failure(ErrorKind::Shortage, messages.join(" "))
            })?;

        let mut all = taker.devices().to_vec();
        for device in &plan.partitions[last].devices {
            if all.iter().all(|it| it.id() != device.id) {
                all.push(taker.place(device.into(), &all)?);
            }
        }
        Ok(all.split_off(taker.devices().len()))
    }

    /// The system in which the last of `parties` has the cargo, and the machine as if none had a device.
    fn afterwards<'h>(
        &self,
        hypervisor: &mut impl Hypervisor,
        estate: &Estate,
        parties: impl Iterator<Item = &'h Holdings>,
    ) -> (System, Vec<Hardware>) {
        let is_free = estate.reserve.holder(self.ids[0]).is_none();
        let wanted = if is_free { vec![&self.asked] } else { Vec::new() };
        let mut machine = devices::examine(hypervisor, &self.statuses, &wanted);
        let (mut system, mut moving) = (System::default(), Vec::new());
        system.allow_unconfined_devices = estate.named.allow_unconfined_devices;
        if is_free {
            moving.push(self.asked.name.clone());
            system.devices.push(self.asked.clone());
        }
        for holdings in parties {
            let mut partition =
                Partition::new(holdings.name.as_str(), Cpus::Count(1), BLOCK_SIZE, ImageId(0));
            for fitting in holdings.devices() {
                let index = usize::from(fitting.id().0);
                let mut status = self.statuses[index];
                status.ownership.standing = Standing::Free as u16;
                machine[index] = Hardware::new(fitting.id(), &status);
                // Partitions that were created apart may use one name for different devices.
                let is_taken = system.device(&fitting.name).is_some();
                let name = if is_taken {
                    made_up_name(machine[index].location)
                } else {
                    fitting.name.clone()
                };
                let mut device = Device::new(name, selector(&status));
                if let Some(line) = fitting.line() {
                    (device.intx, machine[index].line) = (true, Ok(line));
                }
                system.allow_unconfined_devices |= fitting.is_unconfined();
                let list = if self.ids.contains(&fitting.id()) {
                    &mut moving
                } else {
                    &mut partition.devices
                };
                list.push(device.name.clone());
                system.devices.push(device);
            }
            system.partitions.push(partition);
        }
        if let Some(taker) = system.partitions.last_mut() {
            taker.devices.extend(moving);
        }
        (system, machine)
    }
}

impl Holdings {
    /// Finds a slot and a pin for a device, beside those of `others`.
    fn place(&self, device: Fitting, others: &[Fitting]) -> Result<Fitting, Error> {
        let name = self.name;
        if device.untranslated && !self.memory.is_one_extent() {
            return invalid(format!(
                "Cannot give {device} to {name}: no IOMMU translates its DMA, so its owner's RAM must be \
                 one piece below 2G, and that of {name} is not. Create a partition with the device, \
                 or turn on the IOMMU."
            ));
        }
        if device.slot().is_none() {
            return Ok(device);
        }
        let mut slots = FIRST_DEVICE
            ..(0..32)
                .find(|slot| self.mirror.is_some_and(|it| it.slots >> slot & 1 != 0))
                .unwrap_or(32);
        let Some(slot) = slots.find(|&slot| others.iter().all(|it| it.slot() != Some(slot))) else {
            return invalid(format!(
                "Cannot give {device} to {name}: its PCI bus is full. Release one of its devices."
            ));
        };
        let wired = || others.iter().filter_map(Fitting::intx);
        let pin = device.intx().and_then(|(_, line)| {
            let shared = wired().find(|&(_, other)| other == line).map(|(pin, _)| pin);
            // The planner has counted the lines, so there is a pin.
            shared
                .or_else(|| pin::INTX.into_iter().find(|&pin| wired().all(|(used, _)| used != pin)))
        });
        Ok(device.moved_to(slot, pin.unwrap_or(0)))
    }
}

fn selector(status: &DeviceStatus) -> Selector {
    Uart::at(status.port).map_or(Selector::Address(status.address), Selector::Uart)
}

/// The name of a device that the user has given none, such as `pci-03-00-1`.
fn made_up_name(location: Location) -> String {
    match location {
        Location::Pci(address) => format!("pci-{address}").replace([':', '.'], "-"),
        Location::Uart(uart) => uart.to_string(),
    }
}
