//! What the supervisor serves to partitions through virtio: networks, sockets, disks and folders.
//!
//! These types are stored by the names of their fields, like the [`System`](crate::System) that
//! holds them. What one partition sees of them is its list of [`Served`] functions. Those are
//! also stored by position, so a disk and a folder skip no field.

mod address;
mod served;

pub use address::{Mac, Subnet};
pub use served::{Port, Served, Service, Socket};

use crate::{ImageId, Partition};
use alloc::{string::String, vec::Vec};
use cloison_abi::BLOCK_SIZE;
use core::ops::RangeInclusive;
use serde::{Deserialize, Serialize};

/// The slot of virtio-mem. A partition's other served functions lie just below it.
pub const MEMORY_SLOT: u8 = 31;
/// The most functions that one partition can be served, beside virtio-mem.
pub const MAX_SERVED: usize = 15;
/// The most networks, vsock groups, disks and folders of a machine, together.
pub const MAX_SERVICES: usize = 256;
/// The most real devices that the supervisor drives for them.
pub const MAX_DRIVEN: usize = 16;
/// The most bytes that disks and folders keep in memory, together.
pub const MAX_STORED: u64 = 8 << 30;
/// The unit of a disk's size and offset.
pub const SECTOR: u64 = 512;
/// The CIDs that a partition can have. The others are reserved (virtio 1.2, 5.10.4).
pub const CIDS: RangeInclusive<u32> = 3..=u32::MAX - 1;

/// The supervisor's heap for one served function, and for the driver of one real device.
const HEAP_PER_FUNCTION: u64 = 512 << 10;
const HEAP_PER_DRIVER: u64 = 4 << 20;

/// The services of a system, each kind in the order of the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Services {
    /// The Ethernet switches.
    pub networks: Vec<Network>,
    /// The groups whose members may connect to each other by vsock.
    pub vsocks: Vec<Vsock>,
    /// The disks, whether or not a partition lists them.
    pub disks: Vec<Disk>,
    /// The shared folders.
    pub folders: Vec<Folder>,
}

/// An Ethernet switch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    /// Its name.
    pub name: String,
    /// The names of the partitions that have a port.
    pub between: Vec<String>,
    /// The name of the [device](crate::System::devices) that joins it to the world.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uplink: Option<String>,
    /// Where the partitions' addresses come from, in the order of `between`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<Subnet>,
    /// The largest payload of a frame.
    pub mtu: u16,
}

impl Network {
    /// The smallest that IPv4 allows.
    pub const MIN_MTU: u16 = 68;
    /// The default without an uplink.
    pub const LARGE_MTU: u16 = 65520;
    /// The default and the limit with one.
    pub const UPLINK_MTU: u16 = 1500;
}

/// Partitions that may connect to each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vsock {
    /// Its name.
    pub name: String,
    /// Their names.
    pub between: Vec<String>,
}

/// A virtual disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disk {
    /// Its name.
    pub name: String,
    /// Where its sectors are.
    pub backing: Backing,
    /// Whether writes are refused. Only then may several partitions have it.
    #[serde(default)]
    pub read_only: bool,
}

/// Where the sectors of a disk are. Sizes and offsets are in bytes, and whole [sectors](SECTOR).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Backing {
    /// In the supervisor's memory.
    Memory {
        /// The size. With an image, 0 stands for the image's until that has been read.
        size: u64,
        /// What it starts with. The rest is zeros.
        #[serde(default)]
        image: Option<ImageId>,
    },
    /// On a real disk that the supervisor drives.
    Slice {
        /// The name of that [device](crate::System::devices).
        device: String,
        /// Where the slice starts.
        offset: u64,
        /// `None` means up to the end.
        #[serde(default)]
        size: Option<u64>,
    },
    /// In a file of the host. `cloison run` makes that a device, so no supervisor serves this.
    File {
        /// As the config spells it.
        path: String,
    },
}

/// A folder that partitions mount. Its name is the tag.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Folder {
    /// Its name.
    pub name: String,
    /// The names of the partitions that may mount it.
    pub between: Vec<String>,
    /// A folder of the host, as the config spells it. Without one it is in the supervisor's memory.
    #[serde(default)]
    pub path: Option<String>,
    /// The bytes of that memory, in whole blocks.
    pub size: u64,
    /// Whether changes are refused.
    #[serde(default)]
    pub read_only: bool,
}

impl Folder {
    /// The default `size`.
    pub const DEFAULT_SIZE: u64 = 32 << 20;

    /// The bytes of memory that it takes.
    pub fn stored(&self) -> u64 {
        if self.path.is_some() { 0 } else { in_blocks(self.size) }
    }
}

impl Disk {
    /// The bytes of memory that it takes.
    pub fn stored(&self) -> u64 {
        if let Backing::Memory { size, .. } = self.backing { in_blocks(size) } else { 0 }
    }

    /// The image that it starts with.
    pub fn image(&self) -> Option<ImageId> {
        if let Backing::Memory { image, .. } = self.backing { image } else { None }
    }

    /// The name of the real device that it is on.
    pub fn device(&self) -> Option<&String> {
        if let Backing::Slice { device, .. } = &self.backing { Some(device) } else { None }
    }
}

/// A size beyond the limit counts as the limit.
fn in_blocks(size: u64) -> u64 {
    size.min(MAX_STORED).next_multiple_of(BLOCK_SIZE)
}

/// The kinds of table that describe services.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Section {
    Partition,
    Network,
    Vsock,
    Disk,
    Folder,
}

/// The part of such a table that an error is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Key {
    Name,
    Between,
    Uplink,
    Subnet,
    Mtu,
    /// A disk's `file`, `image` or `device`, or a folder's `path`.
    Source,
    Offset,
    Size,
    Disks,
    Cid,
}

impl Services {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.networks.len() + self.vsocks.len() + self.disks.len() + self.folders.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The disk with this name.
    pub fn disk(&self, name: &str) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.name == name)
    }

    /// The names of the real devices that the supervisor drives, each once.
    pub fn devices(&self) -> Vec<&String> {
        let uplinks = self.networks.iter().filter_map(|network| network.uplink.as_ref());
        let mut names: Vec<_> = uplinks.chain(self.disks.iter().filter_map(Disk::device)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The images that disks start with.
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut ImageId> {
        self.disks.iter_mut().filter_map(|disk| match &mut disk.backing {
            Backing::Memory { image, .. } => image.as_mut(),
            _ => None,
        })
    }

    /// The bytes that disks and folders keep in memory.
    pub fn stored(&self) -> u64 {
        self.disks.iter().map(Disk::stored).chain(self.folders.iter().map(Folder::stored)).sum()
    }

    /// What they add to the supervisor's own memory.
    pub fn heap_needed(&self, partitions: &[Partition]) -> u64 {
        let disks: usize = partitions.iter().map(|partition| partition.disks.len()).sum();
        let functions = (self.members().count() + disks).min(MAX_SERVICES * 4) as u64;
        let drivers = self.devices().len().min(MAX_DRIVEN) as u64;
        functions * HEAP_PER_FUNCTION + drivers * HEAP_PER_DRIVER
    }

    /// Every name in a `between` list.
    pub(crate) fn members(&self) -> impl Iterator<Item = &String> {
        let networks = self.networks.iter().flat_map(|network| &network.between);
        let vsocks = self.vsocks.iter().flat_map(|vsock| &vsock.between);
        networks.chain(vsocks).chain(self.folders.iter().flat_map(|folder| &folder.between))
    }

    /// Keeps those that one of `partitions` uses.
    pub(crate) fn select(&mut self, partitions: &[Partition]) {
        let is_used = |between: &[String]| partitions.iter().any(|it| between.contains(&it.name));
        self.networks.retain(|network| is_used(&network.between));
        self.vsocks.retain(|vsock| is_used(&vsock.between));
        self.folders.retain(|folder| is_used(&folder.between));
        self.disks.retain(|disk| partitions.iter().any(|it| it.disks.contains(&disk.name)));
    }
}
