//! Partitions and the supervisor come and go.

use crate::scene::{ALL, CONFIG, faults, reaches, revive};
use cloison_system_tests::{Machine, Scratch};
use serde_json::Value;
use std::fs;

fn free_memory(machine: &Machine) -> Value {
    machine.cloison(&["top", "--json"]).json()["free_memory"].clone()
}

pub fn a_partition_restarts(machine: &Machine) {
    machine.expect("vandal", "write kept", "true");
    machine.expect("vandal", "flood", "ok");
    let earlier = machine.answers("vandal").len();
    machine.cloison(&["restart", "vandal"]).exits(0);
    assert_eq!(machine.answer("vandal", earlier), "ready");
    machine.expect("vandal", "read", "kept");
    reaches(machine, "neighbour", "vandal", 3);
}

pub fn the_supervisor_restarts(machine: &Machine) {
    let (free, services) = (free_memory(machine), machine.ps("vandal")["services"].clone());
    machine.cloison(&["restart", "supervisor"]).exits(0);
    for name in ["vandal", "neighbour"] {
        revive(machine, name);
    }
    assert!(faults(machine, "neighbour").iter().any(|it| it.contains("the supervisor restarted")));
    machine.expect("vandal", "read", "kept");
    machine.expect("neighbour", "work 2", ALL);
    reaches(machine, "vandal", "neighbour", 4);
    assert_eq!((free_memory(machine), &machine.ps("vandal")["services"]), (free, &services));
}

pub fn a_partition_is_destroyed_and_created(machine: &Machine) {
    let (free, services) = (free_memory(machine), machine.ps("vandal")["services"].clone());
    let planned = machine.cloison(&["check", Scratch::CONFIG, "--json"]).json();
    assert_eq!(services, planned["partitions"][0]["services"]);
    assert_eq!(services[1]["address"], "10.0.1.1/24");

    machine.expect("vandal", "flood", "ok");
    machine.cloison(&["destroy", "vandal"]).exits(0);
    // Its RAM, and the two blocks of its disk.
    assert_eq!(free_memory(machine), free.as_u64().unwrap() + (20 << 20));
    machine.expect("neighbour", "work 2", ALL);

    machine.cloison(&["create", Scratch::CONFIG, "vandal"]).exits(0);
    assert_eq!(machine.answer("vandal", 0), "ready");
    machine.expect("vandal", "read", "pristine");
    reaches(machine, "vandal", "neighbour", 5);
    assert_eq!((free_memory(machine), &machine.ps("vandal")["services"]), (free, &services));
}

pub fn what_clashes_is_refused(machine: &Machine) {
    let (free, third) = (free_memory(machine), CONFIG.replace("vandal\"", "third\""));
    let third = third.replace("partition.vandal", "partition.third");
    let joins = third.replace("own\"", "new\"").replace("disk.own", "disk.new");
    let joins =
        joins.replace("[\"third\", \"neighbour\"]", "[\"vandal\", \"neighbour\", \"third\"]");
    let clashes = [
        (third.clone(), "Cannot give disk own to third: vandal has it"),
        (third, "third would have the address 10.0.1.1/24 on lan, which vandal has"),
        (
            joins.replace("max_memory = \"32M\"", "cid = 4"),
            "Cannot give third cid 4: neighbour has it",
        ),
        (joins.replace("subnet = ", "mtu = 9000\nsubnet = "), "network lan has mtu 65520"),
        (joins.replace("size = \"4M\"", "size = \"6M\""), "folder shared has another"),
    ];
    let path = machine.scratch().path().join("third.toml");
    for (config, message) in clashes {
        fs::write(&path, config).unwrap();
        let outcome = machine.cloison(&["create", "third.toml", "third"]);
        assert_ne!(outcome.status, Some(0));
        outcome.reports(message);
    }
    assert_eq!(free_memory(machine), free);

    fs::write(&path, joins).unwrap();
    machine.cloison(&["create", "third.toml", "third"]).exits(0);
    let services = &machine.ps("third")["services"];
    assert_eq!((&services[1]["address"], &services[2]["cid"]), (&"10.0.1.3/24".into(), &5.into()));
    for name in ["third", "vandal", "neighbour"] {
        machine.cloison(&["destroy", name]).exits(0);
    }
    // Two partitions, their disks and the folder.
    assert_eq!(free_memory(machine), free.as_u64().unwrap() + ((32 + 6 + 4) << 20));
}
