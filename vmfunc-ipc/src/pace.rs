//! Keeps the two ends of a busy stream out of each other's cache lines.
//!
//! The quicker end catches up with the slower and then polls the very line that the other is
//! working in. Each look takes the line away, so every message costs several transfers, and the
//! slower end never gets clear. An end that stands back for a moment lets the other work at the
//! speed of its own cache, and then finds many messages, or much room, at once.
//!
//! This is private to an end, and changes only when it looks, never what it sees.

use crate::sync::{PAUSE, spin_loop};
use crate::{Error, Wait};
use core::mem;

/// A pause has paid if this many operations then succeed in a row.
const LONG_RUN: u32 = 16;
/// After pauses that have not paid, at most this many chances of one are let go.
const MAX_DOUBT: u32 = 4095;

/// How one end's sends, or its receives, have gone lately. Only [`Wait::Adaptive`] keeps count.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    /// Successes since the last failure.
    run: u32,
    /// Whether a pause came before this run.
    paused: bool,
    /// How many chances of a pause to let go, and how many of them are left.
    doubt: u32,
    skips: u32,
}

impl Pace {
    /// Notes the outcome of an attempt, and pauses if it shows that this end has caught up.
    #[inline(always)]
    pub fn follow<R>(
        &mut self,
        wait: Wait,
        outcome: Result<Option<R>, Error>,
    ) -> Result<Option<R>, Error> {
        if wait == Wait::Adaptive {
            match outcome {
                Ok(Some(_)) => self.run = self.run.wrapping_add(1),
                Ok(None) | Err(Error::Full) if self.run != 0 => self.end_run(),
                _ => {}
            }
        }
        outcome
    }

    /// Whether messages are coming in bulk.
    #[inline]
    pub fn is_brisk(&self) -> bool {
        self.paused || self.run >= LONG_RUN
    }

    /// A conversation has runs of one, and so never pauses.
    #[inline(never)]
    fn end_run(&mut self) {
        let run = mem::take(&mut self.run);
        if mem::take(&mut self.paused) {
            self.doubt = if run >= LONG_RUN { 0 } else { (2 * self.doubt + 1).min(MAX_DOUBT) };
            self.skips = self.doubt;
        }
        if run > 1 {
            self.paused = self.skips == 0;
            self.skips = self.skips.saturating_sub(1);
        }
        let spins = if self.paused { PAUSE } else { 0 };
        (0..spins).for_each(|_| spin_loop());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` runs of this length end in a pause.
    fn pauses(pace: &mut Pace, wait: Wait, run: u32, count: usize) -> usize {
        let mut once = || {
            (0..run).for_each(|_| _ = pace.follow(wait, Ok(Some(()))));
            _ = pace.follow::<()>(wait, Ok(None));
            pace.paused
        };
        (0..count).filter(|_| once()).count()
    }

    #[test]
    fn only_an_adaptive_wait_in_a_stream_keeps_pausing() {
        let fresh = |wait, run| pauses(&mut Pace::default(), wait, run, 10_000);
        assert_eq!(fresh(Wait::Adaptive, LONG_RUN), 10_000);
        // At chances 0, 2, 6, 14 and so on up to 8,190.
        assert_eq!(fresh(Wait::Adaptive, LONG_RUN - 1), 13);
        assert_eq!([fresh(Wait::Adaptive, 1), fresh(Wait::Spin, LONG_RUN)], [0, 0]);
    }

    #[test]
    fn a_stream_is_noticed_after_any_amount_of_other_traffic() {
        let pace = &mut Pace::default();
        pauses(pace, Wait::Adaptive, 2, 100_000);
        pauses(pace, Wait::Adaptive, LONG_RUN, MAX_DOUBT as usize);
        assert_eq!(pauses(pace, Wait::Adaptive, LONG_RUN, 100), 100);
    }
}
