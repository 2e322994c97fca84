//! Puts a guest together: firmware below 1 MiB, the kernel where it asks to be, and the initrd at
//! the top of low RAM, clear of all the memory in which the kernel unpacks itself.

use crate::{Error, Format, Kernel, Layout, Segment, Wire};
use crate::{acpi, bzimage, firmware, memory_map, start_info};
use alloc::{format, string::String};
use cloison_abi::{ApicId, BLOCK_SIZE, CpuId, GuestPhys, PAGE_SIZE, machine::MAX_RAM};

/// Without this, Linux on x86 writes to a screen that a partition does not have.
const LINUX_CONSOLE: &str = "console=ttyS0";

/// What one partition boots.
#[derive(Clone, Copy, Debug)]
pub struct Boot<'a> {
    kernel: &'a [u8],
    initrd: Option<&'a [u8]>,
    cmdline: Option<&'a str>,
    memory: u64,
}

impl<'a> Boot<'a> {
    /// A kernel image for a partition with `memory` bytes of
    /// [base RAM](cloison_plan::Partition::base_memory).
    pub fn new(kernel: &'a [u8], memory: u64) -> Self {
        Self { kernel, initrd: None, cmdline: None, memory }
    }

    /// Sets the initrd. An empty one counts as none.
    #[must_use]
    pub fn initrd(self, initrd: Option<&'a [u8]>) -> Self {
        Self { initrd: initrd.filter(|initrd| !initrd.is_empty()), ..self }
    }

    /// Sets the command line. For Linux, `console=ttyS0` goes in front unless it names a console.
    #[must_use]
    pub fn cmdline(self, cmdline: Option<&'a str>) -> Self {
        Self { cmdline, ..self }
    }

    /// Finds any error in the images, the command line or the memory that
    /// [`layout`](Self::layout) would find, on whichever CPUs.
    pub fn check(&self) -> Result<Format, Error> {
        let kernel = Kernel::parse(self.kernel)?;
        self.place_initrd(&kernel)?;
        self.full_cmdline(&kernel)?;
        Ok(kernel.format())
    }

    /// Whether the kernel can be read, and is Linux.
    pub fn is_linux(&self) -> bool {
        Kernel::parse(self.kernel).is_ok_and(|kernel| kernel.is_linux)
    }

    /// Lays the guest out for a partition that owns `cpus`, of which the first boots. `machine`
    /// has the APIC id of every CPU in the machine, the supervisor's too, in the order of their
    /// numbers.
    pub fn layout(&self, cpus: &[CpuId], machine: &[ApicId]) -> Result<Layout<'a>, Error> {
        self.layout_with_devices(cpus, machine, &[])
    }

    /// The same, for a partition that has devices with these wires.
    pub fn layout_with_devices(
        &self,
        cpus: &[CpuId],
        machine: &[ApicId],
        wires: &[Wire],
    ) -> Result<Layout<'a>, Error> {
        let kernel = Kernel::parse(self.kernel)?;
        let initrd = self.place_initrd(&kernel)?;
        let cmdline = self.full_cmdline(&kernel)?;
        let processors = acpi::processors(cpus, machine).ok_or(Error::BadPartition)?;
        let tables = acpi::build(&processors, wires);

        let (entry, map) = (kernel.entry, memory_map::build(self.memory));
        let address = firmware::BOOT_INFO.0;
        let (info, ebx, esi) = match kernel.setup_header {
            Some(header) => {
                (bzimage::boot_params(header, entry, initrd.as_ref(), &map), 0, address)
            }
            None => (start_info::build(initrd.as_ref(), &map), address, 0),
        };
        let mut segments = firmware::build(info, cmdline, tables);
        segments.extend(kernel.segments);
        segments.extend(initrd);
        Ok(Layout { segments, entry, ebx, esi })
    }

    /// Checks that the images fit, and finds the initrd's place.
    fn place_initrd(&self, kernel: &Kernel) -> Result<Option<Segment<'a>>, Error> {
        let size = self.initrd.map_or(0, |initrd| initrd.len() as u64);
        let floor = kernel.end.0.next_multiple_of(PAGE_SIZE);
        let limit = kernel.initrd_limit.0.saturating_sub(floor);
        if size > limit {
            return Err(Error::InitrdTooBig { size, limit });
        }
        let needed = (floor + size).next_multiple_of(BLOCK_SIZE);
        if self.memory < needed {
            return Err(Error::TooLittleMemory { memory: self.memory, needed, initrd: size });
        }
        if self.memory > MAX_RAM {
            return Err(Error::BadPartition);
        }
        let top = memory_map::low_end(self.memory).min(kernel.initrd_limit);
        let address = GuestPhys((top.0 - size) / PAGE_SIZE * PAGE_SIZE);
        Ok(self.initrd.map(|initrd| Segment::bytes(address, initrd)))
    }

    fn full_cmdline(&self, kernel: &Kernel) -> Result<String, Error> {
        let given = self.cmdline.unwrap_or("");
        // What follows `--` is for init.
        let mut options = given.split_ascii_whitespace().take_while(|&word| word != "--");
        let cmdline = if !kernel.is_linux || options.any(|word| word.starts_with("console=")) {
            given.into()
        } else if given.is_empty() {
            LINUX_CONSOLE.into()
        } else {
            format!("{LINUX_CONSOLE} {given}")
        };
        match (cmdline.len(), kernel.cmdline_limit) {
            (length, limit) if length > limit => Err(Error::CmdlineTooLong { length, limit }),
            _ => Ok(cmdline),
        }
    }
}
