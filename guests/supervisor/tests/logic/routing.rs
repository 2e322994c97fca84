//! INTx lines, from firmware that `iasl` compiles.

use crate::fake::{Machine, owned};
use crate::fake_devices::Device;
use crate::rig::*;
use cloison_abi::DeviceId;
use cloison_abi::device::RequestFlags;
use cloison_abi::status::Standing;
use cloison_plan::Selector;
use std::{fs, process::Command};

pub const FIRMWARE: &str = include_str!("firmware.asl");
/// A root bridge, and the start of a `_PRT` method for it.
const ROOT: &str = r#"Device (\_SB.PCI0) { Name (_HID, "PNP0A03") Method (_PRT, 0, Serialized) {"#;

pub fn compile(signature: &str, body: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let source =
        format!(r#"DefinitionBlock ("", "{signature}", 2, "TEST", "TEST", 1) {{ {body} }}"#);
    fs::write(folder.path().join("table.asl"), source).unwrap();
    let output = Command::new("iasl").arg("table.asl").current_dir(&folder).output();
    let output = output.expect("iasl is missing: run `cargo xtask setup`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(folder.path().join("table.aml")).unwrap()
}

/// A machine in which the last of `path` is behind the others, and `b` has it with its pin.
fn rig(tables: &[Vec<u8>], path: &[[u16; 3]], pin: u8) -> Rig {
    let mut machine = Machine::new(6, 32);
    machine.aml = tables.into();
    for (id, &address) in (0..).zip(path) {
        let mut device = Device::pci(id, address, (1, 1));
        device.status.parent = DeviceId(id.saturating_sub(1));
        device.status.ownership = owned(Standing::Hypervisor, 0);
        machine.devices.push(device);
    }
    let function = machine.devices.last_mut().unwrap();
    (function.status.ownership, function.status.pin) = (owned(Standing::Dirty, 0), pin);
    function.config.insert(0x3c, 11);

    let mut system = system();
    system
        .devices
        .push(cloison_plan::Device::new("card", Selector::Address(function.status.address)));
    system.devices[0].intx = true;
    system.partitions[1].devices.push("card".into());
    let mut rig = Rig::new(bundle(&system), machine);
    rig.step();
    rig
}

/// The line and whether it is active low, or why the boot failed.
fn line(tables: &[Vec<u8>], path: &[[u16; 3]], pin: u8) -> Result<(u32, bool), String> {
    let mut rig = rig(tables, path, pin);
    rig.settle();
    let request = rig.machine().devices.last().unwrap().requests.first().copied();
    let request = request.ok_or_else(|| rig.failure())?;
    let flags = RequestFlags::from_bits_retain(request.flags);
    assert_eq!((request.pin, flags.contains(RequestFlags::INTX)), (17, true));
    Ok((request.interrupt, flags.contains(RequestFlags::ACTIVE_LOW)))
}

#[track_caller]
fn assert_refused(result: Result<(u32, bool), String>, cause: &str) {
    let text = result.unwrap_err();
    assert!(text.contains(cause) && text.contains("Remove `intx = true`"), "{text}");
}

#[test]
fn pins_lead_to_the_lines_of_apic_mode() {
    // It takes more than one call to read.
    let padding = format!("Name (FILL, Buffer () {{ {} }})", "1, ".repeat(4000));
    let tables = [compile("DSDT", &(padding + FIRMWARE))];
    assert_eq!(line(&tables, &[[0, 2, 0]], 1), Ok((16, true)));
    assert_eq!(line(&tables, &[[0, 2, 3]], 2), Ok((17, true)));
    assert_eq!(line(&tables, &[[0, 3, 0]], 1), Ok((22, false)), "by a fixed link");
    assert_eq!(line(&tables, &[[0, 4, 0]], 1), Ok((11, true)), "by a link that firmware set");
    assert_eq!(line(&tables, &[[0x80, 6, 0]], 3), Ok((40, true)), "by a table that a loop builds");
    assert_refused(line(&tables, &[[0, 5, 0]], 1), "_CRS of its link device depends on registers");
    assert_refused(line(&tables, &[[0, 9, 0]], 1), "no _PRT of the firmware lists it");
    assert_refused(line(&tables, &[[0x40, 0, 0]], 1), "no root bridge for bus 40");
    assert_refused(line(&[], &[[0, 2, 0]], 1), "no root bridge for bus 00");
}

#[test]
fn bridges_without_a_table_turn_the_pin() {
    let mut tables = vec![compile("DSDT", FIRMWARE)];
    assert_eq!(line(&tables, &[[0, 2, 0], [1, 0, 0]], 2), Ok((17, true)));
    assert_eq!(line(&tables, &[[0, 2, 0], [1, 3, 0], [2, 6, 0]], 2), Ok((18, true)));
    assert_eq!(line(&tables, &[[0, 0x1c, 1], [3, 0, 0]], 1), Ok((30, true)));
    assert_eq!(line(&tables, &[[0, 0x1c, 1], [3, 0, 0], [4, 5, 0]], 1), Ok((31, true)));

    let later = r"External (\_SB.PCI0.S10, DeviceObj)
        Scope (\_SB.PCI0.S10) { Name (_PRT, Package () { Package () { 0xffff, 1, 0, 55 } }) }";
    tables.push(compile("SSDT", later));
    assert_eq!(line(&tables, &[[0, 2, 0], [1, 0, 0]], 2), Ok((55, true)));
    assert_refused(line(&tables, &[[0x80, 1, 0], [0x81, 0, 0]], 1), "_ADR of a bridge depends on");
}

#[test]
fn aml_that_needs_hardware_or_never_ends_is_refused() {
    const TABLE: &str = "Return (Package () { Package () { 0x2ffff, 0, 0, 16 } })";
    const TOO_MUCH: &str = "takes too many steps, or nests too deep";
    let register = "OperationRegion (IO, SystemIO, 0x80, 1) Field (IO, ByteAcc) { PORT, 8 }";
    let run = |code: &str| {
        line(
            &[compile("DSDT", &format!("{register} {ROOT} {code} {TABLE} }} }}"))],
            &[[0, 2, 0]],
            1,
        )
    };
    assert_eq!(run("PORT = 1 Local0 = PORT + 1 Sleep (100000)"), Ok((16, true)));
    for (code, cause) in [
        ("PORT = 1 If (PORT & 1) { Noop }", "depends on registers"),
        ("While (1) { }", TOO_MUCH),
        ("_PRT ()", TOO_MUCH),
        (
            "Local0 = 1 While (1) { Local1 = Package (1) {} Local1[0] = Local0 Local0 = Local1 }",
            TOO_MUCH,
        ),
        ("Local0 = 0xffffffffffff Local1 = Package (Local0) {}", TOO_MUCH),
        ("Local0 = 0 Local1 = 1 % Local0", "is malformed"),
        ("Fatal (1, 2, 3)", "unsupported AML opcode 0x5b32"),
    ] {
        assert_refused(run(code), cause);
    }
}

#[test]
fn damaged_tables_give_a_line_or_a_reason() {
    let table = compile("DSDT", FIRMWARE);
    let mut refused = 0;
    for (offset, damage) in
        (36..table.len()).zip([0x01, 0x40, 0xff, 0x10, 0x80].into_iter().cycle())
    {
        let mut damaged = table.clone();
        damaged[offset] ^= damage;
        let path = [[[0, 0x1c, 1], [3, 0, 0]], [[0, 4, 0], [1, 0, 0]]][offset % 2];
        let failure = rig(&[damaged], &path, 1).failure();
        assert!(failure.is_empty() || failure.contains("the line of its INTx pin is unknown"));
        refused += usize::from(!failure.is_empty());
    }
    assert!(refused > 50, "{refused}");
    assert_refused(line(&[table[..20].into()], &[[0, 2, 0]], 1), "AML is malformed");
}
