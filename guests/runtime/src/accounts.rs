//! Tells the supervisor how busy the CPUs are, with no exit. A CPU is busy unless it rests, and a
//! handler that interrupts a rest counts as part of that.

use crate::board;
use cloison_board::busy_clock;
use core::arch::x86_64::_rdtsc;
use core::sync::atomic::Ordering::Relaxed;

#[inline]
fn mark() -> u64 {
    // SAFETY: it only reads the counter.
    busy_clock::mark(unsafe { _rdtsc() })
}

#[inline]
pub fn start_work() {
    board::replies().busy_clock.fetch_add(mark(), Relaxed);
}

#[inline]
pub fn stop_work() {
    board::replies().busy_clock.fetch_sub(mark(), Relaxed);
}

/// Counts the time that `rest` takes as idle.
#[inline(always)]
pub fn resting(rest: impl FnOnce()) {
    stop_work();
    rest();
    start_work();
}
