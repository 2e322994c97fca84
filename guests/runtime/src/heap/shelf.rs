//! Free blocks by size class. Each CPU has a shelf, which its tasks and handlers share, so most small
//! allocations touch nothing of another CPU's.
//!
//! A CPU knows its shelf by its stack, because reading its APIC id can cause an exit. Two CPUs may come
//! to the same one, so each has a lock.

use crate::interrupts;
use cloison_guest_core::size_class::SizeClass;
use core::ptr::NonNull;
use spin::mutex::SpinMutex;

const SHELVES: usize = 32;
/// Every CPU's stack is about this large.
const STACK_SIZE: usize = 128 << 10;

/// A free block starts with the address of the next.
type Next = Option<NonNull<u8>>;

#[repr(align(64))]
pub struct Shelf {
    /// For each class, the first block and the count.
    lists: [(Next, usize); SizeClass::COUNT],
}

// SAFETY: it owns the blocks that its pointers lead to.
unsafe impl Send for Shelf {}

static ALL: [SpinMutex<Shelf>; SHELVES] =
    [const { SpinMutex::new(Shelf { lists: [(None, 0); _] }) }; _];

/// Runs `work` on this CPU's shelf.
#[inline]
pub fn with_own<T>(work: impl FnOnce(&mut Shelf) -> T) -> T {
    let local = 0_u8;
    let shelf = &ALL[(&raw const local).addr() / STACK_SIZE % SHELVES];
    interrupts::without(|| work(&mut shelf.lock()))
}

/// Runs `work` on each shelf in turn.
pub fn with_each(mut work: impl FnMut(&mut Shelf)) {
    ALL.iter().for_each(|shelf| interrupts::without(|| work(&mut shelf.lock())));
}

impl Shelf {
    #[inline]
    pub fn take(&mut self, class: SizeClass) -> Option<NonNull<u8>> {
        let (first, count) = &mut self.lists[class.index()];
        let block = (*first)?;
        // SAFETY: `put` has written that there, and nothing has used the block since.
        (*first, *count) = (unsafe { block.cast::<Next>().read() }, *count - 1);
        Some(block)
    }

    /// Keeps a block if there is room, and says whether there was.
    ///
    /// # Safety
    ///
    /// The block has the layout of `class`, and nothing uses it.
    #[inline]
    pub unsafe fn put(&mut self, class: SizeClass, block: NonNull<u8>) -> bool {
        let (first, count) = &mut self.lists[class.index()];
        let has_room = *count < class.kept();
        if has_room {
            // SAFETY: the caller's promise, and every class is large and aligned enough.
            unsafe { block.cast::<Next>().write(first.replace(block)) };
            *count += 1;
        }
        has_room
    }

    pub fn bytes(&self) -> usize {
        SizeClass::all().map(|class| self.lists[class.index()].1 * class.layout().size()).sum()
    }
}
