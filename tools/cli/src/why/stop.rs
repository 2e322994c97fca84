//! Plain words for each reason to stop.

use super::{Account, Guest, names};
use cloison_abi::PAGE_SIZE;
use cloison_abi::machine::{ECAM, ECAM_SIZE, HIGH_RAM, LOW_RAM_END};
use cloison_abi::status::StopReason;
use cloison_plan::{Cpus, ImageId, Partition, Size};
use cloison_protocol::{Incident, Owner, Region, Stop};

const HPET: u64 = 0xfed0_0000;
const USE_MOV: &str = "Use aligned MOV instructions on device registers, and run no code there.";

/// What the partition did, and the likely fix.
pub fn account(stop: &Stop, guest: &Guest) -> Account {
    let Incident { address, value, .. } = stop.incident;
    let logs = format!("`cloison logs {}`", guest.name);
    let access = |verb: &str| {
        let Account { what, fix } = place(stop, guest);
        Account { what: format!("{verb} {address:#x}, {what}"), fix }
    };
    match stop.reason.known() {
        Some(StopReason::None) => Account::plain("has not been started"),
        Some(StopReason::PowerOff) => Account::plain("powered off"),
        Some(StopReason::Requested) => Account::plain("was stopped by the supervisor"),
        Some(StopReason::Reset) => {
            Account::plain(format!("asked for a reset through {}", names::port(address)))
        }
        Some(StopReason::Panic) => Account::new(
            "reported a panic",
            format!("Read its message at the end of its console: {logs}."),
        ),
        Some(StopReason::TripleFault) => Account::new(
            "caused a triple fault: an exception that it could not handle, nor the double fault",
            "Check its IDT, stack and page tables. A refusal's #GP or #UD may have started it.",
        ),
        Some(StopReason::BadRead) => access("read"),
        Some(StopReason::BadWrite) => access("wrote to"),
        Some(StopReason::BadExecute) => Account::new(
            access("tried to execute code at").what,
            "Only its own RAM can be executed. Look for a bad function pointer, return address or \
             page table entry.",
        ),
        Some(StopReason::Undecodable) if u16::try_from(address).is_ok() => Account::new(
            format!("used an instruction that is not emulated on {}", names::port(address)),
            "Use IN and OUT, not their string forms.",
        ),
        Some(StopReason::Undecodable) => {
            Account::new(access("used an instruction that is not emulated on").what, USE_MOV)
        }
        Some(StopReason::InvalidState) => Account::new(
            format!("reached a state that the CPU refuses to run (vendor's code {value:#x})"),
            "Check what it last loaded into its control registers, EFER and segments.",
        ),
        Some(StopReason::UnhandledExit) => Account::new(
            format!("caused an exit that is not handled (vendor's code {value:#x})"),
            "Avoid hardware task switches. The CPU's manual lists the other exit codes.",
        ),
        Some(StopReason::MachineCheck) => Account::new(
            "was struck by a machine check",
            "The hardware is at fault, not the guest. Read the firmware's error log.",
        ),
        Some(StopReason::Watchdog) => Account::new(
            "did not feed its watchdog in time, so the supervisor stopped it",
            format!("Look for a hang at the end of {logs}. If it was only slow, raise `watchdog`."),
        ),
        _ => Account::new(
            format!("stopped for reason {}, which this version does not know", stop.reason.0),
            "Use the cloison that started the machine.",
        ),
    }
}

/// Who owns the machine's own memory at the address, if anybody does.
pub fn host_owner(stop: &Stop) -> Option<String> {
    let owner = &stop.address.as_ref()?.host_owner;
    (!matches!(owner, Owner::Absent | Owner::Free)).then(|| names::owner(owner))
}

/// What lies at the address in the guest's machine.
fn place(stop: &Stop, guest: &Guest) -> Account {
    let within = |start: u64, size: u64| stop.incident.address.wrapping_sub(start) < size;
    match stop.address.as_ref().map_or(&Region::Unmapped, |report| &report.region) {
        Region::Ram => Account::plain("in its own memory"),
        Region::InfoPage => {
            Account::new("in the read-only page that describes it", "Only read that page.")
        }
        Region::IoApic => Account::new("in the I/O APIC", USE_MOV),
        Region::LocalApic => Account::new(
            "where an xAPIC's registers would be",
            "Use the APIC's MSRs: a partition always has an x2APIC.",
        ),
        Region::Ecam => Account::new("in PCI configuration space", USE_MOV),
        Region::ChannelRegisters => Account::new("in the channel device's registers", USE_MOV),
        Region::ChannelDirectory => {
            Account::new("in the read-only directory of its channels", "Only read the directory.")
        }
        Region::Channel(name) => Account::plain(format!("in channel {name}")),
        Region::ChannelWindow => Account::new(
            "in a part of the channel window that holds no channel",
            "Stay within the offset and size that the directory gives.",
        ),
        Region::PciWindow => Account::new(
            "in a part of the PCI window that holds no device",
            "Read each device's address from its BARs, which cannot be moved.",
        ),
        _ if within(HPET, PAGE_SIZE) => Account::new(
            "where an HPET would be",
            "Use the TSC and the APIC timer: a partition has no HPET.",
        ),
        _ if within(ECAM.0, 256 * ECAM_SIZE) => Account::new(
            "where further PCI buses would be",
            "Scan bus 0 alone, as the MCFG table says.",
        ),
        _ => Account::new(
            format!("outside its memory ({})", guest.ram),
            "Look for a bad pointer or page table entry. If it expects more RAM, raise `memory`.",
        ),
    }
}

/// "16M, from 0 to 0x1000000". What it has beyond its `base` has been plugged in elsewhere.
pub fn ram(memory: u64, base: u64) -> String {
    let base = base.min(memory);
    let mut text = format!("{}, from 0 to {:#x}", Size(memory), base.min(LOW_RAM_END.0));
    if let Some(high @ 1..) = base.checked_sub(LOW_RAM_END.0) {
        text += &format!(" and from {:#x} to {:#x}", HIGH_RAM.0, (HIGH_RAM + high).0);
    }
    if memory > base {
        let growth = Partition::new("", Cpus::Count(1), base, ImageId(0)).growth().start;
        text += &format!(" and {} from {:#x} up", Size(memory - base), growth.0);
    }
    text
}
