//! `cloison` in a Linux partition manages the machine, while the host does too.

use cloison_system_tests::{Platform, Scratch};

const CONFIG: &str = r#"
[machine]
cpus = 5

[partition.admin]
cpus = 1
memory = "384M"
kernel = "builtin:linux"
manage = true

[partition.worker]
cpus = 1
memory = "16M"
max_memory = "32M"
kernel = "builtin:echo"
"#;

#[test]
fn a_partition_does_what_the_host_does() {
    let machine = Scratch::new(CONFIG).start(Platform::Qemu10);
    let inside = |script: &str| machine.exec("admin", script);

    let listed = inside("cloison ps --json & cloison ps >/dev/null && wait $!").exits(0).json();
    assert_eq!(listed, machine.cloison(&["ps", "--json"]).json());
    inside("cloison logs worker").exits(0).prints("Hello from worker");
    inside("cloison exec admin -- sh -c 'seq 30000; exit 3' | tail -1").prints("30000");
    inside("cloison why worker && cloison stats && cloison device list").exits(0);

    inside("cloison resize worker --cpus 2 --memory 32M && cloison resize worker --cpus 1")
        .exits(0);
    assert_eq!(machine.ps("worker")["memory"], 32 << 20);
    let config = r#"[partition.late]\ncpus = 1\nmemory = "16M"\nkernel = "builtin:echo"\n"#;
    inside(&format!("printf '{config}' >late.toml && cloison create late.toml")).exits(0);
    machine.wait_for_line("late", "Hello from late");
    inside("cloison destroy late && cloison events").exits(0).prints("destroyed");
    inside("cloison logs late").exits(1).reports("late");
    inside("cloison stop").exits(1).reports("cannot end the machine");

    machine.cloison(&["restart", "supervisor"]).exits(0);
    inside("cloison restart worker").exits(0);
    machine.wait("the second greeting", || {
        (machine.logs("worker").matches("Hello from worker").count() == 2).then_some(())
    });
}
