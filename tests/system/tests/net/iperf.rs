//! Debian's iperf3.

use crate::{serve, sh};
use cloison_host::{cpio::Archive, packages};
use cloison_system_tests::{Machine, cache};
use serde_json::Value;
use std::{fs, process::Command};

const LIBRARIES: [&str; 2] = ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];
const LOADER: &str = "ld-linux-x86-64.so.2";

/// The program, and the libraries that its own loader finds for it.
pub fn initrd() -> Vec<u8> {
    let root = packages::iperf3(&cache()).unwrap();
    let (program, loader) = (root.join("usr/bin/iperf3"), root.join(LIBRARIES[0]).join(LOADER));
    let search = std::env::join_paths(LIBRARIES.map(|folder| root.join(folder))).unwrap();
    let mut list = Command::new(&loader);
    let listed =
        list.arg("--library-path").arg(search).arg("--list").arg(&program).output().unwrap();
    assert!(listed.status.success(), "{listed:?}");

    let mut archive = Archive::new();
    archive.file("bin/iperf3", 0o755, &fs::read(program).unwrap()).unwrap();
    archive.file(&format!("lib64/{LOADER}"), 0o755, &fs::read(loader).unwrap()).unwrap();
    for line in String::from_utf8(listed.stdout).unwrap().lines() {
        if let Some((name, found)) = line.trim().split_once(" => ")
            && !name.starts_with('/')
        {
            let bytes = fs::read(found.rsplit_once(" (").unwrap().0).unwrap();
            archive.file(&format!("lib/{name}"), 0o755, &bytes).unwrap();
        }
    }
    archive.finish()
}

pub fn runs(machine: &Machine) {
    serve(machine, "b", 5201, "iperf3 --server");
    let report = sh(machine, "a", "iperf3 --client 10.0.1.2 --bidir --time 1 --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    for sum in ["sum_received", "sum_received_bidir_reverse"] {
        assert!(report["end"][sum]["bytes"].as_u64() > Some(0), "{report:#}");
    }
}
