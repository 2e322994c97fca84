//! A set of CPUs or partitions that any CPU can read without a lock.

use crate::MAX_CPUS;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A set of numbers below [`MAX_CPUS`]. Larger ones are never members.
#[derive(Default)]
#[repr(transparent)]
pub struct Set([AtomicU64; MAX_CPUS / 64]);

impl Set {
    #[inline]
    fn locate(&self, member: u16) -> Option<(&AtomicU64, u64)> {
        Some((self.0.get(usize::from(member / 64))?, 1 << (member % 64)))
    }

    /// Adds a member, and says whether it is new.
    pub fn insert(&self, member: u16) -> bool {
        self.locate(member).is_some_and(|(word, bit)| word.fetch_or(bit, SeqCst) & bit == 0)
    }

    /// Removes a member.
    pub fn remove(&self, member: u16) {
        self.locate(member).map(|(word, bit)| word.fetch_and(!bit, SeqCst));
    }

    /// Whether it is a member.
    #[inline]
    pub fn contains(&self, member: u16) -> bool {
        self.locate(member).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().zip((0..).step_by(64)).flat_map(|(word, base)| {
            let mut rest = word.load(SeqCst);
            core::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros())?;
                rest &= rest - 1;
                u16::try_from(base + bit).ok()
            })
        })
    }
}
