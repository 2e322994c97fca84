//! Frames that wait for the link.
//!
//! The outbox never refuses one. It stays small because each source asks first: what guests produce
//! stays in their rings until there is room, and requests are not read while replies pile up.

use crate::{Link, managers::Desks};
use alloc::{format, string::String, vec::Vec};
use cloison_protocol::{Error, ErrorKind, Event, Message, Reply, RequestId};

/// Small, so that a reply never waits long behind a console flood.
const OUTPUT_LIMIT: usize = 4 << 10;
const REPLY_LIMIT: usize = 64 << 10;
/// A refusal has at most this many messages of this many characters, which fits a frame.
const MAX_PROBLEMS: usize = 24;
const MAX_PROBLEM_LEN: usize = 600;

#[derive(Default)]
pub(crate) struct Outbox {
    wire: Vec<u8>,
    sent: usize,
    /// A client has said hello, and takes events.
    pub(crate) has_session: bool,
    /// What is for the clients in partitions.
    pub(crate) desks: Desks,
}

impl Outbox {
    pub(crate) fn has_room_for_output(&self) -> bool {
        self.wire.len() < OUTPUT_LIMIT
    }

    pub(crate) fn has_room_for_replies(&self) -> bool {
        self.wire.len() < REPLY_LIMIT
    }

    pub(crate) fn reply(&mut self, id: RequestId, result: Result<Reply, Error>) {
        if self.desks.owns(id) {
            self.desks.reply(id, result);
        } else if let Err(error) = (Message::Reply { id, result }).encode(&mut self.wire) {
            self.reply(id, Err(failure(ErrorKind::Internal, format!("Cannot answer: {error}."))));
        }
    }

    pub(crate) fn event(&mut self, event: Event) {
        let event = match event {
            Event::ExecOutput { exec, stream, data } if self.desks.owns(exec) => {
                return self.desks.output(exec, |exec| Event::ExecOutput { exec, stream, data });
            }
            event => event,
        };
        let encoded = Message::Event(event).encode(&mut self.wire);
        debug_assert!(encoded.is_ok(), "every event is bounded well below a frame");
    }

    /// Whether the link has taken all that it was offered.
    pub(crate) fn is_empty(&self) -> bool {
        self.wire.is_empty()
    }

    /// Drops what was for the link's last client.
    pub(crate) fn new_session(&mut self) {
        (self.wire, self.sent, self.has_session) = (Vec::new(), 0, true);
        self.desks.fail_all();
    }

    /// Offers the link what is waiting, and says whether it took any.
    pub(crate) fn flush(&mut self, link: &mut impl Link) -> bool {
        if self.wire.is_empty() {
            return false;
        }
        let count = link.send(&self.wire[self.sent..]);
        self.sent += count;
        // Waiting for half keeps the copying linear on a link that takes a few bytes at a time.
        if self.sent >= self.wire.len() / 2 {
            self.wire.drain(..core::mem::take(&mut self.sent));
        }
        count != 0
    }
}

pub(crate) fn failure(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error { kind, message: message.into() }
}

/// A call that should not have failed.
pub(crate) fn refused(error: cloison_abi::hypercall::Error) -> Error {
    failure(ErrorKind::Internal, format!("The hypervisor refused a call: {error:?}."))
}

/// As many of `problems` as are worth reading.
pub(crate) fn abridge(problems: Vec<String>) -> Vec<String> {
    let shown = problems.iter().take(MAX_PROBLEMS).map(|text| format!("{text:.MAX_PROBLEM_LEN$}"));
    let hidden = problems.len().saturating_sub(MAX_PROBLEMS);
    shown.chain((hidden != 0).then(|| format!("There are {hidden} more problems."))).collect()
}
