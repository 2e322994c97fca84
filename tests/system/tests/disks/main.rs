//! The disks that the supervisor serves, and booting from one.

mod debian;
mod firmware;
mod image;
mod linux;
mod refusals;

const FIRMWARE: &[u8] = include_bytes!(env!("CLOISON_FIRMWARE_ELF"));
const MIB: u64 = 1 << 20;
