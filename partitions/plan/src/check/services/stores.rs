//! The rules for disks and folders. No two disks can write to one sector.

use crate::check::Checker;
use crate::services::{Backing, Disk, Folder, Key, MAX_SERVED, MAX_STORED, SECTOR, Section};
use crate::{Error, Size, Subject::Service, spelling::nearest};
use alloc::{format, vec::Vec};
use cloison_abi::BLOCK_SIZE;

/// Keeps the end of a slice from overflowing.
const MAX_SLICE: u64 = 1 << 60;

impl Disk {
    /// Whether one of them can change what the other holds.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let end = |offset: u64, size: Option<u64>| offset.saturating_add(size.unwrap_or(u64::MAX));
        let overlap = match (&self.backing, &other.backing) {
            (Backing::File { path }, Backing::File { path: theirs }) => path == theirs,
            (
                Backing::Slice { device, offset, size },
                Backing::Slice { device: theirs, offset: start, size: length },
            ) => device == theirs && *offset < end(*start, *length) && *start < end(*offset, *size),
            _ => false,
        };
        overlap && !(self.read_only && other.read_only)
    }
}

impl Checker<'_> {
    pub(super) fn disk(&mut self, index: usize) {
        let (system, disk) = (self.system, &self.system.services.disks[index]);
        let (name, at) = (&disk.name, |key| Service(Section::Disk, index, key));
        let what = format!("The size of disk {name}");
        match &disk.backing {
            Backing::Memory { size: 0, image: Some(_) } | Backing::File { .. } => {}
            Backing::Memory { size, .. } => {
                self.size(at(Key::Size), &what, Size(*size), SECTOR, MAX_STORED);
            }
            Backing::Slice { device, offset, size } => {
                self.driven(at(Key::Source), &format!("The device of disk {name}"), device);
                if let Some(size) = size {
                    self.size(at(Key::Size), &what, Size(*size), SECTOR, MAX_SLICE);
                }
                if *offset != 0 {
                    let what = format!("The offset of disk {name}");
                    self.size(at(Key::Offset), &what, Size(*offset), SECTOR, MAX_SLICE);
                }
            }
        }
        let mut earlier = system.services.disks[..index].iter();
        if let Some(rival) = earlier.find(|it| it.clashes_with(disk)).map(|it| &it.name) {
            match disk.device() {
                Some(device) => refuse!(
                    self,
                    at(Key::Source),
                    "Disks {rival} and {name} overlap on {device}",
                    "Give each an `offset` and a `size` of its own, or make both `read_only`",
                ),
                None => refuse!(
                    self,
                    at(Key::Source),
                    "Disks {rival} and {name} are the same file",
                    "Give each a copy, or list one `read_only` [disk] in both partitions",
                ),
            }
        }
    }

    pub(super) fn disk_list(&mut self, index: usize) {
        let (system, partition) = (self.system, &self.system.partitions[index]);
        let (subject, name) = (Service(Section::Partition, index, Key::Disks), &partition.name);
        for (position, wanted) in partition.disks.iter().enumerate().take(MAX_SERVED + 1) {
            let rival = system.partitions[..index].iter().find(|it| it.disks.contains(wanted));
            match (system.services.disk(wanted), rival.map(|it| &it.name)) {
                (None, _) => {
                    let known: Vec<_> = system.services.disks.iter().map(|it| &*it.name).collect();
                    let fix = match nearest(wanted, &known) {
                        Some(meant) => format!("Write {meant} if you meant that"),
                        None if wanted.contains(['.', '/']) => {
                            format!("For a file, write disk = {wanted:?}")
                        }
                        None => format!("Add a [disk.{wanted}] table"),
                    };
                    let cause =
                        format!("Partition {name} lists {wanted}, and no disk has that name");
                    self.errors.push(Error::new(subject, cause, fix));
                }
                _ if partition.disks[..position].contains(wanted) => refuse!(
                    self,
                    subject,
                    "Partition {name} lists disk {wanted} twice",
                    "List each disk once",
                ),
                (Some(disk), Some(rival)) if !disk.read_only => refuse!(
                    self,
                    subject,
                    "Partitions {rival} and {name} both list disk {wanted}, which they could write",
                    "Make it `read_only`, give each its own, or share a [folder] instead",
                ),
                _ => {}
            }
        }
    }

    pub(super) fn folder(&mut self, index: usize) {
        let Folder { name, between, path, size, .. } = &self.system.services.folders[index];
        let at = |key| Service(Section::Folder, index, key);
        self.members(at(Key::Between), &format!("Folder {name}"), between);
        if path.is_none() {
            let what = format!("The size of folder {name}");
            self.size(at(Key::Size), &what, Size(*size), BLOCK_SIZE, MAX_STORED);
        }
    }
}
