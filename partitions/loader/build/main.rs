//! Encodes the parts of the DSDT. The builders allocate at every level, which would be most of the
//! cost of creating a partition, so at run time the loader only joins these parts.

mod aml;
mod devices;
mod hotplug;

use aml::Encoded;
use cloison_abi::MAX_CPUS;
use cloison_abi::machine::{UARTS, slot};
use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build");
    let cpus = || (0..=u8::MAX).take(MAX_CPUS);
    let uarts = (1..).zip(UARTS).map(|(uid, real)| devices::uart(uid, real.port, real.pin));
    let source = [
        single("COMMON", &devices::common()),
        list("REAL_UARTS", uarts),
        list("ROUTES", (slot::CHANNELS..hotplug::SLOTS.end).map(devices::route)),
        list("PROCESSORS", cpus().map(hotplug::processor)),
        list("PROCESSOR_CASES", cpus().map(hotplug::processor_case)),
        single("SLOT_CASES", &hotplug::slot_cases()),
    ];
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(folder.join("parts.rs"), source.concat())
}

fn single(name: &str, part: &Encoded) -> String {
    format!("static {name}: &[u8] = {};\n", part.literal())
}

fn list(name: &str, parts: impl Iterator<Item = Encoded>) -> String {
    let parts: Vec<_> = parts.map(|part| part.literal()).collect();
    format!("static {name}: [&[u8]; {}] = [{}];\n", parts.len(), parts.join(",\n"))
}
