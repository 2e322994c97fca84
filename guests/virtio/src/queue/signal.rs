//! When each side of a queue tells the other (virtio 1.2, 2.7.7 and 2.7.10).
//!
//! Both sides write their own word and then read the other's. A full fence between the two keeps
//! them from both reading the old value, and each waiting for the other.

use super::Queue;
use crate::{Fault, GuestMemory};
use core::sync::atomic::{Ordering::SeqCst, fence};

const NO_NOTIFY: u16 = 1;
const NO_INTERRUPT: u16 = 1;

impl Queue {
    /// Asks the driver not to notify. An event index does that by being left behind.
    pub(super) fn quieten(&mut self, memory: &GuestMemory) -> Result<(), Fault> {
        if !self.has_event_index && !self.is_quiet {
            self.is_quiet = true;
            memory.store(self.layout.used_flags(), NO_NOTIFY)?;
        }
        Ok(())
    }

    /// Asks for a notification if the queue has run dry. True if it needs another look instead.
    pub(crate) fn listen(&mut self, memory: &GuestMemory) -> bool {
        let moved = self.attempt(|queue| {
            if !queue.is_hungry {
                return Ok(false);
            } else if queue.has_event_index {
                memory.store(queue.layout.available_event(), queue.offered)?;
            } else {
                queue.is_quiet = false;
                memory.store(queue.layout.used_flags(), 0)?;
            }
            fence(SeqCst);
            queue.is_hungry = !queue.refresh(memory)?;
            Ok(!queue.is_hungry)
        });
        moved.unwrap_or(true)
    }

    /// Shows the driver what has been completed. True if it wants an interrupt for that.
    pub(crate) fn publish(&mut self, memory: &GuestMemory) -> bool {
        let (old, new) = (self.published, self.completed);
        if old == new {
            return false;
        }
        let wanted = self.attempt(|queue| {
            memory.store(queue.layout.used_index(), new)?;
            queue.published = new;
            fence(SeqCst);
            Ok(if queue.has_event_index {
                memory.load(queue.layout.used_event())?.wrapping_sub(old) < new.wrapping_sub(old)
            } else {
                memory.load(queue.layout.available_flags())? & NO_INTERRUPT == 0
            })
        });
        wanted.unwrap_or(false)
    }
}
