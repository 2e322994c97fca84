//! The devices that a machine has, whether or not they are free.

use crate::selector::StoredAddress;
use crate::{PciId, Selector, Uart};
use alloc::{format, string::String};
use cloison_abi::DeviceId;
use cloison_abi::device::{DeviceFlags, DeviceStatus, PciAddress, Ties};
use cloison_abi::status::Standing;
use core::fmt;
use serde::{Deserialize, Serialize};

/// One device of a machine, and what has been found out about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hardware {
    /// Its number.
    pub id: DeviceId,
    /// Where it is.
    pub location: Location,
    /// Its ids, if it is a PCI function.
    pub pci_id: PciId,
    /// The line of its INTx pin, or why none is known: a clause that can follow "because".
    pub line: Result<Line, String>,
    /// What it offers, if it is a virtio device.
    pub virtio: Option<Virtio>,
    pub(crate) keeper: Option<Keeper>,
    pub(crate) class: u32,
    pub(crate) group: DeviceId,
    pub(crate) ties: Ties,
    pub(crate) flags: DeviceFlags,
    pub(crate) has_pin: bool,
}

impl Hardware {
    /// What the hypervisor knows of a device. `line` and `virtio` are left to the caller.
    pub fn new(id: DeviceId, status: &DeviceStatus) -> Self {
        Self {
            id,
            location: Uart::at(status.port).map_or(Location::Pci(status.address), Location::Uart),
            pci_id: PciId { vendor: status.vendor, device: status.device },
            line: Err("the firmware's tables have not been read".into()),
            virtio: None,
            keeper: match Standing::from_number(status.ownership.standing) {
                Some(Standing::Free | Standing::Dirty | Standing::Cleaning) => None,
                Some(Standing::Partition) if status.ownership.owner == 0 => Some(Keeper::Link),
                Some(Standing::Partition) => Some(Keeper::Partition),
                _ => Some(Keeper::Hypervisor),
            },
            class: status.class,
            group: status.group,
            ties: Ties::from_bits_retain(status.ties),
            flags: DeviceFlags::from_bits_retain(status.flags),
            has_pin: status.pin != 0,
        }
    }

    /// Whether `selector` fits it.
    pub fn matches(&self, selector: Selector) -> bool {
        match (selector, self.location) {
            (Selector::Id(id), Location::Pci(_)) => id == self.pci_id,
            (Selector::Address(wanted), Location::Pci(address)) => wanted == address,
            (Selector::Uart(wanted), Location::Uart(uart)) => wanted == uart,
            _ => false,
        }
    }

    /// Whether it is a PCI function that no IOMMU does all of `what` for.
    pub(crate) fn lacks(&self, what: DeviceFlags) -> bool {
        self.location.is_pci() && !self.flags.contains(what)
    }

    /// Its location, and the ids of a PCI function.
    pub(crate) fn summary(&self) -> String {
        match self.location {
            Location::Pci(address) => format!("{address} ({})", self.pci_id),
            Location::Uart(uart) => format!("{uart}"),
        }
    }
}

/// Where a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// On a PCI bus.
    Pci(#[serde(with = "StoredAddress")] PciAddress),
    /// At a legacy UART's ports.
    Uart(Uart),
}

impl Location {
    pub(crate) fn is_pci(self) -> bool {
        matches!(self, Self::Pci(_))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci(address) => address.fmt(formatter),
            Self::Uart(uart) => uart.fmt(formatter),
        }
    }
}

/// A level-triggered interrupt line of the real machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// Its global system interrupt.
    pub interrupt: u32,
    /// Whether it is active low.
    pub active_low: bool,
}

/// How a virtio device can be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Virtio {
    /// Only through I/O ports, which a partition does not get.
    Legacy,
    /// It does not offer ACCESS_PLATFORM, so its DMA passes by any IOMMU.
    Untranslated,
    /// It offers ACCESS_PLATFORM.
    Translated,
    /// Its features could not be read.
    Unreadable,
}

/// Who has a device that is not free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeper {
    Hypervisor,
    Link,
    Partition,
}
