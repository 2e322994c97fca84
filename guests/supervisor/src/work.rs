//! The kinds of operation.

use crate::outbox::Outbox;
use crate::resize::{self, Step, Turn};
use crate::roster::Roster;
use crate::{Hypervisor, Ring};
use cloison_protocol::Error;

/// What an operation has yet to do.
pub(crate) enum Work {
    Resize(resize::Work),
}

impl<R: Ring> Roster<'_, R> {
    /// Takes an operation that has its turn a step further.
    pub(crate) fn advance(
        &mut self,
        hypervisor: &mut impl Hypervisor<Ring = R>,
        work: &mut Work,
        turn: &mut Turn,
        outbox: &mut Outbox,
    ) -> Result<Step, Error> {
        match work {
            Work::Resize(work) => self.advance_resize(hypervisor, work, turn, outbox),
        }
    }
}
