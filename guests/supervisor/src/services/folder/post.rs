//! The requests for folders of the host, on their way to the client and back.
//!
//! A mount has at most one request in each lane, so neither this nor the client holds more for it.

use super::relayed::Relayed;
use crate::Next;
use crate::outbox::Outbox;
use crate::services::Services;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::{rc::Rc, string::String, vec::Vec};
use cloison_protocol::{Event, FolderTicket};
use core::cell::RefCell;

/// What has become of a request.
pub(super) enum Fate {
    Queued {
        folder: String,
        request: Vec<u8>,
    },
    Sent,
    Answered(Vec<u8>),
    /// It was sent to a client that has gone.
    Lost,
}

/// What is to be sent.
enum Item {
    Request(FolderTicket),
    Closed { mount: u64 },
}

#[derive(Default)]
struct Office {
    fates: BTreeMap<FolderTicket, Fate>,
    /// First come, first served, which gives each guest its turn.
    queue: VecDeque<Item>,
    mounts: u32,
}

/// The one way to the client. A clone is the same way.
#[derive(Clone, Default)]
pub(crate) struct Post(Rc<RefCell<Office>>);

impl Post {
    /// A number that no other mount has had, nor under a supervisor with fewer `restarts`.
    pub(super) fn new_mount(&self, restarts: u64) -> u64 {
        let mounts = &mut self.0.borrow_mut().mounts;
        *mounts = mounts.wrapping_add(1);
        restarts << u32::BITS | u64::from(*mounts)
    }

    pub(super) fn send(&self, ticket: FolderTicket, folder: String, request: Vec<u8>) {
        let office = &mut *self.0.borrow_mut();
        office.fates.insert(ticket, Fate::Queued { folder, request });
        office.queue.push_back(Item::Request(ticket));
    }

    /// The fate of a request that has come to an end, once.
    pub(super) fn collect(&self, ticket: FolderTicket) -> Option<Fate> {
        let fates = &mut self.0.borrow_mut().fates;
        matches!(fates.get(&ticket)?, Fate::Answered(_) | Fate::Lost)
            .then(|| fates.remove(&ticket))?
    }

    /// Forgets a mount's requests, and has the client let go of all that it holds for it.
    pub(super) fn close(&self, mount: u64) {
        let office = &mut *self.0.borrow_mut();
        office.fates.retain(|ticket, _| ticket.mount != mount);
        office.queue.push_back(Item::Closed { mount });
    }
}

impl Services {
    /// Sends the client the next request, if there is one. Consoles get their turn before another.
    pub(crate) fn relay_folders(&mut self, outbox: &mut Outbox) -> Next {
        let office = &mut *self.post.0.borrow_mut();
        match office.queue.pop_front() {
            Some(Item::Closed { mount }) => outbox.event(Event::FolderClosed { mount }),
            Some(Item::Request(ticket)) => {
                let fate =
                    office.fates.get_mut(&ticket).map(|it| core::mem::replace(it, Fate::Sent));
                if let Some(Fate::Queued { folder, request }) = fate {
                    outbox.event(Event::FolderRequest { folder, ticket, request });
                }
            }
            None => {}
        }
        Next::now_if(!office.queue.is_empty())
    }

    /// Takes the client's reply. One that nobody waits for is dropped.
    pub(crate) fn deliver_folder_reply(&mut self, ticket: FolderTicket, reply: Vec<u8>) {
        if let Some(fate @ Fate::Sent) = self.post.0.borrow_mut().fates.get_mut(&ticket) {
            *fate = Fate::Answered(reply);
        }
        self.visit::<Relayed>(|_, _| true);
    }

    /// Fails the requests that the last client has left unanswered.
    pub(crate) fn lose_folder_requests(&mut self) {
        for fate in self.post.0.borrow_mut().fates.values_mut() {
            if let Fate::Sent = fate {
                *fate = Fate::Lost;
            }
        }
        self.visit::<Relayed>(|_, _| true);
    }
}
