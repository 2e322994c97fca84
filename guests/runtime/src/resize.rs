//! Following `cloison resize` and `cloison device move`.
//!
//! After [`follow`], the first CPU answers the supervisor in an interrupt handler, so it must wait
//! or have interrupts on from time to time. CPUs that arrive run the program's function, and memory
//! that arrives joins the heap. The program learns of it afterwards, from [`next_event`].

use crate::board::{notices, replies};
use crate::interrupts::{self, RESIZE_VECTOR, WAKE_VECTOR};
use crate::ioapic::{self, Trigger};
use crate::{accounts, channel, cpu, heap, pci, port};
use cloison_abi::machine::{self, pin};
use cloison_abi::{ApicId, MAX_CPUS};
use cloison_board::Presence;
pub use cloison_guest_core::resize::{Event, MAX_EVENTS};
use cloison_guest_core::resize::{Follower, Guest};
use core::arch::asm;
use core::cell::Cell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use spin::mutex::SpinMutex;

/// Its lock is held with interrupts off.
static FOLLOWER: SpinMutex<Option<(Follower<'static>, Runtime)>> = SpinMutex::new(None);
/// By number, the CPUs that have left the program's function for good.
static LEFT: [AtomicBool; MAX_CPUS] = [const { AtomicBool::new(false) }; _];

/// A CPU that the program has until it is wanted back.
#[derive(Debug)]
pub struct Lease {
    number: u8,
    ended: Cell<bool>,
}

impl Lease {
    /// The CPU's number in the machine, as `cloison ps` shows it.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// Whether the function should return. Asking causes no exit, and the answer stays `true` once
    /// it has been. An interrupt comes with it, so that an [`interrupts::wait`] ends.
    #[inline]
    pub fn is_wanted_back(&self) -> bool {
        let presence = Presence::from_byte(notices().cpus[usize::from(self.number)].load(Relaxed));
        self.ended.set(self.ended.get() || presence != Presence::Present);
        self.ended.get()
    }
}

/// Follows resizes from now on. Every CPU that the program has not [started](cpu::start) runs
/// `work`, with interrupts off, and so does each that arrives. If that returns before the CPU is
/// [wanted back](Lease::is_wanted_back), the CPU idles until then.
///
/// Panics if it is called twice, or by any CPU but the first.
pub fn follow(work: fn(&Lease)) {
    let first = cpu::all()[0];
    assert!(cpu::current() == first, "only the first CPU can follow resizes");
    interrupts::without(|| {
        let mut follower = FOLLOWER.lock();
        assert!(follower.is_none(), "the program follows resizes already");
        interrupts::set_handler(RESIZE_VECTOR, step);
        ioapic::route(pin::EVENTS, first, RESIZE_VECTOR, Trigger::Edge);
        let mut runtime = Runtime { work };
        *follower = Some((Follower::start(notices(), replies(), &mut runtime), runtime));
        drop(follower);
        step();
    });
}

/// The oldest event that the program has not had. A new one ends the first CPU's
/// [`interrupts::wait`]. The latest [`MAX_EVENTS`] are kept.
pub fn next_event() -> Option<Event> {
    interrupts::without(|| FOLLOWER.lock().as_mut()?.0.next_event())
}

/// Tells the first CPU that something which is wanted back has become free.
pub(crate) fn look_again() {
    interrupts::send_ipi(cpu::all()[0], RESIZE_VECTOR);
}

fn step() {
    if FOLLOWER.lock().as_mut().is_some_and(|(follower, runtime)| follower.step(runtime)) {
        // SAFETY: the port only wakes the supervisor.
        unsafe { port::write(machine::port::EVENTS, 0u8) };
    }
}

fn serve(number: u8, work: fn(&Lease)) -> ! {
    let lease = Lease { number, ended: Cell::new(false) };
    work(&lease);
    interrupts::disable();
    while !lease.is_wanted_back() {
        interrupts::wait();
    }
    accounts::stop_work();
    // From here on it may be taken or reset at any instruction, so it holds no lock.
    LEFT[usize::from(number)].store(true, Release);
    look_again();
    loop {
        // SAFETY: it only waits for the hypervisor to take the CPU.
        unsafe { asm!("hlt", options(nomem, nostack, preserves_flags)) };
    }
}

struct Runtime {
    work: fn(&Lease),
}

impl Guest for Runtime {
    fn is_the_programs(&self, apic_id: ApicId) -> bool {
        cpu::is_running(apic_id)
    }

    fn start_cpu(&mut self, number: u8, apic_id: ApicId) -> bool {
        let work = self.work;
        LEFT[usize::from(number)].store(false, Relaxed);
        cpu::start(apic_id, move || serve(number, work)).is_ok()
    }

    fn wake_cpu(&mut self, apic_id: ApicId) {
        interrupts::send_ipi(apic_id, WAKE_VECTOR);
    }

    fn has_left(&self, number: u8) -> bool {
        LEFT[usize::from(number)].load(Acquire)
    }

    fn forget_cpu(&mut self, number: u8, apic_id: ApicId) {
        channel::forget_listener(apic_id);
        cpu::forget(apic_id, self.has_left(number));
    }

    fn fit_memory(&mut self, bytes: u64) -> u64 {
        heap::fit_growth(bytes)
    }

    fn withhold_device(&mut self, slot: u8) -> bool {
        pci::withhold(slot)
    }

    fn offer_device(&mut self, slot: u8) {
        pci::offer(slot);
    }
}
