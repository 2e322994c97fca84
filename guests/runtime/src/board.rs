//! The two pages that the partition shares with the supervisor.

use cloison_abi::machine::{NOTICES, REPLIES};
use cloison_board::{Notices, Replies};

#[inline]
pub fn notices() -> &'static Notices {
    // SAFETY: the page is always mapped, and holds atomics alone. The runtime only loads from it.
    unsafe { &*(NOTICES.0 as *const Notices) }
}

#[inline]
pub fn replies() -> &'static Replies {
    // SAFETY: the page is always mapped, and holds atomics alone.
    unsafe { &*(REPLIES.0 as *const Replies) }
}
