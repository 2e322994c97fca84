//! Boots Linux from a disk, and asks of the machine what rust-hypervisor-firmware does.
//!
//! So it does without the runtime: it has no interrupts, no APIC, no ECAM and no hypercalls. It
//! reports each step on the console. It reads FAT32 alone, and has no EFI.
#![no_std]
#![no_main]

mod disk;
mod fat;
mod legacy;
mod linux;
mod pci;
mod start_info;

use core::panic::PanicInfo;
use disk::{Disk, SECTOR};
use fat::Volume;
use start_info::StartInfo;

core::arch::global_asm!(include_str!("entry.s"), main = sym main, options(att_syntax));

/// Why a disk cannot be booted.
type Result<T> = core::result::Result<T, &'static str>;

const VIRTIO_BLK: u32 = 0x1042_1af4;
/// C12A7328-F81F-11D2-BA4B-00A0C93EC93B, as it is stored.
const SYSTEM_PARTITION: u128 = 0x3bc9_3ec9_a000_4bba_11d2_f81f_c12a_7328;

#[macro_export]
#[doc(hidden)]
macro_rules! say {
    ($($argument:tt)*) => { $crate::legacy::say(format_args!($($argument)*)) };
}

extern "C" fn main(start: &StartInfo) -> ! {
    legacy::open_console();
    start.check();
    let [year, month, day] = legacy::date();
    say!("the date is 20{year:02}-{month:02}-{day:02}");
    for function in pci::Function::all().filter(|function| function.read(0) == VIRTIO_BLK) {
        let Err(cause) = boot(function, start);
        say!("slot {}: {cause}", function.slot);
    }
    say!("no disk can be booted");
    legacy::stop()
}

fn boot(function: pci::Function, start: &StartInfo) -> Result<core::convert::Infallible> {
    let mut disk = Disk::new(function)?;
    disk.start()?;
    say!("slot {}: a disk of {} sectors", function.slot, disk.sectors());
    let first = system_partition(&mut disk)?;
    say!("the system partition starts at sector {first}");
    // The next stage will reset a device that is running, too.
    disk.start()?;

    let mut volume = Volume::open(disk, first)?;
    let [mut settings, mut entry] = [[0; 1024]; 2];
    let settings = volume.text(volume.root(), "/loader/loader.conf", &mut settings)?;
    let name = value(settings, "default").ok_or("loader.conf names no default entry")?;
    let entries = volume.find(volume.root(), "/loader/entries")?;
    let entry = volume.text(entries, name, &mut entry)?;
    say!("the entry is {name}: {}", value(entry, "title").unwrap_or_default());

    let mut file = |key| value(entry, key).map(|path| volume.find(volume.root(), path)).transpose();
    let (kernel, initrd) = (file("linux")?.ok_or("the entry names no kernel")?, file("initrd")?);
    linux::start(&mut volume, kernel, initrd, value(entry, "options").unwrap_or_default(), start)
}

/// The rest of the line that starts with `key`, in a file of the Boot Loader Specification.
fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs.find(|pair| pair.0 == key).map(|pair| pair.1.trim())
}

/// Its first sector, from the GUID partition table (UEFI 2.10, 5.3).
fn system_partition(disk: &mut Disk) -> Result<u64> {
    let header = disk.sector(1)?;
    if !header.starts_with(b"EFI PART") {
        return Err("it has no GPT");
    }
    let [table, count, size] = [(72, 8), (80, 4), (84, 4)].map(|(at, len)| field(&header, at, len));
    for offset in (0..count).map(|index| index * size) {
        let sector = disk.sector((table + offset / SECTOR) as u64)?;
        let entry = &sector[offset % SECTOR..];
        if entry.starts_with(&SYSTEM_PARTITION.to_le_bytes()) {
            return Ok(field(entry, 32, 8) as u64);
        }
    }
    Err("it has no system partition")
}

/// A little-endian number.
fn field(bytes: &[u8], at: usize, len: usize) -> usize {
    bytes[at..at + len].iter().rfold(0, |value, &byte| value << 8 | usize::from(byte))
}

#[panic_handler]
fn panic(panic: &PanicInfo) -> ! {
    say!("{panic}");
    legacy::stop()
}
