//! A PVH firmware finds its way to a kernel, on every platform.

use crate::image::{self, ENTRY, ROOT, SYSTEM};
use crate::{FIRMWARE, MIB};
use cloison_system_tests::{Platform, Scratch, on_each_platform};
use std::fs::File;
use std::path::Path;

on_each_platform!(boots_the_first_disk_that_has_an_entry);

/// A bzImage that prints its command line and its initrd, and powers off.
fn kernel() -> Vec<u8> {
    const ENTRY_64: usize = 2 * 512 + 0x200;
    let print = |pointer: u16| {
        let [low, high] = pointer.to_le_bytes();
        [
            &[0x8b, 0x9e, low, high, 0, 0][..],    // mov ebx, [rsi + pointer]
            &[0x8a, 0x03, 0x84, 0xc0, 0x74, 0x05], // 1: mov al, [rbx]; test al, al; jz 2f
            &[0xee, 0xff, 0xc3, 0xeb, 0xf5],       // out dx, al; inc ebx; jmp 1b; 2:
        ]
        .concat()
    };
    let mut image = vec![0; ENTRY_64];
    image[0x1f1] = 1;
    // Protocol 2.15, relocatable, with a command line of up to 255 bytes.
    image[0x1fe..0x208].copy_from_slice(b"\x55\xaa\xeb\x6aHdrS\x0f\x02");
    (image[0x234], image[0x238]) = (1, 255);
    image.extend([0x66, 0xba, 0xf8, 0x03]); // mov dx, 0x3f8
    image.extend([0x228, 0x218].map(print).concat());
    let off = cloison_abi::machine::port::POWER_OFF_VALUE;
    image.extend([0x66, 0xba, 0x00, 0x06, 0xb0, off, 0xee]); // mov dx, 0x600; mov al, off; out dx, al
    image
}

fn boots_the_first_disk_that_has_an_entry(platform: Platform) {
    let config = r#"
        [partition.a]
        kernel = "firmware"
        cpus = 1
        memory = "16M"
        disks = ["blank", "boot"]

        [disk.blank]
        size = "1M"

        [disk.boot]
        image = "disk.img"
        size = "43M"
        read_only = true
    "#;
    let scratch = Scratch::new(config).file("firmware", FIRMWARE);
    // The firmware takes the initrd in one request of several pieces.
    let initrd = [b" and the initrd\n".to_vec(), vec![0; 200_000]].concat();
    image::bootable(scratch.path(), MIB, &kernel(), &initrd, "the options");
    // The rest is zeros and the spare GPT, and would take Bochs long to load.
    let disk = File::options().write(true).open(scratch.path().join("disk.img"));
    disk.unwrap().set_len(SYSTEM + MIB).unwrap();

    let today = || image::tool(Path::new("/"), &["date", "-u", "+%F"], "").stdout;
    let before = today();
    let outcome = scratch.run(platform);
    for line in [
        "a start info of version 1, with an RSDP and 16 MiB",
        "slot 29: a disk of 2048 sectors",
        "slot 29: it has no GPT",
        &format!("slot 30: a disk of {} sectors", (ROOT + 2 * MIB) / 512),
        "the system partition starts at sector 2048",
        &format!("the entry is {ENTRY}: Test"),
        "the options and the initrd",
    ] {
        outcome.exits(0).shows("a", line);
    }
    let console = outcome.console("a");
    // Bochs always starts on one day.
    let dates = if platform.is_bochs() { vec!["2025-01-01".into()] } else { vec![before, today()] };
    assert!(dates.iter().any(|date| console.contains(date)), "{outcome}");
}
