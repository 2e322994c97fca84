//! Getting one frame to one receiver, in a form that it can take.

use super::frame::{Body, Frame};
use super::offload::{Segmenter, flatten};
use super::outlet::{Outlet, ToGuest};
use crate::{Budget, Fault, Gathered};
use alloc::vec::Vec;
use core::time::Duration;

/// Why a frame got no further.
pub(super) enum Stop {
    /// The sender's turn is over.
    Spent,
    /// The receiver has no room, and may make some until this time.
    Waits(Duration),
    /// The frame cannot be cut into segments.
    Malformed,
    /// The sender's buffers have gone.
    Source(Fault),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Source(fault)
    }
}

/// One sender's turn.
pub(super) struct Turn<'a> {
    pub budget: Budget,
    pub now: Duration,
    pub scratch: &'a mut Vec<u8>,
}

impl Turn<'_> {
    pub fn deliver(&mut self, frame: &mut Frame, body: &Body, mut to: ToGuest) -> Result<(), Stop> {
        if !to.takes_whole(frame) {
            return self.deliver_finished(frame, body, to);
        }
        if self.claim(&mut to, frame.size)? {
            to.pass(frame, body.clone())?;
        }
        Ok(())
    }

    /// Does the offloads on the way. After a stop, the next call goes on with the next segment.
    pub fn deliver_finished(
        &mut self,
        frame: &mut Frame,
        body: &Body,
        mut to: impl Outlet,
    ) -> Result<(), Stop> {
        if !frame.header.needs_segmenting() {
            self.render(&mut to, frame.size, |bytes| flatten(frame, body.clone(), bytes))?;
            return Ok(());
        }
        if frame.segmenter.is_none() {
            frame.segmenter = Segmenter::new(frame, body.clone())?;
        }
        let segmenter = frame.segmenter.as_mut().ok_or(Stop::Malformed)?;
        loop {
            // Each segment walks the sender's buffers from the start.
            self.budget.spend(body.pieces() / 32);
            let size = segmenter.next_size();
            if self.render(&mut to, size, |bytes| segmenter.next(body.clone(), bytes))?
                != Some(false)
            {
                return Ok(());
            }
        }
    }

    /// Sends what `make` writes. None if the receiver misses it.
    fn render<T>(
        &mut self,
        to: &mut impl Outlet,
        size: u32,
        make: impl FnOnce(&mut [u8]) -> Result<T, Fault>,
    ) -> Result<Option<T>, Stop> {
        if !self.claim(to, size)? {
            return Ok(None);
        }
        // The second copy, and the checksum.
        self.budget.spend_bytes(2 * size);
        let size = size as usize;
        self.scratch.resize(size.max(self.scratch.len()), 0);
        let made = make(&mut self.scratch[..size]).inspect_err(|_| to.release())?;
        to.put(&self.scratch[..size]);
        Ok(Some(made))
    }

    /// Gets room, and pays for filling it. False if the receiver misses the frame.
    fn claim(&mut self, to: &mut impl Outlet, size: u32) -> Result<bool, Stop> {
        if self.budget.is_spent() {
            return Err(Stop::Spent);
        }
        let gathered = to.claim(size, &mut self.budget);
        let (counters, patience) = to.accounts();
        if gathered == Gathered::Enough {
            self.budget.spend_bytes(size);
            patience.feed(self.now);
            counters.received += 1;
            return Ok(true);
        }
        if gathered == Gathered::NotYet
            && let Some(end) = patience.starve(self.now)
        {
            return Err(Stop::Waits(end));
        }
        self.budget.spend(1);
        counters.missed += 1;
        Ok(false)
    }
}
