//! The MADT: the boot CPU first, then the partition's others, the rest of the machine's, and the
//! I/O APIC.

use super::{Processor, low, table};
use acpi_tables::madt::{EnabledStatus, IoApic, ProcessorLocalApic};
use acpi_tables::{Aml, sdt::Sdt};
use cloison_abi::machine::{IO_APIC, LOCAL_APIC};
use zerocopy::{Immutable, IntoBytes};

/// That of ACPI 6.3, the first with the online-capable flag.
const REVISION: u8 = 5;
/// The flags do not claim a pair of 8259s.
const FLAGS: u32 = 0;

/// The Processor Local x2APIC structure (ACPI 6.5, 5.2.12.12).
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct LocalX2Apic {
    kind: u8,
    length: u8,
    reserved: u16,
    apic_id: u32,
    flags: u32,
    uid: u32,
}

/// The entry for a CPU, in the form that suits every APIC id.
pub(super) fn x2apic(cpu: &Processor, status: EnabledStatus) -> [u8; 16] {
    let (apic_id, flags, uid) = (cpu.apic_id.0, status as u32, cpu.uid.into());
    zerocopy::transmute!(LocalX2Apic { kind: 9, length: 16, reserved: 0, apic_id, flags, uid })
}

pub(super) fn build(processors: &[Processor]) -> Sdt {
    // Ids below 255 belong in plain entries: once Linux 6.12 has seen one such entry, it drops
    // x2APIC entries with those ids. But it may also read all plain entries first, and the boot CPU
    // must be the first that it reads. So if that CPU needs an x2APIC entry, every CPU gets one.
    let plain_id = |cpu: &Processor| u8::try_from(cpu.apic_id.0).ok().filter(|&id| id != 0xff);
    let allow_plain = processors.first().and_then(plain_id).is_some();

    let mut body = [low(LOCAL_APIC.0), FLAGS].as_bytes().to_vec();
    for cpu in processors {
        let status =
            if cpu.owned { EnabledStatus::Enabled } else { EnabledStatus::DisabledOnlineCapable };
        match plain_id(cpu) {
            Some(id) if allow_plain => {
                ProcessorLocalApic::new(cpu.uid, id, status).to_aml_bytes(&mut body);
            }
            _ => body.extend_from_slice(&x2apic(cpu, status)),
        }
    }
    IoApic::new(0, low(IO_APIC.0), 0).to_aml_bytes(&mut body);
    table(*b"APIC", REVISION, &body)
}
