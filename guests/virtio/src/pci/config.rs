//! PCI configuration space: the header and the capabilities (virtio 1.2, 4.1.2 and 4.1.4).

use super::{Transport, bar, common::Common, extract, msix};
use crate::Device;
use cloison_abi::machine::served;

/// In the command register.
pub(super) const MEMORY_SPACE: u16 = 1 << 1;
pub(super) const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLE: u16 = 1 << 10;
/// In the status register.
const HAS_CAPABILITIES: u64 = 1 << 4;

const VENDOR: u64 = 0x1af4;
/// Added to the virtio device id.
const FIRST_DEVICE_ID: u64 = 0x1040;
/// Both tell a driver that there is no legacy interface.
const REVISION: u64 = 1;
const SUBSYSTEM: u64 = 0x40;

/// The 32-bit words of the header.
const IDS: u64 = 0x00;
const COMMAND: u64 = 0x04;
const CLASS: u64 = 0x08;
const BAR: u64 = 0x10;
const SUBSYSTEM_IDS: u64 = 0x2c;
const CAPABILITIES: u64 = 0x34;
const INTERRUPT: u64 = 0x3c;

/// The capabilities, in the order of their list.
const MSIX: u64 = 0x40;
const COMMON: u64 = 0x50;
const ISR: u64 = 0x60;
const DEVICE: u64 = 0x70;
const NOTIFY: u64 = 0x80;
const WINDOW: u64 = 0xa0;

const MSIX_TABLE: u64 = MSIX + 4;
const MSIX_PENDING: u64 = MSIX + 8;
const WINDOW_BAR: u64 = WINDOW + 4;
const WINDOW_OFFSET: u64 = WINDOW + 8;
const WINDOW_LENGTH: u64 = WINDOW + 12;
const WINDOW_DATA: u64 = WINDOW + 16;

const MSIX_ID: u64 = 0x11;
const VENDOR_ID: u64 = 0x09;
/// What the BAR shows while it is sized.
const BAR_MASK: u64 = (1 << 32) - served::SLOT_SIZE;

impl Transport {
    pub(super) fn decodes_memory(&self) -> bool {
        self.registers.command & MEMORY_SPACE != 0
    }

    pub(super) fn read_config(&mut self, device: &dyn Device, offset: u64, size: usize) -> u64 {
        let word = match (offset & !3, self.window()) {
            (WINDOW_DATA, Some((at, length))) => self.read_bar(device, at, length),
            (at, _) => self.word(device, at),
        };
        extract(&word.to_le_bytes(), offset % 4, size)
    }

    pub(super) fn write_config(&mut self, device: &mut dyn Device, offset: u64, bytes: &[u8]) {
        let mut word = self.word(device, offset & !3).to_le_bytes();
        let places = word[..4].iter_mut().skip((offset % 4) as usize);
        places.zip(bytes).for_each(|(place, &byte)| *place = byte);
        let [a, b, c, d, ..] = word;
        let value = u32::from_le_bytes([a, b, c, d]);

        let registers = &mut self.registers;
        match offset & !3 {
            COMMAND => {
                let writable = MEMORY_SPACE | BUS_MASTER | INTX_DISABLE;
                registers.command = u16::from_le_bytes([a, b]) & writable;
            }
            BAR => registers.is_sizing = (u64::from(value) & BAR_MASK == BAR_MASK).into(),
            INTERRUPT => registers.interrupt_line = a,
            MSIX => {
                let writable = msix::ENABLE | msix::MASK_ALL;
                registers.msix_control = u16::from_le_bytes([c, d]) & writable;
            }
            WINDOW_BAR => registers.window_bar = a,
            WINDOW_OFFSET => registers.window_offset = value,
            WINDOW_LENGTH => registers.window_length = value,
            WINDOW_DATA => {
                if let Some((at, length)) = self.window() {
                    self.write_bar(device, at, &word[..length]);
                }
            }
            _ => {}
        }
    }

    /// The part of the BAR that the driver has chosen to reach through configuration space.
    fn window(&self) -> Option<(u64, usize)> {
        let registers = &self.registers;
        (registers.window_bar == 0 && matches!(registers.window_length, 1 | 2 | 4))
            .then_some((registers.window_offset.into(), registers.window_length as usize))
    }

    fn word(&self, device: &dyn Device, offset: u64) -> u64 {
        let registers = &self.registers;
        match offset {
            IDS => (FIRST_DEVICE_ID + u64::from(self.model.id)) << 16 | VENDOR,
            COMMAND => HAS_CAPABILITIES << 16 | u64::from(registers.command),
            CLASS => u64::from(self.model.class) << 16 | REVISION,
            BAR if registers.is_sizing != 0 => BAR_MASK,
            BAR => served::REGISTERS.0 + u64::from(self.slot) * served::SLOT_SIZE,
            SUBSYSTEM_IDS => SUBSYSTEM << 16 | VENDOR,
            CAPABILITIES => MSIX,
            INTERRUPT => registers.interrupt_line.into(),
            MSIX => {
                let control = u64::from(registers.msix_control) | (self.vectors() as u64 - 1);
                control << 16 | COMMON << 8 | MSIX_ID
            }
            MSIX_TABLE => bar::MSIX_TABLE,
            MSIX_PENDING => bar::MSIX_PENDING,
            WINDOW_BAR => registers.window_bar.into(),
            WINDOW_OFFSET => registers.window_offset.into(),
            WINDOW_LENGTH => registers.window_length.into(),
            _ => capability_word(offset, device.config().len() as u64),
        }
    }
}

/// A word of a virtio capability. The notifications' multiplier is 0, so all queues share a register.
fn capability_word(offset: u64, config_size: u64) -> u64 {
    // Linux refuses an empty structure.
    let after_isr = if config_size == 0 { NOTIFY } else { DEVICE };
    let (next, length, kind, start, size) = match offset & !0xf {
        COMMON => (ISR, 16, 1, bar::COMMON, size_of::<Common>() as u64),
        ISR => (after_isr, 16, 3, bar::ISR, 1),
        DEVICE => (NOTIFY, 16, 4, bar::DEVICE, config_size.next_multiple_of(4)),
        NOTIFY => (WINDOW, 20, 2, served::NOTIFY, 4),
        WINDOW => (0, 20, 5, 0, 0),
        _ => return 0,
    };
    match offset & 0xf {
        0 => kind << 24 | length << 16 | next << 8 | VENDOR_ID,
        8 => start,
        12 => size,
        _ => 0,
    }
}
