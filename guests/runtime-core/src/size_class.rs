//! The sizes to which small allocations are rounded, so that one freed block suits many requests.

use core::alloc::Layout;

/// The alignment of every block of a class, and the size of the smallest.
const GRAIN: usize = 16;
/// The bytes of each class that one CPU keeps for its own use.
const KEPT_BYTES: usize = 8 << 10;

/// A power of two from 16 to 2,048 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass(usize);

impl SizeClass {
    /// How many there are.
    pub const COUNT: usize = 8;

    /// All of them, the smallest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    /// The smallest that holds `layout`, unless that is too large or too strictly aligned.
    #[inline]
    pub fn of(layout: Layout) -> Option<Self> {
        let index = layout.size().div_ceil(GRAIN).next_power_of_two().ilog2() as usize;
        (index < Self::COUNT && layout.align() <= GRAIN).then_some(Self(index))
    }

    /// Its position among [`all`](Self::all).
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }

    /// That of its blocks.
    #[inline]
    pub fn layout(self) -> Layout {
        Layout::from_size_align(GRAIN << self.0, GRAIN).expect("a class is small")
    }

    /// How many free blocks one CPU keeps. More go back to the heap that all share.
    #[inline]
    pub fn kept(self) -> usize {
        (KEPT_BYTES / GRAIN) >> self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_layout_gets_the_smallest_class_that_holds_it() {
        for size in 1..=2048 {
            let layout = Layout::from_size_align(size, 8).unwrap();
            let smallest = SizeClass::all().find(|class| class.layout().size() >= size);
            assert_eq!(SizeClass::of(layout), smallest);
            assert_eq!(smallest.and_then(|class| SizeClass::of(class.layout())), smallest);
        }
    }

    #[test]
    fn a_large_or_strictly_aligned_layout_has_none() {
        for (size, align) in [(2049, 1), (1 << 40, 8), (8, 32)] {
            assert_eq!(SizeClass::of(Layout::from_size_align(size, align).unwrap()), None);
        }
    }
}
