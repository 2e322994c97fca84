//! The wording of whole explanations.

use super::*;
use cloison_abi::device::{DeviceFlags, ResetMethod};
use cloison_abi::status::Refusal;
use cloison_protocol::{AddressReport, Faults, Location, Owner, Partition, Region};

/// An NVMe disk of the partition `rogue`.
pub fn disk(faults: u64) -> Device {
    let kind = Some(Refusal::DmaFault.into());
    Device {
        location: Location::Pci { segment: 0, requester: 0x100 },
        vendor: 0x1b36,
        device: 0x10,
        class: 0x01_0802,
        name: Some("disk".into()),
        owner: Owner::Partition("rogue".into()),
        group: 0,
        ties: 0,
        reset: ResetMethod::Function.into(),
        flags: (DeviceFlags::DMA_CONFINED | DeviceFlags::INTERRUPTS_CONFINED).bits(),
        vectors: 65,
        pin: 1,
        line: Some(20),
        line_wired: false,
        faults: (faults > 0).then_some(Faults { count: faults, kind, address: 0x400_0000 }),
    }
}

fn text(why: &Why) -> String {
    super::text(why, 16 << 20, &[disk(3)], &[])
}

fn json(why: &Why) -> Value {
    super::json(why, 16 << 20, &[disk(3)], &[])
}

fn running() -> Why {
    let partition = Partition {
        name: "rogue".into(),
        state: State::Running,
        stop_reason: None,
        restarting: false,
        cpus: vec![2],
        memory: 16 << 20,
        devices: vec![],
        restarts: 0,
    };
    Why { partition, stop: None, earlier_crash: None, refusals: vec![], samples: vec![] }
}

fn incident(address: u64, value: u64) -> Incident {
    Incident { count: 3, cpu: 2, rip: 0x10_1234, address, value }
}

fn crashed(reason: StopReason, address: u64) -> Why {
    let mut why = running();
    why.partition.state = State::Crashed;
    let host_owner = Owner::Partition("db".into());
    why.stop = Some(Stop {
        reason: reason.into(),
        incident: incident(address, address),
        instruction: vec![0x48, 0x89, 0x08, 0xc3],
        address: Some(AddressReport { region: Region::Unmapped, host_owner }),
        refusals: vec![],
        restart_error: None,
        code_bits: 64,
    });
    why
}

fn refused(kind: Refusal, address: u64, value: u64) -> Why {
    let target = (kind == Refusal::ForeignInterrupt).then_some(Owner::Supervisor);
    let refused = Refused { kind: kind.into(), incident: incident(address, value), target };
    Why { refusals: vec![refused], ..running() }
}

#[test]
fn a_bad_write_shows_the_access_the_instruction_the_owner_and_the_fix() {
    let why = crashed(StopReason::BadWrite, 0x400_0000);
    let expected = "\
rogue crashed: it wrote to 0x4000000, outside its memory (16M, from 0 to 0x1000000).
  where:       CPU 2, at 0x101234
  instruction: mov [rax], rcx (48 89 08)
  owner:       the machine's own 0x4000000 belongs to partition db, and was untouched
  likely fix:  Look for a bad pointer or page table entry. If it expects more RAM, raise `memory`.
";
    assert_eq!(text(&why), expected);
    let stop = json!({
        "reason": "bad_write", "cpu": 2, "rip": 0x10_1234, "address": 0x400_0000,
        "value": 0x400_0000, "instruction": "mov [rax], rcx", "bytes": "48 89 08",
        "owner": "partition db",
    });
    assert_eq!(json(&why)["stop"], stop);
}

#[test]
fn every_reason_and_refusal_has_words_whatever_its_numbers() {
    for number in [0, 0xcf9, 0xfed0_0000, u64::MAX] {
        let stops = StopReason::ALL.iter().map(|&reason| crashed(reason, number));
        let refusals = Refusal::ALL.iter().map(|&kind| refused(kind, number, number));
        for text in stops.chain(refusals).map(|why| text(&why)) {
            assert!(!text.contains("does not know"), "{text}");
        }
    }
}

#[test]
fn well_known_things_are_named() {
    for (why, words) in [
        (refused(Refusal::MachineMsr, 0x1a0, 1), "wrote 0x1 to MSR 0x1a0 (IA32_MISC_ENABLE)"),
        (refused(Refusal::UnknownPort, 0x64, 0), "port 0x64 (the keyboard controller)"),
        (refused(Refusal::Hypercall, 0x126, 0), "(DestroyPartition), which only the supervisor"),
        (
            refused(Refusal::ForeignInterrupt, 0, 0x400),
            "aimed an NMI at APIC id 0, which belongs to the supervisor",
        ),
        (crashed(StopReason::BadRead, 0xfed0_00f0), "where an HPET would be"),
    ] {
        assert!(text(&why).contains(words), "{}", text(&why));
    }
}

#[test]
fn a_spinning_cpu_is_located() {
    let sample = CpuSample { cpu: 2, activity: Some(Activity::InterruptsOff.into()), rip: 0x1000 };
    let why = Why { samples: vec![sample], ..running() };
    assert_eq!(text(&why), "rogue is running.\n  CPU 2 is at 0x1000 with interrupts off.\n");
    let cpus = json!([{ "cpu": 2, "activity": "interrupts_off", "rip": 0x1000, "gate": null }]);
    assert_eq!((&json(&why)["cpus"], &json(&why)["stop"]), (&cpus, &Value::Null));
}

#[test]
fn a_dma_fault_names_the_device_the_address_and_the_fix_and_says_when_it_is_capped() {
    let mut why = refused(Refusal::DmaFault, 0x400_0000, 0x100);
    why.partition.devices.push("disk".into());
    let expected = "\
rogue is running.

Refused:
  It let its device disk (01:00.0) reach for 0x4000000, outside its memory (16M, from 0 to \
0x1000000); the IOMMU blocked that.
    That was the last of 3 like it.
    Give a device only physical addresses in the partition's own RAM. Look for a virtual address, \
a cut one, or a stale descriptor.
";
    assert_eq!(text(&why), expected);
    assert_eq!(json(&why)["refusals"][0]["device"], json!({"name": "disk", "address": "01:00.0"}));
    assert_eq!(json(&why)["devices"][0]["faults"]["capped"], false);

    let cap = "Recording is capped at 100 faults of disk (01:00.0).";
    assert!(super::text(&why, 16 << 20, &[disk(100)], &[]).contains(cap));
    assert!(super::text(&why, 16 << 20, &[], &[]).contains("its device 01:00.0 reach"));
    let lines = faults(&disk(100));
    assert_eq!(lines[0], "disk (01:00.0): 100 faults blocked, the last DMA at 0x4000000");
    assert!(lines[1].contains("only physical addresses") && lines[2].contains(cap), "{lines:?}");
}

#[test]
fn a_refused_msi_says_what_is_wrong_with_it() {
    for (address, data, words) in [
        (0xfee0_3000, 0x40, "for APIC id 3, which is not its own"),
        (0xfee0_2000, 0x400, "that asks for an NMI (address 0xfee02000, data 0x400)"),
        (0xfee0_2000, 0x2, "with the reserved vector 0x2"),
        (0xfee0_2000, 0x140, "with lowest-priority delivery"),
        (0xfee0_2004, 0x40, "for a logical destination"),
        (0x1000, 0x40, "that is not aimed at an APIC"),
    ] {
        let text = text(&refused(Refusal::DeviceInterrupt, data << 32 | address, 0x100));
        assert!(text.contains(&format!("its device disk (01:00.0) an MSI {words}")), "{text}");
    }
}

#[test]
fn gates_are_named_for_faults_and_for_cpus() {
    use cloison_protocol::{GateAccess, GateState};
    let mut why = refused(Refusal::GateFault, 0x5000, 7);
    why.samples.push(CpuSample { cpu: 2, activity: Some(Activity::InGate.into()), rip: 0x10 });
    let gates = [Gate {
        number: 7,
        name: "store".into(),
        owner: "db".into(),
        access: Some(GateAccess::Guarded),
        state: GateState::Poisoned("web".into()),
        cpus: vec![2],
        last_fault: None,
    }];
    let report = super::json(&why, 16 << 20, &[], &gates);
    for words in [
        "CPU 2 is at 0x10 in gate store of db.",
        "It called gate store of db, and the call faulted on reaching for 0x5000",
        "store (owned by db) is closed until db restarts, because a call kept web from stopping",
    ] {
        assert!(report["explanation"].as_str().unwrap().contains(words), "{report:#}");
    }
    assert_eq!([&report["cpus"][0]["gate"], &report["refusals"][0]["gate"]], ["store"; 2]);
    assert_eq!(report["gates"][0]["state"], "poisoned");
    assert!(text(&why).contains("gate number 7"));
}

#[test]
fn plugged_memory_is_placed_where_it_is() {
    let text = super::text(&crashed(StopReason::BadRead, 0x90_0000), 8 << 20, &[], &[]);
    assert!(text.contains("(16M, from 0 to 0x800000 and 8M from 0x100000000 up)"), "{text}");
}

#[test]
fn a_watchdog_blames_no_instruction() {
    let mut why = crashed(StopReason::Watchdog, 0);
    why.stop.as_mut().unwrap().address = None;
    let expected = "\
rogue crashed: it did not feed its watchdog in time, so the supervisor stopped it.
  likely fix:  Look for a hang at the end of `cloison logs rogue`. If it was only slow, raise `watchdog`.
";
    assert_eq!(text(&why), expected);
}
