//! Plain words for each thing that a partition can be refused.

use super::{Account, names};
use cloison_abi::hypercall::{Call, FIRST_MANAGEMENT_CALL};
use cloison_abi::status::Refusal;
use cloison_protocol::{Incident, Owner, Refused};

/// What the partition tried and what it got instead, and the likely fix.
pub fn account(refused: &Refused) -> Account {
    let Incident { address, value, .. } = refused.incident;
    let (msr, interrupt) = (names::msr(address), names::interrupt(value));
    match refused.kind.known() {
        Some(Refusal::UnknownMsr) => Account::new(
            format!("used {msr}, which a partition does not have, and got #GP"),
            "Check CPUID first, or handle the #GP. A kernel that only probes is unharmed.",
        ),
        Some(Refusal::MachineMsr) => Account::new(
            format!("wrote {value:#x} to {msr}, which acts beyond its own CPU, and got #GP"),
            "Leave machine-wide settings to the firmware.",
        ),
        Some(Refusal::MsrValue) => Account::new(
            format!("wrote the invalid value {value:#x} to {msr}, and got #GP"),
            "Keep reserved bits clear, and enable only what CPUID offers.",
        ),
        Some(Refusal::ApicBase) => Account::new(
            format!(
                "wrote {value:#x} to the APIC base MSR, to move the APIC or leave x2APIC mode, and \
                 got #GP"
            ),
            "Use the APIC as it is found: enabled, in x2APIC mode.",
        ),
        Some(Refusal::UnknownPort) => Account::new(
            format!("used {}, which reads as ones and ignores writes", names::port(address)),
            "A probe is harmless. Otherwise use only the devices that the ACPI tables list.",
        ),
        Some(Refusal::ForeignInterrupt) => {
            let whose = match &refused.target {
                Some(Owner::Absent) => "no CPU has".into(),
                Some(Owner::Free) | None => "is not its own".into(),
                Some(owner) => format!("belongs to {}", names::owner(owner)),
            };
            Account::new(
                format!("aimed {interrupt} at APIC id {address}, which {whose}; nothing was sent"),
                "Take APIC ids from the MADT's enabled CPUs. Signal other partitions by a channel.",
            )
        }
        Some(Refusal::InterruptMode) => Account::new(
            format!("asked for {interrupt} (command {value:#x}); nothing was sent"),
            "Send vectors from 16 up or, by IPI only, NMI, INIT or SIPI.",
        ),
        Some(Refusal::Hypercall) => hypercall(address),
        Some(Refusal::CacheFlush) => Account::new(
            "ran INVD or WBINVD, which act on caches that others share, so it was skipped",
            "Its memory is coherent, so no flush is needed. CLFLUSH works on single lines.",
        ),
        Some(Refusal::Virtualization) => Account::new(
            "ran a VMX or SVM instruction, and got #UD",
            "A partition cannot run a hypervisor. Make its guests partitions of their own.",
        ),
        Some(Refusal::ControlRegister) => {
            let register = if address == 0 { "XCR0".into() } else { format!("CR{address}") };
            Account::new(
                format!("wrote the forbidden value {value:#x} to {register}, and got #GP"),
                "Enable only what CPUID offers.",
            )
        }
        Some(Refusal::ExceptionLoop) => {
            let exception = match address {
                1 => "#DB".into(),
                17 => "#AC".into(),
                vector => format!("exception {vector}"),
            };
            Account::new(
                format!("keeps raising {exception} at one instruction, and makes no progress"),
                "Check that handler's stack and the debug registers: its entry faults again.",
            )
        }
        Some(Refusal::Unanswered) => Account::new(
            format!(
                "got no answer in time from the device that the supervisor serves at {address:#x}; \
                 a read gave ones, and a write may be lost"
            ),
            "The guest is not at fault. `cloison events` shows whether the supervisor was being \
             restarted. If the device stays dead, restart the partition.",
        ),
        _ => Account::new(
            format!("met refusal {}, which this version does not know", refused.kind.0),
            "Use the cloison that started the machine.",
        ),
    }
}

fn hypercall(number: u64) -> Account {
    match Call::from_number(number) {
        Some(call) if number >= FIRST_MANAGEMENT_CALL => Account::new(
            format!("made hypercall {number:#x} ({call:?}), which only the supervisor may make"),
            "Manage partitions with the cloison command.",
        ),
        Some(call) => Account::new(
            format!("made hypercall {number:#x} ({call:?}) without the right to"),
            "Outside ring 0, pass the channel device's token in R10.",
        ),
        None => Account::new(
            format!("made hypercall {number:#x}, which does not exist"),
            "Put the call's number in RAX. KVM's hypercalls are not implemented.",
        ),
    }
}
