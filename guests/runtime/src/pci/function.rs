//! A PCI function as an owned value: its BARs, its right to do DMA, and its power.
//!
//! A device has at most one `Function`. That starts and ends with the device quiet: no DMA, and no
//! interrupt of any kind.

use super::{Bar, Device, Error, Space, Woken, devices, intx};
use crate::{resize, time};
use cloison_guest_core::config::{self, BARS, Config, Region};
use cloison_guest_core::config::{BUS_MASTER, COMMAND, MEMORY_SPACE};
use cloison_guest_core::msi::{Msi, Msix};
use cloison_guest_core::power::Power;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

/// One bit for each slot.
static CLAIMED: AtomicU32 = AtomicU32::new(0);
/// The slots whose devices are wanted back, or have gone.
static WITHHELD: AtomicU32 = AtomicU32::new(0);

/// Lets nobody claim a slot's device from now on, and returns whether it has no owner.
pub(crate) fn withhold(slot: u8) -> bool {
    WITHHELD.fetch_or(1 << slot, SeqCst);
    CLAIMED.load(SeqCst) & 1 << slot == 0
}

/// Undoes [`withhold`].
pub(crate) fn offer(slot: u8) {
    WITHHELD.fetch_and(!(1 << slot), SeqCst);
}

fn is_withheld(slot: u8) -> bool {
    WITHHELD.load(SeqCst) & 1 << slot != 0
}

fn unclaim(slot: u8) {
    CLAIMED.fetch_and(!(1 << slot), SeqCst);
    if is_withheld(slot) {
        resize::look_again();
    }
}

/// The sole owner of a device. Dropping it stops the device's DMA and interrupts.
#[derive(Debug)]
pub struct Function {
    pub(super) config: Space,
    pub(super) msi: Option<Msi>,
    pub(super) msix: Option<Msix>,
    bars: [Option<Region>; BARS],
    power: Option<Power>,
    /// While it sleeps, the command register to return to.
    asleep: Option<u16>,
}

/// Claims the first device with these ids that has no owner. Slots follow the order of `devices` in
/// the config.
pub fn find(vendor_id: u16, device_id: u16) -> Result<Function, Error> {
    let mut result = Err(Error::NotFound(vendor_id, device_id));
    for device in devices().filter(|it| (it.vendor_id(), it.device_id()) == (vendor_id, device_id))
    {
        result = device.claim();
        if !matches!(result, Err(Error::Claimed | Error::Leaving)) {
            break;
        }
    }
    result
}

impl Device {
    /// Becomes its owner. It is then awake and answers at its BARs, with DMA and interrupts off.
    pub fn claim(self) -> Result<Function, Error> {
        let bit = 1 << self.slot();
        if CLAIMED.fetch_or(bit, SeqCst) & bit != 0 {
            return Err(Error::Claimed);
        }
        if is_withheld(self.slot()) {
            unclaim(self.slot());
            return Err(Error::Leaving);
        }
        let config = Space(self);
        let (msi, power) = (Msi::find(&config), Power::find(&config));
        let asleep = Some(MEMORY_SPACE);
        let mut function = Function { config, msi, msix: None, bars: [None; BARS], power, asleep };
        let _ = function.wake()?;
        function.bars = config::measure_bars(&mut function.config);
        function.msix = Msix::find(&function.config, &function.bars);
        function.disable_interrupts();
        Ok(function)
    }
}

impl Function {
    /// Its ids, capabilities and configuration space.
    pub fn device(&self) -> Device {
        self.config.0
    }

    /// A memory BAR. One of 64 bits has the lower of its two indices.
    pub fn bar(&self, index: u8) -> Result<Bar, Error> {
        self.bars.get(usize::from(index)).copied().flatten().map(Bar).ok_or(Error::NoBar(index))
    }

    /// Allows or forbids DMA. An MSI is a write to memory, so it needs this too.
    pub fn set_bus_master(&mut self, on: bool) {
        self.config.set_bits(COMMAND, BUS_MASTER, on);
    }

    /// Puts an idle device in D3hot, which takes 10 ms. One without power management only stops
    /// answering and doing DMA. Until [`wake`](Self::wake), nothing else may be asked of it.
    pub fn sleep(&mut self) {
        if self.asleep.is_none() {
            self.asleep = Some(self.config.read16(COMMAND));
            self.config.write16(COMMAND, config::INTX_DISABLE);
            if let Some(power) = self.power {
                power.sleep(&mut self.config, time::sleep);
            }
        }
    }

    /// Brings it back to D0, which takes 10 ms. If that has reset it, it is as after
    /// [`claim`](Device::claim).
    pub fn wake(&mut self) -> Result<Woken, Error> {
        let Some(command) = self.asleep else { return Ok(Woken::Intact) };
        let wake = |power: Power| power.wake(&mut self.config, time::sleep);
        let woken = self.power.map_or(Ok(Woken::Intact), wake)?;
        self.asleep = None;
        if woken == Woken::Reset {
            self.config.write16(COMMAND, MEMORY_SPACE);
            self.disable_interrupts();
        } else {
            self.config.write16(COMMAND, command);
        }
        Ok(woken)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        if self.asleep.is_none() {
            self.set_bus_master(false);
            self.disable_interrupts();
        }
        intx::disconnect(self.device());
        unclaim(self.device().slot());
    }
}
