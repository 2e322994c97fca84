//! What served functions of all kinds have in common.

use crate::resize::Keep;
use cloison_abi::GuestPhys;
use cloison_plan::services::{MAX_SERVED, MEMORY_SLOT};
use cloison_virtio::{Device, Function, SAVED_SIZE, Saved, Transport};

pub(crate) trait Slot {
    fn transport(&mut self) -> &mut Transport;
    fn read(&mut self, address: GuestPhys, size: u16) -> u64;
    fn write(&mut self, address: GuestPhys, size: u16, value: u64);
    fn power_cycle(&mut self);
}

impl<D: Device> Slot for Function<D> {
    fn transport(&mut self) -> &mut Transport {
        &mut self.transport
    }

    fn read(&mut self, address: GuestPhys, size: u16) -> u64 {
        Self::read(self, address, size)
    }

    fn write(&mut self, address: GuestPhys, size: u16, value: u64) {
        Self::write(self, address, size, value);
    }

    fn power_cycle(&mut self) {
        Self::power_cycle(self);
    }
}

/// The registers of each of a partition's functions, which outlive a crash of the supervisor. Any mix
/// of two saves is harmless, and the access that was being saved is made again.
#[derive(Clone, Copy)]
pub(crate) struct SavedSlots(pub(crate) Keep);

impl SavedSlots {
    const EACH: usize = 8 + SAVED_SIZE.next_multiple_of(8);
    pub(crate) const SIZE: usize = (MAX_SERVED + 1) * Self::EACH;

    fn part(self, slot: u8) -> Keep {
        self.0.part(usize::from(MEMORY_SLOT - slot) * Self::EACH, Self::EACH)
    }

    /// Zeros if nothing has been saved.
    pub(crate) fn get(self, slot: u8) -> Saved {
        self.part(slot).read().try_into().unwrap_or([0; _])
    }

    pub(crate) fn update(self, transport: &mut Transport) {
        if transport.take_changed() {
            self.part(transport.slot()).write(&transport.save());
        }
    }

    /// Wipes what an earlier partition has left in the slots of a mask.
    pub(crate) fn forget(self, slots: u32) {
        let used = (0..=MEMORY_SLOT).filter(|slot| slots >> slot & 1 != 0);
        used.for_each(|slot| self.part(slot).write(&[]));
    }
}
