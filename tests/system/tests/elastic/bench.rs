//! `cloison bench resize`, and the promised costs. Only Bochs counts instructions.

use cloison_system_tests::{Platform, Scratch};
use serde_json::Value;
use std::collections::BTreeMap;

const OPERATIONS: [&str; 6] = [
    "cpu.add",
    "cpu.remove",
    "memory.add",
    "memory.remove",
    "partition.create",
    "partition.destroy",
];

/// The results by name, after the checks that hold everywhere.
fn bench(platform: Platform, prefixes: &[&str], more: &[&str]) -> BTreeMap<String, Value> {
    let arguments = [&["bench", "resize", "--json"], more].concat();
    let report = Scratch::new("").spawn(platform, &arguments).finish().json();
    let named = |it: &Value| (it["name"].as_str().unwrap().to_owned(), it.clone());
    let results: BTreeMap<_, _> = report["results"].as_array().unwrap().iter().map(named).collect();
    for name in prefixes.iter().flat_map(|prefix| OPERATIONS.map(|it| format!("{prefix}{it}"))) {
        let [p50, ours, guest, zeroing] =
            ["p50", "ours", "guest", "zeroing"].map(|key| figure(&results, &name, key));
        assert!(ours > 0 && p50 == ours + guest + zeroing, "{name} in {report:#}");
    }
    assert_eq!(figure(&results, "bystander", "exits"), 0, "{report:#}");
    assert!(figure(&results, "bystander", "samples") > 1000, "{report:#}");
    results
}

#[track_caller]
fn figure(results: &BTreeMap<String, Value>, name: &str, key: &str) -> u64 {
    let found = results.get(name).and_then(|result| result[key].as_u64());
    found.unwrap_or_else(|| panic!("no {key} of {name} in {results:#?}"))
}

#[test]
fn resizing_on_vmx_keeps_within_its_instruction_counts() {
    let results = bench(Platform::Bochs, &[""], &[]);
    assert!(!results.contains_key("linux.cpu.add"));
    for (name, limit) in [("cpu.move", 50_000), ("partition.create", 1_000_000)] {
        assert_eq!(results[name]["unit"], "instructions");
        assert!(figure(&results, name, "max") <= limit, "{:#}", results[name]);
    }
    // Nothing at all runs on its CPU but its own loop.
    assert!(figure(&results, "bystander", "max") <= 100, "{:#}", results["bystander"]);
}

#[test]
fn rust_and_linux_are_measured_on_svm() {
    let results = bench(Platform::Qemu10, &["", "linux."], &[]);
    for name in ["linux.cpu.online", "linux.cpu.offline"] {
        assert!(figure(&results, name, "p50") > 0);
    }
}
