//! Walks the tables from the RSDP, checking every checksum on the way.

use crate::images::pvh;
use crate::support::{M, number, read};
use cloison_abi::{ApicId, CpuId, machine::UARTS};
use cloison_loader::{Boot, Wire};
use std::collections::BTreeMap;

const ENABLED: u32 = 1;
const ONLINE_CAPABLE: u32 = 2;
const PLAIN: u8 = 0;
const X2APIC: u8 = 9;

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..][..4].try_into().unwrap())
}

fn tables(cpus: &[u16], machine: &[u32]) -> BTreeMap<String, Vec<u8>> {
    tables_with(cpus, machine, &[])
}

pub fn tables_with(cpus: &[u16], machine: &[u32], wires: &[Wire]) -> BTreeMap<String, Vec<u8>> {
    let cpus: Vec<_> = cpus.iter().copied().map(CpuId).collect();
    let machine: Vec<_> = machine.iter().copied().map(ApicId).collect();
    let kernel = pvh(8);
    let layout = Boot::new(&kernel, 16 * M).layout_with_devices(&cpus, &machine, wires).unwrap();
    let checked = |address, size| {
        let bytes = read(&layout, address, size);
        assert_eq!(bytes.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte)), 0);
        assert!(address >= 0xe_0000 && address + size <= 0xf_8000);
        bytes
    };
    let table = |address: u32| checked(address.into(), number(&layout, u64::from(address) + 4, 4));

    assert!(checked(0xe_0000, 20).starts_with(b"RSD PTR "));
    let xsdt = table(word(&checked(0xe_0000, 36), 24));
    let mut all: Vec<_> = xsdt[36..].chunks(8).map(|entry| table(word(entry, 0))).collect();
    all.push(table(word(&all[0], 140)));
    all.into_iter().map(|table| (String::from_utf8_lossy(&table[..4]).into(), table)).collect()
}

/// The kind, the UID, the APIC id and the flags of each processor in the MADT.
fn processors(cpus: &[u16], machine: &[u32]) -> Vec<(u8, u32, u32, u32)> {
    let madt = &tables(cpus, machine)["APIC"];
    let (mut rest, mut found) = (&madt[44..], vec![]);
    while let &[kind, length, uid, id, ..] = rest {
        match kind {
            PLAIN => found.push((kind, uid.into(), id.into(), word(rest, 4))),
            X2APIC => found.push((kind, word(rest, 12), word(rest, 4), word(rest, 8))),
            _ => assert_eq!((kind, word(rest, 4), word(rest, 8)), (1, 0xfec0_0000, 0)),
        }
        rest = &rest[length.into()..];
    }
    found
}

#[test]
fn the_fadt_describes_a_reduced_machine_that_can_reset_and_power_off() {
    let tables = tables(&[1], &[0, 1]);
    assert_eq!(tables.keys().collect::<Vec<_>>(), ["APIC", "DSDT", "FACP", "MCFG"]);
    let fadt = &tables["FACP"];
    assert!((fadt[8], fadt[131]) >= (6, 3));
    let (reset, physical, reduced) = (1 << 10, 1 << 19, 1 << 20);
    assert_eq!(word(fadt, 112) & (reset | physical | reduced), reset | physical | reduced);
    assert_eq!(fadt[109], 1 << 2, "no VGA and no 8042");
    let port = |offset: usize| (fadt[offset], fadt[offset + 1], word(fadt, offset + 4));
    assert_eq!([116, 244, 256].map(port), [(1, 8, 0xcf9), (1, 8, 0x600), (1, 8, 0x601)]);
    assert_eq!((fadt[128], word(&tables["MCFG"], 44)), (6, 0xe000_0000));
}

#[test]
fn the_boot_cpu_is_first_and_foreign_cpus_are_online_capable() {
    assert_eq!(
        processors(&[2, 3], &[0, 255, 6, 300]),
        [
            (PLAIN, 2, 6, ENABLED),
            (X2APIC, 3, 300, ENABLED),
            (PLAIN, 0, 0, ONLINE_CAPABLE),
            (X2APIC, 1, 255, ONLINE_CAPABLE),
        ]
    );
}

#[test]
fn a_boot_cpu_with_a_high_id_makes_every_entry_an_x2apic() {
    assert_eq!(
        processors(&[2, 1], &[0, 6, 300]),
        [(X2APIC, 2, 300, ENABLED), (X2APIC, 1, 6, ENABLED), (X2APIC, 0, 0, ONLINE_CAPABLE)]
    );
}

#[test]
fn the_tables_of_the_largest_machine_fit() {
    let machine: Vec<_> = (0..256).map(|number| number * 16).collect();
    assert_eq!(processors(&[255, 7], &machine).len(), 256);
}

#[test]
fn wires_become_routes_and_uarts_that_follow_the_console() {
    let (intx, uart) =
        (|slot, pin| Wire::Intx { slot, pin }, |index: usize| Wire::Uart(UARTS[index]));
    let dsdt = &tables_with(&[1], &[0, 1], &[uart(2), intx(31, 23), intx(2, 17), uart(0)])["DSDT"];
    let find = |part: &[u8]| dsdt.windows(part.len()).position(|window| window == part);
    // The address, INTA, no link, and the pin.
    let route = |slot, pin| find(&[0x0c, 0xff, 0xff, slot, 0, 0, 0, 0x0a, pin]).is_some();
    assert_eq!(
        [route(1, 16), route(2, 17), route(31, 23), route(3, 17)],
        [true, true, true, false]
    );
    // Eight ports, then an interrupt that is an edge and active high.
    let uart = |port: u16, pin| {
        find(&[&port.to_le_bytes()[..], &[1, 8, 0x89, 6, 0, 0b11, 1, pin]].concat())
    };
    let [console, com2, com4] =
        [uart(0x3f8, 4), uart(0x2f8, 6), uart(0x2e8, 8)].map(Option::unwrap);
    assert!(console < com2 && com2 < com4 && uart(0x3e8, 7).is_none());
}
