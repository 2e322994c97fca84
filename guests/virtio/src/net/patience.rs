//! How long senders wait for a receiver that has no room.
//!
//! Waiting spares TCP a loss, but it holds up the sender's frames for everyone else. So a receiver
//! has an allowance, which waits use up and which only time with room earns back. One that has
//! stopped costs one wait. One that takes a frame now and then costs a fifth of the time at most.

use core::time::Duration;

/// The longest that a frame waits for a receiver's buffers.
pub const PATIENCE: Duration = Duration::from_millis(20);
/// Time with room earns a wait of this fraction of it.
const EARNING: u32 = 4;

#[derive(Default)]
pub(super) struct Patience {
    /// How much of the allowance was gone at `since`.
    used: Duration,
    since: Duration,
    is_starved: bool,
}

impl Patience {
    /// Notes that there is no room, and gives the time until which a frame may wait for some.
    pub fn starve(&mut self, now: Duration) -> Option<Duration> {
        if !self.is_starved {
            self.used = self.used.saturating_sub(now.saturating_sub(self.since) / EARNING);
            (self.since, self.is_starved) = (now, true);
        }
        Some(self.since + (PATIENCE - self.used)).filter(|&end| now < end)
    }

    /// Notes that there is room.
    pub fn feed(&mut self, now: Duration) {
        if self.is_starved {
            self.used = PATIENCE.min(self.used + now.saturating_sub(self.since));
            (self.since, self.is_starved) = (now, false);
        }
    }
}
