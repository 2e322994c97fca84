//! Finds the channel device in sysfs. A process maps its registers and its directory once.

use crate::error::Cannot;
use crate::mapping::{Pages, Registers};
use crate::{Error, Result};
use cloison_abi::PAGE_SIZE;
use cloison_abi::channel::{DEVICE_ID, VENDOR_ID};
use cloison_ipc::{Directory, Listing};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const PCI_DEVICES: &str = "/sys/bus/pci/devices";
const LOCKS: &str = "/run/cloison";
const REGISTERS_BAR: &str = "resource0";
const WINDOW_BAR: &str = "resource2";

/// This partition's channels and gates.
pub fn directory() -> Result<Directory<'static>> {
    Device::get()?.directory()
}

#[derive(Debug)]
pub(crate) struct Device {
    pub path: PathBuf,
    pub registers: Registers,
    directory: Pages,
}

impl Device {
    pub fn get() -> Result<&'static Self> {
        static DEVICE: OnceLock<Device> = OnceLock::new();
        match DEVICE.get() {
            Some(device) => Ok(device),
            None => Self::find().map(|device| DEVICE.get_or_init(|| device)),
        }
    }

    fn find() -> Result<Self> {
        let path = fs::read_dir(PCI_DEVICES)
            .cannot(format_args!("list {PCI_DEVICES} (is /sys mounted?)"))?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .find(|path| {
                id(path, "vendor") == Some(VENDOR_ID) && id(path, "device") == Some(DEVICE_ID)
            })
            .ok_or(Error::NoDevice)?;
        let registers = Registers::map(&path.join(REGISTERS_BAR))?;
        Ok(Self { registers, directory: Pages::map(&path.join(WINDOW_BAR), 0, PAGE_SIZE)?, path })
    }

    pub fn directory(&self) -> Result<Directory<'_>> {
        Ok(Directory::new(self.directory.words().try_into().expect("a page was mapped"))?)
    }

    pub fn map(&self, listing: &Listing) -> Result<Pages> {
        Pages::map(&self.path.join(WINDOW_BAR), listing.offset, listing.size)
    }
}

fn id(device: &Path, attribute: &str) -> Option<u16> {
    let text = fs::read_to_string(device.join(attribute)).ok()?;
    u16::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

/// The file on which this partition's processes take `flock` for a directory slot.
pub(crate) fn lock_file(slot: u8) -> Result<File> {
    let path = Path::new(LOCKS).join(format!("channel-{slot}.lock"));
    fs::create_dir_all(LOCKS)
        .and_then(|()| File::create(&path))
        .cannot(format_args!("create {}", path.display()))
}

/// Waits for a file's lock. Unlike with [`File::lock`], a signal does not end the wait.
pub(crate) fn lock(file: &File) -> io::Result<()> {
    Ok(rustix::io::retry_on_intr(|| flock(file, FlockOperation::LockExclusive))?)
}
