//! Loads the driver of a device that arrives, for a system that has no udev.

use std::process::Command;
use std::thread;

/// The buses on which a partition can gain a device.
const BUSES: [&str; 2] = ["pci:", "virtio:"];

/// Acts on one of the kernel's device events, without waiting.
pub fn load_for(event: &[u8]) {
    let Some(alias) = arrival(event) else { return };
    let mut modprobe = Command::new("modprobe");
    modprobe.args(["-q", alias]);
    // It is no error that a device has no module, or that the system has no modprobe.
    _ = thread::Builder::new().spawn(move || modprobe.status());
}

/// The name by which modules know the device that `event` adds.
fn arrival(event: &[u8]) -> Option<&str> {
    let mut fields = event.strip_prefix(b"add@")?.split(|&byte| byte == 0);
    let alias = str::from_utf8(fields.find_map(|field| field.strip_prefix(b"MODALIAS="))?).ok()?;
    BUSES.iter().any(|bus| alias.starts_with(bus)).then_some(alias)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_arriving_device_needs_a_driver() {
        assert_eq!(arrival(b"add@/x\0MODALIAS=virtio:d2\0SEQNUM=7\0"), Some("virtio:d2"));
        assert_eq!(arrival(b"remove@/x\0MODALIAS=pci:v1\0"), None);
        assert_eq!(arrival(b"add@/x\0MODALIAS=cpu:type:x86\0"), None);
    }
}
