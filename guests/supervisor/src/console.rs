//! One partition's console, and the changes of state that are sent in line with it.
//!
//! Output stays in the hypervisor's history until the link has room, so a flood costs no memory
//! here. Each change is tied to a position in the output, and is sent when the output reaches it.

use crate::Hypervisor;
use crate::outbox::{Outbox, failure, refused};
use alloc::{collections::VecDeque, format, vec::Vec};
use cloison_abi::hypercall::{CONSOLE_HISTORY, MAX_COPY_SIZE};
use cloison_abi::{Name, PartitionId};
use cloison_protocol::{Error, ErrorKind, Event, MAX_CONSOLE_INPUT, Partition, Reply, RequestId};

/// A client that falls further behind than this misses the oldest changes.
const MAX_CHANGES: usize = 16;

/// Room for one read, shared by all consoles.
pub(crate) type Chunk = [u8; MAX_COPY_SIZE];

struct Change {
    position: u64,
    partition: Partition,
}

pub(crate) struct Console {
    id: PartitionId,
    name: Name,
    /// How much of the output this session has been sent, or told that it lost.
    position: u64,
    /// There may be output beyond `position`.
    unread: bool,
    /// The changes that this session has yet to be sent.
    changes: VecDeque<Change>,
    /// The position of the latest change.
    changed_at: u64,
    /// The request that is being typed, and what is left of it.
    typing: Option<(RequestId, Vec<u8>)>,
}

impl Console {
    pub(crate) fn new(id: PartitionId, name: Name) -> Self {
        let changes = VecDeque::new();
        Self { id, name, position: 0, unread: true, changes, changed_at: 0, typing: None }
    }

    /// Starts over for a new client, which is told the `present` state and no earlier one.
    pub(crate) fn new_session(&mut self, present: Partition) {
        *self = Self { changed_at: self.changed_at, ..Self::new(self.id, self.name) };
        self.changes.push_back(Change { position: self.changed_at, partition: present });
    }

    /// Notes that the guest may have printed.
    pub(crate) fn mark_unread(&mut self) {
        self.unread = true;
    }

    /// Ties the next change to the end of the output. The partition is stopped, so that stays put.
    pub(crate) fn mark_stop(&mut self, hypervisor: &mut impl Hypervisor) {
        let end = hypervisor.read_console(self.id, self.position, &mut [0]);
        self.changed_at = end.unwrap_or(self.changed_at);
        self.unread = true;
    }

    /// Queues a change behind all that was printed before the latest stop.
    pub(crate) fn announce(&mut self, partition: Partition) {
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        }
        self.changes.push_back(Change { position: self.changed_at, partition });
    }

    /// Sends one event if one is due, and says whether another may be.
    pub(crate) fn send(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        chunk: &mut Chunk,
        outbox: &mut Outbox,
    ) -> bool {
        let limit = self.changes.front().map_or(u64::MAX, |change| change.position);
        let output = self.read(hypervisor, chunk, limit);
        if let Some(event) =
            output.or_else(|| Some(Event::State(self.changes.pop_front()?.partition)))
        {
            outbox.event(event);
        }
        self.unread || !self.changes.is_empty()
    }

    /// Sends each change that is queued, after the output before it, so that an operation's outcome
    /// follows them. A client that is far behind is not given more to hold.
    pub(crate) fn catch_up(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        chunk: &mut Chunk,
        outbox: &mut Outbox,
    ) {
        if outbox.has_session && outbox.has_room_for_replies() {
            while !self.changes.is_empty() || self.position < self.changed_at && self.unread {
                self.send(hypervisor, chunk, outbox);
            }
        }
    }

    /// The next output before the position `limit`, unless none is left or all of it is lost.
    fn read(
        &mut self,
        hypervisor: &mut impl Hypervisor,
        chunk: &mut Chunk,
        limit: u64,
    ) -> Option<Event> {
        if self.position >= limit || !core::mem::take(&mut self.unread) {
            return None;
        }
        let end = hypervisor.read_console(self.id, self.position, chunk).ok()?;
        let start = self.position.max(end.saturating_sub(CONSOLE_HISTORY as u64));
        let length = usize::try_from(end.min(limit).saturating_sub(start)).ok()?.min(chunk.len());
        let lost = start - self.position;
        if length != 0 {
            self.position = start + length as u64;
        }
        self.unread = self.position < end;
        (length != 0).then(|| Event::Console {
            partition: self.name.as_str().into(),
            position: start,
            lost,
            data: chunk[..length].into(),
        })
    }

    /// The output from `position` on, for a client that asks.
    pub(crate) fn piece(
        &self,
        hypervisor: &mut impl Hypervisor,
        chunk: &mut Chunk,
        position: u64,
    ) -> Result<Reply, Error> {
        let end = hypervisor.read_console(self.id, position, chunk).map_err(refused)?;
        let position = position.max(end.saturating_sub(CONSOLE_HISTORY as u64));
        let length = usize::try_from(end.saturating_sub(position))
            .map_or(chunk.len(), |all| all.min(chunk.len()));
        Ok(Reply::Console { position, data: chunk[..length].into() })
    }

    /// Takes input, which [`Self::feed`] types and answers.
    pub(crate) fn accept(&mut self, request: RequestId, data: Vec<u8>) -> Result<(), Error> {
        if data.len() > MAX_CONSOLE_INPUT {
            let message = format!("Send at most {MAX_CONSOLE_INPUT} bytes of input at a time.");
            return Err(failure(ErrorKind::Invalid, message));
        }
        if self.typing.is_some() {
            let message =
                format!("{} has yet to read earlier input. Wait until it has.", self.name);
            return Err(failure(ErrorKind::Busy, message));
        }
        self.typing = Some((request, data));
        Ok(())
    }

    /// Types as much as the guest's UART takes.
    pub(crate) fn feed(&mut self, hypervisor: &mut impl Hypervisor, outbox: &mut Outbox) {
        let Some((request, mut data)) = self.typing.take() else { return };
        match hypervisor.write_console(self.id, &data) {
            Ok(count) if count < data.len() => {
                data.drain(..count);
                self.typing = Some((request, data));
            }
            Ok(_) => outbox.reply(request, Ok(Reply::Done)),
            Err(error) => outbox.reply(request, Err(refused(error))),
        }
    }

    /// Gives up on input that has not been typed.
    pub(crate) fn abandon_input(&mut self, error: &Error, outbox: &mut Outbox) {
        if let Some((request, _)) = self.typing.take() {
            outbox.reply(request, Err(error.clone()));
        }
    }
}
