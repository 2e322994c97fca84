//! The part of the heap beyond the base RAM, which grows and shrinks at its top.

use cloison_abi::BLOCK_SIZE;
use core::alloc::Layout;
use core::ptr::NonNull;
use talc::{ErrOnOom, Span, Talc};

pub struct Growth {
    talc: Talc<ErrOnOom>,
    start: *mut u8,
    /// What `talc` has. It is empty until the first allocation, as its tables take up its start.
    span: Span,
    /// The bytes that it may touch.
    held: u64,
    /// The bytes that it is to shrink to, and beyond which it allocates nothing.
    wanted: u64,
    used: usize,
}

// SAFETY: it owns the memory that its pointers lead to.
unsafe impl Send for Growth {}

impl Growth {
    pub const fn new(start: *mut u8) -> Self {
        let talc = Talc::new(ErrOnOom);
        Self { talc, start, span: Span::empty(), held: 0, wanted: 0, used: 0 }
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn used(&self) -> u64 {
        self.used as u64
    }

    /// Whether it holds blocks that it has been asked to give up, and could.
    pub fn can_shrink(&self) -> bool {
        self.held > self.wanted && self.needed() < self.held
    }

    /// Grows to `wanted` bytes, or shrinks as near to that as its allocations allow.
    ///
    /// # Safety
    ///
    /// That many bytes from its start are RAM that nothing else uses, until it has shrunk.
    pub unsafe fn fit(&mut self, wanted: u64) {
        let held = wanted.max(self.needed());
        (self.held, self.wanted) = (held, wanted);
        let span = self.first(held);
        if self.used == 0 {
            (self.talc, self.span) = (Talc::new(ErrOnOom), Span::empty());
        } else if span.size() > self.span.size() {
            // SAFETY: `self.span` is what `talc` last returned, and the caller answers for the rest.
            self.span = unsafe { self.talc.extend(self.span, span) };
        } else if span.size() < self.span.size() {
            // SAFETY: likewise, and every allocation lies in the first `held` bytes.
            self.span = unsafe { self.talc.truncate(self.span, span) };
        }
    }

    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        if self.span.is_empty() {
            // SAFETY: the promise that was made to `fit`.
            self.span = unsafe { self.talc.claim(self.first(self.held)) }.ok()?;
        }
        // SAFETY: the global allocator is never asked for an empty block.
        let block = unsafe { self.talc.malloc(layout) }.ok()?;
        self.used += layout.size();
        if self.offset(block.as_ptr()) + layout.size() as u64 > self.wanted {
            // SAFETY: it has just been allocated.
            unsafe { self.free(block, layout) };
            return None;
        }
        Some(block)
    }

    /// # Safety
    ///
    /// `block` came from [`allocate`](Self::allocate), with this layout.
    pub unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        self.used -= layout.size();
        // SAFETY: the caller's promise.
        unsafe { self.talc.free(block, layout) };
    }

    /// The bytes of the blocks up to the last that is in use.
    fn needed(&self) -> u64 {
        if self.used == 0 {
            return 0;
        }
        // SAFETY: `self.span` is what `talc` last returned.
        let allocated = unsafe { self.talc.get_allocated_span(self.span) };
        let end = allocated.get_base_acme().map_or(0, |(_, end)| self.offset(end));
        end.next_multiple_of(BLOCK_SIZE)
    }

    fn offset(&self, address: *mut u8) -> u64 {
        (address.addr() - self.start.addr()) as u64
    }

    #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
    fn first(&self, bytes: u64) -> Span {
        Span::from_base_size(self.start, bytes as usize)
    }
}
