//! What the devices that join guests to each other have in common.

use crate::{Function, GuestMemory};
use core::time::Duration;

/// A guest's device and its RAM, lent for one poll.
pub struct Port<'a, D> {
    /// The device.
    pub function: &'a mut Function<D>,
    /// The RAM of the guest that has it.
    pub memory: &'a GuestMemory,
}

/// What came of a poll. Flush every port next, and listen to them before sleeping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polled {
    /// The bytes that guests have sent.
    pub bytes: u64,
    /// A budget was spent, so poll again without waiting for a kick.
    pub again: bool,
    /// Something waits for a receiver, and is given up at a poll at this time.
    pub due: Option<Duration>,
}

impl Polled {
    pub(crate) fn wake_at(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}
