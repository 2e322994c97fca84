//! The configuration space of a virtual PCI function (PCI Local Bus 3.0, chapter 6).
//!
//! Nothing that a guest writes here changes a mapping.

use crate::{high, low, memory_map::overlap};
use cloison_abi::GuestPhys;
use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Offsets of the words of a header.
#[expect(missing_docs, reason = "the names are the specification's")]
pub mod offset {
    pub const ID: u16 = 0x00;
    pub const COMMAND: u16 = 0x04;
    pub const CLASS: u16 = 0x08;
    pub const HEADER_TYPE: u16 = 0x0c;
    pub const BAR_0: u16 = 0x10;
    pub const BAR_5: u16 = 0x24;
    pub const SUBSYSTEM: u16 = 0x2c;
    pub const CAPABILITIES: u16 = 0x34;
    pub const INTERRUPT: u16 = 0x3c;
}

/// Bits of the word that holds the command and the status.
#[expect(missing_docs, reason = "the names are the specification's")]
pub mod command {
    pub const IO: u32 = 1 << 0;
    pub const MEMORY: u32 = 1 << 1;
    pub const BUS_MASTER: u32 = 1 << 2;
    pub const INTX_DISABLE: u32 = 1 << 10;
    pub const INTX_STATUS: u32 = 1 << 19;
}

/// The first word of the MSI capability, and an MSI-X entry.
pub mod msi {
    /// MSI is on.
    pub const ENABLE: u32 = 1 << 16;
    /// The address has two words.
    pub const WIDE: u32 = 1 << 23;
    /// Words for masking follow the data.
    pub const MASKABLE: u32 = 1 << 24;
    /// In the last word of an MSI-X entry: it is masked.
    pub const ENTRY_MASKED: u32 = 1;

    /// Where the data is, in a capability that starts with `header`.
    pub fn data_offset(header: u32) -> u16 {
        if header & WIDE != 0 { 12 } else { 8 }
    }

    /// The length of such a capability.
    pub fn length(header: u32) -> u16 {
        data_offset(header) + if header & MASKABLE != 0 { 12 } else { 4 }
    }
}

/// The lowest place in `window` for a BAR, which is aligned to its size, that is clear of `taken`.
pub fn find_room(
    window: Range<u64>,
    size: u64,
    taken: impl Iterator<Item = Range<u64>> + Clone,
) -> Option<u64> {
    let mut start = window.start.checked_next_multiple_of(size)?;
    while let Some(other) =
        taken.clone().find(|other| overlap(other, &(start..start.saturating_add(size))))
    {
        start = other.end.checked_next_multiple_of(size)?;
    }
    (start.checked_add(size)? <= window.end).then_some(start)
}

/// The flag of a BAR that takes two registers.
pub const BAR_64: u32 = 1 << 2;
/// The flag of a BAR that can be prefetched.
pub const BAR_PREFETCHABLE: u32 = 1 << 3;

/// A write to some bytes of one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordWrite {
    /// The word's offset.
    pub offset: u16,
    /// The new bytes, in their place.
    pub value: u32,
    /// Ones in the bytes that are written.
    pub mask: u32,
}

impl WordWrite {
    /// A write of `size` bytes at `offset`. Bytes beyond the word are dropped.
    pub fn new(offset: u16, size: u8, value: u64) -> Self {
        let shift = offset % 4 * 8;
        let mask = low(crate::truncate(u64::MAX, size) << shift);
        Self { offset: offset & !3, value: low(value << shift) & mask, mask }
    }

    /// `word` after the write, if only its `writable` bits can change.
    pub fn merge(self, word: u32, writable: u32) -> u32 {
        word & !(self.mask & writable) | self.value & writable
    }

    /// The same, in place.
    pub fn apply(self, word: &AtomicU32, writable: u32) {
        word.update(SeqCst, SeqCst, |old| self.merge(old, writable));
    }
}

/// The six BAR registers of a function.
#[derive(Default)]
pub struct Bars {
    /// What each register holds, and which of its bits are an address.
    values: [(u32, u32); 6],
    sizing: AtomicU32,
}

impl Bars {
    /// Adds a memory BAR at `index`, whose size is a power of two.
    pub fn with(mut self, index: usize, address: GuestPhys, size: u64, flags: u32) -> Self {
        let mask = size.wrapping_neg();
        let halves = [(low(address.0) | flags, low(mask)), (high(address.0), high(mask))];
        let count = if flags & BAR_64 != 0 { 2 } else { 1 };
        self.values
            .iter_mut()
            .skip(index)
            .zip(halves)
            .take(count)
            .for_each(|(register, half)| *register = half);
        self
    }

    /// Ends any sizing.
    pub fn reset(&self) {
        self.sizing.store(0, SeqCst);
    }

    /// The register at `offset`.
    pub fn read(&self, offset: u16) -> u32 {
        let index = offset.wrapping_sub(offset::BAR_0) / 4;
        let Some(&(value, mask)) = self.values.get(usize::from(index)) else { return 0 };
        if self.sizing.load(SeqCst) >> index & 1 != 0 { value | mask } else { value }
    }

    /// A write that moves a BAR, as it would on a real function.
    pub fn relocate(&mut self, write: WordWrite) {
        let index = write.offset.wrapping_sub(offset::BAR_0) / 4;
        if let Some((value, mask)) = self.values.get_mut(usize::from(index)) {
            *value = write.merge(*value, *mask);
        }
    }

    /// Where the BAR at `index` is.
    pub fn address(&self, index: u16) -> GuestPhys {
        let [first, second] = [index, index + 1].map(|index| self.read(offset::BAR_0 + index * 4));
        let upper = if first & BAR_64 != 0 { second } else { 0 };
        GuestPhys(u64::from(upper) << 32 | u64::from(first & !0xf))
    }

    /// Ones in all the address bits start sizing a register, and any other value ends that.
    pub fn write(&self, write: WordWrite) {
        let bit = 1 << (write.offset.wrapping_sub(offset::BAR_0) / 4 % 8);
        self.sizing.update(SeqCst, SeqCst, |old| {
            if write.value | 0xf == u32::MAX { old | bit } else { old & !bit }
        });
    }
}

/// A function that exists only in software.
#[derive(Default)]
pub struct Function {
    id: u32,
    class: u32,
    pin: u8,
    bars: Bars,
    command: AtomicU32,
    line: AtomicU32,
}

impl Function {
    /// `class` has the base class, the subclass and the interface. `pin` is 1 for INTA, or 0.
    pub fn new(vendor: u16, device: u16, class: u32, pin: u8, bars: Bars) -> Self {
        Self {
            id: u32::from(device) << 16 | u32::from(vendor),
            class,
            pin,
            bars,
            ..Self::default()
        }
    }

    /// Puts it as firmware would leave it.
    pub fn reset(&self) {
        self.command.store(command::MEMORY, SeqCst);
        self.line.store(0, SeqCst);
        self.bars.reset();
    }

    /// Whether it may drive its interrupt pin.
    pub fn intx_enabled(&self) -> bool {
        self.command.load(SeqCst) & command::INTX_DISABLE == 0
    }

    /// The word at `offset`. `pending` says whether it has an interrupt to report.
    pub fn read(&self, offset: u16, pending: bool) -> u32 {
        match offset {
            offset::ID | offset::SUBSYSTEM => self.id,
            offset::COMMAND => {
                self.command.load(SeqCst) | if pending { command::INTX_STATUS } else { 0 }
            }
            offset::CLASS => self.class << 8 | 1,
            offset::BAR_0..=offset::BAR_5 => self.bars.read(offset),
            offset::INTERRUPT => u32::from(self.pin) << 8 | self.line.load(SeqCst),
            _ => 0,
        }
    }

    /// The guest writes to a word.
    pub fn write(&self, write: WordWrite) {
        match write.offset {
            offset::COMMAND => write.apply(
                &self.command,
                command::MEMORY | command::BUS_MASTER | command::INTX_DISABLE,
            ),
            offset::BAR_0..=offset::BAR_5 => self.bars.write(write),
            offset::INTERRUPT => write.apply(&self.line, 0xff),
            _ => {}
        }
    }
}
