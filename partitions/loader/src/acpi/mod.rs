//! The ACPI tables of a guest, which describe the machine of [`cloison_abi::machine`].
//!
//! They form one run of bytes that starts with the RSDP. Only the processors and the wires differ
//! from one partition to the next. With the most CPUs the run stays under 96 KiB.

mod dsdt;
mod madt;

use crate::firmware::ACPI_TABLES;
use acpi_tables::fadt::{FADT, FADTBuilder, Flags};
use acpi_tables::gas::{AccessSize, AddressSpace, GAS};
use acpi_tables::{Aml, mcfg::MCFG, rsdp::Rsdp, sdt::Sdt, xsdt::XSDT};
use alloc::{vec, vec::Vec};
use cloison_abi::machine::{ECAM, LegacyUart, port};
use cloison_abi::{ApicId, CpuId};
use zerocopy::IntoBytes;

const OEM_ID: [u8; 6] = *b"CLOISN";
const OEM_TABLE_ID: [u8; 8] = *b"CLOISON ";
const OEM_REVISION: u32 = 1;
const HEADER_SIZE: u32 = 36;

/// In the FADT's boot architecture flags. Those for legacy devices and for an 8042 stay clear.
const VGA_NOT_PRESENT: u16 = 1 << 2;

/// Something about a real device that its owner cannot find by probing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// INTA of a PCI function that is there at the start. The board tells of those that come later.
    Intx {
        /// The function's slot on the guest's bus.
        slot: u8,
        /// The pin of the guest's I/O APIC to which it leads.
        pin: u8,
    },
    /// The ports and the pin of a legacy UART.
    Uart(LegacyUart),
}

/// One of the machine's CPUs, as a partition sees it.
pub(crate) struct Processor {
    /// Its number in the machine, which ties its MADT entry to its device in the DSDT.
    uid: u8,
    apic_id: ApicId,
    owned: bool,
}

/// The partition's CPUs in their order, then all the others, which Linux can only be given later
/// if it saw them at boot. `None` if `cpus` is not a choice from `machine`.
pub(crate) fn processors(cpus: &[CpuId], machine: &[ApicId]) -> Option<Vec<Processor>> {
    let mut all = Vec::new();
    for (number, &apic_id) in machine.iter().enumerate() {
        all.push(Some(Processor { uid: number.try_into().ok()?, apic_id, owned: false }));
    }
    let mut ordered = Vec::new();
    for cpu in cpus {
        ordered.push(Processor { owned: true, ..all.get_mut(usize::from(cpu.0))?.take()? });
    }
    ordered.extend(all.into_iter().flatten());
    (!cpus.is_empty()).then_some(ordered)
}

/// The tables, to be placed at [`ACPI_TABLES`].
pub(crate) fn build(processors: &[Processor], wires: &[Wire]) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut append = |table: &dyn Aml| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = ACPI_TABLES.0 + bytes.len() as u64;
        table.to_aml_bytes(&mut bytes);
        address
    };

    let dsdt = append(&dsdt::build(processors, wires));
    let mut mcfg = MCFG::new(OEM_ID, OEM_TABLE_ID, OEM_REVISION);
    mcfg.add_ecam(ECAM.0, 0, 0, 0);
    let mut xsdt = XSDT::new(OEM_ID, OEM_TABLE_ID, OEM_REVISION);
    xsdt.add_entry(append(&fadt(dsdt)));
    xsdt.add_entry(append(&madt::build(processors)));
    xsdt.add_entry(append(&mcfg));
    let rsdp = Rsdp::new(OEM_ID, append(&xsdt));
    bytes[..Rsdp::len()].copy_from_slice(rsdp.as_bytes());
    bytes
}

/// Revision 6.5. Linux heeds the MADT's online-capable flag from 6.3 on.
fn fadt(dsdt: u64) -> FADT {
    let register =
        |port: u16| GAS::new(AddressSpace::SystemIo, 8, 0, AccessSize::ByteAccess, port.into());
    let mut fadt = FADTBuilder::new(OEM_ID, OEM_TABLE_ID, OEM_REVISION)
        .dsdt_64(dsdt)
        .flag(Flags::HwReducedAcpi)
        .flag(Flags::ForceApicPhysicalDestinationMode)
        .flag(Flags::ResetRegSup)
        .flag(Flags::Headless)
        // These two say that there is no such fixed button.
        .flag(Flags::PwrButton)
        .flag(Flags::SlpButton);
    fadt.iapc_boot_arch = VGA_NOT_PRESENT.into();
    fadt.reset_reg = register(port::RESET);
    fadt.reset_value = port::RESET_VALUE;
    fadt.sleep_control_reg = register(port::SLEEP_CONTROL);
    fadt.sleep_status_reg = register(port::SLEEP_STATUS);
    fadt.hypervisor_vendor_identity = u64::from_le_bytes(*b"Cloison\0").into();
    fadt.finalize()
}

/// Puts a header on `body`. It is appended at once, since each append sums the whole table.
fn table(signature: [u8; 4], revision: u8, body: &[u8]) -> Sdt {
    let mut table = Sdt::new(signature, HEADER_SIZE, revision, OEM_ID, OEM_TABLE_ID, OEM_REVISION);
    table.append_slice(body);
    table
}

/// An address or size that the ABI keeps below 4 GiB.
fn low(value: u64) -> u32 {
    value.try_into().expect("the ABI puts it below 4 GiB")
}
