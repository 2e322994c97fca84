//! Linux's CPUs, through sysfs.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

const ACPI_DEVICES: &str = "/sys/bus/acpi/devices";
const CPUS: &str = "/sys/devices/system/cpu";
/// A step that follows another closely is spared an RCU grace period, unlike a resize.
const REST: Duration = Duration::from_millis(200);

/// The folder in sysfs that a CPU has while Linux knows of it.
pub struct Cpu(PathBuf);

impl Cpu {
    pub fn set_online(&self, online: bool) -> Result<()> {
        let path = self.0.join("online");
        fs::write(&path, if online { "1" } else { "0" })
            .with_context(|| format!("cannot write to {}", path.display()))
    }
}

/// All the machine's CPUs, by their numbers in the machine, which are their ACPI UIDs.
pub fn of_machine() -> Result<BTreeMap<usize, Cpu>> {
    let devices = fs::read_dir(ACPI_DEVICES).with_context(|| format!("cannot read {ACPI_DEVICES}"));
    let processors = devices?
        .flatten()
        .filter(|device| device.file_name().as_encoded_bytes().starts_with(b"ACPI0007:"));
    let numbered = |device: PathBuf| {
        let uid = fs::read_to_string(device.join("uid")).ok()?.trim().parse().ok()?;
        Some((uid, Cpu(device.join("physical_node"))))
    };
    Ok(processors.filter_map(|device| numbered(device.path())).collect())
}

/// `time-cpu`: what Linux takes on its own, to compare a resize with.
pub fn time(count: u32, out: &mut impl Write) -> Result<()> {
    let online = fs::read_to_string(Path::new(CPUS).join("online"))?;
    // It is a list such as `0-2,5`.
    let last = online.trim().rsplit([',', '-']).next().unwrap_or_default();
    ensure!(last != "0", "only the boot CPU is online, and it cannot leave; add a CPU first");
    let cpu = Cpu(Path::new(CPUS).join(format!("cpu{last}")));
    for _ in 0..count {
        let [offline, online] = [false, true].map(|online| {
            sleep(REST);
            let start = Instant::now();
            cpu.set_online(online).map(|()| start.elapsed().as_nanos())
        });
        // Only now, so that a reader who has gone does not leave the CPU offline.
        writeln!(out, "offline {}\nonline {}", offline?, online?)?;
    }
    Ok(())
}
