//! The partitions have the CIDs 3, 4 and 5.

use crate::sh;
use cloison_system_tests::{Machine, Process};

fn listen(machine: &Machine, partition: &str, script: &str) -> Process {
    let script = format!("exec 2>&1; {script}");
    let mut listener = machine.spawn(&["exec", partition, "--", "sh", "-c", &script], b"");
    listener.wait_for("Listening");
    listener
}

pub fn data_arrives_both_ways(machine: &Machine) {
    let [a, b] = ["a", "b"].map(|partition| sh(machine, partition, "md5sum < /tmp/data"));
    let listener = listen(machine, "b", "cloison-agent vsock listen 80 < /tmp/data | md5sum");
    assert_eq!(sh(machine, "a", "cloison-agent vsock connect 4 80 < /tmp/data | md5sum"), b);
    listener.finish().exits(0).prints(&a);
}

pub fn others_are_refused(machine: &Machine) {
    let listener = listen(machine, "c", "cloison-agent vsock listen 80 < /dev/null");
    for (partition, address) in [("b", "5 80"), ("a", "5 81"), ("a", "2 80"), ("a", "9 80")] {
        let script = format!("cloison-agent vsock connect {address} < /dev/null");
        machine.exec(partition, &script).exits(1).reports("Connection reset");
    }
    sh(machine, "a", "echo from a | cloison-agent vsock connect 5 80");
    listener.finish().exits(0).prints("from a");
}

pub fn a_restart_ends_connections(machine: &Machine) {
    let mut listener = listen(machine, "a", "cloison-agent vsock listen 80 < /dev/null");
    let script = "setsid sh -c '(echo hello; sleep 9999) | cloison-agent vsock connect 3 80' \
                  < /dev/null > /dev/null 2>&1 & sleep 1";
    sh(machine, "c", script);
    listener.wait_for("hello");
    machine.cloison(&["restart", "c", "--timeout", "280s"]).exits(0);
    listener.finish();

    let listener = listen(machine, "c", "cloison-agent vsock listen 80 < /dev/null");
    sh(machine, "a", "echo again | cloison-agent vsock connect 5 80");
    listener.finish().exits(0).prints("again");
}
