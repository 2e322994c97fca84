//! What each I/O port means. No port reaches the real machine unless the partition owns it.

use cloison_abi::machine::port;

/// The keyboard controller's command port, and the command that pulses the reset line.
const KEYBOARD_RESET: (u16, u8) = (0x64, 0xfe);
/// System control port A, whose bit 0 resets the machine.
const FAST_RESET: u16 = 0x92;
/// Guests write to the POST port to wait a moment.
const DELAY: u16 = 0x80;
/// Bit 2 of the reset control register starts the reset.
const RESET_NOW: u8 = 1 << 2;
const RTC_DATA: u16 = port::RTC + 1;
const UART_LAST: u16 = port::UART + 7;
const PCI_DATA_LAST: u16 = port::PCI_DATA + 3;
/// The pvpanic event for a panic. Reading the port shows the events that are supported.
const PANICKED: u8 = 1;

/// What to do with an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The console's register with this offset.
    Uart(u16),
    /// The RTC's index.
    RtcIndex,
    /// The RTC's data.
    RtcData,
    /// The PCI configuration address.
    PciAddress,
    /// PCI configuration data, at this offset in the addressed word.
    PciData(u16),
    /// Tell the supervisor to look at the partition's replies.
    Kick,
    /// Stop the partition, which has powered off.
    PowerOff,
    /// Restart the partition.
    Reset,
    /// Stop the partition, which has panicked.
    Panic,
    /// Read this value, or ignore the write.
    Constant(u32),
    /// Read ones, or ignore the write, and count the access.
    Unknown,
}

/// Decides an access of `size` bytes. `written` is the low byte of a write, and `None` for a read.
#[inline]
pub fn decide(number: u16, size: u8, written: Option<u8>) -> Verdict {
    match (number, size, written) {
        (port::UART..=UART_LAST, 1, _) => Verdict::Uart(number - port::UART),
        (port::RTC, 1, _) => Verdict::RtcIndex,
        (RTC_DATA, 1, _) => Verdict::RtcData,
        (port::PCI_ADDRESS, 4, _) => Verdict::PciAddress,
        (port::PCI_DATA..=PCI_DATA_LAST, _, _) => Verdict::PciData(number - port::PCI_DATA),
        (port::SLEEP_CONTROL, 1, Some(port::POWER_OFF_VALUE)) => Verdict::PowerOff,
        (port::RESET, 1, Some(value)) if value & RESET_NOW != 0 => Verdict::Reset,
        (FAST_RESET, 1, Some(value)) if value & 1 != 0 => Verdict::Reset,
        (_, 1, Some(value)) if (number, value) == KEYBOARD_RESET => Verdict::Reset,
        (port::PVPANIC, 1, Some(value)) if value & PANICKED != 0 => Verdict::Panic,
        (port::EVENTS, _, Some(_)) => Verdict::Kick,
        (port::PVPANIC, 1, _) => Verdict::Constant(PANICKED.into()),
        (port::SLEEP_CONTROL | port::SLEEP_STATUS | port::EVENTS | port::RESET, _, _) => {
            Verdict::Constant(0)
        }
        (DELAY, _, Some(_)) => Verdict::Constant(0),
        _ => Verdict::Unknown,
    }
}
