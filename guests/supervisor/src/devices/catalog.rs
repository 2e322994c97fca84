//! Answers the request for the list of devices, however the boot has gone.

use crate::reserve::Reserve;
use crate::{Hypervisor, ledger};
use alloc::{collections::BTreeMap, string::String, vec::Vec};
use cloison_abi::device::DeviceStatus;
use cloison_abi::hypercall::Error;
use cloison_abi::status::{MachineFlags, Refusal, Standing};
use cloison_abi::{DeviceId, Name, PartitionId};
use cloison_plan::{Hardware, System};
use cloison_protocol::{Device, Devices, Faults, Iommu, Location, MAX_DEVICES_PER_REPLY, Owner};

/// What the hypervisor does not know of a device.
struct Entry {
    name: String,
    line: Option<u32>,
}

/// The devices that have a name.
#[derive(Default)]
pub(crate) struct Catalog(BTreeMap<DeviceId, Entry>);

impl Catalog {
    /// A name that fits several devices is left out.
    pub(crate) fn new(system: &System, machine: &[Hardware]) -> Self {
        let entries = system.devices.iter().filter_map(|device| {
            let mut matches = machine.iter().filter(|hardware| hardware.matches(device.selector));
            let hardware = matches.next().filter(|_| matches.next().is_none())?;
            let entry = Entry {
                name: device.name.clone(),
                line: hardware.line.as_ref().ok().map(|line| line.interrupt),
            };
            Some((hardware.id, entry))
        });
        Self(entries.collect())
    }

    pub(crate) fn list(
        &self,
        hypervisor: &mut impl Hypervisor,
        first: u16,
        reserve: Option<&Reserve>,
    ) -> Result<Devices, Error> {
        let flags = MachineFlags::from_bits_retain(hypervisor.machine()?.flags);
        let kinds = [(MachineFlags::VTD, Iommu::Vtd), (MachineFlags::AMD_VI, Iommu::AmdVi)];
        let statuses = ledger::devices(hypervisor)?;
        let page =
            (0..).map(DeviceId).zip(&statuses).skip(first.into()).take(MAX_DEVICES_PER_REPLY);
        let devices: Vec<_> = page
            .map(|(id, status)| {
                self.describe(hypervisor, id, status, reserve.and_then(|it| it.holder(id)))
            })
            .collect();
        Ok(Devices {
            iommu: kinds.into_iter().find(|&(flag, _)| flags.contains(flag)).map(|(_, kind)| kind),
            total: statuses.len().try_into().or(Err(Error::Invalid))?,
            devices,
        })
    }

    fn describe(
        &self,
        hypervisor: &mut impl Hypervisor,
        id: DeviceId,
        status: &DeviceStatus,
        holder: Option<Name>,
    ) -> Device {
        let (entry, port) = (self.0.get(&id), status.port);
        let partition = (status.ownership.standing == Standing::Partition as u16)
            .then_some(PartitionId(status.ownership.owner));
        let line =
            if port == 0 { entry.and_then(|entry| entry.line) } else { Some(status.irq.into()) };
        Device {
            location: if port == 0 { status.address.into() } else { Location::Uart { port } },
            vendor: status.vendor,
            device: status.device,
            class: status.class,
            name: entry.map(|entry| entry.name.clone()),
            owner: match partition {
                Some(PartitionId::SUPERVISOR) => Owner::Supervisor,
                _ if partition.is_some() || holder.is_some() => {
                    Owner::Partition(holder.as_ref().map_or("?", Name::as_str).into())
                }
                _ if ledger::unowned(status.ownership) => Owner::Free,
                _ => Owner::Hypervisor,
            },
            group: status.group.0,
            ties: status.ties,
            reset: cloison_protocol::ResetCode(status.reset),
            flags: status.flags,
            vectors: status.vectors,
            pin: status.pin,
            line,
            line_wired: line.is_some() && partition.is_some(),
            faults: (status.faults.count != 0).then(|| Faults {
                count: status.faults.count,
                kind: partition
                    .and_then(|owner| last_fault(hypervisor, owner, status))
                    .map(Into::into),
                address: status.faults.address,
            }),
        }
    }
}

/// The kind of a device's last fault, if its owner's record still shows that one.
fn last_fault(
    hypervisor: &mut impl Hypervisor,
    owner: PartitionId,
    device: &DeviceStatus,
) -> Option<Refusal> {
    let refusals = hypervisor.partition(owner).ok()?.refusals;
    [Refusal::DmaFault, Refusal::InterruptFault].into_iter().find(|&kind| {
        let seen = refusals[kind as usize];
        seen.count != 0
            && (seen.value, seen.address) == (device.address.to_bits(), device.faults.address)
    })
}
