//! The devices of the guest's machine that cannot be found by probing, and never come or go.
//!
//! Hardware-reduced ACPI has no ISA interrupts, so each interrupt is an extended descriptor that
//! names a pin of the I/O APIC.

use crate::aml::{Encoded, device, encode, name};
use crate::hotplug;
use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, EISAName, IO, Interrupt, Memory32Fixed, Name, Package,
    ResourceTemplate, Scope, ZERO,
};
use cloison_abi::machine::{self, ECAM, ECAM_SIZE, pin, port};

/// All that is the same for every partition.
pub fn common() -> Encoded {
    let console = uart(0, port::UART, pin::UART);
    let devices = [hotplug::board(), pci_root(), motherboard(), rtc(), pvpanic(), events()];
    Encoded::from_iter([
        encode(&Scope::new("\\_SB_".into(), vec![&Encoded::from_iter(devices)])),
        console,
        encode(&name("_S5_", &Package::new(vec![&port::SLEEP_TYPE_S5, &ZERO]))),
    ])
}

fn pci_root() -> Encoded {
    use AddressSpaceCacheable::{NotCacheable, PreFetchable};
    let start_32 = machine::PCI_WINDOW_32.0;
    let last_32 = start_32 + machine::PCI_WINDOW_32_SIZE - 1;
    let start_64 = machine::PCI_WINDOW_64.0;
    let last_64 = start_64 + machine::PCI_WINDOW_64_SIZE - 1;
    let windows = resources(vec![
        &AddressSpace::new_bus_number(0u16, 0),
        &ports(port::PCI_ADDRESS, 8),
        &AddressSpace::new_io(0, port::PCI_ADDRESS - 1, None),
        &AddressSpace::new_io(port::PCI_ADDRESS + 8, u16::MAX, None),
        &AddressSpace::new_memory(NotCacheable, true, low(start_32), low(last_32), None),
        &AddressSpace::new_memory(PreFetchable, true, start_64, last_64, None),
    ]);

    device(
        "PCI0",
        vec![
            &eisa_id("PNP0A08"),
            &name("_CID", &EISAName::new("PNP0A03")),
            &name("_UID", &ZERO),
            &name("_SEG", &ZERO),
            &name("_BBN", &ZERO),
            &windows,
            &hotplug::slots(),
        ],
    )
}

/// An entry of the `_PRT` up to its last byte, which is the pin.
pub fn route(slot: u8) -> Encoded {
    // Any function in the slot, INTA, no link device, the pin.
    let any_function = u32::from(slot) << 16 | 0xffff;
    encode(&Package::new(vec![&any_function, &ZERO, &ZERO, &u8::MAX])).without_last(1)
}

/// Linux trusts the MCFG only if a motherboard device reserves its range.
fn motherboard() -> Encoded {
    let ecam = Memory32Fixed::new(true, low(ECAM.0), low(ECAM_SIZE));
    device("MBRD", vec![&eisa_id("PNP0C02"), &resources(vec![&ecam])])
}

pub fn uart(uid: u8, port: u16, pin: u8) -> Encoded {
    let resources = resources(vec![&ports(port, 8), &edge(pin)]);
    device(
        &format!("\\_SB_.COM{}", uid + 1),
        vec![&eisa_id("PNP0501"), &name("_UID", &uid), &resources],
    )
}

/// Without this node, Linux assumes that the clock has ISA interrupt 8.
fn rtc() -> Encoded {
    device("RTC_", vec![&eisa_id("PNP0B00"), &resources(vec![&ports(port::RTC, 2)])])
}

fn pvpanic() -> Encoded {
    device("PANC", vec![&name("_HID", &"QEMU0001"), &resources(vec![&ports(port::PVPANIC, 1)])])
}

/// The generic event device.
fn events() -> Encoded {
    let interrupt = resources(vec![&edge(pin::EVENTS)]);
    let handler = hotplug::event_handler();
    device("GED_", vec![&name("_HID", &"ACPI0013"), &name("_UID", &ZERO), &interrupt, &handler])
}

fn eisa_id(id: &str) -> Name {
    name("_HID", &EISAName::new(id))
}

fn resources(descriptors: Vec<&dyn Aml>) -> Name {
    name("_CRS", &ResourceTemplate::new(descriptors))
}

fn ports(first: u16, count: u8) -> IO {
    IO::new(first, first, 1, count)
}

fn edge(pin: u8) -> Interrupt {
    let (consumer, edge_triggered, active_low, shared) = (true, true, false, false);
    Interrupt::new(consumer, edge_triggered, active_low, shared, pin.into())
}

/// An address or size that the ABI keeps below 4 GiB.
fn low(value: u64) -> u32 {
    value.try_into().expect("the ABI puts it below 4 GiB")
}
