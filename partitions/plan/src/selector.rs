//! How a system names a device of the machine. Each form displays as the config spells it.

use cloison_abi::device::PciAddress;
use cloison_abi::machine::{LegacyUart, UARTS};
use core::fmt;
use serde::{Deserialize, Serialize};

/// Which device of the machine is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Selector {
    /// The one PCI function with this id.
    Id(PciId),
    /// The PCI function at this address.
    Address(#[serde(with = "StoredAddress")] PciAddress),
    /// A legacy UART.
    Uart(Uart),
}

impl Selector {
    /// Whether it means a PCI function.
    pub fn is_pci(self) -> bool {
        !matches!(self, Self::Uart(_))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
            Self::Uart(uart) => uart.fmt(formatter),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PciAddress", deny_unknown_fields)]
pub(crate) struct StoredAddress {
    segment: u16,
    requester: u16,
}

/// What kind of PCI function something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PciId {
    /// Its vendor id.
    pub vendor: u16,
    /// Its device id.
    pub device: u16,
}

impl fmt::Display for PciId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// A legacy UART that can be assigned. COM1 carries the hypervisor's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Uart {
    /// The one at 0x2f8.
    Com2,
    /// The one at 0x3e8.
    Com3,
    /// The one at 0x2e8.
    Com4,
}

impl Uart {
    /// All of them, in the order of [`UARTS`].
    pub const ALL: [Self; UARTS.len()] = [Self::Com2, Self::Com3, Self::Com4];

    /// The one whose first port this is.
    pub fn at(port: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|uart| uart.wiring().port == port)
    }

    /// Its ports and interrupts.
    pub fn wiring(self) -> LegacyUart {
        UARTS[self as usize]
    }
}

impl fmt::Display for Uart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "com{}", *self as u8 + 2)
    }
}
