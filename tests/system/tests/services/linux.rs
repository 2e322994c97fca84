//! Both kernels of `builtin:linux` set up their services by themselves.

use cloison_system_tests::{Platform, Scratch};

const CONFIG: &str = r#"
[partition.old]
cpus = 1
memory = "192M"
kernel = "builtin:linux-6.1"
cmdline = "quiet"
disks = ["first", "second"]

[partition.new]
cpus = 1
memory = "192M"
kernel = "builtin:linux-6.12"
cmdline = "quiet"
disks = ["second"]

[disk.second]
image = "second.img"
read_only = true

[disk.first]
size = "2M"

[network.lan]
between = ["old", "new"]
subnet = "10.0.1.0/24"

[vsock.rpc]
between = ["old", "new"]

[folder.shared]
between = ["old", "new"]
size = "4M"
"#;

#[test]
#[ignore = "slow"]
fn both_kernels_find_their_services() {
    let machine = Scratch::new(CONFIG).file("second.img", "second").start(Platform::Qemu7);
    let script = "mke2fs -F /dev/vda && mkdir /disk && mount -t ext4 /dev/vda /disk \
                  && head -c 6 /dev/vdb > /mnt/shared/note && test -e /dev/vsock";
    machine.exec("old", script).exits(0);
    let script = "ping -c 1 127.0.0.1 && ping -c 1 10.0.1.1 && test -e /dev/vsock \
                  && cat /mnt/shared/note /sys/block/vda/ro";
    machine.exec("new", script).exits(0).prints("second1");
}
