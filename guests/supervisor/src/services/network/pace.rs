//! When to look at the queues: on a guest's notification, or by the clock.
//!
//! A notification is an exit. That is the quickest way for a message, but a stream would pay it for
//! each frame and each acknowledgement. So while one flows, guests are not asked to notify, and the
//! supervisor halts between looks.

use crate::Next;
use cloison_virtio::Polled;
use core::time::Duration;

/// So many bytes, with no gap longer than [`GAP`], are a stream.
const STREAM: u64 = 256 << 10;
/// A poll that moves less does not keep a stream going.
const LARGE: u64 = 16 << 10;
/// Longer than a guest, or the host of a virtual machine, leaves a busy sender unscheduled.
const GAP: Duration = Duration::from_millis(100);
/// The time between looks.
const INTERVAL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Pace {
    /// The bytes since the last gap, and when the latest moved.
    bytes: u64,
    last: Duration,
}

impl Pace {
    /// When the next poll is due.
    pub(crate) fn after(&mut self, polled: Polled, now: Duration) -> Next {
        if now > self.last + GAP {
            self.bytes = 0;
        }
        if polled.bytes >= LARGE {
            (self.bytes, self.last) = (self.bytes.saturating_add(polled.bytes), now);
        }
        let look = (!self.listens()).then_some(now + INTERVAL);
        Next::now_if(polled.again).min(Next::at(polled.due)).min(Next::at(look))
    }

    pub(crate) fn listens(&self) -> bool {
        self.bytes < STREAM
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moved(bytes: u64) -> Polled {
        Polled { bytes, ..Polled::default() }
    }

    #[test]
    fn only_a_stream_is_polled_and_only_while_it_flows() {
        let (mut pace, now) = (Pace::default(), Duration::from_secs(1));
        assert!((0..1000).all(|_| pace.after(moved(1500), now) == Next::Idle));
        assert!(pace.after(moved(STREAM - LARGE), now) == Next::Idle && pace.listens());
        assert!(pace.after(moved(LARGE), now) == Next::At(now + INTERVAL) && !pace.listens());
        assert!(pace.after(moved(60), now + GAP) == Next::At(now + GAP + INTERVAL));
        assert!(pace.after(moved(60), now + GAP + INTERVAL) == Next::Idle && pace.listens());
    }
}
