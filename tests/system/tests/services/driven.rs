//! The supervisor has real devices for as long as a service needs them.

use crate::scene::{self, ALL, CONFIG};
use cloison_system_tests::{Machine, Platform, Scratch};

const DEVICES: &str = r#"[device.ssd]
id = "1af4:1042"

[device.nic]
id = "1af4:1041"

[machine]
qemu_args = [
    "-blockdev", "driver=null-co,node-name=ssd,size=8388608,read-zeroes=on",
    "-device", "virtio-blk-pci,drive=ssd,disable-legacy=on,iommu_platform=on",
    "-netdev", "hubport,id=net,hubid=0",
    "-device", "virtio-net-pci,netdev=net,romfile=,disable-legacy=on,iommu_platform=on",
]"#;

/// Whether the supervisor has the disk and the NIC.
fn are_driven(machine: &Machine) -> [bool; 2] {
    let list = machine.cloison(&["device", "list"]).exits(0).stdout.clone();
    ["ssd", "nic"].map(|name| {
        let line = list.lines().find(|line| line.split_whitespace().any(|word| word == name));
        line.expect(name).contains("supervisor")
    })
}

#[test]
fn devices_follow_their_services() {
    let config = CONFIG.replace("[machine]", DEVICES);
    let config = config.replace("[disk.scratch]", "[disk.scratch]\ndevice = \"ssd\"");
    let config = config.replace("[network.lan]", "[network.lan]\nuplink = \"nic\"");
    let machine = scene::start(&config, Platform::Qemu7);
    assert_eq!(are_driven(&machine), [true, true]);
    let moved = machine.cloison(&["device", "move", "ssd", "--to", "vandal"]);
    moved.exits(1).reports("The supervisor drives ssd");

    machine.cloison(&["restart", "supervisor"]).exits(0);
    assert_eq!(are_driven(&machine), [true, true]);
    scene::revive(&machine, "neighbour");
    machine.expect("neighbour", "work 2", ALL);

    machine.cloison(&["destroy", "neighbour"]).exits(0);
    assert_eq!(are_driven(&machine), [false, true]);
    machine.cloison(&["destroy", "vandal"]).exits(0);
    assert_eq!(are_driven(&machine), [false, false]);

    machine.cloison(&["create", Scratch::CONFIG, "neighbour"]).exits(0);
    assert_eq!(machine.answer("neighbour", 0), "ready");
    machine.expect("neighbour", "work 2", ALL);
    assert_eq!(are_driven(&machine), [true, true]);
}
