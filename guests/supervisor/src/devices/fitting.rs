//! How one device is fitted to a partition.

use crate::platform::refusal;
use alloc::format;
use alloc::string::{String, ToString};
use cloison_abi::DeviceId;
use cloison_abi::device::{DeviceRequest, RequestFlags};
use cloison_abi::hypercall::Error;
use cloison_loader::Wire;
use cloison_plan::{DevicePlan, Line, Location, Uart};
use core::fmt;
use serde::{Deserialize, Serialize};

/// A [`DevicePlan`] that can be saved.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fitting {
    pub(crate) name: String,
    id: u16,
    location: String,
    uart: Option<Uart>,
    /// The fields of its request.
    wiring: (u8, u8, u16, u32),
    /// No IOMMU translates its DMA.
    pub(crate) untranslated: bool,
}

impl From<&DevicePlan> for Fitting {
    fn from(plan: &DevicePlan) -> Self {
        let DeviceRequest { slot, pin, flags, interrupt } = plan.request();
        Self {
            name: plan.name.clone(),
            id: plan.id.0,
            location: plan.location.to_string(),
            uart: if let Location::Uart(uart) = plan.location { Some(uart) } else { None },
            wiring: (slot, pin, flags, interrupt),
            untranslated: plan.untranslated,
        }
    }
}

impl Fitting {
    pub(crate) fn id(&self) -> DeviceId {
        DeviceId(self.id)
    }

    pub(crate) fn request(&self) -> DeviceRequest {
        let (slot, pin, flags, interrupt) = self.wiring;
        DeviceRequest { slot, pin, flags, interrupt }
    }

    /// Where it is on the guest's bus, unless it is a UART.
    pub(crate) fn slot(&self) -> Option<u8> {
        self.uart.is_none().then_some(self.request().slot)
    }

    /// The guest's pin and the real line, if it has INTx.
    pub(crate) fn intx(&self) -> Option<(u8, u32)> {
        let DeviceRequest { pin, flags, interrupt, .. } = self.request();
        (flags & RequestFlags::INTX.bits() != 0).then_some((pin, interrupt))
    }

    pub(crate) fn line(&self) -> Option<Line> {
        let active_low = self.request().flags & RequestFlags::ACTIVE_LOW.bits() != 0;
        self.intx().map(|(_, interrupt)| Line { interrupt, active_low })
    }

    pub(crate) fn is_unconfined(&self) -> bool {
        self.request().flags & RequestFlags::UNCONFINED.bits() != 0
    }

    pub(crate) fn moved_to(mut self, slot: u8, pin: u8) -> Self {
        (self.wiring.0, self.wiring.1) = (slot, pin);
        self
    }

    /// Why the hypervisor would not give it to `owner`.
    pub(crate) fn refusal(&self, owner: &str, error: Error) -> String {
        let subject = format!("{self} to {owner}");
        match error {
            Error::Exhausted => format!(
                "Cannot give {subject}: its BARs do not fit the partition's PCI windows, or the \
                 hypervisor's memory has run out. Give {owner} fewer devices."
            ),
            Error::Taken if self.intx().is_some() => format!(
                "Cannot give {subject}: another partition uses its INTx line. Remove `intx = true` \
                 from it, or move it to another slot."
            ),
            Error::Denied => format!(
                "Cannot give {subject}: it cannot hide its INTx pin, or has a BAR that does not \
                 start a page and so cannot be hot-plugged. Give it `intx = true`, or give it while \
                 {owner} is stopped."
            ),
            _ => refusal("give", &subject)(error),
        }
    }

    pub(crate) fn wire(&self) -> Option<Wire> {
        match self.uart {
            Some(uart) => Some(Wire::Uart(uart.wiring())),
            None => self.intx().map(|(pin, _)| Wire::Intx { slot: self.request().slot, pin }),
        }
    }
}

impl fmt::Display for Fitting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.name, self.location)
    }
}
