//! The atomics that the shared structures are made of. The loom tests compile the same structures
//! against another module of this name.

pub(crate) use core::hint::spin_loop;
pub(crate) use core::sync::atomic::{AtomicU64, fence};

/// How many times a queue's consumer pauses for a slow producer before it voids the cell.
pub(crate) const GRACE: u32 = 16;

/// How many spins an end stands back for when it has caught up with a stream: two or three
/// microseconds, which is many times what a cache line takes to cross a machine.
pub(crate) const PAUSE: u32 = 128;

/// Orders a `SeqCst` read-modify-write before a `SeqCst` load. The language does so already, but
/// loom needs a fence here.
#[inline]
pub(crate) fn fence_after_exchange() {}

/// Starts to fetch the cache line of `word`, and the next one, for writing.
#[inline]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "there is no safe PREFETCHW"))]
pub(crate) fn prefetch_for_writing(word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and faults at no address.
    unsafe {
        core::arch::asm!(
            "prefetchw [{0}]",
            "prefetchw [{0} + 64]",
            in(reg) word,
            options(nostack, readonly, preserves_flags),
        );
    }
}
