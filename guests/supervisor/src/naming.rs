//! The names of devices, to which a creation can add.

use crate::devices::Catalog;
use crate::journal::Topic;
use crate::roster::Roster;
use crate::{Hypervisor, Ring, ledger};
use alloc::vec::Vec;
use cloison_abi::{DeviceId, device::RequestFlags};
use cloison_plan::{Device, Hardware, Line};

impl<R: Ring> Roster<'_, R> {
    /// Learns names, in place of earlier ones that clash, and stages the record of all.
    pub(crate) fn name_devices(&mut self, hypervisor: &mut impl Hypervisor, new: &[Device]) {
        let machine = self.hardware(hypervisor);
        let clash = |old: &Device, new: &Device| {
            old.name == new.name
                || machine.iter().any(|it| it.matches(old.selector) && it.matches(new.selector))
        };
        let named = &mut self.estate.named.devices;
        named.retain(|old| !new.iter().any(|new| clash(old, new)));
        named.extend_from_slice(new);
        self.journal.put(Topic::Devices, 0, named);
        self.catalog = Catalog::new(&self.estate.named, &machine);
    }

    pub(crate) fn recover_device_names(&mut self, hypervisor: &mut impl Hypervisor) {
        if let Some((_, devices)) = self.journal.read(Topic::Devices).pop() {
            self.estate.named.devices = devices;
        }
        self.catalog = Catalog::new(&self.estate.named, &self.hardware(hypervisor));
    }

    /// Every device, with the line of each whose owner gets that.
    fn hardware(&self, hypervisor: &mut impl Hypervisor) -> Vec<Hardware> {
        // At worst, the list of devices has no names.
        let statuses = ledger::devices(hypervisor).unwrap_or_default();
        let mut machine: Vec<_> =
            (0..).map(DeviceId).zip(&statuses).map(|(id, it)| Hardware::new(id, it)).collect();
        for device in self.partitions.iter().flat_map(|partition| partition.holdings.devices()) {
            if let Some((hardware, (_, interrupt))) =
                machine.get_mut(usize::from(device.id().0)).zip(device.intx())
            {
                let flags = RequestFlags::from_bits_retain(device.request().flags);
                hardware.line =
                    Ok(Line { interrupt, active_low: flags.contains(RequestFlags::ACTIVE_LOW) });
            }
        }
        machine
    }
}
