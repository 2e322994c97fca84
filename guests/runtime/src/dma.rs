//! Memory for devices. Either the program has a [`Buffer`], or the device has it as [`Lent`].
//!
//! Only a lent buffer has an address, and only a buffer that is not lent can be read or freed.

use crate::{heap, info};
use alloc::alloc::{Layout, dealloc};
use cloison_abi::machine::HIGH_RAM;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::{Ordering::SeqCst, fence};

const PAGE_SIZE: usize = 4096;

/// An address as a device must be given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BusAddress(pub u64);

impl BusAddress {
    pub(crate) fn of(memory: NonNull<u8>) -> Self {
        let (address, offset) = (memory.as_ptr().expose_provenance() as u64, info().dma_offset);
        assert!(
            offset == 0 || address < HIGH_RAM.0,
            "without an IOMMU, a device cannot reach added memory; use a `dma::Buffer`"
        );
        Self(address.wrapping_add(offset))
    }
}

/// The heap has no room for the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("no memory is left for a DMA buffer; give the partition more")]
pub struct OutOfMemory;

/// Bytes that are contiguous for a device. They start a page, or lie within one. They are in
/// the base RAM, so they never keep a partition from shrinking.
#[derive(Debug)]
pub struct Buffer {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: likewise.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// `len` zeros.
    pub fn new(len: usize) -> Result<Self, OutOfMemory> {
        let layout = Self::layout(len).ok_or(OutOfMemory)?;
        let start = heap::allocate_base(layout).ok_or(OutOfMemory)?;
        // SAFETY: the block is new, and at least that long.
        unsafe { start.write_bytes(0, len) };
        Ok(Self { start, len })
    }

    /// Gives it up to a device, which will see all that was written to it.
    pub fn lend(self) -> Lent {
        fence(SeqCst);
        Lent(ManuallyDrop::new(self))
    }

    pub(crate) fn into_raw(self) -> NonNull<u8> {
        ManuallyDrop::new(self).start
    }

    /// # Safety
    ///
    /// `start` came from [`into_raw`](Self::into_raw) of a buffer of `len` bytes.
    pub(crate) unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len }
    }

    fn layout(len: usize) -> Option<Layout> {
        Layout::from_size_align(len.max(1), len.min(PAGE_SIZE).next_power_of_two()).ok()
    }
}

impl Deref for Buffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and its own, and no device has them.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let layout = Self::layout(self.len).expect("`new` has made it");
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.start.as_ptr(), layout) };
    }
}

/// A buffer that a device may be using. If it is dropped, its memory is never used again.
#[derive(Debug)]
#[must_use = "dropping it leaks the buffer"]
pub struct Lent(ManuallyDrop<Buffer>);

impl Lent {
    /// Where the device finds it.
    pub fn address(&self) -> BusAddress {
        BusAddress::of(self.0.start)
    }

    /// Takes it back, with all that the device has written.
    ///
    /// # Safety
    ///
    /// The device has finished with it, or has been stopped.
    pub unsafe fn reclaim(self) -> Buffer {
        fence(SeqCst);
        ManuallyDrop::into_inner(self.0)
    }
}
