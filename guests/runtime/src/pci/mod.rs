//! PCI devices. Anyone may look at a [`Device`]; driving it takes the one [`Function`] that owns it.

mod bar;
mod device;
mod function;
mod intx;
mod signals;

pub use bar::Bar;
pub use cloison_guest_core::config::Capability;
pub use cloison_guest_core::msi::Message;
pub use cloison_guest_core::power::Woken;
pub(crate) use device::Space;
pub use device::{Device, devices};
pub use function::{Function, find};
pub(crate) use function::{offer, withhold};
pub use signals::{MsixEntry, to_handler};

/// Why a function cannot do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The partition has no device with these vendor and device ids.
    #[error("the partition has no device {0:04x}:{1:04x}; add one to its `devices`")]
    NotFound(u16, u16),
    /// Another [`Function`] owns it.
    #[error("the device has a driver already")]
    Claimed,
    /// The supervisor has asked for it back.
    #[error("the device is leaving the partition")]
    Leaving,
    /// It has no memory BAR with this index.
    #[error("the device has no memory BAR {0}")]
    NoBar(u8),
    /// It has no MSI capability.
    #[error("the device has no MSI")]
    NoMsi,
    /// It has no MSI-X capability, or a shorter table.
    #[error("the device has no MSI-X entry {0}")]
    NoMsixEntry(u16),
    /// It has no interrupt pin, or the config hides it.
    #[error("the device shows no interrupt pin; set `intx = true` for it in the config")]
    NoPin,
    /// It did not come back to D0.
    #[error(transparent)]
    Stuck(#[from] cloison_guest_core::power::Stuck),
}
