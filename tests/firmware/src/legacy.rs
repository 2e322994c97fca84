//! The devices on fixed ports: the 16550, the RTC and pvpanic.

use core::fmt::{self, Write};
use x86::io::{inb, outb};

const UART: u16 = 0x3f8;
const RTC: u16 = 0x70;
const PVPANIC: u16 = 0x505;

fn read(port: u16) -> u8 {
    // SAFETY: none of these devices touches memory.
    unsafe { inb(port) }
}

fn write(port: u16, value: u8) {
    // SAFETY: as for `read`.
    unsafe { outb(port, value) }
}

/// Sets 38,400 baud and 8N1, and turns the FIFOs and the receiver's interrupt on.
pub fn open_console() {
    for (register, value) in [(1, 0), (3, 0x80), (0, 3), (1, 0), (3, 3), (2, 0xc7), (4, 11), (1, 1)]
    {
        write(UART + register, value);
    }
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const LINE_STATUS: u16 = UART + 5;
        const HAS_ROOM: u8 = 1 << 5;
        for byte in text.bytes() {
            while read(LINE_STATUS) & HAS_ROOM == 0 {}
            write(UART, byte);
        }
        Ok(())
    }
}

pub fn say(line: fmt::Arguments) {
    _ = writeln!(Console, "firmware: {line}");
}

/// The year of the century, the month and the day.
pub fn date() -> [u8; 3] {
    const STATUS_A: u8 = 0x0a;
    const UPDATING: u8 = 1 << 7;
    const STATUS_B: u8 = 0x0b;
    const BINARY: u8 = 1 << 2;
    let register = |number| {
        write(RTC, number);
        read(RTC + 1)
    };
    let base = if register(STATUS_B) & BINARY == 0 { 16 } else { 10 };
    while register(STATUS_A) & UPDATING != 0 {}
    [9, 8, 7].map(register).map(|value| value / base * 10 + value % base)
}

/// Gives up, in a way that a test hears of.
pub fn stop() -> ! {
    loop {
        write(PVPANIC, 1);
    }
}
