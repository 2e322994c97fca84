//! Makes bootable disk images with the usual tools, none of which needs root.

use crate::MIB;
use cloison_system_tests::{Outcome, Platform, Process};
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

/// Where the system partition starts, and the root partition after it.
pub const SYSTEM: u64 = MIB;
pub const ROOT: u64 = SYSTEM + 40 * MIB;
pub const ENTRY: &str = "an-entry-with-a-long-name.conf";

/// Runs a program of the host in `folder`, and asserts its success.
#[track_caller]
pub fn tool(folder: &Path, line: &[&str], input: &str) -> Outcome {
    let mut command = Command::new(line[0]);
    command.args(&line[1..]).current_dir(folder).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    let outcome =
        Process::spawn(&mut command, input.as_bytes(), Platform::Qemu7.patience()).finish();
    outcome.exits(0);
    outcome
}

/// Makes `disk.img` in `folder`: a GPT disk with an empty root partition of `root` bytes, and a system
/// partition whose default entry starts `kernel`.
pub fn bootable(folder: &Path, root: u64, kernel: &[u8], initrd: &[u8], options: &str) {
    File::create(folder.join("disk.img")).unwrap().set_len(ROOT + root + MIB).unwrap();
    let [system, after, root] = [SYSTEM, ROOT, root].map(|bytes| bytes / 512);
    let size = after - system;
    // The system partition is not the table's first entry.
    let table = format!("label: gpt\n{after},{root},linux\n{system},{size},uefi\n");
    tool(folder, &["sfdisk", "--quiet", "--no-tell-kernel", "disk.img"], &table);

    let entry = format!("title Test\nlinux /vmlinuz\ninitrd /initrd.img\noptions {options}\n");
    let files = folder.join("system");
    fs::create_dir_all(files.join("loader/entries")).unwrap();
    for (name, bytes) in [
        ("loader/loader.conf", format!("default {ENTRY}\n").as_bytes()),
        (&format!("loader/entries/{ENTRY}"), entry.as_bytes()),
        ("vmlinuz", kernel),
        ("initrd.img", initrd),
    ] {
        fs::write(files.join(name), bytes).unwrap();
    }
    let volume = &format!("../disk.img@@{SYSTEM}");
    tool(&files, &["mformat", "-i", volume, "-F", "-c", "1", "-T", &size.to_string(), "::"], "");
    tool(&files, &["mcopy", "-i", volume, "-s", "loader", "vmlinuz", "initrd.img", "::"], "");
}
