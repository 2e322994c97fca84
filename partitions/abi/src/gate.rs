//! Gates: synchronous calls into code that another partition exports, on the caller's own CPU.
//!
//! The callee runs in ring 0 with interrupts off and no vector registers, in an address space that
//! holds only what is listed here. Its entry point is an `extern "sysv64"` function that takes a
//! function number and three arguments, and returns two words in RAX and RDX.
//!
//! # Calling by hypercall
//!
//! See [`CallGate`](crate::hypercall::Call::CallGate). That works everywhere.
//!
//! # Calling by VMFUNC
//!
//! The caller maps a page of its own at [`STUBS`], filled with [`stub_byte`], and
//! [pins](crate::hypercall::Call::PinCpu) the CPU. With interrupts off it then CALLs [`stub`] with:
//!
//! | register | in | out |
//! | --- | --- | --- |
//! | RAX | 0 | |
//! | RCX | [`GUARD_VIEW`], or [`callee_view`] for a direct gate | |
//! | RDI | the function | 0, or an [`Error`](crate::hypercall::Error) |
//! | RSI, RDX, R8 | the arguments | the two results in RSI and RDX |
//!
//! After a guarded call only RSP is as it was, interrupts are off and DF is clear. The caller must
//! clear what it does not want the callee to see, and cannot rely on the other flags or on DS, ES, FS,
//! GS and SS, which may be null. A direct call keeps what the System V ABI keeps, unless it fails.

use crate::{ChannelId, CpuId, Name, PartitionId};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most gates that one partition may call.
pub const SLOTS: u8 = 16;
/// The most gates that a machine may have.
pub const MAX_GATES: usize = 64;

/// Every address of a gate is at or above this. A pinned CPU's descriptor tables lie below it.
pub const FLOOR: u64 = 0xffff_ff80_0000_0000;
/// The page of the code that switches views.
pub const STUBS: u64 = 0xffff_ffff_8000_0000;
/// The bytes of that page that each slot has.
pub const STUB_SIZE: u64 = 256;
/// In the callee: the read-only [`Context`].
pub const CONTEXT: u64 = STUBS + 0x2000;
/// In the callee: the top of the stack, of which each calling CPU has its own.
pub const STACK_TOP: u64 = STUBS + 0x1_0000;
/// Its size. Nothing is mapped below it.
pub const STACK_SIZE: u64 = 16 << 10;
/// In the callee: its code, which nobody can write, and after that its constants.
pub const CODE: u64 = 0xffff_ffff_8020_0000;
/// The most that code and constants may take together.
pub const MAX_IMAGE_SIZE: u64 = 2 << 20;
/// In the callee: its state, which its owner maps too.
pub const STATE: u64 = 0xffff_ffff_9000_0000;
/// In the callee: the buffer that it shares with the calling partition.
pub const BUFFER: u64 = 0xffff_ffff_a000_0000;
/// The most that the state or a buffer may take.
pub const MAX_DATA_SIZE: u64 = 256 << 20;

/// A pinned CPU's top page table lies in RAM below this, and not at 0.
pub const MAX_PINNED_CR3: u64 = 2 << 20;

/// The entry of the EPTP list for the view that guards the others.
pub const GUARD_VIEW: u32 = 0;
/// The entry for the partition's own view.
pub const HOME_VIEW: u32 = callee_view(SLOTS);

/// The entry for the callee in a slot. The numbers are chosen so that their addresses, which are part
/// of the guard's code, are harmless when they are run as instructions.
pub const fn callee_view(slot: u8) -> u32 {
    let (low, high) = ([0x60, 0x90, 0x98, 0xf8, 0x40, 0x48], [0x06, 0x07, 0x0e]);
    (high[slot as usize / 6 % 3] << 8 | low[slot as usize % 6]) / 8
}

/// The address to call for a slot.
pub const fn stub(slot: u8) -> u64 {
    STUBS + slot as u64 * STUB_SIZE
}

/// The byte at an offset of the caller's own page of stubs: each is VMFUNC and then RETs.
pub const fn stub_byte(offset: u64) -> u8 {
    match offset % STUB_SIZE {
        0 => 0x0f,
        1 => 0x01,
        2 => 0xd4,
        _ => 0xc3,
    }
}

/// What a callee knows about the call. The hypervisor writes it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Context {
    /// The calling partition.
    pub caller: PartitionId,
    /// The CPU that the call runs on.
    pub cpu: CpuId,
    /// Zero.
    pub reserved: u32,
    /// The calling partition's name.
    pub caller_name: Name,
    /// The bytes at [`BUFFER`].
    pub buffer_size: u64,
    /// The bytes at [`STATE`].
    pub state_size: u64,
}

/// How to make a gate. Its memory comes from channels, which cannot be destroyed before it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Definition {
    /// The entry point, as an address in the code.
    pub entry: u64,
    /// How much of `image` is code, in whole pages. The supervisor has scanned that.
    pub code_size: u64,
    /// What appears at [`CODE`]. It may never have an end.
    pub image: ChannelId,
    /// What appears at [`STATE`].
    pub state: ChannelId,
    /// The partition that exports it, which is told of its faults.
    pub owner: PartitionId,
    /// Zero.
    pub reserved: u16,
}
