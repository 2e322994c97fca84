//! The channel device's level-triggered interrupt, through `uio_pci_generic`.
//!
//! On each interrupt the kernel sets INTx-disable and makes every open `/dev/uioN` readable. User
//! space has to lower the line and clear that bit, and the line is shared by all channels and so by
//! several processes. One of them must not swallow another's doorbell, so:
//!
//! - PENDING is read only while INTx is disabled, under a lock that lasts until it is enabled.
//! - Each process acknowledges, then looks at its rings, then sleeps.
//!
//! INTx is thus enabled when a process has acknowledged. Before anyone can read PENDING again the
//! kernel must take another interrupt, and that wakes the process.

use crate::Result;
use crate::device::{Device, lock};
use crate::error::Cannot;
use cloison_abi::channel::{DEVICE_ID, VENDOR_ID};
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const DRIVER: &str = "/sys/bus/pci/drivers/uio_pci_generic";
/// The upper byte of the command register.
const COMMAND_HIGH: u64 = 5;
const INTX_DISABLE: u8 = 1 << 2;

#[derive(Debug)]
pub struct Interrupt {
    device: &'static Device,
    /// The device's configuration space, and the lock.
    config: File,
}

impl Interrupt {
    /// Binds the driver unless that has been done. Also returns `/dev/uioN`, which does not block.
    pub fn open(device: &'static Device) -> Result<(Self, File)> {
        let config = File::options().read(true).write(true).open(device.path.join("config"));
        let config = config.cannot("open the channel device's configuration space")?;
        lock(&config).cannot("lock the channel device")?;
        let node = node(&device.path).map_or_else(|| bind(&device.path), Ok)?;
        config.unlock().cannot("unlock the channel device")?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let events = rustix::fs::open(&node, flags, Mode::empty())
            .cannot(format_args!("open {} (is devtmpfs mounted?)", node.display()))?;
        Ok((Self { device, config }, events.into()))
    }

    /// Lets the next interrupt through. `/dev/uioN` must have been read first.
    pub fn enable(&self) -> io::Result<()> {
        lock(&self.config)?;
        let result = self.enable_under_lock();
        self.config.unlock().and(result)
    }

    /// `uio_pci_generic` takes no writes to its node, so this goes through configuration space.
    fn enable_under_lock(&self) -> io::Result<()> {
        let mut command = [0];
        self.config.read_exact_at(&mut command, COMMAND_HIGH)?;
        if command[0] & INTX_DISABLE != 0 {
            self.device.registers.lower_interrupt();
            self.config.write_all_at(&[command[0] & !INTX_DISABLE], COMMAND_HIGH)?;
        }
        Ok(())
    }
}

fn node(device: &Path) -> Option<PathBuf> {
    let entry = fs::read_dir(device.join("uio")).ok()?.next()?.ok()?;
    Some(Path::new("/dev").join(entry.file_name()))
}

/// The kernel has probed the device by the time that a write returns.
fn bind(device: &Path) -> Result<PathBuf> {
    let driver = Path::new(DRIVER);
    match fs::write(driver.join("new_id"), format!("{VENDOR_ID:04x} {DEVICE_ID:04x}")) {
        Err(_) if !driver.exists() => {
            Err(io::Error::other("the driver is not loaded; run `modprobe uio_pci_generic`"))
        }
        // The driver knows the id, but has been unbound.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let address = device.file_name().unwrap_or_default();
            fs::write(driver.join("bind"), address.as_encoded_bytes())
        }
        result => result,
    }
    .and_then(|()| node(device).ok_or_else(|| io::Error::other("it refused; `dmesg` says why")))
    .cannot("bind uio_pci_generic to the channel device")
}
