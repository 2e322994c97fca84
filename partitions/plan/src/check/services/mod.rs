//! The rules for services: those that all kinds share, and those of one partition.

mod networks;
mod stores;

use super::{Checker, repeated};
use crate::devices::PCI_SLOTS;
use crate::services::{CIDS, Key, MAX_DRIVEN, MAX_SERVED, MAX_SERVICES, MAX_STORED, Section};
use crate::{Error, Size, Subject, Subject::Service};
use alloc::{format, string::String, vec::Vec};
use cloison_abi::MAX_CPUS;

impl Checker<'_> {
    pub(super) fn services(&mut self) {
        let (system, services) = (self.system, &self.system.services);
        let count = services.len();
        if count > MAX_SERVICES {
            return refuse!(
                self,
                Subject::System,
                "There are {count} networks, vsock groups, disks and folders, and the limit is \
                 {MAX_SERVICES}",
                "Remove some of them",
            );
        }
        self.names(Section::Network, "networks", services.networks.iter().map(|it| &it.name));
        self.names(Section::Vsock, "vsock groups", services.vsocks.iter().map(|it| &it.name));
        self.names(Section::Disk, "disks", services.disks.iter().map(|it| &it.name));
        self.names(Section::Folder, "folders", services.folders.iter().map(|it| &it.name));
        let errors = self.errors.len();
        (0..services.disks.len()).for_each(|index| self.disk(index));
        (0..services.folders.len()).for_each(|index| self.folder(index));
        let (stored, most) = (Size(services.stored()), Size(MAX_STORED));
        if stored > most && errors == self.errors.len() {
            refuse!(
                self,
                Subject::System,
                "The disks and folders in memory take {stored}, and the limit is {most}",
                "Make them smaller, or keep disks in a `file` or on a `device`",
            );
        }
        (0..services.networks.len()).for_each(|index| self.network(index));
        for (index, vsock) in services.vsocks.iter().enumerate() {
            let what = format!("Vsock group {}", vsock.name);
            self.members(Service(Section::Vsock, index, Key::Between), &what, &vsock.between);
        }
        let driven = services.devices().len();
        if driven > MAX_DRIVEN {
            refuse!(
                self,
                Subject::System,
                "Uplinks and disks use {driven} devices, and the limit is {MAX_DRIVEN}",
                "Use several slices of one device",
            );
        }
        for index in 0..system.partitions.len() {
            self.disk_list(index);
            self.cid(index);
            self.served_slots(index);
        }
    }

    fn names<'n>(&mut self, section: Section, kind: &str, all: impl Iterator<Item = &'n String>) {
        let all: Vec<_> = all.collect();
        for (index, name) in all.iter().enumerate() {
            let subject = Service(section, index, Key::Name);
            self.name(subject, name);
            if all[..index].contains(name) {
                refuse!(self, subject, "Two {kind} are named {name}", "Rename one of them");
            }
        }
    }

    /// One member is enough, since others may be created later.
    fn members(&mut self, subject: Subject, what: &str, between: &[String]) {
        let (count, most) = (between.len(), MAX_CPUS - 1);
        if !(1..=most).contains(&count) {
            refuse!(
                self,
                subject,
                "{what} lists {count} partitions, and it can have from 1 to {most}",
                "Change its `between` list",
            );
        } else if let Some(name) = repeated(between) {
            refuse!(self, subject, "{what} lists {name} twice", "List each partition once");
        } else {
            self.partitions_exist(subject, &format!("{what} lists"), between);
        }
    }

    /// Checks a real device that the supervisor is to drive. `what` is its role.
    fn driven(&mut self, subject: Subject, what: &str, name: &String) {
        let device = self.system.device(name);
        let rival = self.system.partitions.iter().find(|it| it.devices.contains(name));
        if device.is_none() && !self.beside.devices.contains(name) {
            let cause = format!("{what} is {name}, and no device has that name");
            self.errors.push(Error::new(subject, cause, self.how_to_name(name)));
        } else if let Some(rival) = rival.map(|partition| &partition.name) {
            refuse!(
                self,
                subject,
                "{what} is {name}, which partition {rival} asks for too",
                "The supervisor drives that device: take it from the `devices` of {rival}",
            );
        } else if device.is_some_and(|device| !device.selector.is_pci()) {
            refuse!(self, subject, "{what} is {name}, which is a UART", "Name a virtio device");
        } else if device.is_some_and(|device| device.intx) {
            refuse!(
                self,
                subject,
                "{what} is {name}, which has `intx`, and the supervisor uses MSI-X",
                "Remove `intx` from [device.{name}]",
            );
        }
    }

    fn cid(&mut self, index: usize) {
        let (partitions, groups) = (&self.system.partitions, &self.system.services.vsocks);
        let (subject, name) =
            (Service(Section::Partition, index, Key::Cid), &partitions[index].name);
        let Some(cid) = partitions[index].cid else { return };
        let (least, most) = (CIDS.start(), CIDS.end());
        if !CIDS.contains(&cid) {
            refuse!(
                self,
                subject,
                "The cid of {name} is {cid}, which vsock reserves",
                "Use one from {least} to {most}",
            );
        } else if let Some(rival) = partitions[..index].iter().find(|it| it.cid == Some(cid)) {
            let rival = &rival.name;
            refuse!(
                self,
                subject,
                "Partitions {rival} and {name} both have cid {cid}",
                "Change one"
            );
        } else if !groups.iter().any(|group| group.between.contains(name)) {
            refuse!(
                self,
                subject,
                "Partition {name} has a cid, and is in no vsock group",
                "Add a [vsock.NAME] table whose `between` lists it, or remove `cid`",
            );
        }
    }

    fn served_slots(&mut self, index: usize) {
        let (system, partition) = (self.system, &self.system.partitions[index]);
        let (subject, name) = (Subject::Partition(index), &partition.name);
        let served = system.services_of(partition, || 0).len();
        let real = partition.devices.iter().filter_map(|name| system.device(name));
        let real = real.filter(|device| device.selector.is_pci()).count();
        // One slot is kept for virtio-mem.
        let slots = PCI_SLOTS.len() - 1;
        if served > MAX_SERVED {
            refuse!(
                self,
                subject,
                "Partition {name} has {served} disks, networks, folders and vsock devices, and the \
                 limit is {MAX_SERVED}",
                "Give it fewer",
            );
        } else if served != 0 && served + real > slots {
            refuse!(
                self,
                subject,
                "Partition {name} has {real} real and {served} served PCI devices, and its bus has \
                 {slots} slots for them",
                "Give it fewer",
            );
        }
    }
}
