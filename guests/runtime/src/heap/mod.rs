//! The global allocator. Its lock is held with interrupts off, so handlers may allocate.
//!
//! It takes from the base RAM while that has room, so that what was added stays free to leave. Small
//! blocks have size classes, and those of the base RAM wait on a CPU's [`shelf`] when they are free.

mod growth;
mod shelf;

use crate::board::{notices, replies};
use crate::{info, interrupts, resize};
use cloison_abi::machine::HIGH_RAM;
use cloison_abi::{GuestPhys, PAGE_SIZE};
use cloison_guest_core::{resize::memory_allowed, size_class::SizeClass};
use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use growth::Growth;
use linked_list_allocator::Heap;
use spin::mutex::SpinMutex;

/// The partition's RAM at one moment, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// All that it has, with what has been added.
    pub total: u64,
    /// What the heap has left. It need not be in one piece.
    pub free: u64,
}

/// How much RAM the partition has, and how much of it is free.
pub fn memory() -> Memory {
    let mut memory = with_heaps(|heaps| heaps.memory());
    shelf::with_each(|shelf| memory.free += shelf.bytes() as u64);
    memory
}

struct Heaps {
    base: Heap,
    growth: Growth,
}

impl Heaps {
    fn memory(&self) -> Memory {
        let free = self.base.free() as u64 + self.growth.held() - self.growth.used();
        Memory { total: info().memory + self.growth.held(), free }
    }
}

static HEAPS: SpinMutex<Heaps> =
    SpinMutex::new(Heaps { base: Heap::empty(), growth: Growth::new(ptr::null_mut()) });

/// Runs `work`, and then tells the supervisor how much memory is in use.
fn with_heaps<T>(work: impl FnOnce(&mut Heaps) -> T) -> T {
    interrupts::without(|| {
        let mut heaps = HEAPS.lock();
        let result = work(&mut heaps);
        let Memory { total, free } = heaps.memory();
        replies().memory_used.store(total - free, Relaxed);
        result
    })
}

/// # Safety
///
/// The range is RAM that nothing else uses, and this is the only call.
pub(crate) unsafe fn init(ram: Range<GuestPhys>) {
    with_heaps(|heaps| {
        // With no room the heap stays empty, and a guest that never allocates still runs.
        if ram.start + PAGE_SIZE <= ram.end {
            let (start, end) = (ram.start.0 as *mut u8, ram.end.0 as *mut u8);
            // SAFETY: the caller's promise.
            unsafe { heaps.base.init(start, end.addr() - start.addr()) };
        }
        heaps.growth = Growth::new(notices().growth_start.load(Relaxed) as *mut u8);
    });
    replies().memory_held.store(fit_growth(memory_allowed(notices())), Relaxed);
}

/// Uses as nearly `wanted` bytes beyond the base RAM as it can, and returns how many that is.
/// `wanted` is what the board has allowed.
pub(crate) fn fit_growth(wanted: u64) -> u64 {
    with_heaps(|heaps| {
        // SAFETY: the supervisor has mapped that much, and leaves it until it has been given back.
        unsafe { heaps.growth.fit(wanted) };
        heaps.growth.held()
    })
}

/// A block of the base RAM below 2 GiB, which the global allocator can free.
pub(crate) fn allocate_base(layout: Layout) -> Option<NonNull<u8>> {
    let layout = SizeClass::of(layout).map_or(layout, SizeClass::layout);
    or_after_clearing(|| with_heaps(|heaps| heaps.base.allocate_first_fit(layout).ok()))
}

/// If `allocate` fails, tries again with all that the shelves held.
fn or_after_clearing(allocate: impl Fn() -> Option<NonNull<u8>>) -> Option<NonNull<u8>> {
    allocate().or_else(|| {
        shelf::with_each(|shelf| {
            for class in SizeClass::all() {
                while let Some(block) = shelf.take(class) {
                    // SAFETY: a shelf has only free blocks of the base RAM, of their class's layout.
                    with_heaps(|heaps| unsafe { heaps.base.deallocate(block, class.layout()) });
                }
            }
        });
        allocate()
    })
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each heap hands out disjoint blocks of the layout asked for, and the lock serialises them.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = SizeClass::of(layout);
        let layout = class.map_or(layout, SizeClass::layout);
        let block =
            class.and_then(|class| shelf::with_own(|shelf| shelf.take(class))).or_else(|| {
                or_after_clearing(|| {
                    with_heaps(|heaps| {
                        heaps
                            .base
                            .allocate_first_fit(layout)
                            .ok()
                            .or_else(|| heaps.growth.allocate(layout))
                    })
                })
            });
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (class, is_base) = (SizeClass::of(layout), (block.addr() as u64) < HIGH_RAM.0);
        let layout = class.map_or(layout, SizeClass::layout);
        // SAFETY: the caller got `block` from `alloc`, which rounded the layout alike, and its address
        // tells from which heap.
        let can_shrink = unsafe {
            let block = NonNull::new_unchecked(block);
            if class
                .is_some_and(|class| is_base && shelf::with_own(|shelf| shelf.put(class, block)))
            {
                return;
            }
            with_heaps(|heaps| {
                if is_base {
                    heaps.base.deallocate(block, layout);
                    return false;
                }
                heaps.growth.free(block, layout);
                heaps.growth.can_shrink()
            })
        };
        if can_shrink {
            resize::look_again();
        }
    }
}
