//! The rules for devices that hold on any machine.

use super::Checker;
use crate::{Device, Error, Selector, Subject};
use crate::{devices::PCI_SLOTS, spelling::nearest};
use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

impl Checker<'_> {
    pub(super) fn device(&mut self, index: usize) {
        let Device { name, selector, intx } = &self.system.devices[index];
        let earlier = &self.system.devices[..index];
        self.name(Subject::Device(index), name);
        if earlier.iter().any(|other| other.name == *name) {
            refuse!(self, Subject::Device(index), "Two devices are named {name}", "Rename one");
        } else if let Some(twin) = earlier.iter().position(|other| other.selector == *selector) {
            self.errors.push(self.system.named_twice([twin, index], selector));
        }
        if *intx && !selector.is_pci() {
            refuse!(
                self,
                Subject::Intx(index),
                "Device {name} is a UART, and only a PCI function has an INTx pin",
                "Remove `intx`; a UART always gets its interrupt",
            );
        }
    }

    pub(super) fn device_lists(&mut self) {
        let system = self.system;
        let (mut owners, mut interrupts) = (BTreeMap::new(), BTreeMap::new());
        for (index, partition) in system.partitions.iter().enumerate() {
            let (subject, name) = (Subject::Devices(index), &partition.name);
            let mut functions = 0;
            for wanted in &partition.devices {
                let Some(device) = system.device(wanted) else {
                    if self.beside.devices.contains(wanted) {
                        continue;
                    }
                    let cause =
                        format!("Partition {name} lists {wanted}, and no device has that name");
                    self.errors.push(Error::new(subject, cause, self.how_to_name(wanted)));
                    continue;
                };
                match (owners.insert(wanted, name), device.selector) {
                    (Some(rival), _) if rival == name => refuse!(
                        self,
                        subject,
                        "Partition {name} lists device {wanted} twice",
                        "List each device once",
                    ),
                    (Some(rival), _) => refuse!(
                        self,
                        subject,
                        "Partitions {rival} and {name} both ask for device {wanted}",
                        "A device has one owner: take it from one of them",
                    ),
                    (None, Selector::Uart(uart)) => {
                        let irq = uart.wiring().irq;
                        let (other, rival) = *interrupts.entry(irq).or_insert((uart, name));
                        if other != uart && rival != name {
                            refuse!(
                                self,
                                subject,
                                "Cannot give {uart} to {name}: {other} belongs to {rival}, and \
                                 they share ISA interrupt {irq}",
                                "Assign both to one partition, or use another UART",
                            );
                        }
                    }
                    (None, _) => functions += 1,
                }
            }
            let slots = PCI_SLOTS.len();
            if functions > slots {
                refuse!(
                    self,
                    subject,
                    "Partition {name} has {functions} PCI devices, and its bus has {slots} slots",
                    "Give it fewer",
                );
            }
        }
    }

    pub(super) fn how_to_name(&self, wanted: &str) -> String {
        let known = self.system.devices.iter().map(|it| &it.name).chain(self.beside.devices);
        let known: Vec<_> = known.map(String::as_str).collect();
        let is_address = wanted.contains(':');
        match nearest(wanted, &known) {
            _ if is_address => {
                let key = if wanted.contains('.') { "address" } else { "id" };
                format!("Add a [device.NAME] table with {key} = \"{wanted}\", and list its name")
            }
            Some(meant) => {
                format!("Write {meant} if you meant that, or add a [device.{wanted}] table")
            }
            None if known.is_empty() => format!("Add a [device.{wanted}] table"),
            None => {
                format!("Add a [device.{wanted}] table, or list one of these: {}", known.join(", "))
            }
        }
    }
}
