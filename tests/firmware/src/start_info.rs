//! The PVH start info, version 1.

use crate::say;
use core::slice;

#[repr(C)]
pub struct StartInfo {
    magic: u32,
    version: u32,
    /// The flags, the modules and the command line.
    unused: [u64; 3],
    pub rsdp: *const [u8; 8],
    regions: *const Region,
    region_count: u32,
}

#[repr(C)]
pub struct Region {
    pub start: u64,
    pub size: u64,
    pub kind: u32,
}

impl Region {
    pub fn is_ram(&self) -> bool {
        self.kind == 1
    }
}

impl StartInfo {
    pub fn check(&self) {
        assert_eq!((self.magic, self.version), (0x336e_c578, 1), "no start info of version 1");
        // SAFETY: the loader has put the RSDP there, in RAM that nothing writes.
        assert_eq!(unsafe { self.rsdp.as_ref() }, Some(b"RSD PTR "), "no RSDP");
        let ram: u64 = self.regions().iter().filter(|it| it.is_ram()).map(|it| it.size).sum();
        say!("a start info of version 1, with an RSDP and {} MiB", ram.div_ceil(1 << 20));
    }

    pub fn regions(&self) -> &[Region] {
        // SAFETY: version 1 has a memory map, in RAM that nothing writes.
        unsafe { slice::from_raw_parts(self.regions, self.region_count as usize) }
    }
}
