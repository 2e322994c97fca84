//! Stock Linux partitions talk by Ethernet and by vsock, and only as the config allows.
//!
//! A boot of Linux is dear, so each one answers many questions.

mod bench;
mod ethernet;
mod iperf;
mod uplink;
mod vsock;

use cloison_system_tests::{Machine, Platform, Scratch};
use std::net::{Ipv4Addr, TcpListener};

/// `a` is on both networks and in both groups. Nothing but the forwarded port leads in or out.
const CONFIG: &str = r#"
[machine]
qemu_args = [
    "-netdev", "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:PORT-10.0.2.15:7",
    "-device", "virtio-net-pci,netdev=net,romfile=,disable-legacy=on,iommu_platform=on",
]

[device.nic]
id = "1af4:1041"

[network.lan]
between = ["a", "b", "c"]
subnet = "10.0.1.0/24"

[network.wan]
between = ["a", "b"]
uplink = "nic"

[vsock.ab]
between = ["a", "b"]

[vsock.ac]
between = ["a", "c"]

[partition.a]
cpus = 1
memory = "160M"
kernel = "builtin:linux"
initrd = "iperf3.cpio"

[partition.b]
cpus = 1
memory = "160M"
kernel = "builtin:linux"
initrd = "iperf3.cpio"

[partition.c]
cpus = 1
memory = "160M"
kernel = "builtin:linux"
"#;

/// Linux ignores a device's request for a reset, so its drivers are bound again.
const RELOAD: &str = "
    for driver in virtio_net vmw_vsock_virtio_transport; do
        cd /sys/bus/virtio/drivers/$driver
        devices=$(echo virtio*)
        for device in $devices; do echo $device > unbind; done
        for device in $devices; do echo $device > bind; done
    done
    set +e
    read -r line < /proc/cmdline
    . /etc/cloison/services";

/// Runs a script that must succeed, and returns what it prints.
#[track_caller]
fn sh(machine: &Machine, partition: &str, script: &str) -> String {
    machine.exec(partition, &format!("set -e\n{script}")).exits(0).stdout.trim().into()
}

/// Starts a TCP server that outlives the command, and waits until it listens.
#[track_caller]
fn serve(machine: &Machine, partition: &str, port: u16, command: &str) {
    let script = format!(
        "setsid {command} < /dev/null > /dev/null 2>&1 &
         until netstat -ltn | grep -q ':{port} '; do usleep 50000; done"
    );
    sh(machine, partition, &script);
}

fn converse(platform: Platform) {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let scratch = Scratch::new(&CONFIG.replace("PORT", &port.to_string()));
    let machine = &scratch.file("iperf3.cpio", iperf::initrd()).start(platform);
    for partition in ["a", "b", "c"] {
        sh(machine, partition, "head -c 3000000 /dev/urandom > /tmp/data");
    }
    ethernet::pings_and_data_arrive(machine);
    iperf::runs(machine);
    ethernet::a_third_sees_no_unicast(machine);
    ethernet::a_third_cannot_pose_as_another(machine);
    uplink::the_host_gets_its_bytes_back(machine, port);
    vsock::data_arrives_both_ways(machine);
    vsock::others_are_refused(machine);
    vsock::a_restart_ends_connections(machine);
    ethernet::pings_and_data_arrive(machine);

    machine.cloison(&["restart", "supervisor", "--timeout", "280s"]).exits(0);
    for partition in ["a", "b", "c"] {
        sh(machine, partition, RELOAD);
    }
    ethernet::pings_and_data_arrive(machine);
    uplink::the_host_gets_its_bytes_back(machine, port);
    vsock::data_arrives_both_ways(machine);
    if platform == Platform::Qemu10 {
        ethernet::each_side_exits_at_most_once_for_64_kib(machine);
    }
}

#[test]
fn linux_partitions_converse_on_qemu_10() {
    converse(Platform::Qemu10);
}

#[test]
#[ignore = "slow"]
fn linux_partitions_converse_on_qemu_7() {
    converse(Platform::Qemu7);
}
