//! `tend`: user space's part of the board. It brings online the CPUs that Linux has found, which
//! the kernel leaves to user space, loads drivers, reports usage, and feeds the watchdog.
//!
//! It keeps no state, so it carries on after a restart of itself or of the supervisor.

mod grace;
mod manners;

use crate::board::{Bell, Board};
use crate::{cpus, drivers, usage};
use anyhow::{Context, Result};
use cloison_board::{Answer, Notices, Presence, Replies, Subject};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SocketType};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

/// How often usage is reported, and the board is checked for a CPU that came without an event.
const PERIOD: Duration = Duration::from_secs(1);
const MEALS_PER_TIMEOUT: u32 = 4;
/// The netlink group of the kernel's own device events, as a mask.
const KERNEL_EVENTS: u32 = 1;
const EVENT_SIZE: usize = 4096;
const CPU_ADDED: &[u8] = b"add@/devices/system/cpu/cpu";
const MOMENT: Duration = Duration::from_micros(100);

/// Returns only with an error.
pub fn tend() -> Result<()> {
    let (board, bell, cpus) = (Arc::new(Board::open()?), Bell::open()?, cpus::of_machine()?);
    let events = listen().context("cannot listen for the kernel's device events")?;
    manners::stay_prompt_and_out_of_the_way();
    // Linux may keep this thread waiting for a CPU for longer than the watchdog allows.
    let shared = Arc::clone(&board);
    thread::Builder::new().spawn(move || report(&shared))?;

    let (notices, replies) = (board.notices(), board.replies());
    replies.confirms.store(1, SeqCst);
    let mut buffer = [0; EVENT_SIZE];
    loop {
        for (&number, cpu) in &cpus {
            let start = || grace::expedite_repeats(|| cpu.set_online(true));
            if confirm(notices, replies, number, start) {
                bell.ring();
            }
        }
        let event = next_event(&events, &mut buffer).context("cannot read a device event")?;
        if event.starts_with(CPU_ADDED) {
            manners::without_preempting(|| await_end_of_scan(notices, replies));
        }
        drivers::load_for(event);
    }
}

fn listen() -> rustix::io::Result<OwnedFd> {
    let socket = net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(KOBJECT_UEVENT))?;
    net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_EVENTS))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PERIOD))?;
    Ok(socket)
}

/// It is empty if none came in time, or if some were dropped.
fn next_event<'a>(events: &OwnedFd, buffer: &'a mut [u8]) -> rustix::io::Result<&'a [u8]> {
    match net::recv(events, &mut *buffer, RecvFlags::empty()) {
        Ok((length, _)) => Ok(&buffer[..length]),
        Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS) => Ok(&[]),
        Err(error) => Err(error),
    }
}

/// Linux announces a CPU while it holds its hot-plug lock, and a write to `online` that meets the
/// lock sleeps for several ticks. The AML answers `Found` just before the lock is released, so
/// the scan must not be preempted from then on.
fn await_end_of_scan(notices: &Notices, replies: &Replies) {
    let Some(Subject::Cpu(number)) = Subject::from_bits(notices.subject.load(SeqCst)) else {
        return;
    };
    let (answer, start) = (&replies.cpus[usize::from(number)], Instant::now());
    while answer.load(SeqCst) == Answer::None as u8 && start.elapsed() < PERIOD {
        sleep(MOMENT);
    }
    sleep(MOMENT);
}

/// Starts a CPU if Linux has only found it so far. Returns whether there is a new answer.
fn confirm(
    notices: &Notices,
    replies: &Replies,
    number: usize,
    start: impl FnOnce() -> Result<()>,
) -> bool {
    let Some((presence, answer)) = notices.cpus.get(number).zip(replies.cpus.get(number)) else {
        return false;
    };
    let found = Answer::Found as u8;
    if presence.load(SeqCst) != Presence::Present as u8 || answer.load(SeqCst) != found {
        return false;
    }
    let outcome = start().inspect_err(|error| eprintln!("cloison-agent: {error:#}"));
    let outcome = if outcome.is_ok() { Answer::Running } else { Answer::Refused };
    // The supervisor may have asked something else of the CPU meanwhile.
    answer.compare_exchange(found, outcome as u8, SeqCst, SeqCst).is_ok()
}

fn report(board: &Board) {
    let (notices, replies) = (board.notices(), board.replies());
    let period = match notices.watchdog_ms.load(SeqCst) {
        0 => PERIOD,
        timeout => PERIOD.min(Duration::from_millis(timeout.into()) / MEALS_PER_TIMEOUT),
    };
    let mut due = Instant::now();
    loop {
        replies.heartbeat.store(1, SeqCst);
        if Instant::now() >= due {
            replies.busy_ns.store(usage::busy_ns().unwrap_or(0), SeqCst);
            replies.memory_used.store(usage::memory_used().unwrap_or(0), SeqCst);
            due = Instant::now() + PERIOD;
        }
        sleep(period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::bail;

    /// The answer for a CPU in this state after a call of `confirm`, if that changed it.
    fn after(
        presence: Presence,
        answer: Answer,
        start: impl FnOnce(&Replies) -> Result<()>,
    ) -> Option<Answer> {
        let (notices, replies) = (Notices::default(), Replies::default());
        notices.cpus[7].store(presence as u8, SeqCst);
        replies.cpus[7].store(answer as u8, SeqCst);
        confirm(&notices, &replies, 7, || start(&replies))
            .then(|| Answer::from_byte(replies.cpus[7].load(SeqCst)))
    }

    #[test]
    fn a_found_cpu_is_started_or_refused() {
        assert_eq!(after(Presence::Present, Answer::Found, |_| Ok(())), Some(Answer::Running));
        let failed = after(Presence::Present, Answer::Found, |_| bail!("it does not start"));
        assert_eq!(failed, Some(Answer::Refused));
    }

    #[test]
    fn a_cpu_that_its_user_took_offline_or_that_must_leave_is_left_alone() {
        for (presence, answer) in [
            (Presence::Present, Answer::None),
            (Presence::Present, Answer::Running),
            (Presence::Present, Answer::Released),
            (Presence::WantedBack, Answer::Found),
        ] {
            assert_eq!(after(presence, answer, |_| panic!("it was started")), None);
        }
    }

    #[test]
    fn a_later_answer_is_not_overwritten() {
        let ejected = |replies: &Replies| {
            replies.cpus[7].store(Answer::Released as u8, SeqCst);
            Ok(())
        };
        assert_eq!(after(Presence::Present, Answer::Found, ejected), None);
    }
}
