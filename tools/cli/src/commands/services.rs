//! How `check` and `ps` show the functions that the supervisor serves to a partition.

use crate::text::table;
use cloison_plan::Size;
use cloison_plan::services::{Backing, Served, Service};
use serde::Serialize;

/// One function.
#[derive(Serialize)]
pub struct Function {
    slot: u8,
    #[serde(flatten)]
    kind: Kind,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Kind {
    Disk {
        name: String,
        /// It is in memory if it has neither a file nor a device.
        file: Option<String>,
        device: Option<String>,
        offset: u64,
        size: Option<u64>,
        read_only: bool,
    },
    Network {
        name: String,
        mac: String,
        address: Option<String>,
        mtu: u16,
        uplink: Option<String>,
    },
    Vsock {
        cid: u32,
        groups: Vec<String>,
    },
    Folder {
        name: String,
        path: Option<String>,
        size: Option<u64>,
        read_only: bool,
    },
}

impl From<Served> for Function {
    fn from(Served { slot, service }: Served) -> Self {
        let kind = match service {
            Service::Disk(it) => {
                let (file, device, offset, size) = match it.backing {
                    Backing::Memory { size, .. } => (None, None, 0, Some(size)),
                    Backing::Slice { device, offset, size } => (None, Some(device), offset, size),
                    Backing::File { path } => (Some(path), None, 0, None),
                };
                Kind::Disk { name: it.name, file, device, offset, size, read_only: it.read_only }
            }
            Service::Network(it) => Kind::Network {
                name: it.network,
                mac: it.mac.to_string(),
                address: it.address.map(|address| address.to_string()),
                mtu: it.mtu,
                uplink: it.uplink,
            },
            Service::Vsock(it) => Kind::Vsock { cid: it.cid, groups: it.groups },
            Service::Folder(it) => {
                let size = it.path.is_none().then_some(it.size);
                Kind::Folder { name: it.name, path: it.path, size, read_only: it.read_only }
            }
        };
        Self { slot, kind }
    }
}

impl Kind {
    /// What it is, and the facts about it.
    fn describe(&self) -> (String, Vec<Option<String>>) {
        let access = |read_only: &bool| read_only.then(|| "read-only".into());
        let on_host = |path: &String| format!("{path} on the host");
        let in_memory = |size: u64| format!("{} in memory", Size(size));
        match self {
            Self::Disk { name, file, device, offset, size, read_only } => {
                let slice = device.as_ref().map(|device| {
                    let size = size.map_or("all".into(), |size| Size(size).to_string());
                    let from = (*offset != 0).then(|| format!(" from {}", Size(*offset)));
                    format!("{size} of {device}{}", from.unwrap_or_default())
                });
                let place = slice.or(file.as_ref().map(on_host)).or(size.map(in_memory));
                (format!("disk {name}"), vec![place, access(read_only)])
            }
            Self::Network { name, mac, address, mtu, uplink } => {
                let uplink = uplink.as_ref().map(|device| format!("uplink {device}"));
                let mtu = Some(format!("mtu {mtu}"));
                (format!("network {name}"), vec![Some(mac.clone()), address.clone(), mtu, uplink])
            }
            Self::Vsock { cid, groups } => {
                (format!("vsock {}", groups.join(",")), vec![Some(format!("cid {cid}"))])
            }
            Self::Folder { name, path, size, read_only } => {
                let place = path.as_ref().map(on_host).or(size.map(in_memory));
                (format!("folder {name}"), vec![place, access(read_only)])
            }
        }
    }
}

/// A table of the functions of these partitions, after an empty line, unless they have none.
pub fn text<'a>(partitions: impl Iterator<Item = (&'a str, &'a [Function])>) -> String {
    let rows = partitions.flat_map(|(name, functions)| {
        functions.iter().map(move |Function { slot, kind }| {
            let (what, facts) = kind.describe();
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            [name.into(), format!("00:{slot:02x}.0"), what, facts.join(", ")]
        })
    });
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}", table(["PARTITION", "AT", "SERVICE", "IS"], rows.into_iter()))
}
