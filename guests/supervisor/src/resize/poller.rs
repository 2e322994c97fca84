//! When to repeat a call that raises no event.

use crate::Next;
use core::time::Duration;

/// The other CPUs usually do their part within these many steps.
const EAGER_TRIES: u32 = 64;
const SHORTEST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Poller {
    tries: u32,
    pause: Duration,
    due: Duration,
}

impl Poller {
    /// When to try again, after a try that failed.
    pub(crate) fn next(&mut self, now: Duration) -> Next {
        if self.tries < EAGER_TRIES {
            self.tries += 1;
            return Next::Now;
        }
        if self.due <= now {
            self.pause = (self.pause + self.pause / 4).clamp(SHORTEST, LONGEST);
            self.due = now + self.pause;
        }
        Next::At(self.due)
    }
}
