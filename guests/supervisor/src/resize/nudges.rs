//! When to ask Linux again for blocks that it has not unplugged.
//!
//! By itself it tries again only after 50 s. But if it is asked while it empties a block, it gives that
//! block up and starts over. So the pauses grow until a block fits in one, and progress restarts them.

use core::time::Duration;

/// The first pause is this part of the timeout, within these bounds.
const PARTS: u32 = 8;
const FIRST: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

#[derive(Clone, Copy)]
pub(super) struct Nudges {
    pub(super) due: Duration,
    pause: Duration,
    /// What was plugged at the last look.
    plugged: Option<u64>,
}

impl Nudges {
    pub(super) fn new(timeout: Duration) -> Self {
        let pause = (timeout / PARTS).clamp(FIRST.0, FIRST.1);
        Self { due: Duration::ZERO, pause, plugged: None }
    }

    /// Whether to ask now.
    pub(super) fn take(&mut self, plugged: u64, now: Duration) -> bool {
        let has_moved = self.plugged.replace(plugged) != Some(plugged);
        let is_due = !has_moved && self.due <= now;
        if is_due {
            self.pause *= 2;
        }
        if has_moved || is_due {
            self.due = now + self.pause;
        }
        is_due
    }
}
