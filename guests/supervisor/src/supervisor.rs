//! The supervisor's loop, one step at a time.
//!
//! Each step does a bounded share of every kind of work, so none can starve another. Before a hello,
//! nothing but replies is sent.

use crate::boot::{Boot, Progress};
use crate::console::Chunk;
use crate::devices::Catalog;
use crate::outbox::{Outbox, failure, refused};
use crate::requests::{Answer, unknown_request};
use crate::roster::Roster;
use crate::sampling::Sampling;
use crate::{Hypervisor, Link, Next, ledger};
use alloc::{boxed::Box, format, string::String, vec, vec::Vec};
use cloison_bundle::Bundle;
use cloison_protocol::{
    DecodeError, Deframer, Error, ErrorKind, Event, Reply, Request, RequestId, VERSION,
};
use core::time::Duration;

/// How long console output gathers before it is read. A guest writes it byte by byte.
const BATCH: Duration = Duration::from_millis(4);
/// The most bytes of requests in one step.
const INPUT_SIZE: usize = 256;
/// A failed boot reports at most this many messages of this many characters, which fits a frame.
const MAX_PROBLEMS: usize = 24;
const MAX_PROBLEM_LEN: usize = 600;

enum Phase<'a, R> {
    Booting(Boot<'a, R>),
    Up(Box<Roster<'a, R>>),
    Failed(Vec<String>),
}

/// Boots the system in a bundle, keeps it going, and serves the management protocol.
pub struct Supervisor<'a, H: Hypervisor, L> {
    hypervisor: H,
    link: L,
    phase: Phase<'a, H::Ring>,
    catalog: Catalog,
    session: Option<u64>,
    deframer: Deframer,
    outbox: Outbox,
    sampling: Sampling,
    /// When to look into the hypervisor's event.
    scan_at: Option<Duration>,
    chunk: Box<Chunk>,
}

impl<'a, H: Hypervisor, L: Link> Supervisor<'a, H, L> {
    /// Plans the system in `bundle`, and leaves the rest to the steps. A bundle that could not be
    /// read is reported like any other failure. `now` is from the [machine's clock](crate::Elastic::now).
    pub fn new(
        mut hypervisor: H,
        link: L,
        bundle: Result<&'a Bundle, &cloison_bundle::Error>,
        now: Duration,
    ) -> Self {
        let mut catalog = Catalog::default();
        let boot = bundle
            .map_err(|error| vec![format!("{error}")])
            .and_then(|bundle| Boot::new(&mut hypervisor, bundle, &mut catalog, now));
        Self {
            phase: boot.map_or_else(failed, Phase::Booting),
            hypervisor,
            link,
            catalog,
            session: None,
            deframer: Deframer::new(),
            outbox: Outbox::default(),
            sampling: Sampling::default(),
            scan_at: None,
            chunk: Box::new([0; _]),
        }
    }

    /// Why the boot failed, if it has.
    pub fn boot_failure(&self) -> Option<&[String]> {
        if let Phase::Failed(messages) = &self.phase { Some(messages) } else { None }
    }

    /// Takes note of the hypervisor's [event](cloison_abi::machine::supervisor::EVENT_VECTOR).
    pub fn note_event(&mut self, now: Duration) {
        self.scan_at.get_or_insert(now + BATCH);
    }

    /// Does a little of what is due. Call it again as the result says, and after any interrupt.
    pub fn step(&mut self, now: Duration) -> Next {
        let served = match &mut self.phase {
            Phase::Up(roster) => roster.serve(&mut self.hypervisor, now),
            _ => Next::Idle,
        };
        let heard = self.outbox.has_room_for_replies() && self.listen(now);
        let mut next = Next::now_if(heard).min(served).min(self.boot(now));
        let scan = self.scan_at.take_if(|due| *due <= now).is_some();

        if let Phase::Up(roster) = &mut self.phase {
            let (hypervisor, outbox) = (&mut self.hypervisor, &mut self.outbox);
            if scan {
                roster.scan(hypervisor, now, outbox);
            }
            next = next.min(roster.operate(hypervisor, now, outbox));
            next = next.min(roster.watch_faults(hypervisor, now));
            next = next.min(roster.channels.follow(hypervisor, &mut roster.estate.reserve, now));
            next = next.min(roster.watch_calls(hypervisor, now));
            next = next.min(roster.restart_one(hypervisor, now));
            next = next.min(roster.gates.poll(hypervisor, now));
            next = next.min(self.sampling.poll(hypervisor, now, outbox));
            // With a full outbox, the link's interrupt brings the next turn.
            if self.session.is_some() && outbox.has_room_for_output() {
                next = next.min(roster.relay(hypervisor, &mut self.chunk, now, outbox));
            }
        }
        next =
            next.min(Next::at(self.scan_at)).min(Next::now_if(self.outbox.flush(&mut self.link)));
        match &mut self.phase {
            Phase::Up(roster) if next != Next::Now => {
                next.min(roster.tidy(&mut self.hypervisor, now))
            }
            _ => next,
        }
    }

    fn boot(&mut self, now: Duration) -> Next {
        let Phase::Booting(boot) = &mut self.phase else { return Next::Idle };
        self.phase = match boot.step(&mut self.hypervisor, now) {
            Ok(Progress::Unfinished(next)) => return next,
            Ok(Progress::Started(roster)) => Phase::Up(roster),
            Err(message) => failed(vec![message]),
        };
        self.report_boot();
        Next::Now
    }

    fn report_boot(&mut self) {
        match (&self.phase, self.session) {
            (Phase::Booting(_), _) | (_, None) => {}
            (Phase::Up(_), _) => self.outbox.event(Event::Booted),
            (Phase::Failed(messages), _) => {
                self.outbox.event(Event::BootFailed { messages: messages.clone() })
            }
        }
    }

    /// Serves the requests in the next bytes from the link, and says whether there were any bytes.
    fn listen(&mut self, now: Duration) -> bool {
        let mut buffer = [0; INPUT_SIZE];
        let count = self.link.receive(&mut buffer);
        let mut input = &buffer[..count];
        while let Some(frame) = self.deframer.next_frame(&mut input) {
            match frame.map(Request::decode) {
                Ok(Ok((id, Request::Hello { session, .. }))) => self.hello(id, session),
                Ok(Ok((id, request))) => match self.answer(id, request, now) {
                    Ok(Answer::Later) => {}
                    Ok(Answer::Now(reply)) => self.outbox.reply(id, Ok(reply)),
                    Err(error) => self.outbox.reply(id, Err(error)),
                },
                Ok(Err(DecodeError::Unknown(id))) => self.outbox.reply(id, Err(unknown_request())),
                // Noise has no id to answer.
                Ok(Err(DecodeError::Unreadable)) | Err(_) => {}
            }
        }
        count != 0
    }

    fn hello(&mut self, id: RequestId, session: u64) {
        let is_new = self.session.replace(session) != Some(session);
        if is_new {
            (self.outbox, self.sampling) = Default::default();
        }
        self.outbox.reply(id, Ok(Reply::Hello { version: VERSION, session }));
        if is_new {
            self.report_boot();
            if let Phase::Up(roster) = &mut self.phase {
                roster.new_session();
            }
        }
    }

    fn answer(&mut self, id: RequestId, request: Request, now: Duration) -> Result<Answer, Error> {
        let hypervisor = &mut self.hypervisor;
        if let Request::Stats { .. } | Request::Why { .. } | Request::Devices { .. } = request {
            // At worst, the answer lacks the faults of the last moments.
            let _ = hypervisor.collect_faults();
        }
        match (&mut self.phase, request) {
            (phase, Request::Devices { first }) => {
                let reserve =
                    if let Phase::Up(roster) = phase { Some(&roster.estate.reserve) } else { None };
                let devices = self.catalog.list(hypervisor, first, reserve);
                Ok(Answer::Now(Reply::Devices(devices.map_err(refused)?)))
            }
            (_, Request::Machine) => {
                Ok(Answer::Now(Reply::Machine(ledger::machine(hypervisor).map_err(refused)?)))
            }
            (_, Request::Exec { .. }) if self.session.is_none() => Err(failure(
                ErrorKind::Invalid,
                "A command's output needs a session. Say hello first.",
            )),
            (Phase::Up(roster), request) => {
                roster.answer(hypervisor, (id, request), now, &mut self.sampling, &mut self.outbox)
            }
            (Phase::Booting(_), _) => Err(failure(
                ErrorKind::NotBooted,
                "The partitions are still being loaded. Try again.",
            )),
            (Phase::Failed(messages), _) => Err(failure(
                ErrorKind::NotBooted,
                format!("The boot failed. {}", messages.join(" ")),
            )),
        }
    }
}

fn failed<'a, R>(problems: Vec<String>) -> Phase<'a, R> {
    let shown = problems.iter().take(MAX_PROBLEMS).map(|text| format!("{text:.MAX_PROBLEM_LEN$}"));
    let hidden = problems.len().saturating_sub(MAX_PROBLEMS);
    let rest = (hidden != 0).then(|| format!("There are {hidden} more problems."));
    Phase::Failed(shown.chain(rest).collect())
}
