//! A user's own image, with nothing of ours inside, that onlines resources the usual way.

use crate::linux::{assert_no_complaint, complete};
use cloison_host::cpio::Archive;
use cloison_host::packages::{self, Kernel};
use cloison_system_tests::{Machine, Platform, Scratch, cache};
use std::fs;

const CONFIG: &str = "
[machine]
cpus = 4

[partition.own]
cpus = 1
memory = '192M'
max_memory = '400M'
kernel = 'kernel'
initrd = 'initrd'
cmdline = 'memhp_default_state=online_movable'
";

const RULE: &str = "$DEVPATH=/devices/system/cpu/cpu[0-9]+ 0:0 660 @echo 1 > /sys$DEVPATH/online\n";

/// Prints its size whenever that changes: the CPUs, and the MiB that it has gained.
const INIT: &str = r#"#!/busybox sh
/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod $module; done
mdev -d
read _ base _ < /proc/meminfo
while usleep 100000; do
    read _ total _ < /proc/meminfo
    now="size: $(nproc) and $(((total - base) / 1024));"
    [ "$now" = "$before" ] || echo "$now"
    before=$now
done
"#;

fn initrd(kernel: Kernel) -> Vec<u8> {
    let busybox = fs::read(packages::busybox(&cache()).unwrap()).unwrap();
    let mut archive = Archive::new();
    archive.device("dev/console", 5, 1).unwrap().file("busybox", 0o755, &busybox).unwrap();
    archive.folder("bin").unwrap().folder("proc").unwrap().folder("sys").unwrap();
    archive.file("init", 0o755, INIT.as_bytes()).unwrap();
    archive.file("etc/mdev.conf", 0o644, RULE.as_bytes()).unwrap();
    let modules = kernel.modules(&cache(), &["virtio_pci", "virtio_mem"]).unwrap();
    for (position, module) in modules.iter().enumerate() {
        archive.file(&format!("modules/{position:02}.ko"), 0o644, &module.bytes).unwrap();
    }
    archive.finish()
}

#[track_caller]
fn await_size(machine: &Machine, size: &str) {
    let is_latest = || {
        let console = machine.logs("own");
        console.rsplit_once("size: ")?.1.starts_with(&format!("{size};")).then_some(())
    };
    machine.wait(size, is_latest);
}

fn resizes(kernel: Kernel) {
    let image = fs::read(kernel.image(&cache()).unwrap()).unwrap();
    let scratch = Scratch::new(CONFIG).file("kernel", image).file("initrd", initrd(kernel));
    let machine = scratch.start(Platform::Qemu10);
    await_size(&machine, "1 and 0");
    for (cpus, memory, size) in
        [("3", "400M", "3 and 208"), ("1", "192M", "1 and 0"), ("2", "194M", "2 and 2")]
    {
        complete(&machine, &["resize", "own", "--cpus", cpus, "--memory", memory]);
        await_size(&machine, size);
    }
    assert_no_complaint(&machine, "own");
}

#[test]
fn linux_6_12_needs_only_an_mdev_rule() {
    resizes(Kernel::V6_12);
}

#[test]
#[ignore = "slow"]
fn linux_6_1_needs_only_an_mdev_rule() {
    resizes(Kernel::V6_1);
}
