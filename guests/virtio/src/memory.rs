//! A guest's RAM, as the supervisor sees it. This is the crate's only `unsafe` code.
//!
//! The guest may change any byte at any time, so no reference to one is ever made. Every access is
//! assembly, which the compiler can neither repeat nor reorder, and comes after a check that the
//! bytes exist now. No pointer outlives the call that checked it.

use crate::span::{BLOCK, Blocks, index};
use crate::{Fault, Span};
use alloc::{rc::Rc, vec, vec::Vec};
use cloison_abi::GuestPhys;
use core::arch::asm;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A mirror of a guest's addresses, and which of its blocks have RAM behind them.
///
/// A clone shows the same bytes, and keeps its own account of which exist.
#[derive(Clone)]
pub struct GuestMemory {
    base: *mut u8,
    present: Blocks,
    /// Keeps simulated RAM allocated. It is reached through `base` alone.
    _heap: Option<Rc<Vec<u64>>>,
}

impl GuestMemory {
    /// The guest addresses below `limit`, mirrored at `base`. None has RAM until it is
    /// [added](Self::add).
    ///
    /// # Safety
    ///
    /// While this or a clone is in use, no Rust object may lie in the `limit` bytes at `base`, and
    /// an access to any of them must either reach the guest's RAM or stop the program.
    pub unsafe fn mirror(base: *mut u8, limit: u64) -> Self {
        Self { base, present: Blocks::new(limit / BLOCK), _heap: None }
    }

    /// Like a mirror, but of zeroed bytes on the heap, for tests. A host commits only the pages that
    /// are touched, so `limit` may be several GiB.
    pub fn simulated(limit: u64) -> Self {
        let mut heap = vec![0u64; index(limit / 8)];
        let base = heap.as_mut_ptr().cast();
        Self { base, present: Blocks::new(limit / BLOCK), _heap: Some(Rc::new(heap)) }
    }

    /// Notes that the whole blocks in `span`, as far as they are below the limit, have RAM.
    pub fn add(&mut self, span: Span) {
        self.present.insert(span.covered());
    }

    /// Ends all access to the blocks that `span` touches. Call it before their RAM is taken.
    pub fn remove(&mut self, span: Span) {
        self.present.remove(span.touched());
    }

    /// The bytes of RAM in the blocks that `span` touches.
    pub fn present(&self, span: Span) -> u64 {
        self.present.count(span.touched()) * BLOCK
    }

    /// Fails unless every byte of `span` is RAM.
    #[inline]
    pub fn check(&self, span: Span) -> Result<(), Fault> {
        let exists = if span.size <= BLOCK - span.start.0 % BLOCK {
            self.present.contains(span.start.0 / BLOCK) || span.size == 0
        } else {
            let blocks = span.touched();
            self.present.count(blocks.clone()) == (blocks.end - blocks.start).max(1)
        };
        if exists { Ok(()) } else { Err(Fault::Outside(span)) }
    }

    #[inline]
    fn locate(&self, start: GuestPhys, size: usize) -> Result<*mut u8, Fault> {
        self.check(Span { start, size: size as u64 })?;
        Ok(self.base.wrapping_add(index(start.0)))
    }

    /// Fills `bytes` from the guest.
    #[inline]
    pub fn read(&self, address: GuestPhys, bytes: &mut [u8]) -> Result<(), Fault> {
        let from = self.locate(address, bytes.len())?;
        // SAFETY: one side is a slice, and the other has just been checked.
        unsafe { move_bytes(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    /// Copies `bytes` to the guest.
    #[inline]
    pub fn write(&self, address: GuestPhys, bytes: &[u8]) -> Result<(), Fault> {
        let to = self.locate(address, bytes.len())?;
        // SAFETY: one side is a slice, and the other has just been checked.
        unsafe { move_bytes(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Takes a private copy of a value.
    #[inline]
    pub fn get<T: FromBytes + IntoBytes>(&self, address: GuestPhys) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Copies a value to the guest.
    #[inline]
    pub fn put<T: IntoBytes + Immutable>(
        &self,
        address: GuestPhys,
        value: &T,
    ) -> Result<(), Fault> {
        self.write(address, value.as_bytes())
    }

    /// Copies `from` to an address in `other`, which may be this guest too. If the two overlap,
    /// what arrives is unspecified.
    #[inline]
    pub fn copy_to(&self, from: Span, other: &Self, to: GuestPhys) -> Result<(), Fault> {
        let size = index(from.size);
        let (from, to) = (self.locate(from.start, size)?, other.locate(to, size)?);
        // SAFETY: both sides have just been checked.
        unsafe { move_bytes(from, to, size) };
        Ok(())
    }

    /// Reads an index. At an even address this is atomic, with acquire ordering.
    #[inline]
    pub fn load(&self, address: GuestPhys) -> Result<u16, Fault> {
        let from = self.locate(address, 2)?;
        let value: u16;
        // SAFETY: the two bytes have just been checked.
        unsafe {
            asm!("movzx {:e}, word ptr [{}]", lateout(reg) value, in(reg) from,
                options(nostack, preserves_flags));
        }
        Ok(value)
    }

    /// Writes an index. At an even address this is atomic, with release ordering, also after a
    /// string instruction (Intel SDM vol. 3A, "Memory-Ordering Model for String Operations").
    #[inline]
    pub fn store(&self, address: GuestPhys, value: u16) -> Result<(), Fault> {
        let to = self.locate(address, 2)?;
        // SAFETY: the two bytes have just been checked.
        unsafe {
            asm!("mov [{}], {:x}", in(reg) to, in(reg) value, options(nostack, preserves_flags));
        }
        Ok(())
    }
}

/// Below this size, starting a string instruction costs hardware more than it saves.
const STRING_THRESHOLD: usize = 128;

/// Copies without vector registers, and reads each byte once.
///
/// Hardware runs `rep movsq` by whole cache lines, as it does `rep movsb`. Emulators run either one
/// element at a time, so there the wider one takes an eighth of the rounds. An unrolled loop of
/// moves is somewhat quicker still under QEMU, but more than doubles the instructions under Bochs.
///
/// # Safety
///
/// `size` bytes must be readable at `from` and writable at `to`.
#[inline]
unsafe fn move_bytes(mut from: *const u8, mut to: *mut u8, mut size: usize) {
    macro_rules! step {
        ($width:literal, $load:literal, $store:literal) => {{
            // SAFETY: at least this many of the caller's bytes are left.
            unsafe {
                asm!($load, $store, from = in(reg) from, to = in(reg) to, value = out(reg) _,
                    options(nostack, preserves_flags));
            }
            (from, to) = (from.wrapping_add($width), to.wrapping_add($width));
            size -= $width;
        }};
    }
    if size >= STRING_THRESHOLD {
        // SAFETY: these are the caller's bytes, and the ABI keeps the direction flag clear.
        unsafe {
            asm!("rep movsq", inout("rsi") from, inout("rdi") to, inout("rcx") size / 8 => _,
                options(nostack, preserves_flags));
        }
        size %= 8;
    }
    while size >= 8 {
        step!(8, "mov {value}, [{from}]", "mov [{to}], {value}");
    }
    if size >= 4 {
        step!(4, "mov {value:e}, [{from}]", "mov [{to}], {value:e}");
    }
    while size > 0 {
        step!(1, "movzx {value:e}, byte ptr [{from}]", "mov [{to}], {value:l}");
    }
}
