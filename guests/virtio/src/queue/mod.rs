//! Split virtqueues (virtio 1.2, 2.7).
//!
//! The positions in the rings are kept here, and what the guest can write is only ever compared with
//! them. A queue remembers its first [`Fault`] and looks empty from then on. The transport finds the
//! fault at the next flush, so a device cannot forget to report one.

mod chain;
mod cursor;
mod signal;

pub use chain::{Chain, MAX_SEGMENTS};
pub use cursor::{CopyFault, Reader, Writer, copy};

use crate::{Fault, GuestMemory, feature};
use cloison_abi::GuestPhys;

/// How much a device may do before others get their turn. The unit is one descriptor.
///
/// A chain that has been begun is finished, so a turn may overrun by one chain.
#[derive(Clone, Copy, Debug)]
pub struct Budget(u32);

impl Budget {
    /// Copying this many bytes costs as much as a descriptor.
    pub const BYTES_PER_UNIT: u32 = 256;

    /// A budget of so many units.
    pub const fn new(units: u32) -> Self {
        Self(units)
    }

    /// Pays for work. Queues pay for the descriptors that they read.
    pub fn spend(&mut self, units: u32) {
        self.0 = self.0.saturating_sub(units);
    }

    /// Pays for a copy.
    pub fn spend_bytes(&mut self, bytes: u32) {
        self.spend(bytes / Self::BYTES_PER_UNIT);
    }

    /// If so, work may be left for which no notification will come: poll again.
    pub const fn is_spent(self) -> bool {
        self.0 == 0
    }
}

/// What came of [`Queue::gather`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gathered {
    /// The chain has room.
    Enough,
    /// The guest has yet to offer enough, or the budget is spent. Nothing was taken.
    NotYet,
    /// A full ring of such buffers is too small, or the queue has failed. Nothing was taken.
    Never,
}

/// Where the driver has put a queue.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub size: u16,
    pub descriptors: u64,
    pub available: u64,
    pub used: u64,
}

/// Both rings start with 16 bits of flags and a 16-bit index, and end with an event index.
impl Layout {
    pub fn is_valid(&self) -> bool {
        let fits = |address: u64, alignment| address.is_multiple_of(alignment) && address < 1 << 52;
        self.size.is_power_of_two()
            && fits(self.descriptors, 16)
            && fits(self.available, 2)
            && fits(self.used, 4)
    }

    pub fn available_flags(&self) -> GuestPhys {
        GuestPhys(self.available)
    }

    pub fn available_index(&self) -> GuestPhys {
        GuestPhys(self.available + 2)
    }

    pub fn available_entry(&self, position: u16) -> GuestPhys {
        GuestPhys(self.available + 4 + 2 * u64::from(position & (self.size - 1)))
    }

    pub fn used_event(&self) -> GuestPhys {
        GuestPhys(self.available + 4 + 2 * u64::from(self.size))
    }

    pub fn used_flags(&self) -> GuestPhys {
        GuestPhys(self.used)
    }

    pub fn used_index(&self) -> GuestPhys {
        GuestPhys(self.used + 2)
    }

    pub fn used_entry(&self, position: u16) -> GuestPhys {
        GuestPhys(self.used + 4 + 8 * u64::from(position & (self.size - 1)))
    }

    pub fn available_event(&self) -> GuestPhys {
        GuestPhys(self.used + 4 + 8 * u64::from(self.size))
    }
}

/// A running queue. Every call must be given the memory of the guest that owns it.
pub struct Queue {
    layout: Layout,
    has_indirect: bool,
    has_event_index: bool,
    /// Tells this queue's chains from those taken before a reset.
    epoch: u64,
    /// The available index, as last read.
    offered: u16,
    /// The position of the next chain to take.
    taken: u16,
    /// The position of the next used entry.
    completed: u16,
    /// The used index, as last written.
    published: u16,
    /// The device last found less than it wanted, so it needs to hear of more.
    is_hungry: bool,
    /// The used ring's flags ask the driver not to notify.
    is_quiet: bool,
    fault: Option<Fault>,
}

impl Queue {
    /// The layout must be valid, and the epoch new and not 0.
    pub(crate) fn new(layout: Layout, features: u64, epoch: u64) -> Self {
        Self {
            layout,
            has_indirect: features & feature::INDIRECT_DESC != 0,
            has_event_index: features & feature::EVENT_IDX != 0,
            epoch,
            offered: 0,
            taken: 0,
            completed: 0,
            published: 0,
            is_hungry: true,
            is_quiet: false,
            fault: None,
        }
    }

    /// Goes on after the last chain that the guest has been given back.
    pub(crate) fn recover(&mut self, memory: &GuestMemory) {
        let at = self.attempt(|queue| memory.load(queue.layout.used_index())).unwrap_or(0);
        (self.offered, self.taken, self.completed, self.published) = (at, at, at, at);
    }

    /// How many chains it can hold.
    pub fn size(&self) -> u16 {
        self.layout.size
    }

    /// Takes the next chain into `chain`. False if there is none, or the budget is spent.
    #[must_use]
    pub fn pop(&mut self, memory: &GuestMemory, chain: &mut Chain, budget: &mut Budget) -> bool {
        chain.clear();
        let found = !budget.is_spent()
            && self.attempt(|queue| queue.append(memory, chain, budget)) == Some(true);
        if !found {
            chain.clear();
        }
        found
    }

    /// Takes as few receive buffers as have room for `bytes`, and at least one, as a single chain.
    #[must_use]
    pub fn gather(
        &mut self,
        memory: &GuestMemory,
        chain: &mut Chain,
        bytes: u32,
        budget: &mut Budget,
    ) -> Gathered {
        chain.clear();
        if budget.is_spent() {
            return Gathered::NotYet;
        }
        let gathered = self.attempt(|queue| {
            while queue.append(memory, chain, budget)? {
                if chain.readable() != 0 {
                    return Err(Fault::Misordered);
                } else if chain.writable() >= bytes {
                    return Ok(Gathered::Enough);
                } else if chain.fills(queue.size()) {
                    return Ok(Gathered::Never);
                }
            }
            Ok(Gathered::NotYet)
        });
        if gathered != Some(Gathered::Enough) {
            self.put_back(chain);
        }
        gathered.unwrap_or(Gathered::Never)
    }

    /// Undoes the last `pop` or `gather`, so that the same buffers come again. Several chains can be
    /// put back, newest first. Any other order stops the device.
    pub fn put_back(&mut self, chain: &mut Chain) {
        if self.holds(chain) {
            if chain.end == self.taken {
                self.taken = self.taken.wrapping_sub(chain.buffers());
            } else {
                self.fail(Fault::Request("a chain was put back out of turn"));
            }
        }
        chain.clear();
    }

    /// Gives a chain back with its first `written` writable bytes filled, and empties `chain`. Any
    /// order will do. The guest sees it after the next [flush](crate::Transport::flush).
    pub fn complete(&mut self, memory: &GuestMemory, chain: &mut Chain, mut written: u32) {
        if self.holds(chain) {
            self.attempt(|queue| {
                for head in &chain.heads {
                    let share = written.min(head.writable);
                    written -= share;
                    let entry = [u32::from(head.index), share];
                    memory.put(queue.layout.used_entry(queue.completed), &entry)?;
                    queue.completed = queue.completed.wrapping_add(1);
                }
                Ok(())
            });
        }
        chain.clear();
    }

    /// Whether a chain of this device is still its to use: it is not empty, nor from before a reset.
    pub fn holds(&self, chain: &Chain) -> bool {
        chain.epoch == self.epoch
    }

    /// Stops the queue now, and its device at the next flush.
    pub fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Does something unless the queue has failed, and fails it if that does.
    fn attempt<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Option<T> {
        if self.fault.is_some() {
            return None;
        }
        action(self).map_err(|fault| self.fail(fault)).ok()
    }

    /// Adds the next available chain to `chain`, if there is one.
    fn append(
        &mut self,
        memory: &GuestMemory,
        chain: &mut Chain,
        budget: &mut Budget,
    ) -> Result<bool, Fault> {
        self.is_hungry = self.taken == self.offered && !self.refresh(memory)?;
        if self.is_hungry {
            return Ok(false);
        }
        self.quieten(memory)?;
        let head = memory.load(self.layout.available_entry(self.taken))?;
        chain.walk(memory, &self.layout, self.has_indirect, head, budget)?;
        self.taken = self.taken.wrapping_add(1);
        (chain.epoch, chain.end) = (self.epoch, self.taken);
        Ok(true)
    }

    /// Reads the available index, and says whether it has moved.
    fn refresh(&mut self, memory: &GuestMemory) -> Result<bool, Fault> {
        let index = memory.load(self.layout.available_index())?;
        let outstanding = index.wrapping_sub(self.completed);
        if outstanding > self.size() || outstanding < self.offered.wrapping_sub(self.completed) {
            return Err(Fault::WildIndex(index));
        }
        Ok(core::mem::replace(&mut self.offered, index) != index)
    }
}
