//! Stock Linux on every kind of disk, in one boot.

use crate::MIB;
use crate::image::tool;
use cloison_system_tests::{Machine, Platform, Scratch};
use std::fs;

const CONFIG: &str = r#"
    [partition.a]
    kernel = "builtin:linux"
    cpus = 1
    memory = "256M"
    disk = "host, 1.img"
    disks = ["low", "high", "scratch", "copy", "fixed", "sour"]

    [partition.idle]
    kernel = "builtin:echo"
    cpus = 1
    memory = "16M"
    disks = ["fixed"]

    [disk.low]
    device = "ssd"
    offset = "1M"
    size = "1M"

    [disk.high]
    device = "ssd"
    offset = "2M"

    [disk.scratch]
    size = "1M"

    [disk.copy]
    image = "seed.img"

    [disk.fixed]
    file = "seed.img"
    read_only = true

    [disk.sour]
    device = "sour"

    [device.ssd]
    address = "00:08.0"

    # Its flushes fail.
    [device.sour]
    address = "00:09.0"

    [machine]
    qemu_args = [
        "-blockdev", "file,node-name=ssd,filename=ssd.img",
        "-device", "virtio-blk-pci,drive=ssd,addr=8,disable-legacy=on,iommu_platform=on",
        "-blockdev", "blkdebug,node-name=sour,image.driver=file,image.filename=sour.img,inject-error.0.event=none,inject-error.0.iotype=flush",
        "-device", "virtio-blk-pci,drive=sour,addr=9,disable-legacy=on,iommu_platform=on",
    ]
"#;
const HOST_FILE: &str = "host, 1.img";
const SIZE: usize = 1 << 20;

/// `put DISK WORD` fills a disk with lines of the word, and `has DISK WORD` fails unless that is what it
/// holds. Both go past Linux's cache.
const SHELL: &str = r#"
    set -e -o pipefail
    lines() { (yes $1 || :) | head -c 1048576; }
    put() { lines $2 | dd of=/dev/$1 bs=256k iflag=fullblock oflag=direct conv=fsync status=none; }
    has() { [ "$(dd if=/dev/$1 bs=256k iflag=direct status=none | md5sum)" = "$(lines $2 | md5sum)" ]; }
"#;

fn lines(word: &str) -> Vec<u8> {
    format!("{word}\n").bytes().cycle().take(SIZE).collect()
}

#[track_caller]
fn shell(machine: &Machine, script: &str) -> String {
    machine.exec("a", &format!("{SHELL}{script}")).exits(0).stdout.clone()
}

#[track_caller]
fn assert_holds(machine: &Machine, file: &str, words: &[&str]) {
    let expected: Vec<_> = words.iter().flat_map(|word| lines(word)).collect();
    let found = fs::read(machine.scratch().path().join(file)).unwrap();
    assert!(found == expected, "{file} does not hold {words:?}");
}

fn every_kind_of_disk(platform: Platform, kernel: &str) {
    let scratch = Scratch::new(&CONFIG.replace("builtin:linux", kernel));
    let scratch = scratch.file(HOST_FILE, lines("before")).file("seed.img", lines("seed"));
    let scratch = scratch.file("ssd.img", ["nobody", "one", "two"].map(lines).concat());
    let machine = scratch.file("sour.img", lines("sour")).start(platform);

    they_come_in_order_and_say_what_they_are(&machine);
    writes_reach_their_own_place_alone(&machine);
    a_flush_reaches_the_real_disk(&machine);
    a_second_machine_may_only_share_reading(&machine, platform);
    traffic_goes_on_over_a_restart_of_the_supervisor(&machine);
    a_new_partition_finds_the_file_again(&machine);
}

fn they_come_in_order_and_say_what_they_are(machine: &Machine) {
    let list =
        "cd /sys/block; for it in vd*; do echo $(cat $it/serial) $(cat $it/size $it/ro); done";
    let names = ["a", "low", "high", "scratch", "copy", "fixed", "sour"];
    let expected = names.map(|it| format!("{it} {} {}\n", MIB / 512, u8::from(it == "fixed")));
    assert_eq!(shell(machine, list), expected.concat());
    shell(machine, "has vda before; has vdb one; has vdc two; has vde seed; has vdf seed");
    shell(machine, "cmp -n 1048576 /dev/vdd /dev/zero");
}

fn writes_reach_their_own_place_alone(machine: &Machine) {
    shell(machine, "for it in a b c d e; do put vd$it $it$it & done; wait");
    shell(machine, "for it in a b c d e; do has vd$it $it$it; done; ! put vdf no");
    assert_holds(machine, HOST_FILE, &["aa"]);
    assert_holds(machine, "ssd.img", &["nobody", "bb", "cc"]);
    assert_holds(machine, "seed.img", &["seed"]);
}

fn a_flush_reaches_the_real_disk(machine: &Machine) {
    let outcome = machine.exec("a", &format!("{SHELL}put vdg sweet"));
    outcome.exits(1).reports("Input/output error");
    assert_holds(machine, "sour.img", &["sweet"]);
}

fn a_second_machine_may_only_share_reading(machine: &Machine, platform: Platform) {
    let second = |file: &str, read_only: bool| {
        let file = machine.scratch().path().join(file);
        Scratch::new(&format!(
            "[partition.b]\nkernel = \"builtin:echo\"\ncpus = 1\nmemory = \"16M\"\ndisks = [\"it\"]
             [disk.it]\nfile = {file:?}\nread_only = {read_only}"
        ))
    };
    for (file, read_only) in [(HOST_FILE, false), (HOST_FILE, true), ("seed.img", false)] {
        second(file, read_only).run(platform).exits(1).reports("another machine is using it");
    }
    assert_eq!(second("seed.img", true).start(platform).ps("b")["state"], "running");
}

fn traffic_goes_on_over_a_restart_of_the_supervisor(machine: &Machine) {
    let traffic = "
        round=0
        until [ -e /tmp/enough ]; do
            round=$((round + 1))
            for it in vda vdb vdd; do put $it $round; has $it $round; done
        done
        put vda last
        echo sound > /tmp/verdict";
    shell(machine, &format!("({traffic}) > /dev/console 2>&1 < /dev/null &"));
    let file = machine.scratch().path().join(HOST_FILE);
    for _ in 0..3 {
        let before = fs::read(&file).unwrap();
        machine.wait("traffic", || (fs::read(&file).unwrap() != before).then_some(()));
        machine.cloison(&["restart", "supervisor"]).exits(0);
    }
    shell(machine, "touch /tmp/enough; until [ -e /tmp/verdict ]; do sleep 1; done; has vde ee");
    assert_holds(machine, HOST_FILE, &["last"]);
}

fn a_new_partition_finds_the_file_again(machine: &Machine) {
    let folder = machine.scratch().path();
    tool(folder, &["cp", HOST_FILE, "other.img"], "");
    fs::write(folder.join("firmware"), crate::FIRMWARE).unwrap();
    let create = |file: &str| {
        let config = format!(
            "[partition.c]\nkernel = \"firmware\"\ncpus = 1\nmemory = \"16M\"\ndisk = {file:?}"
        );
        fs::write(folder.join("c.toml"), config).unwrap();
        machine.cloison(&["create", "c.toml"])
    };
    create("other.img").exits(2).reports("the machine was started without it");
    machine.cloison(&["destroy", "idle"]).exits(0);
    create(HOST_FILE).exits(1).reports("overlap");
    machine.cloison(&["destroy", "a"]).exits(0);
    create(HOST_FILE).exits(0);
    machine.wait_for_line("c", "it has no GPT");
}

#[test]
fn qemu_10() {
    every_kind_of_disk(Platform::Qemu10, "builtin:linux");
}

#[test]
#[ignore = "slow"]
fn qemu_7_with_linux_6_12() {
    every_kind_of_disk(Platform::Qemu7, "builtin:linux-6.12");
}
