//! What a step of an operation works with, and its dealings with one guest about a CPU or a device.

use super::poller::Poller;
use super::{Estate, Holdings, Spent, Turn};
use crate::partitions::Partitions;
use crate::platform::refusal;
use crate::{Hypervisor, Next};
use alloc::{format, string::String};
use cloison_abi::PartitionId;
use cloison_abi::hypercall::Error;
use cloison_board::{Answer, Presence, Subject};
use core::{fmt::Display, time::Duration};

/// How long after the deadline the hypervisor's own steps are still waited for.
const PATIENCE: Duration = Duration::from_secs(5);
/// The least and the most time that is added for a rollback, or for what follows the use of force.
const OVERTIME: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

/// Why something has not been done.
pub(super) enum Halt {
    Wait(Next),
    /// The cause and the fix.
    Failed(String),
}

pub(super) type Flow<T = ()> = Result<T, Halt>;

/// An operation's sense of time.
pub(super) struct Pace<'s> {
    pub(super) now: Duration,
    pub(super) turn: &'s mut Turn,
    pub(super) poller: &'s mut Poller,
}

impl Pace<'_> {
    pub(super) fn is_late(&self) -> bool {
        self.now >= self.turn.deadline
    }

    /// Makes time for what must follow a deadline that has passed, or is about to.
    pub(super) fn add_overtime(&mut self) {
        let overtime = self.turn.timeout.clamp(OVERTIME.0, OVERTIME.1);
        self.turn.deadline = self.turn.deadline.max(self.now + overtime);
    }

    /// Whether the time has come to take without asking.
    pub(super) fn is_forcing(&self) -> bool {
        self.turn.force && self.now >= self.turn.received + self.turn.timeout
    }

    /// Takes note of a new stage, whose calls are repeated eagerly at first.
    pub(super) fn progress(&mut self) {
        *self.poller = Poller::default();
    }

    /// Has a call that failed repeated, for as long as there is hope.
    pub(super) fn repeat<T>(
        &mut self,
        result: Result<T, Error>,
        why: impl FnOnce() -> String,
    ) -> Flow<T> {
        match result {
            Ok(value) => Ok(value),
            Err(_) if self.now < self.turn.deadline + PATIENCE => {
                Err(Halt::Wait(self.poller.next(self.now)))
            }
            Err(Error::Busy) => Err(Halt::Failed(why())),
            Err(error) => Err(Halt::Failed(refusal("finish", "the change")(error))),
        }
    }
}

pub(super) struct Scene<'s, 'a, H: Hypervisor> {
    pub(super) hypervisor: &'s mut H,
    pub(super) partitions: &'s mut Partitions<'a, H::Ring>,
    pub(super) estate: &'s mut Estate,
    pub(super) pace: Pace<'s>,
}

/// A [`Scene`] with one partition in it.
pub(super) struct Party<'s, H> {
    pub(super) hypervisor: &'s mut H,
    pub(super) holdings: &'s mut Holdings,
    pub(super) running: bool,
    pub(super) estate: &'s mut Estate,
    pub(super) pace: Pace<'s>,
}

impl<H: Hypervisor> Scene<'_, '_, H> {
    /// The operation has the partition's turn, so it exists and is not started meanwhile.
    pub(super) fn party(&mut self, id: PartitionId) -> Party<'_, H> {
        let partition = &mut self.partitions[id];
        self.estate.attention.insert(id.0);
        Party {
            hypervisor: self.hypervisor,
            running: partition.is_running(),
            holdings: &mut partition.holdings,
            estate: self.estate,
            pace: Pace { now: self.pace.now, turn: self.pace.turn, poller: self.pace.poller },
        }
    }
}

/// What a guest has made of a CPU or a device that it did not take up.
pub(super) struct Declined {
    pub(super) why: String,
    /// It cannot be using it.
    pub(super) can_be_taken: bool,
}

impl<H: Hypervisor> Party<'_, H> {
    pub(super) fn spend(&mut self, on: Spent) {
        self.pace.turn.spend(self.hypervisor, on);
    }

    pub(super) fn wait_for_guest(&mut self, until: Next) -> Halt {
        self.holdings.bulletin.insist(self.pace.now);
        let next = self.holdings.bulletin.remind(self.hypervisor, self.pace.now);
        self.spend(Spent::Guest);
        Halt::Wait(next.min(until))
    }

    /// The sentence for a guest that has not done `what` in time.
    pub(super) fn too_slow(&self, subject: Subject, what: impl Display) -> String {
        let (name, timeout) = (self.holdings.name, self.pace.turn.timeout);
        if self.holdings.bulletin.has_seen(subject) {
            format!("{name} did not {what} within {timeout:?}.")
        } else {
            format!(
                "{name} did not notice the request to {what} within {timeout:?}: it hangs, is still \
                 booting, or does not follow resizes."
            )
        }
    }

    /// Asks the guest to release something.
    pub(super) fn recall(&mut self, subject: Subject) {
        let bulletin = &mut self.holdings.bulletin;
        if !self.running || bulletin.has_ejected(subject) {
            bulletin.set(subject, Presence::WantedBack);
        } else {
            bulletin.ask(subject, Presence::WantedBack, self.pace.now);
        }
    }

    /// Waits until something that was recalled may be taken, and says whether that needs force.
    /// After a failure the guest keeps it.
    pub(super) fn await_release(&mut self, subject: Subject, title: impl Display) -> Flow<bool> {
        let answer = self.holdings.bulletin.answer(subject);
        let (released, refused) =
            (!self.running || answer == Answer::Released, answer == Answer::Refused);
        let forced = !released && (self.pace.is_forcing() || refused && self.pace.turn.force);
        if !(released || forced || refused || self.pace.is_late()) {
            return Err(self.wait_for_guest(Next::Idle));
        }
        self.spend(Spent::Ours);
        if forced {
            self.pace.add_overtime();
        }
        if released || forced {
            return Ok(forced);
        }
        let name = self.holdings.name;
        let why = if refused {
            format!("{name} refused to release {title}. Stop what uses it there, or use --force")
        } else {
            let why = self.too_slow(subject, format_args!("release {title}"));
            format!("{why} Give it a longer --timeout, or use --force")
        };
        self.holdings.bulletin.offer_again(subject, self.pace.now);
        Err(Halt::Failed(format!("{why}, which may crash {name}.")))
    }

    /// Tells the guest that something is gone, if it could think otherwise.
    pub(super) fn note_taken(&mut self, subject: Subject, forced: bool) {
        self.holdings.bulletin.set(subject, Presence::Absent);
        if forced {
            self.holdings.bulletin.tell(subject, self.pace.now);
        }
    }

    /// Tells the guest of something that it has been given.
    pub(super) fn offer(&mut self, subject: Subject) {
        if self.running {
            self.holdings.bulletin.ask(subject, Presence::Present, self.pace.now);
        }
    }

    /// Waits for a guest that has not taken up an offer yet, until it refuses or it is too late.
    pub(super) fn await_refusal(
        &mut self,
        subject: Subject,
        title: impl Display,
        look_again: Next,
    ) -> Flow<Declined> {
        let refused = self.holdings.bulletin.answer(subject) == Answer::Refused;
        if !refused && !self.pace.is_late() {
            return Err(self.wait_for_guest(look_again));
        }
        self.spend(Spent::Ours);
        let name = self.holdings.name;
        if refused {
            let why = format!("{name} refused {title}. `cloison logs {name}` may say why.");
            return Ok(Declined { why, can_be_taken: true });
        }
        // A guest says that it has seen a request before it looks, so it now sees this or has said so.
        let before = self.holdings.bulletin.has_seen(subject);
        self.holdings
            .bulletin
            .set(subject, if before { Presence::Present } else { Presence::Absent });
        let can_be_taken = !self.holdings.bulletin.has_seen(subject);
        let slow = self.too_slow(subject, format_args!("take up {title}"));
        let why = if can_be_taken {
            format!("{slow} Give it a longer --timeout.")
        } else {
            if !before {
                self.offer(subject);
            }
            format!(
                "{slow} It may be about to, so it keeps it. Bring it online there, or take it back."
            )
        };
        Ok(Declined { why, can_be_taken })
    }

    /// Waits until the partition can reach nothing that it has given up.
    pub(super) fn settle(&mut self) -> Flow {
        let (name, result) =
            (self.holdings.name, self.holdings.settle(self.hypervisor, self.estate));
        self.pace.repeat(result, || {
            format!(
                "A CPU of {name} has not come out of its guest, so what {name} has given up is not \
                 free yet. It will be when that CPU does: `cloison why {name}` says where it is."
            )
        })
    }
}
