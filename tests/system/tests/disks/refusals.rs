//! Files that cannot be disks, and places where a file cannot go.

use cloison_system_tests::{Platform, Scratch};

const PARTITION: &str = "[partition.a]\nkernel = \"builtin:echo\"\ncpus = 1\nmemory = \"16M\"\n";

fn with_file(name: &str) -> Scratch {
    Scratch::new(&format!("{PARTITION}disk = \"{name}\"\n")).file("good.img", [0; 1024])
}

#[test]
fn a_bad_file_is_refused_at_its_line() {
    for (name, cause, fix) in [
        ("absent.img", "there is no such file", "relative to the config"),
        ("ragged.img", "its 1000 bytes are not whole sectors", "truncate -s %512"),
        ("empty.img", "it is empty", "truncate -s 1G"),
        ("cloud.img", "qcow2", "qemu-img convert"),
        (".", "it is not a regular file", "raw disk image"),
    ] {
        let scratch = with_file(name).file("ragged.img", [0; 1000]).file("empty.img", []);
        let scratch = scratch.file("cloud.img", b"QFI\xfb".repeat(128));
        let outcome = scratch.cloison(&["check", Scratch::CONFIG]);
        outcome.exits(2).reports("cloison.toml:5").reports("as disk a").reports(cause).reports(fix);
    }
}

#[test]
fn one_file_under_two_names_is_not_two_disks() {
    let config = format!("{PARTITION}disk = \"good.img\"\n[disk.twin]\nfile = \"link.img\"\n");
    let scratch = with_file("good.img").file(Scratch::CONFIG, config);
    std::fs::hard_link(scratch.path().join("good.img"), scratch.path().join("link.img")).unwrap();
    scratch.cloison(&["check", Scratch::CONFIG]).exits(2).reports("also the file of disk twin");
}

#[test]
fn a_file_cannot_go_to_bochs_or_into_a_bundle() {
    let scratch = with_file("good.img");
    scratch.cloison(&["check", Scratch::CONFIG]).exits(0).prints("good.img on the host");
    scratch.run(Platform::Bochs).exits(2).reports("with `image`").reports("--on qemu");
    let bundle = scratch.cloison(&["bundle", Scratch::CONFIG, "-o", "out"]);
    bundle.exits(2).reports("with `image`").reports("a real disk");
    assert!(!scratch.path().join("out").exists());
}

#[test]
fn a_slice_must_lie_on_a_virtio_disk_that_can_hold_it() {
    const VIRTIO: &str = "virtio-blk-pci,disable-legacy=on,iommu_platform=on";
    for (model, node, slice, words) in [
        (VIRTIO, "", "offset = \"1M\"\nsize = \"2M\"", "which has 2M"),
        (VIRTIO, ",read-only=on", "", "read_only = true"),
        (
            &format!("{VIRTIO},logical_block_size=4096,physical_block_size=4096"),
            "",
            "offset = \"1K\"",
            "blocks of 4K",
        ),
        ("nvme,serial=a", "", "", "only virtio disks"),
    ] {
        let config = format!(
            "{PARTITION}disks = [\"data\"]
             [disk.data]
             device = \"ssd\"
             {slice}
             [device.ssd]
             address = \"00:08.0\"
             [machine]
             qemu_args = [
                 \"-blockdev\", \"null-co,node-name=ssd,size=2097152,read-zeroes=on{node}\",
                 \"-device\", \"{model},drive=ssd,addr=8\",
             ]"
        );
        Scratch::new(&config).run(Platform::Qemu10).exits(1).reports(words);
    }
}
