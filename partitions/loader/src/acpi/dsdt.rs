//! The DSDT: every device of the guest's machine that cannot be found by probing. It is joined from
//! parts that the build script has encoded.

use super::{Processor, Wire, madt, table};
use acpi_tables::aml::{Method, Name, PackageBuilder, Return, ZERO};
use acpi_tables::{Aml, AmlSink, madt::EnabledStatus, sdt::Sdt};
use alloc::{vec, vec::Vec};
use cloison_abi::machine::{UARTS, pin, slot};

include!(concat!(env!("OUT_DIR"), "/parts.rs"));

/// From revision 2 on, integers have 64 bits.
const REVISION: u8 = 2;
/// No less than what each CPU adds, and than all that is neither a CPU nor common.
const PROCESSOR_SIZE: usize = 320;
const OTHERS_SIZE: usize = 2048;

/// Encoded parts, one after another.
struct Joined<'a>(&'a [&'a [u8]]);

impl Aml for Joined<'_> {
    fn to_aml_bytes(&self, sink: &mut dyn AmlSink) {
        self.0.iter().for_each(|part| sink.vec(part));
    }
}

pub(super) fn build(processors: &[Processor], wires: &[Wire]) -> Sdt {
    let mut body =
        Vec::with_capacity(COMMON.len() + OTHERS_SIZE + processors.len() * PROCESSOR_SIZE);
    // The console comes first, for a guest that numbers its UARTs in the order of this table.
    body.extend_from_slice(COMMON);
    for (uart, device) in UARTS.into_iter().zip(REAL_UARTS) {
        if wires.contains(&Wire::Uart(uart)) {
            body.extend_from_slice(device);
        }
    }
    routing_table(wires).to_aml_bytes(&mut body);
    for cpu in processors {
        body.extend_from_slice(PROCESSORS[usize::from(cpu.uid)]);
        // `_MAT` is read only while `_STA` shows the CPU.
        body.extend_from_slice(&madt::x2apic(cpu, EnabledStatus::Enabled));
    }
    let cases = [Joined(&PROCESSOR_CASES[..processors.len()]), Joined(&[SLOT_CASES])];
    Method::new("\\_SB_.SEND".into(), 1, false, vec![&cases[0], &cases[1], &Return::new(&ZERO)])
        .to_aml_bytes(&mut body);
    table(*b"DSDT", REVISION, &body)
}

/// Every slot has an entry, in which the AML puts the pin of a device that arrives later.
fn routing_table(wires: &[Wire]) -> Name {
    let pin_of = |wanted| {
        wires.iter().find_map(|wire| match *wire {
            Wire::Intx { slot, pin } if slot == wanted => Some(pin),
            _ => None,
        })
    };
    let mut routes = PackageBuilder::new();
    for (number, &route) in (slot::CHANNELS..).zip(&ROUTES) {
        let pin = if number == slot::CHANNELS { Some(pin::CHANNELS) } else { pin_of(number) };
        routes.add_element(&Joined(&[route, &[pin.unwrap_or(0)]]));
    }
    Name::new("\\_SB_.PCI0._PRT".into(), &routes)
}
