//! What one partition sees of the services: a list of PCI functions, each complete in itself.

use super::{CIDS, Disk, Folder, MEMORY_SLOT, Mac, Subnet};
use crate::{
    Cpus, DevicePlan, Errors, Hardware, ImageId, Partition, SUPERVISOR_NAME, System, devices,
};
use alloc::{collections::BTreeSet, string::String, vec::Vec};
use cloison_abi::BLOCK_SIZE;
use core::fmt;
use serde::{Deserialize, Serialize};

/// One function that the supervisor serves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    /// Its slot on the guest's bus.
    pub slot: u8,
    /// What it is.
    pub service: Service,
}

/// What is behind a function. It displays as the kind and the name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    /// virtio-blk.
    Disk(Disk),
    /// virtio-net.
    Network(Port),
    /// virtio-vsock.
    Vsock(Socket),
    /// virtio-fs. Its `between` is empty, as the members come and go.
    Folder(Folder),
}

/// A partition's place on a network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The network's name.
    pub network: String,
    /// The name of the network's uplink.
    pub uplink: Option<String>,
    /// The network's MTU.
    pub mtu: u16,
    /// The only address from which it may send.
    pub mac: Mac,
    /// Its address, if the network has a subnet.
    pub address: Option<Subnet>,
}

/// A partition's one vsock device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Socket {
    /// Its address.
    pub cid: u32,
    /// The names of its groups. Two partitions may connect if they have one in common.
    pub groups: Vec<String>,
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(disk) => write!(formatter, "disk {}", disk.name),
            Self::Network(port) => write!(formatter, "network {}", port.network),
            Self::Vsock(socket) => write!(formatter, "vsock {}", socket.groups.join(",")),
            Self::Folder(folder) => write!(formatter, "folder {}", folder.name),
        }
    }
}

impl System {
    /// The functions of each partition, in the order of their slots: its disks as it lists them, then
    /// its networks, its vsock and its folders. So Linux calls its first disk `vda`.
    ///
    /// One without a `cid` gets the lowest that is free, and not among those `taken` by others.
    pub fn served(&self, taken: &[u32]) -> Vec<Vec<Served>> {
        let chosen = self.partitions.iter().filter_map(|partition| partition.cid);
        let taken: BTreeSet<_> = chosen.chain(taken.iter().copied()).collect();
        let mut free = CIDS.filter(|cid| !taken.contains(cid));
        let place = |partition: &Partition| {
            let cid = || partition.cid.or_else(|| free.next()).unwrap_or(0);
            let services = self.services_of(partition, cid).into_iter().rev();
            let served = (0..MEMORY_SLOT).rev().zip(services);
            let mut list: Vec<_> = served.map(|(slot, service)| Served { slot, service }).collect();
            list.reverse();
            list
        };
        self.partitions.iter().map(place).collect()
    }

    pub(crate) fn served_slots(&self, partition: &Partition) -> u32 {
        let slots = (0..MEMORY_SLOT).rev().take(self.services_of(partition, || 0).len());
        slots.map(|slot| 1 << slot).sum()
    }

    /// Itself, with a last partition that stands for the supervisor and lists these devices.
    pub fn with_supervisor(&self, devices: &[&String]) -> Self {
        let mut supervisor =
            Partition::new(SUPERVISOR_NAME, Cpus::Count(1), BLOCK_SIZE, ImageId(0));
        supervisor.devices.extend(devices.iter().map(|&name| name.clone()));
        let mut whole = self.clone();
        whole.partitions.push(supervisor);
        whole
    }

    /// The devices of [that partition](Self::with_supervisor), by the rules that hold for any.
    pub fn supervisor_devices(&self, machine: &[Hardware]) -> Result<Vec<DevicePlan>, Errors> {
        let mut errors = Vec::new();
        let plans = devices::assign(self, machine, &mut errors).pop().unwrap_or_default();
        Errors::unless_empty(errors).map(|()| plans)
    }

    pub(crate) fn services_of(
        &self,
        partition: &Partition,
        cid: impl FnOnce() -> u32,
    ) -> Vec<Service> {
        let (name, services) = (&partition.name, &self.services);
        let disks = partition.disks.iter().filter_map(|disk| services.disk(disk));
        let mut list: Vec<_> = disks.cloned().map(Service::Disk).collect();
        list.extend(services.networks.iter().filter_map(|network| {
            let position = network.between.iter().position(|member| member == name)?;
            Some(Service::Network(Port {
                network: network.name.clone(),
                uplink: network.uplink.clone(),
                mtu: network.mtu,
                mac: Mac::of(&network.name, name),
                address: network.subnet.and_then(|subnet| subnet.host(position)),
            }))
        }));
        let groups = services.vsocks.iter().filter(|vsock| vsock.between.contains(name));
        let groups: Vec<_> = groups.map(|vsock| vsock.name.clone()).collect();
        if !groups.is_empty() {
            list.push(Service::Vsock(Socket { cid: cid(), groups }));
        }
        let folders = services.folders.iter().filter(|folder| folder.between.contains(name));
        list.extend(
            folders.map(|it| Service::Folder(Folder { between: Vec::new(), ..it.clone() })),
        );
        list
    }
}
