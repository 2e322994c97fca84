//! The watchdog, which the config's `watchdog` key turns on. A partition that does not feed it in
//! time is stopped, as if it had crashed.

use crate::board;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

/// How often it must be fed, or `None` if the partition has no watchdog.
pub fn period() -> Option<Duration> {
    let milliseconds = board::notices().watchdog_ms.load(Relaxed);
    (milliseconds != 0).then(|| Duration::from_millis(milliseconds.into()))
}

/// Says that the program is alive. It is one store, and causes no exit.
#[inline]
pub fn feed() {
    board::replies().heartbeat.store(1, Relaxed);
}
