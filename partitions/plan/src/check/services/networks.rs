//! The rules for networks.

use crate::check::Checker;
use crate::services::{Key, Mac, Network, Section, Subnet};
use crate::{Error, Subject::Service};
use alloc::{collections::BTreeMap, format};
use cloison_abi::MAX_CPUS;

impl Checker<'_> {
    pub(super) fn network(&mut self, index: usize) {
        let services = &self.system.services;
        let Network { name, between, uplink, subnet, mtu } = &services.networks[index];
        let at = |key| Service(Section::Network, index, key);
        self.members(at(Key::Between), &format!("Network {name}"), between);

        let mut macs = BTreeMap::new();
        for member in between.iter().take(MAX_CPUS) {
            if let Some(twin) =
                macs.insert(Mac::of(name, member), member).filter(|&it| it != member)
            {
                refuse!(
                    self,
                    at(Key::Between),
                    "Partitions {twin} and {member} would have the same MAC address on {name}",
                    "It follows from the names, so rename one of the three",
                );
            }
        }

        let (least, most) = (Network::MIN_MTU, Network::UPLINK_MTU);
        if *mtu < least {
            refuse!(
                self,
                at(Key::Mtu),
                "The mtu of {name} is {mtu}, and the least is {least}",
                "Raise it"
            );
        } else if uplink.is_some() && *mtu > most {
            refuse!(
                self,
                at(Key::Mtu),
                "The mtu of {name} is {mtu}, and the limit is {most} with an uplink",
                "Remove `mtu`; TCP between partitions still moves 64K at a time",
            );
        }

        if let Some(device) = uplink {
            let mut earlier = services.networks[..index].iter();
            if let Some(rival) = earlier.find(|it| it.uplink == *uplink).map(|it| &it.name) {
                refuse!(
                    self,
                    at(Key::Uplink),
                    "Networks {rival} and {name} both have the uplink {device}",
                    "Join them into one network, or give each its own device",
                );
            } else if services.disks.iter().any(|disk| disk.device() == Some(device)) {
                refuse!(
                    self,
                    at(Key::Uplink),
                    "Device {device} is the uplink of {name}, and a disk is on it too",
                    "Name a NIC as the uplink, and a disk for the disk",
                );
            } else {
                self.driven(at(Key::Uplink), &format!("The uplink of {name}"), device);
            }
        }
        if let Some(subnet) = subnet {
            self.subnet(index, *subnet);
        }
    }

    fn subnet(&mut self, index: usize, subnet: Subnet) {
        let networks = &self.system.services.networks;
        let Network { name, between, .. } = &networks[index];
        let subject = Service(Section::Network, index, Key::Subnet);
        let (base, room, count) = (subnet.base(), subnet.capacity(), between.len());
        let clash = networks[..index].iter().find_map(|other| {
            other.subnet.filter(|it| it.overlaps(subnet))?;
            let mut members = between.iter().take(MAX_CPUS);
            Some((&other.name, members.find(|it| other.between.contains(it))?))
        });
        if !(8..=30).contains(&subnet.prefix) {
            refuse!(
                self,
                subject,
                "The subnet of {name} is {subnet}, and a prefix has from 8 to 30 bits",
                "Write it like this: subnet = \"10.0.1.0/24\"",
            );
        } else if matches!(subnet.address.octets(), [0 | 127 | 224.., ..]) {
            refuse!(
                self,
                subject,
                "The subnet of {name} is {subnet}, whose addresses no interface can have",
                "Use a private one, such as \"10.0.1.0/24\"",
            );
        } else if base != subnet {
            refuse!(
                self,
                subject,
                "The subnet of {name} is {subnet}, which is one address in a subnet",
                "Write \"{base}\"; its partitions get their addresses in the order of `between`",
            );
        } else if count > room {
            refuse!(
                self,
                subject,
                "Network {name} has {count} partitions, and {subnet} has addresses for {room}",
                "Use a shorter prefix",
            );
        } else if let Some((other, member)) = clash {
            refuse!(
                self,
                subject,
                "Partition {member} is on {other} and {name}, whose subnets overlap",
                "Give each network a subnet of its own",
            );
        }
    }
}
