//! Links the firmware with its own script.

fn main() {
    println!("cargo::rerun-if-changed=firmware.ld");
    println!("cargo::rustc-link-arg-bins=--no-pie");
    println!("cargo::rustc-link-arg-bins=--script={}/firmware.ld", env!("CARGO_MANIFEST_DIR"));
}
