//! What the machine's services have against those of a new system, which is right in itself.

use super::hub::{drive_of, key};
use super::{Services, provision::origin};
use crate::images::Image;
use alloc::{collections::BTreeMap, format, string::String, vec::Vec};
use cloison_plan::services::{Backing, Disk, MAX_DRIVEN, MAX_SERVICES, Port, Served, Service};
use cloison_plan::{ImageId, System};

const ALIKE: &str = "Describe it alike, or give the new one another name.";
/// The supervisor's heap is sized for the functions of the bundle's system, and this many more.
const SPARE_FUNCTIONS: usize = 32;

impl Services {
    fn all(&self) -> impl Iterator<Item = (&str, &Service)> {
        self.members.values().flat_map(|member| {
            member.attachments.iter().map(|it| (member.name.as_str(), &it.served.service))
        })
    }

    /// The CIDs that partitions have.
    pub(super) fn cids(&self) -> Vec<u32> {
        let cid = |(_, it): (_, &Service)| match it {
            Service::Vsock(socket) => Some(socket.cid),
            _ => None,
        };
        self.all().filter_map(cid).collect()
    }

    /// `lists` has the functions of each partition of `system`. The machine `booted` the other.
    pub(super) fn objections(
        &self,
        (system, booted): (&System, &System),
        lists: &[Vec<Served>],
        images: &BTreeMap<ImageId, Image>,
    ) -> Vec<String> {
        let mut found = Vec::new();
        for (partition, list) in system.partitions.iter().zip(lists) {
            for Served { service: new, .. } in list {
                let hub = self.find(key(new)).map(|number| &self.hubs[&number]);
                let mut others = self.all();
                found.extend(others.find_map(|old| clash((&partition.name, new), old)));
                if hub.is_some_and(|hub| hub.origin != origin(new, images)) {
                    found.push(format!("The machine's {new} has another image. {ALIKE}"));
                }
                if let Service::Folder(folder) = new
                    && folder.path.is_some()
                    && !booted.services.folders.iter().any(|it| {
                        (&it.name, &it.path, it.read_only)
                            == (&folder.name, &folder.path, folder.read_only)
                    })
                {
                    found.push(format!(
                        "The machine was not started with {new} at this `path` and with this \
                         `read_only`. Describe it as the config of `cloison run` does."
                    ));
                }
                if let Service::Disk(Disk { backing: Backing::File { path }, .. }) = new {
                    found.push(format!(
                        "Cannot make {new} from {path}: only `cloison run` can give the machine a \
                         file of the host. Use `image` for a copy in memory, or a `device`."
                    ));
                }
            }
        }
        for (name, drive) in &self.drives.0 {
            if system.device(name).is_some_and(|new| new.selector != drive.selector) {
                let old = drive.selector;
                found.push(format!(
                    "The machine's device {name} is {old}, and the supervisor drives it. {ALIKE}"
                ));
            }
        }
        found.extend(self.excess(system, booted, lists));
        found.sort();
        found.dedup();
        found
    }

    fn excess(&self, system: &System, booted: &System, lists: &[Vec<Served>]) -> Option<String> {
        let functions = self.all().count() + lists.iter().map(Vec::len).sum::<usize>();
        let most = booted.served(&[]).iter().map(Vec::len).sum::<usize>() + SPARE_FUNCTIONS;
        let new = system.services.devices().into_iter();
        let drives =
            self.drives.0.len() + new.filter(|it| !self.drives.0.contains_key(*it)).count();
        let mut new = Vec::from_iter(lists.iter().flatten().map(|served| key(&served.service)));
        new.sort_unstable();
        new.dedup();
        let hubs = self.hubs.len() + new.into_iter().filter(|&it| self.find(it).is_none()).count();
        let counts = [
            (functions, most, "served devices"),
            (drives, MAX_DRIVEN, "real devices for uplinks and disks"),
            (hubs, MAX_SERVICES, "services"),
        ];
        let (count, most, what) = counts.into_iter().find(|(count, most, _)| count > most)?;
        Some(format!(
            "The machine would have {count} {what}, and its supervisor has room for {most}. \
             Destroy a partition that has some."
        ))
    }
}

/// Why a new partition cannot have a function while an old one has another.
fn clash((name, new): (&str, &Service), (rival, old): (&str, &Service)) -> Option<String> {
    let is_same = key(new) == key(old);
    let shares_device = drive_of(new).filter(|_| !is_same && drive_of(new) == drive_of(old));
    match (new, old) {
        (Service::Network(port), Service::Network(other)) if is_same => {
            on_one_network((name, port), (rival, other))
        }
        (Service::Vsock(socket), Service::Vsock(other)) => (socket.cid == other.cid).then(|| {
            format!("Cannot give {name} cid {}: {rival} has it. Change or remove `cid`.", other.cid)
        }),
        (Service::Folder(folder), Service::Folder(other)) if is_same => {
            (folder != other).then(|| {
                format!("The machine's {old} has another `path`, `size` or `read_only`. {ALIKE}")
            })
        }
        (Service::Disk(_), Service::Disk(other)) if is_same && !other.read_only => Some(format!(
            "Cannot give {new} to {name}: {rival} has it, and can write to it. Give the new disk \
             another name."
        )),
        (Service::Disk(disk), Service::Disk(other)) if is_same => (!is_alike(disk, other))
            .then(|| format!("The machine's {old} is read-only, and may be elsewhere. {ALIKE}")),
        (Service::Disk(disk), Service::Disk(other)) => disk.clashes_with(other).then(|| {
            format!("The new {new} overlaps {old} of {rival}. Give it another `offset` or `size`.")
        }),
        _ => shares_device.map(|device| {
            format!(
                "Cannot use {device} for {new}: the machine's {old} has it. Name another device."
            )
        }),
    }
}

/// Each system numbers its images in its own way.
fn is_alike(new: &Disk, old: &Disk) -> bool {
    new.read_only == old.read_only
        && match (&new.backing, &old.backing) {
            (Backing::Memory { size, .. }, Backing::Memory { size: other, .. }) => size == other,
            (new, old) => new == old,
        }
}

fn on_one_network((name, new): (&str, &Port), (rival, old): (&str, &Port)) -> Option<String> {
    let Port { network, uplink, mtu, mac, address } = old;
    let subnet = |port: &Port| port.address.map(|address| address.base());
    if (&new.uplink, new.mtu, subnet(new)) != (uplink, *mtu, subnet(old)) {
        let subnet = subnet(old).map_or("no subnet".into(), |it| format!("the subnet {it}"));
        let uplink = uplink.as_ref().map_or("no uplink".into(), |it| format!("the uplink {it}"));
        Some(format!(
            "The machine's network {network} has mtu {mtu}, {subnet} and {uplink}. {ALIKE}"
        ))
    } else if name == rival {
        // The planner refuses that.
        None
    } else if new.mac == *mac {
        Some(format!("{name} would have the MAC address of {rival} on {network}. Rename it."))
    } else {
        address.filter(|_| new.address == *address).map(|address| {
            format!(
                "{name} would have the address {address} on {network}, which {rival} has. Addresses \
                 go by the order of `between`, so list the partitions that have the earlier ones first."
            )
        })
    }
}
