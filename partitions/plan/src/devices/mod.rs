//! Chooses devices.
//!
//! In a plan, a device, an isolation group and an interrupt line each have at most one owner, and
//! a device is unconfined only with the user's consent.

mod claim;
mod confinement;
mod lookup;
mod sharing;

use crate::{Error, Hardware, Line, Location, System};
use alloc::{string::String, vec, vec::Vec};
use claim::Claim;
use cloison_abi::DeviceId;
use cloison_abi::device::{DeviceFlags, DeviceRequest, RequestFlags};
use cloison_abi::machine::{pin, slot};
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// The slots of a guest's bus that real devices can have.
pub(crate) const PCI_SLOTS: Range<u8> = slot::FIRST_DEVICE..32;
/// The most devices that a message lists, so that its fix is not lost.
const MOST_LISTED: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceId")]
struct StoredId(u16);

/// One device of a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DevicePlan {
    /// Its name in the system.
    pub name: String,
    /// Its number in the machine.
    #[serde(with = "StoredId")]
    pub id: DeviceId,
    /// Where it is in the machine.
    pub location: Location,
    /// Its slot on the guest's bus, or 0 for a UART.
    pub slot: u8,
    /// The guest's pin and the real line, if it has asked for INTx.
    pub intx: Option<(u8, Line)>,
    /// No IOMMU translates its DMA, so its owner's RAM is one extent.
    pub untranslated: bool,
    /// Its DMA or its interrupts are not confined, and the user accepts that.
    pub unconfined: bool,
}

impl DevicePlan {
    /// What to ask of the hypervisor.
    pub fn request(&self) -> DeviceRequest {
        let mut flags = RequestFlags::empty();
        flags.set(RequestFlags::INTX, self.intx.is_some());
        flags.set(RequestFlags::ACTIVE_LOW, self.intx.is_some_and(|(_, line)| line.active_low));
        flags.set(RequestFlags::UNCONFINED, self.unconfined);
        let (pin, interrupt) = self.intx.map_or((0, 0), |(pin, line)| (pin, line.interrupt));
        DeviceRequest { slot: self.slot, pin, flags: flags.bits(), interrupt }
    }
}

/// The devices of each partition. They are complete only if the system has passed its own checks
/// and no error was added.
pub(crate) fn assign(
    system: &System,
    machine: &[Hardware],
    errors: &mut Vec<Error>,
) -> Vec<Vec<DevicePlan>> {
    let mut claims = claim::all(system, &lookup::resolve(system, machine, errors));
    claims.retain(|claim| claim.check_free().map_err(|error| errors.push(error)).is_ok());
    for (index, claim) in claims.iter().enumerate() {
        let earlier = &claims[..index];
        let checks = [
            claim.check_virtio(),
            claim.check_confined(system),
            claim.check_pin(),
            claim.check_group(earlier, machine),
            claim.check_line(earlier, machine),
        ];
        errors.extend(checks.into_iter().filter_map(Result::err));
    }

    let mut plans = vec![Vec::new(); system.partitions.len()];
    for own in claims.chunk_by(|claim, next| claim.partition == next.partition) {
        let index = own[0].partition;
        plans[index] = wire(own, errors);
        if let Some(device) = plans[index].iter().find(|device| device.untranslated) {
            errors.extend(system.check_reach(index, &device.name).err());
        }
    }
    plans
}

/// Gives one partition's functions their slots, and their lines its pins.
fn wire(claims: &[Claim], errors: &mut Vec<Error>) -> Vec<DevicePlan> {
    let mut lines: Vec<_> = claims.iter().filter_map(Claim::line).map(|l| l.interrupt).collect();
    lines.sort_unstable();
    lines.dedup();
    if lines.len() > pin::INTX.len() {
        errors.push(claims[0].too_many_lines(lines.len()));
    }
    let pin = |line: Line| {
        let found = pin::INTX.zip(&lines).find(|&(_, &number)| number == line.interrupt);
        found.map(|(pin, _)| (pin, line))
    };

    let mut slots = PCI_SLOTS;
    let plan = |claim @ Claim { device, hardware, .. }: &Claim| DevicePlan {
        name: device.name.clone(),
        id: hardware.id,
        location: hardware.location,
        slot: hardware.location.is_pci().then(|| slots.next()).flatten().unwrap_or(0),
        intx: claim.line().and_then(pin),
        untranslated: hardware.lacks(DeviceFlags::DMA_CONFINED),
        unconfined: hardware.lacks(confinement::CONFINED),
    };
    claims.iter().map(plan).collect()
}

/// Spells out the first few of `items`.
fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(MOST_LISTED).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => alloc::format!("{shown} and {more} more"),
    }
}
