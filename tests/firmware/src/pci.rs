//! PCI through port 0xCF8: function 0 of each slot of bus 0, in whole words.

use crate::Result;
use x86::io::{inl, outl};

const ADDRESS: u16 = 0xcf8;
const DATA: u16 = 0xcfc;
const COMMAND: u32 = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const FIRST_BAR: u32 = 0x10;
const CAPABILITIES: u32 = 0x34;
const VENDOR_SPECIFIC: u32 = 0x09;

#[derive(Clone, Copy)]
pub struct Function {
    pub slot: u32,
}

impl Function {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..32).map(|slot| Self { slot })
    }

    fn select(self, offset: u32) {
        // SAFETY: this only chooses a register.
        unsafe { outl(ADDRESS, 1 << 31 | self.slot << 11 | offset) }
    }

    pub fn read(self, offset: u32) -> u32 {
        self.select(offset);
        // SAFETY: reading configuration space changes nothing.
        unsafe { inl(DATA) }
    }

    fn write(self, offset: u32, value: u32) {
        self.select(offset);
        // SAFETY: no write here starts DMA, or leaves a BAR elsewhere than it was.
        unsafe { outl(DATA, value) }
    }

    /// Turns decoding on and sizes each BAR meanwhile. It assigns none, and leaves bus mastering alone.
    pub fn open(self) -> Result<()> {
        self.write(COMMAND, self.read(COMMAND) | MEMORY_SPACE);
        for bar in (0..6).map(|index| FIRST_BAR + 4 * index) {
            let address = self.read(bar);
            self.write(bar, u32::MAX);
            let exists = self.read(bar) != 0;
            self.write(bar, address);
            if exists && (address == 0 || address & 0b111 != 0) {
                return Err("a BAR is not assigned, or is not 32-bit memory");
            }
        }
        Ok(())
    }

    /// The capability of the virtio structure of this type, and the structure's address.
    pub fn structure(self, kind: u32) -> Result<(u32, usize)> {
        let mut at = self.read(CAPABILITIES) & 0xff;
        while at != 0 {
            let head = self.read(at);
            if head & 0xff == VENDOR_SPECIFIC && head >> 24 == kind {
                let bar = self.read(FIRST_BAR + 4 * (self.read(at + 4) & 0xff)) & !0xf;
                return Ok((at, (bar + self.read(at + 8)) as usize));
            }
            at = head >> 8 & 0xff;
        }
        Err("it is not a modern virtio device")
    }
}
