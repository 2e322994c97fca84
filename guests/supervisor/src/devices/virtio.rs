//! Asks a virtio function whether it uses the platform's addresses for DMA.
//!
//! Its BARs are not mapped here, so its registers are reached through the window in its
//! configuration space (Virtio 1.2, 4.1.4.9). It is reset afterwards, like any dirty device.

use crate::Hypervisor;
use cloison_abi::{DeviceId, hypercall::Error};
use cloison_plan::{PciId, Virtio};
use core::ops::RangeInclusive;

const VENDOR: u16 = 0x1af4;
const DEVICES: RangeInclusive<u16> = 0x1000..=0x107f;

const COMMAND_AND_STATUS: u16 = 0x04;
const HAS_CAPABILITIES: u32 = 1 << 20;
const FIRST_CAPABILITY: u16 = 0x34;
const HEADER_END: u16 = 0x40;
/// As many as fit, so a list that is longer has a loop.
const MAX_CAPABILITIES: usize = 48;
const VENDOR_SPECIFIC: u8 = 9;
const COMMON_CONFIG: u8 = 1;
const CONFIG_WINDOW: u8 = 5;

/// The fields of a virtio capability. Only the window has the last.
const BAR: u16 = 4;
const OFFSET: u16 = 8;
const LENGTH: u16 = 12;
const DATA: u16 = 16;

const FEATURE_SELECT: u32 = 0;
const FEATURES: u32 = 4;
/// In the second word of features.
const VERSION_1: u32 = 1 << 0;
const ACCESS_PLATFORM: u32 = 1 << 1;

pub(super) fn is_virtio(id: PciId) -> bool {
    id.vendor == VENDOR && DEVICES.contains(&id.device)
}

/// `None` if it is no virtio device.
pub(super) fn probe(
    hypervisor: &mut impl Hypervisor,
    device: DeviceId,
    id: PciId,
) -> Option<Virtio> {
    is_virtio(id).then(|| examine(hypervisor, device).unwrap_or(Virtio::Unreadable))
}

fn examine(hypervisor: &mut impl Hypervisor, device: DeviceId) -> Result<Virtio, Error> {
    let Some(common) = capability(hypervisor, device, COMMON_CONFIG)? else {
        return Ok(Virtio::Legacy);
    };
    let window = capability(hypervisor, device, CONFIG_WINDOW)?.ok_or(Error::NotFound)?;
    let bar = hypervisor.read_config(device, common + BAR)? & 0xff;
    let start = hypervisor.read_config(device, common + OFFSET)?;
    for (field, word) in [
        (BAR, bar),
        (LENGTH, 4),
        (OFFSET, start.wrapping_add(FEATURE_SELECT)),
        (DATA, 1),
        (OFFSET, start.wrapping_add(FEATURES)),
    ] {
        hypervisor.write_config(device, window + field, word)?;
    }
    Ok(match hypervisor.read_config(device, window + DATA)? {
        u32::MAX => Virtio::Unreadable,
        features if features & VERSION_1 == 0 => Virtio::Unreadable,
        features if features & ACCESS_PLATFORM == 0 => Virtio::Untranslated,
        _ => Virtio::Translated,
    })
}

/// The offset of the first virtio capability of a kind.
fn capability(
    hypervisor: &mut impl Hypervisor,
    device: DeviceId,
    wanted: u8,
) -> Result<Option<u16>, Error> {
    if hypervisor.read_config(device, COMMAND_AND_STATUS)? & HAS_CAPABILITIES == 0 {
        return Ok(None);
    }
    let [mut pointer, ..] = hypervisor.read_config(device, FIRST_CAPABILITY)?.to_le_bytes();
    for _ in 0..MAX_CAPABILITIES {
        let offset = u16::from(pointer & !3);
        if offset < HEADER_END {
            break;
        }
        let [id, next, _, kind] = hypervisor.read_config(device, offset)?.to_le_bytes();
        if (id, kind) == (VENDOR_SPECIFIC, wanted) {
            return Ok(Some(offset));
        }
        pointer = next;
    }
    Ok(None)
}
