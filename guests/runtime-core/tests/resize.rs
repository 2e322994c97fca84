//! The follower, between a board that the test writes and a guest that it plays.

use cloison_abi::ApicId;
use cloison_board::{Answer, Notices, Presence, Replies, Subject};
use cloison_guest_core::resize::{Event, Follower, Guest, MAX_EVENTS};
use std::collections::BTreeSet;
use std::iter;
use std::sync::atomic::Ordering::SeqCst;

const FIRST: u8 = 1;
const MIB: u64 = 1 << 20;

#[derive(Default)]
struct Fake {
    running: BTreeSet<u8>,
    woken: Vec<ApicId>,
    left: BTreeSet<u8>,
    no_stacks: bool,
    pinned_memory: u64,
    claimed: BTreeSet<u8>,
    withheld: BTreeSet<u8>,
}

fn apic_id(number: u8) -> ApicId {
    ApicId(2 * u32::from(number))
}

impl Guest for Fake {
    fn is_the_programs(&self, id: ApicId) -> bool {
        id == apic_id(FIRST)
    }
    fn start_cpu(&mut self, number: u8, id: ApicId) -> bool {
        assert_eq!(id, apic_id(number));
        self.left.remove(&number);
        assert!(self.no_stacks || self.running.insert(number), "CPU {number} runs already");
        !self.no_stacks
    }
    fn wake_cpu(&mut self, id: ApicId) {
        self.woken.push(id);
    }
    fn has_left(&self, number: u8) -> bool {
        self.left.contains(&number)
    }
    fn forget_cpu(&mut self, number: u8, _: ApicId) {
        assert!(self.running.remove(&number));
    }
    fn fit_memory(&mut self, bytes: u64) -> u64 {
        bytes.max(self.pinned_memory)
    }
    fn withhold_device(&mut self, slot: u8) -> bool {
        self.withheld.insert(slot);
        !self.claimed.contains(&slot)
    }
    fn offer_device(&mut self, slot: u8) {
        self.withheld.remove(&slot);
    }
}

struct Rig {
    notices: &'static Notices,
    replies: &'static Replies,
    follower: Follower<'static>,
    guest: Fake,
}

impl Rig {
    /// It starts with CPUs 1 and 2.
    fn new() -> Self {
        let (notices, replies): &(Notices, Replies) = Box::leak(Box::default());
        for number in 0..8 {
            notices.apic_ids[usize::from(number)].store(apic_id(number).0, SeqCst);
        }
        notices.cpus[1..=2].iter().for_each(|cpu| cpu.store(Presence::Present as u8, SeqCst));
        let mut guest = Fake::default();
        Self { notices, replies, follower: Follower::start(notices, replies, &mut guest), guest }
    }

    fn post(&self, subject: Subject, presence: Presence) {
        let (notice, reply) = match subject {
            Subject::Cpu(n) => (&self.notices.cpus[n as usize], &self.replies.cpus[n as usize]),
            Subject::Slot(n) => (&self.notices.slots[n as usize], &self.replies.slots[n as usize]),
            _ => unreachable!(),
        };
        reply.store(Answer::None as u8, SeqCst);
        notice.store(presence as u8, SeqCst);
        self.raise(subject.to_bits());
    }

    fn raise(&self, subject: u32) {
        self.notices.subject.store(subject, SeqCst);
        self.notices.sequence.fetch_add(1, SeqCst);
    }

    /// The answer about `subject` after a step. The supervisor must have been told of any.
    fn answer(&mut self, subject: Subject) -> Answer {
        let told = self.follower.step(&mut self.guest);
        assert_eq!(self.replies.seen.load(SeqCst), self.notices.sequence.load(SeqCst));
        let answer = Answer::from_byte(match subject {
            Subject::Cpu(number) => self.replies.cpus[usize::from(number)].load(SeqCst),
            Subject::Slot(slot) => self.replies.slots[usize::from(slot)].load(SeqCst),
            _ => unreachable!(),
        });
        assert!(told || answer == Answer::None);
        answer
    }

    fn ask(&mut self, subject: Subject, presence: Presence) -> Answer {
        self.post(subject, presence);
        self.answer(subject)
    }

    fn ask_memory(&mut self, granted: u64, wanted: u64) -> u64 {
        self.notices.memory_granted.store(granted, SeqCst);
        self.notices.memory_wanted.store(wanted, SeqCst);
        self.raise(Subject::Memory.to_bits());
        self.memory_held()
    }

    fn memory_held(&mut self) -> u64 {
        assert!(self.follower.step(&mut self.guest));
        assert_eq!(self.replies.memory_answered.load(SeqCst), self.notices.sequence.load(SeqCst));
        self.replies.memory_held.load(SeqCst)
    }

    fn events(&mut self) -> Vec<Event> {
        iter::from_fn(|| self.follower.next_event()).collect()
    }
}

#[test]
fn a_cpu_is_released_only_once_it_has_left() {
    let mut rig = Rig::new();
    assert_eq!(rig.guest.running, [2].into());
    assert_eq!(rig.ask(Subject::Cpu(5), Presence::Present), Answer::Running);
    assert_eq!(rig.ask(Subject::Cpu(5), Presence::WantedBack), Answer::None);
    assert_eq!(rig.guest.woken, [apic_id(5)]);
    rig.guest.left.insert(5);
    assert_eq!(rig.answer(Subject::Cpu(5)), Answer::Released);
    assert_eq!(rig.events(), [Event::CpuAdded(5), Event::CpuRemoved(5)]);
    assert!(!rig.follower.step(&mut rig.guest), "a repeated interrupt is no news");
}

#[test]
fn a_cpu_that_leaves_too_late_or_is_taken_starts_again() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(Subject::Cpu(2), Presence::WantedBack), Answer::None);
    assert_eq!(rig.ask(Subject::Cpu(2), Presence::Present), Answer::Running);
    assert_eq!(rig.events(), []);
    rig.guest.left.insert(2);
    assert_eq!(rig.answer(Subject::Cpu(2)), Answer::Running);
    assert_eq!(rig.ask(Subject::Cpu(2), Presence::Absent), Answer::None);
    assert_eq!(rig.ask(Subject::Cpu(2), Presence::Present), Answer::Running);
    assert_eq!(rig.events(), [Event::CpuRemoved(2), Event::CpuAdded(2)].repeat(2));
}

#[test]
fn what_cannot_be_done_is_refused() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask(Subject::Cpu(FIRST), Presence::WantedBack), Answer::Refused);
    rig.guest.no_stacks = true;
    assert_eq!(rig.ask(Subject::Cpu(3), Presence::Present), Answer::Refused);
    assert_eq!(rig.ask(Subject::Cpu(3), Presence::WantedBack), Answer::Released);
    for unknown in [0x2ff, 0x7700] {
        rig.raise(unknown);
        assert!(!rig.follower.step(&mut rig.guest));
    }
    assert_eq!(rig.events(), []);
}

#[test]
fn missed_requests_are_made_up_for() {
    let mut rig = Rig::new();
    rig.post(Subject::Cpu(3), Presence::Present);
    rig.post(Subject::Slot(4), Presence::Present);
    assert_eq!(rig.ask(Subject::Cpu(6), Presence::Present), Answer::Running);
    assert_eq!(rig.events(), [Event::CpuAdded(3), Event::CpuAdded(6), Event::DeviceOffered(4)]);
}

#[test]
fn memory_is_given_back_as_it_becomes_free() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask_memory(8 * MIB, 16 * MIB), 8 * MIB);
    rig.guest.pinned_memory = 6 * MIB;
    assert_eq!(rig.ask_memory(8 * MIB, 0), 6 * MIB);
    rig.guest.pinned_memory = 0;
    assert_eq!(rig.memory_held(), 0);
    let (added, removed) = (Event::MemoryAdded, Event::MemoryRemoved);
    let wanted = Event::MemoryWantedBack(6 * MIB);
    assert_eq!(rig.events(), [added(8 * MIB), removed(2 * MIB), wanted, removed(6 * MIB)]);
}

#[test]
fn a_device_leaves_when_its_driver_is_dropped() {
    let (mut rig, slot) = (Rig::new(), Subject::Slot(2));
    assert_eq!(rig.ask(slot, Presence::Present), Answer::Found);
    rig.guest.claimed.insert(2);
    assert_eq!(rig.ask(slot, Presence::WantedBack), Answer::None);
    assert_eq!(rig.ask(slot, Presence::Present), Answer::Found);
    assert_eq!(rig.guest.withheld, [].into());
    assert_eq!(rig.ask(slot, Presence::WantedBack), Answer::None);
    rig.guest.claimed.clear();
    assert_eq!(rig.answer(slot), Answer::Released);
    assert_eq!(rig.guest.withheld, [2].into());
    let (offered, wanted) = (Event::DeviceOffered(2), Event::DeviceWantedBack(2));
    assert_eq!(rig.events(), [offered, wanted, offered, wanted, Event::DeviceRemoved(2)]);
}

#[test]
fn only_the_latest_events_are_kept() {
    let mut rig = Rig::new();
    let mut size = 0;
    for step in 1..=100 {
        size += step;
        rig.ask_memory(size, size);
    }
    let events = rig.events();
    assert_eq!((events.len(), events.last()), (MAX_EVENTS, Some(&Event::MemoryAdded(100))));
}
