//! Starts a bzImage at 2 MiB, by the 64-bit boot protocol (Linux, Documentation/arch/x86/boot.rst).

use crate::disk::SECTOR;
use crate::fat::{File, Volume};
use crate::start_info::StartInfo;
use crate::{Result, field, say};
use core::convert::Infallible;
use core::{mem, ptr, slice};

const NEXT_STAGE: usize = 2 << 20;
const ENTRY_64: usize = NEXT_STAGE + 0x200;
/// Where rust-hypervisor-firmware puts the command line, without asking the memory map.
const COMMAND_LINE: usize = 0x4b000;

/// Offsets in the boot parameters.
const RSDP: usize = 0x70;
const REGION_COUNT: usize = 0x1e8;
const SETUP_SECTORS: usize = 0x1f1;
/// Counted from the signature.
const HEADER_LENGTH: usize = 0x201;
const SIGNATURE: usize = 0x202;
const LOADER: usize = 0x210;
const LOAD_ADDRESS: usize = 0x214;
const INITRD: usize = 0x218;
const INITRD_SIZE: usize = 0x21c;
const COMMAND_LINE_ADDRESS: usize = 0x228;
const REGIONS: usize = 0x2d0;
const REGION_SIZE: usize = 20;

pub fn start(
    volume: &mut Volume,
    kernel: File,
    initrd: Option<File>,
    options: &str,
    info: &StartInfo,
) -> Result<Infallible> {
    let ram = |start: usize| {
        let mut ranges = info.regions().iter().filter(|it| it.is_ram());
        let region = ranges.find(|it| (it.start..it.start + it.size).contains(&(start as u64)));
        let end = region.and_then(|it| usize::try_from(it.start + it.size).ok());
        let size = end.expect("the memory map lacks RAM at a fixed address") - start;
        // SAFETY: it is RAM outside the firmware. The two uses are on either side of that.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut::<u8>(start), size) }
    };
    let (line, high) = (ram(COMMAND_LINE), ram(NEXT_STAGE));
    line[..options.len()].copy_from_slice(options.as_bytes());
    line[options.len()] = 0;

    volume.load(kernel, high)?;
    if kernel.size < 2 * SECTOR || !high[SIGNATURE..].starts_with(b"HdrS") {
        return Err("the kernel is not a bzImage");
    }
    let mut parameters = [0; 4096];
    let header = SETUP_SECTORS..SIGNATURE + field(high, HEADER_LENGTH, 1);
    parameters[header.clone()].copy_from_slice(&high[header]);
    high.copy_within((field(&parameters, SETUP_SECTORS, 1) + 1) * SECTOR..kernel.size, 0);

    let mut put = |at: usize, len, value: u64| {
        parameters[at..at + len].copy_from_slice(&value.to_le_bytes()[..len]);
    };
    if let Some(initrd) = initrd {
        let offset =
            high.len().checked_sub(initrd.size).ok_or("the initrd is too big")? & !0x1f_ffff;
        volume.load(initrd, &mut high[offset..])?;
        put(INITRD, 4, (NEXT_STAGE + offset) as u64);
        put(INITRD_SIZE, 4, initrd.size as u64);
    }
    put(LOADER, 1, 0xff);
    put(LOAD_ADDRESS, 4, NEXT_STAGE as u64);
    put(COMMAND_LINE_ADDRESS, 4, COMMAND_LINE as u64);
    put(RSDP, 8, info.rsdp.addr() as u64);
    put(REGION_COUNT, 1, info.regions().len() as u64);
    for (at, region) in (REGIONS..).step_by(REGION_SIZE).zip(info.regions()) {
        put(at, 8, region.start);
        put(at + 8, 8, region.size);
        put(at + 16, 4, region.kind.into());
    }

    say!("starting a kernel of {} bytes", kernel.size);
    // SAFETY: that is the kernel's entry, which takes its parameters in RSI and never returns.
    let enter: extern "C" fn(usize, *const u8) -> ! = unsafe { mem::transmute(ENTRY_64) };
    enter(0, parameters.as_ptr())
}
