//! One guest breaks the rules of its devices.

use crate::scene::{ALL, KINDS, faults, reaches};
use cloison_system_tests::Machine;

pub fn bad_descriptors_stop_one_device(machine: &Machine) {
    let abuses = [
        ("loop", "a chain of descriptors loops"),
        ("outside", "the 512 bytes at 0x100000000 are not all in its RAM"),
        ("link", "descriptor 65535 is beyond the end of its table"),
    ];
    let mut causes = Vec::new();
    for kind in KINDS {
        for (abuse, cause) in abuses {
            machine.expect("vandal", &format!("{abuse} {kind}"), kind);
            if abuse == "loop" {
                let others: Vec<_> = KINDS.into_iter().filter(|&other| other != kind).collect();
                machine.expect("vandal", "work 2", &others.join(" "));
                machine.expect("neighbour", "work 2", ALL);
            }
            machine.expect("vandal", "start", kind);
            causes.push((format!("Its {kind} "), cause));
        }
    }
    let logged = faults(machine, "vandal");
    assert_eq!(logged.len(), causes.len(), "{logged:#?}");
    for (line, (device, cause)) in logged.iter().zip(causes) {
        assert!(line.contains(&device) && line.contains(cause), "{line}");
    }
    assert_eq!(faults(machine, "neighbour"), [""; 0]);
    reaches(machine, "vandal", "neighbour", 1);
}

pub fn a_flood_leaves_the_neighbour_its_share(machine: &Machine) {
    machine.expect("vandal", "flood", "ok");
    machine.wait("the flood", || (machine.ask("vandal", "flooded 500") == ALL).then_some(()));
    // Each of these commands also needs its turn on the supervisor's link.
    machine.expect("neighbour", "work 20", ALL);
    reaches(machine, "neighbour", "vandal", 2);
    machine.expect("vandal", "calm", "ok");
    for name in ["vandal", "neighbour"] {
        machine.expect(name, "stopped", "");
    }
}

/// The growth of a small partition starts at 4G.
pub fn memory_that_has_been_taken_is_out_of_range(machine: &Machine) {
    machine.cloison(&["resize", "vandal", "--memory", "+2M"]).exits(0);
    machine.expect("vandal", "write-from 4", "true");
    machine.cloison(&["resize", "vandal", "--memory", "-2M"]).exits(0);
    machine.expect("vandal", "write-from 4", "false");
    machine.expect("vandal", "start", "disk");
    assert_eq!(machine.cloison(&["top", "--json"]).json()["supervisor_restarts"], 0);
}
