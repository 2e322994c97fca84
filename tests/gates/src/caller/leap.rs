//! Runs any code at any address with any registers, and comes back at the first exception.
//!
//! Exceptions have a stack of their own, so RSP may be anything too. Only the first CPU leaps.

use alloc::{boxed::Box, vec::Vec};
use cloison_guest::abi::PAGE_SIZE;
use cloison_guest::abi::gate::{STUBS, stub_byte};
use cloison_guest::exceptions::{self, Frame, Outcome};
use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RSP: usize = 4;
pub const RSI: usize = 6;
pub const RDI: usize = 7;
pub const INT3: u8 = 0xcc;
pub const NMI: u8 = 2;

/// A code segment and its stack segment.
pub const KERNEL: [u64; 2] = [0x08, 0x18];
pub const COMPATIBILITY: [u64; 2] = [0x10, 0x18];
pub const USER: [u64; 2] = [0x20 | 3, 0x28 | 3];
const TASK_STATE: u16 = 0x30;
pub const RING_1: [u64; 2] = [0x40 | 1, 0x48 | 1];
pub const RING_2: [u64; 2] = [0x50 | 2, 0x58 | 2];

pub static NMIS: AtomicU64 = AtomicU64::new(0);
/// The stack to come back to, or 0 outside a leap.
static HOME_STACK: AtomicU64 = AtomicU64::new(0);
static ENDED_AT: AtomicU64 = AtomicU64::new(0);
static ENDED_WITH_STACK: AtomicU64 = AtomicU64::new(0);
static TOP_TABLE: AtomicU64 = AtomicU64::new(0);

/// The registers by their numbers, and then what IRET takes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct State {
    pub registers: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    pub segments: [u64; 2],
}

global_asm!(include_str!("leap.s"), home_stack = sym HOME_STACK);

unsafe extern "sysv64" {
    fn leap_out(state: &mut State);
    fn leap_back();
}

impl State {
    /// With `value` in every register, in ring 0 and with interrupts off.
    pub fn new(rip: u64, value: u64) -> Self {
        Self { registers: [value; 16], rip, flags: 2, segments: KERNEL }
    }

    #[must_use]
    pub fn with(mut self, register: usize, value: u64) -> Self {
        self.registers[register] = value;
        self
    }

    /// Runs `code`, and returns the registers and RIP at the exception that ends it.
    pub fn run(mut self, code: &[u8]) -> Self {
        let start = self.rip;
        poke(start, code.iter().copied());
        // SAFETY: `leap_back` restores what a function keeps.
        unsafe { leap_out(&mut self) };
        poke(start, code.iter().map(|_| INT3));
        Self { rip: ENDED_AT.load(SeqCst), ..self }.with(RSP, ENDED_WITH_STACK.load(SeqCst))
    }
}

/// Runs `work` with INT3s for stubs, so that a leap ends wherever it comes home.
pub fn without_stubs<T>(work: impl FnOnce() -> T) -> T {
    poke(STUBS, (0..PAGE_SIZE).map(|_| INT3));
    let result = work();
    poke(STUBS, (0..PAGE_SIZE).map(stub_byte));
    result
}

fn on_exception(frame: &mut Frame) -> Outcome {
    if frame.vector == NMI {
        NMIS.fetch_add(1, SeqCst);
        return Outcome::Resume;
    }
    let stack @ 1.. = HOME_STACK.swap(0, SeqCst) else { return Outcome::Unexpected };
    ENDED_AT.store(frame.rip, SeqCst);
    ENDED_WITH_STACK.store(frame.rsp, SeqCst);
    (frame.rip, frame.rsp, frame.rflags) = (leap_back as *const () as u64, stack, 2);
    [frame.cs, frame.ss] = KERNEL;
    Outcome::Resume
}

/// Loads a GDT with more segments and a TSS, and moves the exceptions but NMI to a stack there.
pub fn prepare() {
    let stack = Vec::leak(alloc::vec![0u128; 1024]).as_ptr_range().end as u64;
    let task_state = Box::leak(Box::new([0u8; 104]));
    task_state[4..12].copy_from_slice(&stack.to_le_bytes());
    task_state[36..44].copy_from_slice(&stack.to_le_bytes());
    let base = task_state.as_ptr() as u64;
    let descriptor = 103 | (base & 0xff_ffff) << 16 | 0x89 << 40 | base >> 24 << 56;
    let flat = |attributes: u64| attributes << 40 | 0xffff;
    let segments = [0, 0xaf9b, 0xcf9b, 0xcf93, 0xaffb, 0xcff3].map(flat);
    let middle_rings = [0xafbb, 0xcfb3, 0xafdb, 0xcfd3].map(flat);
    let gdt = Vec::leak([&segments[..], &[descriptor, 0], &middle_rings].concat());
    let pointer = (gdt.as_ptr() as u128) << 16 | (size_of_val(gdt) - 1) as u128;
    let mut idt = 0u128;
    let top_table;
    // SAFETY: the first segments are the runtime's, and the tables are never freed.
    unsafe {
        asm!("lgdt [{}]", "ltr {:x}", in(reg) &pointer, in(reg) TASK_STATE);
        asm!("sidt [{}]", "mov {}, cr3", in(reg) &mut idt, out(reg) top_table);
        for vector in (0..15).filter(|&vector| vector != NMI) {
            *((idt >> 16) as *mut u8).add(usize::from(vector) * 16 + 4) = 1;
        }
        exceptions::set_handler(on_exception);
    }
    TOP_TABLE.store(top_table, SeqCst);
}

/// Writes at a virtual address. A high one is first mapped for every ring, with INT3s if it is new.
pub fn poke(address: u64, bytes: impl Iterator<Item = u8>) {
    let mut page = 0;
    for (byte, at) in bytes.zip(address..) {
        if page == 0 || at.is_multiple_of(PAGE_SIZE) {
            page = if at < 1 << 32 { at & !0xfff } else { map(at) };
        }
        // SAFETY: the page is this program's, and only leaps run it.
        unsafe { ((page + at % PAGE_SIZE) as *mut u8).write_volatile(byte) };
    }
}

fn map(address: u64) -> u64 {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    const OPEN: u64 = 0x27;

    let page = [39, 30, 21, 12].into_iter().fold(TOP_TABLE.load(SeqCst), |table, shift| {
        // SAFETY: tables are mapped one to one, and nothing else changes these.
        let entry = unsafe { &mut *((table + (address >> shift & 0x1ff) * 8) as *mut u64) };
        if *entry == 0 {
            let fill = if shift == 12 { INT3 } else { 0 };
            *entry = Box::leak(Box::new(Page([fill; 4096]))).0.as_ptr() as u64;
        }
        *entry |= OPEN;
        *entry & !0xfff
    });
    // SAFETY: it only drops a translation.
    unsafe { asm!("invlpg [{}]", in(reg) address) };
    page
}
