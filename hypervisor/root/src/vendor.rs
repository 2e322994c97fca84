//! What VMX and SVM have in common, so that exits are handled by one piece of code.

use crate::{machine::Machine, partition::Partition};
use cloison_abi::machine::BOOT_GDT;
use cloison_abi::{GuestPhys, HostPhys};
use cloison_guard::control::Efer;
use cloison_guard::cpuid::Controls;
use cloison_guard::gate::{CALLEE_CR0, CALLEE_EFER, Pinned};
use cloison_hypervisor_core::decode::{Bitness, Registers};
use cloison_hypervisor_core::paging::{Format, Tlb};
use cloison_hypervisor_core::walk::Paging;

/// How a CPU begins.
#[derive(Clone, Copy)]
pub enum Start {
    /// In flat 32-bit protected mode, as PVH and the Linux boot protocol both want.
    Flat { entry: GuestPhys, ebx: u32, esi: u32 },
    /// In real mode, at the start of this page, after a SIPI.
    Real(u8),
    /// As the callee of a gate, with this top page table.
    Callee(HostPhys),
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub selector: u16,
    /// Bits 40 to 55 of a descriptor, without the limit.
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

impl Segment {
    const fn new(selector: u16, attributes: u16, limit: u32, base: u64) -> Self {
        Self { selector, attributes, limit, base }
    }

    /// The width of the code in a code segment with these attributes.
    pub fn bitness(attributes: u16, efer: Efer) -> Bitness {
        match (
            attributes >> 13 & 1 != 0 && efer.contains(Efer::LONG_MODE_ACTIVE),
            attributes >> 14 & 1 != 0,
        ) {
            (true, _) => Bitness::Bits64,
            (_, true) => Bitness::Bits32,
            _ => Bitness::Bits16,
        }
    }
}

/// The registers in which the starts differ. Everything else is as after a reset.
pub struct StartState {
    pub cr0: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub efer: u64,
    pub rip: u64,
    pub code: Segment,
    pub data: Segment,
    pub gdt: Segment,
    pub idt: Segment,
}

impl StartState {
    pub const TASK: Segment = Segment::new(0, 0x8b, 0xffff, 0);
    pub const LDT: Segment = Segment::new(0, 0x82, 0xffff, 0);
    pub const RFLAGS: u64 = 2;

    pub fn new(start: Start) -> Self {
        let table = |limit, base| Segment::new(0, 0, limit, base);
        let (code, data) =
            (Segment::new(0x10, 0xc09b, u32::MAX, 0), Segment::new(0x18, 0xc093, u32::MAX, 0));
        let flat = Self {
            cr0: 0x11,
            cr3: 0,
            cr4: 0,
            efer: 0,
            rip: 0,
            code,
            data,
            gdt: table(0, 0),
            idt: table(0, 0),
        };
        match start {
            Start::Flat { entry, .. } => {
                Self { rip: entry.0, gdt: table(0x1f, BOOT_GDT.0), ..flat }
            }
            Start::Real(page) => Self {
                cr0: 0x10,
                code: Segment::new(u16::from(page) << 8, 0x9b, 0xffff, u64::from(page) << 12),
                data: Segment::new(0, 0x93, 0xffff, 0),
                gdt: table(0xffff, 0),
                idt: table(0xffff, 0),
                ..flat
            },
            Start::Callee(top) => {
                let (pae, code) = (1 << 5, Segment { attributes: 0xa09b, ..code });
                Self {
                    cr0: flat.cr0 | CALLEE_CR0,
                    cr3: top.0,
                    cr4: pae,
                    efer: CALLEE_EFER,
                    code,
                    ..flat
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
    Execute,
}

impl Direction {
    pub fn of(write: bool, execute: bool) -> Self {
        match (write, execute) {
            (true, _) => Self::Write,
            (_, true) => Self::Execute,
            _ => Self::Read,
        }
    }
}

#[derive(Clone, Copy)]
pub struct MemoryFault {
    pub address: GuestPhys,
    pub direction: Direction,
    /// It is an operand of the instruction, and no part of a page walk or of delivering an event.
    pub operand: bool,
}

#[derive(Clone, Copy)]
pub struct PortAccess {
    pub port: u16,
    pub size: u8,
    pub input: bool,
    pub string: bool,
}

/// Why the guest has left. The exits whose cost matters most are told apart first.
#[derive(Clone, Copy)]
pub enum Exit {
    Cpuid,
    Hypercall,
    WriteMsr,
    Other,
}

#[derive(Clone, Copy)]
pub enum OtherExit {
    ReadMsr,
    Port(PortAccess),
    Memory(MemoryFault),
    Nmi,
    /// A step towards injecting an NMI, which the vendor's code has taken.
    NmiProgress,
    /// The guest can take the NMI that waits for it.
    NmiWindow,
    /// A pinned CPU is about to touch what pinning has fixed.
    Unpins,
    /// VMFUNC to a view that is not listed, or is barred.
    ViewRefused,
    /// #DB or #AC, which the guest is to get.
    Exception(u8),
    MachineCheck,
    /// A write to CR0 or CR4 that the vendor's code has dealt with.
    ControlRegister,
    /// A write of this forbidden value to CR4.
    BadCr4(u64),
    Xsetbv,
    /// INVD or WBINVD.
    CacheFlush,
    Virtualization,
    PerformanceCounter,
    TripleFault,
    InvalidState(u64),
    Unhandled(u64),
}

/// Where the guest's code is, and how to reach it.
pub struct Mode {
    pub paging: Paging,
    pub bitness: Bitness,
    pub code_base: u64,
    pub data_base: u64,
}

/// One CPU's virtualization extension. Its [`Tlb`] is that CPU's.
pub trait Vendor: Switching + Tlb {
    const NAME: &'static str;
    const FORMAT: Format;

    /// What the extension offers, or the name of something needed that it lacks.
    fn probe() -> Result<Controls, &'static str>;
    /// Turns it on for this CPU.
    fn enable(machine: &Machine) -> Self;
    /// Prepares to enter `partition` afresh, with nothing of an earlier guest in state or TLBs.
    fn reset(&mut self, partition: &Partition, state: &StartState);
    /// Prepares to park.
    fn retire(&mut self);

    /// Runs the guest until it exits. Between two resets, call this from one place only.
    fn enter(&mut self, registers: &mut Registers) -> Exit;
    /// Says more about [`Exit::Other`], and does the vendor's part of handling it.
    fn other_exit(&mut self, registers: &Registers) -> OtherExit;

    fn rip(&self) -> u64;
    fn rflags(&self) -> u64;
    fn set_rflags(&mut self, rflags: u64);
    fn ring(&self) -> u8;
    fn cr4(&self) -> u64;
    fn mode(&self) -> Mode;
    fn efer(&self) -> Efer;
    fn set_efer(&mut self, efer: Efer);

    /// Completes an instruction of `length` bytes.
    fn advance(&mut self, length: u64);
    /// Completes the instruction that exited. `usual` is its length without prefixes, for CPUs that
    /// do not report the real one.
    fn skip(&mut self, usual: u64);
    /// Raises an exception. If it has an error code, that is 0.
    fn raise(&mut self, vector: u8);
    /// Gives the guest an NMI as soon as it can take one.
    fn send_nmi(&mut self);
    /// Injects it, after [`OtherExit::NmiWindow`].
    fn inject_nmi(&mut self) {}
}

/// What gates need. A vendor that has no VMFUNC leaves the first part as it is.
pub trait Switching: Sized {
    /// Turns VMFUNC on with this EPTP list, until the next reset.
    fn offer_views(&mut self, _list: HostPhys) {}
    /// What pinning would fix, if there is VMFUNC.
    fn pinning(&self) -> Option<Pinned> {
        None
    }
    /// While the CPU is pinned, all that could change that exits with [`OtherExit::Unpins`].
    fn set_pinned(&mut self, _pinned: bool) {}
    /// The top table of the view that a pinned CPU is in.
    fn view(&self) -> HostPhys {
        HostPhys(0)
    }
    fn set_view(&mut self, _root: HostPhys) {}
    /// The interrupt that was being delivered when the exit came.
    fn interrupted_vector(&self) -> Option<u8> {
        None
    }
    /// Continues at `rip`, on `stack` if that is given. After a `guarded` call, the code and stack
    /// segments are those of the pinning again.
    fn abandon_call(&mut self, _rip: u64, _stack: Option<u64>, _guarded: bool) {}

    /// A second guest for this CPU, for calls by hypercall. Only before the first reset.
    fn second(&self) -> Self;
    /// Saves what the other guest would overwrite.
    fn set_aside(&mut self);
    /// Makes this the guest that the CPU runs.
    fn take_up(&mut self);
    /// Prepares the second guest for a view. Ports, MSRs and exceptions all exit, and no interrupt is taken.
    fn reset_for_callee(&mut self, root: HostPhys, state: &StartState);
    /// Starts another call there.
    fn restart_at(&mut self, rip: u64);
}

/// The exceptions that always exit. #DB and #AC can raise themselves for ever without finishing an
/// instruction, and in that loop the CPU would take no NMI (CVE-2015-5307 and CVE-2015-8104).
pub const INTERCEPTED_EXCEPTIONS: u32 = {
    use crate::arch::traps::*;
    1 << DEBUG | 1 << ALIGNMENT_CHECK | 1 << MACHINE_CHECK
};

/// The word that injects an exception, which VMX and SVM lay out alike.
pub fn exception_event(vector: u8, cr0: u64) -> u64 {
    use crate::arch::traps::*;
    let error_code = matches!(vector, GENERAL_PROTECTION | ALIGNMENT_CHECK) && cr0 & 1 != 0;
    EVENT_VALID | u64::from(error_code) << 11 | 3 << 8 | u64::from(vector)
}

pub const EVENT_VALID: u64 = 1 << 31;
pub const NMI_EVENT: u64 = EVENT_VALID | 2 << 8 | 2;

/// Assembly that loads the guest's registers from the [`Registers`] at RDI, except RAX.
macro_rules! load_guest_registers {
    () => {
        "mov rcx, [rdi + 8]; mov rdx, [rdi + 16]; mov rbx, [rdi + 24]; mov rbp, [rdi + 40]; mov rsi, [rdi + 48]
        .irp n, 8, 9, 10, 11, 12, 13, 14, 15
            mov r\\n, [rdi + 8 * \\n]
        .endr
        mov rdi, [rdi + 56]"
    };
}

/// The way back. It takes the pointer off the stack, and leaves it in RDI.
macro_rules! store_guest_registers {
    () => {
        "xchg rdi, [rsp]; pop qword ptr [rdi + 56]
        mov [rdi + 8], rcx; mov [rdi + 16], rdx; mov [rdi + 24], rbx; mov [rdi + 40], rbp; mov [rdi + 48], rsi
        .irp n, 8, 9, 10, 11, 12, 13, 14, 15
            mov [rdi + 8 * \\n], r\\n
        .endr"
    };
}

/// Calls a routine made of the two above, which keeps only RBX and RBP.
macro_rules! call_guest {
    ($routine:literal, $registers:expr, $($operands:tt)*) => {
        core::arch::asm!(
            concat!("call ", $routine), inout("rdi") core::ptr::from_mut($registers) => _, $($operands)*,
            out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        )
    };
}

pub(crate) use {call_guest, load_guest_registers, store_guest_registers};
