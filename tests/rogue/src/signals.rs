//! Counts the interrupts and NMIs that each of the partition's CPUs takes, and sends some.

use crate::narrow;
use alloc::{format, string::String, vec::Vec};
use cloison_guest::abi::ApicId;
use cloison_guest::abi::machine::{IO_APIC, pin, port::UART};
use cloison_guest::interrupts::{self, FIRST_VECTOR, WAKE_VECTOR};
use cloison_guest::{console, cpu, hypercall, mmio, msr, port};
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

const MAX_CPUS: usize = 4;
const COMMAND: u32 = 0x830;
const NMI: u64 = 4 << 8 | 1 << 14;
/// Below the vectors that the tests send, so it is taken after them.
const FENCE_VECTOR: u8 = 0x20;

type Counters = [AtomicU64; MAX_CPUS];
static FIXED: Counters = [const { AtomicU64::new(0) }; _];
static NMIS: Counters = [const { AtomicU64::new(0) }; _];
/// The NMI handlers that are running.
static DEPTH: Counters = [const { AtomicU64::new(0) }; _];
static NESTED: AtomicU64 = AtomicU64::new(0);
static FENCES: AtomicU64 = AtomicU64::new(0);
/// Has the next NMI handler send NMIs to its own CPU.
static PROVOKE: AtomicBool = AtomicBool::new(false);

fn own(counters: &Counters) -> &AtomicU64 {
    let current = cpu::current();
    // A CPU that was added comes after those of the start.
    &counters[cpu::all().iter().position(|cpu| *cpu == current).unwrap_or(cpu::all().len())]
}

fn send_nmi(target: ApicId) {
    // SAFETY: NMIs have a handler.
    unsafe { msr::write(COMMAND, u64::from(target.0) << 32 | NMI) };
}

pub fn take_nmi() {
    if own(&DEPTH).fetch_add(1, SeqCst) != 0 {
        NESTED.fetch_add(1, SeqCst);
    }
    own(&NMIS).fetch_add(1, SeqCst);
    let provoke = PROVOKE.swap(false, SeqCst);
    // Each entry after an exit is a chance for the hypervisor to inject too early.
    for _ in 0..20 {
        provoke.then(|| send_nmi(cpu::current()));
        hypercall::version();
    }
    own(&DEPTH).fetch_sub(1, SeqCst);
}

/// Counts every vector from now on.
pub fn count_all() {
    for vector in FIRST_VECTOR..=u8::MAX {
        interrupts::set_handler(vector, || _ = own(&FIXED).fetch_add(1, SeqCst));
    }
}

/// The interrupts and the NMIs that each CPU has taken since the last call.
pub fn take_counts() -> String {
    let take = |counters: &Counters| -> Vec<u64> {
        counters[..cpu::present().len()].iter().map(|counter| counter.swap(0, SeqCst)).collect()
    };
    format!("fixed {:?} nmi {:?}", take(&FIXED), take(&NMIS))
}

/// Starts the other CPUs, which then wait for interrupts.
pub fn listen() -> String {
    count_all();
    interrupts::set_handler(WAKE_VECTOR, || {});
    interrupts::set_handler(FENCE_VECTOR, || _ = FENCES.fetch_add(1, SeqCst));
    cpu::all()[1..].iter().for_each(|other| cpu::start(*other, || {}).expect("a CPU"));
    "ok".into()
}

/// Waits until each CPU has taken all that was sent to it, and gives the counts.
pub fn tally() -> String {
    FENCES.store(0, SeqCst);
    let cpus = cpu::present();
    cpus.iter().for_each(|cpu| interrupts::send_ipi(*cpu, FENCE_VECTOR));
    while FENCES.load(SeqCst) < cpus.len() as u64 {
        interrupts::poll();
    }
    take_counts()
}

/// Raises the console's pin once, with `entry` as its redirection entry.
pub fn raise_pin(entry: u64) -> String {
    const TRANSMITTER_EMPTY: u8 = 1 << 1;
    let register = 0x10 + 2 * u32::from(pin::UART);
    // SAFETY: these registers only raise interrupts.
    unsafe {
        port::write(UART + 1, 0u8);
        for (register, half) in [(register + 1, entry >> 32), (register, entry & 0xffff_ffff)] {
            mmio::write(IO_APIC, register);
            mmio::write::<u32>(IO_APIC + 0x10, narrow(half));
        }
        port::write(UART + 1, TRANSMITTER_EMPTY);
    }
    console::listen(WAKE_VECTOR);
    "ok".into()
}

fn nesting() -> String {
    format!("{} nested {}", tally(), NESTED.load(SeqCst))
}

/// Takes an NMI whose handler sends many more to the same CPU. A real CPU latches one of them.
pub fn nmi_within_nmi() -> String {
    PROVOKE.store(true, SeqCst);
    send_nmi(cpu::current());
    while own(&NMIS).load(SeqCst) < 2 {
        spin_loop();
    }
    nesting()
}

/// Sends NMIs to the second CPU, each as soon as the handler of the last has begun.
pub fn nmi_storm(count: u64) -> String {
    for sent in 1..=count {
        send_nmi(cpu::all()[1]);
        while NMIS[1].load(SeqCst) < sent {
            spin_loop();
        }
    }
    nesting()
}
