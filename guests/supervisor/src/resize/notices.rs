//! Makes a partition's board agree with what it owns: before a start, and after a crash of the supervisor.

use super::Holdings;
use super::cpus::subject;
use crate::Elastic;
use crate::devices::Fitting;
use alloc::vec::Vec;
use cloison_board::{Presence, SLOTS, Subject, VERSION, busy_clock};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

impl Holdings {
    fn subjects(&self) -> Vec<Subject> {
        let slots = self.devices().iter().filter_map(Fitting::slot).map(Subject::Slot);
        self.cpus.iter().copied().map(subject).chain(slots).collect()
    }

    /// What the board says of its memory.
    fn granted(&self) -> u64 {
        if self.served.is_some() { 0 } else { self.memory.target() }
    }

    pub(super) fn post_pin(&self, device: &Fitting) {
        if let Some(slot) = device.slot() {
            let pin = device.intx().map_or(0, |(pin, _)| pin);
            self.board.notices.pins[usize::from(slot)].store(pin, Relaxed);
        }
    }

    /// Describes a stopped partition to its next guest.
    pub(super) fn post_all(&mut self) {
        self.bulletin.wipe();
        self.clear_busy_time();
        let notices = self.board.notices;
        notices.version.store(VERSION, Relaxed);
        notices.watchdog_ms.store(self.watchdog_ms, Relaxed);
        notices.growth_start.store(self.memory.growth.start.0, Relaxed);
        notices.growth_limit.store(self.memory.limit(), Relaxed);
        notices.memory_granted.store(self.granted(), Relaxed);
        notices.memory_wanted.store(self.granted(), Relaxed);
        for (notice, apic_id) in notices.apic_ids.iter().zip(self.apic_ids.iter()) {
            notice.store(apic_id.0, Relaxed);
        }
        self.devices().iter().for_each(|device| self.post_pin(device));
        self.subjects().into_iter().for_each(|it| self.bulletin.set(it, Presence::Present));
    }

    /// Ends whatever a running guest was in the middle of. A CPU is marked absent before it is called
    /// out, which cannot be taken back, so such a one goes. The guest keeps all else that it has.
    pub(super) fn repair_board(&mut self, now: Duration) {
        let others = self
            .cpus
            .extract_if(1.., |&mut cpu| self.bulletin.presence(subject(cpu)) == Presence::Absent);
        others.for_each(|cpu| self.leaving.add_cpu(cpu));
        let owned = self.subjects();
        let cpus = (0..=u8::MAX).take(self.apic_ids.len()).map(Subject::Cpu);
        for subject in cpus.chain((0..).take(SLOTS).map(Subject::Slot)) {
            match (owned.contains(&subject), self.bulletin.presence(subject)) {
                (true, Presence::Present) | (false, Presence::Absent) => {}
                (true, _) => self.bulletin.offer_again(subject, now),
                (false, _) => self.bulletin.ask(subject, Presence::Absent, now),
            }
        }
        let (notices, granted) = (self.board.notices, self.granted());
        notices.memory_granted.store(granted, SeqCst);
        if notices.memory_wanted.swap(granted, SeqCst) != granted {
            self.bulletin.tell(Subject::Memory, now);
        }
        self.bulletin.insist(now);
    }

    /// The nanoseconds for which the present guest says that its CPUs have been busy.
    pub(crate) fn busy_time(&self, clock: &impl Elastic) -> u64 {
        match self.board.replies.busy_clock.load(SeqCst) {
            0 => self.board.replies.busy_ns.load(Relaxed),
            word => {
                let ticks = u128::from(busy_clock::read(word, clock.ticks()));
                (ticks * 1_000_000_000 / u128::from(clock.tsc_hz())).try_into().unwrap_or(u64::MAX)
            }
        }
    }

    pub(super) fn clear_busy_time(&self) {
        self.board.replies.busy_clock.store(0, Relaxed);
        self.board.replies.busy_ns.store(0, Relaxed);
    }
}
