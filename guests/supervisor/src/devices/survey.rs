//! Gathers what the planner needs to know of the devices.
//!
//! Only a device that a partition asks for is touched, and AML is run only for one with `intx`.

use super::routing::{Pin, Routing, read_tables};
use super::virtio;
use crate::resize::Estate;
use crate::{Hypervisor, ledger};
use alloc::{string::String, vec::Vec};
use cloison_abi::device::DeviceStatus;
use cloison_abi::status::{Ownership, Standing};
use cloison_abi::{DeviceId, hypercall::Error};
use cloison_plan::{Device, Hardware, System, Virtio};
use core::iter;

const INTERRUPT_LINE: u16 = 0x3c;
/// A segment has this many buses.
const MAX_PATH: usize = 256;

/// All the devices, or none if `system` names none. One that is being reset for its owner is not free.
pub(crate) fn survey_for(
    hypervisor: &mut impl Hypervisor,
    system: &System,
    estate: &Estate,
) -> Result<Vec<Hardware>, Error> {
    if system.devices.is_empty() {
        return Ok(Vec::new());
    }
    let mut statuses = ledger::devices(hypervisor)?;
    let is_held = |id| estate.reserve.holder(id).is_some();
    for (_, status) in (0..).map(DeviceId).zip(&mut statuses).filter(|&(id, _)| is_held(id)) {
        status.ownership = Ownership { standing: Standing::Partition as u16, owner: u16::MAX };
    }
    let names = system.partitions.iter().flat_map(|partition| &partition.devices);
    let wanted: Vec<_> = names.filter_map(|name| system.device(name)).collect();
    Ok(examine(hypervisor, &statuses, &wanted))
}

/// Every device, and more about those that are `wanted` and have no owner.
pub(crate) fn examine(
    hypervisor: &mut impl Hypervisor,
    statuses: &[DeviceStatus],
    wanted: &[&Device],
) -> Vec<Hardware> {
    let (mut machine, mut pins) = (Vec::new(), Vec::new());
    for (id, status) in (0..).map(DeviceId).zip(statuses) {
        let mut hardware = Hardware::new(id, status);
        let found = wanted.iter().find(|device| hardware.matches(device.selector));
        if let Some(device) = found.filter(|_| ledger::unowned(status.ownership)) {
            let is_peer = |it: &&DeviceStatus| {
                it.group == status.group && it.ownership.standing != Standing::Hypervisor as u16
            };
            // Only a dirty one can be probed. One that is alone in its group was cleaned for an owner,
            // and so has passed before.
            hardware.virtio = if is_dirty(status) {
                virtio::probe(hypervisor, id, hardware.pci_id)
            } else {
                let is_alone = statuses.iter().filter(is_peer).count() == 1;
                (virtio::is_virtio(hardware.pci_id) && !is_alone).then_some(Virtio::Unreadable)
            };
            if device.intx && status.pin != 0 {
                pins.push((machine.len(), pin(hypervisor, statuses, id)));
            }
        }
        machine.push(hardware);
    }

    if !pins.is_empty() {
        let tables = read_tables(hypervisor);
        let mut routing = tables.as_deref().map_err(String::clone).and_then(Routing::new);
        for (index, pin) in pins {
            let routing = routing.as_mut().map_err(|reason| reason.clone());
            machine[index].line = routing.and_then(|routing| routing.line(&pin));
        }
    }
    machine
}

fn is_dirty(status: &DeviceStatus) -> bool {
    status.ownership.standing == Standing::Dirty as u16
}

fn pin(hypervisor: &mut impl Hypervisor, statuses: &[DeviceStatus], id: DeviceId) -> Pin {
    let function = &statuses[usize::from(id.0)];
    let upwards = iter::successors(Some(function), |below| {
        statuses.get(usize::from(below.parent.0)).filter(|above| above.address != below.address)
    });
    let mut path: Vec<_> = upwards.take(MAX_PATH).map(|status| status.address).collect();
    path.reverse();
    let register =
        is_dirty(function).then(|| hypervisor.read_config(id, INTERRUPT_LINE).ok()).flatten();
    Pin {
        path,
        number: function.pin - 1,
        line_register: register.map(|word| word.to_le_bytes()[0]),
    }
}
