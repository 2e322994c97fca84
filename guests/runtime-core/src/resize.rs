//! The guest's side of the [board](cloison_board): what to do about each request, and what to answer.
//!
//! It goes by the state that the board wants, not by the order of requests, so a request that is
//! repeated, missed or taken back does no harm. One CPU runs it, and writes every answer.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use cloison_abi::ApicId;
use cloison_board::{Answer, Notices, Presence, Replies, SLOTS, Subject};
use core::mem;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many events wait for the program. Beyond that, the oldest are dropped.
pub const MAX_EVENTS: usize = 64;

/// Something that has changed, or that the program is asked to do. CPUs go by their numbers in the
/// machine, and devices by their PCI slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// This CPU runs the program's function.
    CpuAdded(u8),
    /// This CPU has been given back.
    CpuRemoved(u8),
    /// The heap has gained this many bytes.
    MemoryAdded(u64),
    /// The heap has given this many bytes back.
    MemoryRemoved(u64),
    /// Allocations are in the way of giving this many bytes back. Free what can be spared.
    MemoryWantedBack(u64),
    /// This device may be claimed. It is new, was there from the start, or is no longer wanted back.
    DeviceOffered(u8),
    /// Drop this device's driver, in order to give it back.
    DeviceWantedBack(u8),
    /// This device has been given back.
    DeviceRemoved(u8),
}

/// What the runtime does for a [`Follower`].
pub trait Guest {
    /// Whether this is the first CPU, or one that the program has started by itself.
    fn is_the_programs(&self, apic_id: ApicId) -> bool;
    /// Has a CPU run the program's function, and returns whether it is up.
    fn start_cpu(&mut self, number: u8, apic_id: ApicId) -> bool;
    /// Has a CPU that was started notice that it is wanted back.
    fn wake_cpu(&mut self, apic_id: ApicId);
    /// Whether a CPU that was started has left the program's function, and will do nothing more.
    fn has_left(&self, number: u8) -> bool;
    /// Forgets a CPU that was started, and has left or been taken.
    fn forget_cpu(&mut self, number: u8, apic_id: ApicId);
    /// Uses as nearly `bytes` beyond the base RAM as it can, and returns how many that is.
    fn fit_memory(&mut self, bytes: u64) -> u64;
    /// Keeps drivers from claiming a device, and returns `false` if one has it.
    fn withhold_device(&mut self, slot: u8) -> bool;
    /// Lets drivers claim it again.
    fn offer_device(&mut self, slot: u8);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Empty,
    Offered,
    /// It is wanted back, and a driver has it.
    Leaving,
    Withheld,
}

/// Keeps a guest in step with its board.
pub struct Follower<'a> {
    notices: &'a Notices,
    replies: &'a Replies,
    /// The CPUs that it has started.
    cpus: Vec<(u8, ApicId)>,
    slots: [Slot; SLOTS],
    memory_held: u64,
    seen: u32,
    answered: bool,
    events: VecDeque<Event>,
}

impl<'a> Follower<'a> {
    /// Takes up all that the partition has. Of that, only the devices are announced.
    pub fn start(notices: &'a Notices, replies: &'a Replies, guest: &mut impl Guest) -> Self {
        replies.confirms.store(1, Relaxed);
        let mut follower = Self {
            notices,
            replies,
            cpus: Vec::new(),
            slots: [Slot::Empty; _],
            memory_held: 0,
            seen: 0,
            answered: false,
            events: VecDeque::with_capacity(MAX_EVENTS),
        };
        follower.every_cpu(guest);
        follower.memory(guest, false);
        follower.events.clear();
        follower.every_slot(guest);
        follower
    }

    /// Does what there is to do. Call it after each interrupt from the supervisor, and when a CPU
    /// has left or a device or memory has become free. Returns whether to tell the supervisor.
    #[must_use]
    pub fn step(&mut self, guest: &mut impl Guest) -> bool {
        let sequence = self.notices.sequence.load(Acquire);
        let requests = sequence.wrapping_sub(mem::replace(&mut self.seen, sequence));
        let subject = Subject::from_bits(self.notices.subject.load(Acquire));
        self.replies.seen.store(sequence, Release);
        self.answered = false;

        match (requests, subject) {
            (1, Some(Subject::Cpu(number))) => self.cpu(guest, number),
            (1, Some(Subject::Slot(slot))) if usize::from(slot) < SLOTS => self.slot(guest, slot),
            (0 | 1, _) => {}
            _ => {
                self.every_cpu(guest);
                self.every_slot(guest);
            }
        }
        // From the end, since a CPU that is done with is taken out of the list.
        for index in (0..self.cpus.len()).rev() {
            let (number, _) = self.cpus[index];
            if guest.has_left(number) || self.cpu_presence(number) == Presence::Absent {
                self.cpu(guest, number);
            }
        }
        if self.slots.contains(&Slot::Leaving) {
            self.every_slot(guest);
        }
        self.memory(guest, requests > 1 || requests == 1 && subject == Some(Subject::Memory));
        self.answered
    }

    /// The oldest event that the program has not had.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    fn announce(&mut self, event: Event) {
        if self.events.len() == MAX_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back(event);
    }

    fn cpu_presence(&self, number: u8) -> Presence {
        Presence::from_byte(self.notices.cpus[usize::from(number)].load(Acquire))
    }

    fn every_cpu(&mut self, guest: &mut impl Guest) {
        for number in 0..=u8::MAX {
            self.cpu(guest, number);
        }
    }

    fn cpu(&mut self, guest: &mut impl Guest, number: u8) {
        let presence = self.cpu_presence(number);
        let index = usize::from(number);
        let apic_id = ApicId(self.notices.apic_ids[index].load(Relaxed));
        let started = self.cpus.iter().position(|&(known, _)| known == number);
        let answer = match (started, presence) {
            (Some(started), _) if presence == Presence::Absent || guest.has_left(number) => {
                guest.forget_cpu(number, self.cpus.remove(started).1);
                self.announce(Event::CpuRemoved(number));
                return self.cpu(guest, number);
            }
            (None, Presence::Absent) => return,
            (Some(_), Presence::Present) => Answer::Running,
            (Some(_), _) => return guest.wake_cpu(apic_id),
            (None, _) if guest.is_the_programs(apic_id) => match presence {
                Presence::Present => Answer::Running,
                _ => Answer::Refused,
            },
            (None, Presence::WantedBack) => Answer::Released,
            (None, Presence::Present) if guest.start_cpu(number, apic_id) => {
                self.cpus.push((number, apic_id));
                self.announce(Event::CpuAdded(number));
                Answer::Running
            }
            (None, Presence::Present) => Answer::Refused,
        };
        self.replies.cpus[index].store(answer as u8, Release);
        self.answered = true;
    }

    fn every_slot(&mut self, guest: &mut impl Guest) {
        for slot in (0..).take(SLOTS) {
            self.slot(guest, slot);
        }
    }

    fn slot(&mut self, guest: &mut impl Guest, slot: u8) {
        let index = usize::from(slot);
        let presence = Presence::from_byte(self.notices.slots[index].load(Acquire));
        let before = self.slots[index];
        let after = match (presence, before) {
            (Presence::Present, _) => Slot::Offered,
            (Presence::Absent, Slot::Empty) | (_, Slot::Withheld) => before,
            _ if guest.withhold_device(slot) => Slot::Withheld,
            (Presence::WantedBack, _) => Slot::Leaving,
            // It was taken by force, from under its driver.
            (Presence::Absent, _) => Slot::Empty,
        };
        self.slots[index] = after;
        if after != before {
            if after == Slot::Offered {
                guest.offer_device(slot);
            }
            self.announce(match after {
                Slot::Offered => Event::DeviceOffered(slot),
                Slot::Leaving => Event::DeviceWantedBack(slot),
                Slot::Withheld | Slot::Empty => Event::DeviceRemoved(slot),
            });
        }
        let answer = match (presence, after) {
            (Presence::Present, _) => Answer::Found,
            (Presence::WantedBack, Slot::Withheld) => Answer::Released,
            _ => return,
        };
        self.answered |= self.replies.slots[index].swap(answer as u8, Release) != answer as u8;
    }

    fn memory(&mut self, guest: &mut impl Guest, asked: bool) {
        let wanted = memory_allowed(self.notices);
        let held = guest.fit_memory(wanted);
        let before = mem::replace(&mut self.memory_held, held);
        if held > before {
            self.announce(Event::MemoryAdded(held - before));
        } else if held < before {
            self.announce(Event::MemoryRemoved(before - held));
        }
        if asked && held > wanted {
            self.announce(Event::MemoryWantedBack(held - wanted));
        }
        self.replies.memory_held.store(held, Relaxed);
        self.replies.memory_answered.store(self.seen, Release);
        self.answered |= asked || held != before;
    }
}

/// The bytes beyond its base RAM that a guest may take into use.
pub fn memory_allowed(notices: &Notices) -> u64 {
    notices.memory_wanted.load(Acquire).min(notices.memory_granted.load(Acquire))
}
