//! Two guests that have one function of each kind, and share all but their disks.

use cloison_system_tests::{Machine, Platform, Scratch};

pub const KINDS: [&str; 4] = ["disk", "network", "vsock", "folder"];
/// A guest's answer when something holds for every kind.
pub const ALL: &str = "disk network vsock folder";

pub const CONFIG: &str = r#"
[machine]
cpus = 4
memory = "192M"

[partition.vandal]
cpus = 1
memory = "16M"
max_memory = "32M"
kernel = "vandal.elf"
disks = ["own"]

[partition.neighbour]
cpus = 1
memory = "16M"
kernel = "vandal.elf"
disks = ["scratch"]

[disk.own]
image = "own.img"
size = "3M"

[disk.scratch]
size = "1M"

[network.lan]
between = ["vandal", "neighbour"]
subnet = "10.0.1.0/24"

[vsock.rpc]
between = ["vandal", "neighbour"]

[folder.shared]
between = ["vandal", "neighbour"]
size = "4M"
"#;

pub fn start(config: &str, platform: Platform) -> Machine {
    let scratch = Scratch::new(config).file("own.img", "pristine");
    let machine =
        scratch.file("vandal.elf", include_bytes!(env!("CLOISON_VANDAL_ELF"))).start(platform);
    for name in ["vandal", "neighbour"] {
        assert_eq!(machine.answer(name, 0), "ready");
    }
    machine
}

/// Asserts that what `from` sends on the network and on vsock arrives. Each `token` is for one use.
#[track_caller]
pub fn reaches(machine: &Machine, from: &str, to: &str, token: u32) {
    machine.expect(from, &format!("call {token}"), "network vsock");
    let has_arrived = || machine.ask(to, &format!("heard {token}")) == "network vsock";
    machine.wait("the call", || has_arrived().then_some(()));
}

/// The lines of `cloison events` about devices of a partition that have stopped.
pub fn faults(machine: &Machine, partition: &str) -> Vec<String> {
    let events = machine.cloison(&["events"]).exits(0).stdout.clone();
    let is_fault =
        |line: &&str| line.contains(partition) && line.contains("until its driver resets");
    events.lines().filter(is_fault).map(String::from).collect()
}

/// Has a guest take up its devices after a restart of the supervisor.
#[track_caller]
pub fn revive(machine: &Machine, partition: &str) {
    machine.expect(partition, "stopped", "network vsock");
    // The folder runs on, and must be mounted again. This guest does that only after a reset.
    machine.expect(partition, "loop folder", "network vsock folder");
    machine.expect(partition, "start", "network vsock folder");
}
