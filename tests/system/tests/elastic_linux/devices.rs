//! Disks move between two running partitions, and their DMA follows memory that comes and goes.

use crate::linux::{Linux, M, assert_no_complaint, complete};
use cloison_system_tests::{Machine, Platform, Scratch};
use serde_json::json;
use std::fs;

const SIZE: usize = 256 << 10;

/// `disk` is an NVMe drive. `pinned` is a virtio disk with no MSI, so it needs its pin.
fn start(platform: Platform, iommu: &str) -> Machine {
    let config = format!(
        "[machine]
         iommu = '{iommu}'
         qemu_args = [
             '-drive', 'if=none,format=raw,cache=unsafe,id=disk,file=disk',
             '-device', 'nvme,serial=disk,drive=disk,addr=3',
             '-drive', 'if=none,format=raw,cache=unsafe,id=pinned,file=pinned',
             '-device', 'virtio-blk-pci,drive=pinned,vectors=0,disable-legacy=on,iommu_platform=on,addr=4',
         ]
         [device.disk]
         address = '00:03.0'
         [device.pinned]
         address = '00:04.0'
         intx = true
         [partition.old]
         cpus = 1
         memory = '192M'
         max_memory = '320M'
         kernel = 'builtin:linux-6.1'
         devices = ['disk', 'pinned']
         [partition.new]
         cpus = 2
         memory = '192M'
         max_memory = '320M'
         kernel = 'builtin:linux-6.12'"
    );
    Scratch::new(&config).file("disk", [0; SIZE]).file("pinned", [0; SIZE]).start(platform)
}

/// Reads what the last owner wrote and writes `next`, by DMA to and from the newest memory.
#[track_caller]
fn hand_on(owner: &Linux, device: &str, last: &str, next: &str) {
    let node = if device == "disk" { "/dev/nvme*n1" } else { "/dev/vd?" };
    let has_node = || owner.machine.exec(owner.name, &format!("test -b {node}")).status == Some(0);
    owner.machine.wait(node, || has_node().then_some(()));
    let found = owner.sh(&format!(
        "disk=$(echo {node})
         dd if=$disk bs=64k iflag=direct status=none | tr -d '\\0' | uniq
         yes {next} | head -c {SIZE} > /tmp/next
         dd if=/tmp/next of=$disk bs=64k oflag=direct conv=fsync status=none"
    ));
    assert_eq!(found, last);
    let image = fs::read(owner.machine.scratch().path().join(device)).unwrap();
    assert!(image == format!("{next}\n").repeat(SIZE / (next.len() + 1)).as_bytes());
}

#[track_caller]
fn move_to(device: &str, from: &Linux, to: &Linux) {
    let functions = |linux: &Linux| linux.sh("ls /sys/bus/pci/devices").lines().count();
    let before = (functions(from), functions(to));
    complete(to.machine, &["device", "move", device, "--to", to.name]);
    assert_eq!((functions(from) + 1, functions(to) - 1), before);
    assert!(to.machine.ps(to.name)["devices"].as_array().unwrap().contains(&json!(device)));
}

fn disks_move(platform: Platform, iommu: &str) {
    let machine = start(platform, iommu);
    let [old, new] = ["old", "new"].map(|name| Linux::booted(&machine, name, 192 * M));
    // One partition grows with its devices in place, and the other before they come.
    for linux in [&old, &new] {
        linux.resize(&["--memory", "320M"]);
    }
    for device in ["pinned", "disk"] {
        hand_on(&old, device, "", "one");
        move_to(device, &old, &new);
        hand_on(&new, device, "one", "two");
    }

    // The drive has a queue and a vector for the CPU that leaves.
    complete(&machine, &["resize", "new", "--cpus", "-1", "--memory", "-128M"]);
    complete(&machine, &["resize", "old", "--cpus", "+1"]);
    new.assert_size(1, 192 * M);
    old.assert_size(2, 320 * M);
    // In this order, each gets the slot that the other had at the boot.
    for device in ["pinned", "disk"] {
        hand_on(&new, device, "two", "six");
        move_to(device, &new, &old);
        hand_on(&old, device, "six", "ten");
    }

    let list = machine.cloison(&["device", "list", "--json"]).json();
    assert!(list.as_array().unwrap().iter().all(|it| it["faults"]["count"] == 0), "{list:#}");
    assert_no_complaint(&machine, "old");
    assert_no_complaint(&machine, "new");
}

#[test]
fn disks_move_under_vtd() {
    disks_move(Platform::Qemu10, "intel");
}

#[test]
fn disks_move_under_amd_vi() {
    disks_move(Platform::Qemu10, "amd");
}

#[test]
#[ignore = "slow"]
fn disks_move_on_qemu_7() {
    disks_move(Platform::Qemu7, "intel");
    disks_move(Platform::Qemu7, "amd");
}
