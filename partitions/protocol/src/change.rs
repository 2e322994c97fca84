//! Operations, which change what partitions exist and own, and what comes of them.

use crate::Partition;
use alloc::{string::String, vec::Vec};
use serde::{Deserialize, Serialize};

/// The SHA-256 of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

/// The terms on which an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// How long it may take from its receipt, in milliseconds, waiting for earlier ones included.
    pub timeout_ms: u32,
    /// At the deadline, take what the guest has not released, which may crash it.
    pub force: bool,
}

/// A count of CPUs or of bytes. A relative one counts from when its operation has its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amount {
    /// This many in all.
    To(u64),
    /// This many more.
    More(u64),
    /// This many fewer.
    Less(u64),
}

/// A change of one partition's size, or a move between two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resize {
    /// The partition's name.
    pub partition: String,
    /// Its CPUs.
    pub cpus: Option<Amount>,
    /// Its memory, in whole blocks.
    pub memory: Option<Amount>,
    /// The partition that gives what this one gains, and gains what this one gives.
    pub partner: Option<String>,
}

/// Partitions to add to a running machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Create {
    /// A system in the JSON of a bundle's manifest. Its channels and gates may name partitions that
    /// it lacks and the machine has.
    pub system: String,
    /// The partitions of it to make: all of them, or none.
    pub partitions: Vec<String>,
    /// Each image that the system numbers.
    pub images: Vec<Digest>,
}

/// How an operation that was begun has ended. One that is refused gets an [`Error`](crate::Error).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// How far it got.
    pub ending: Ending,
    /// The partitions that it concerned and that still exist, as they are now.
    pub partitions: Vec<Partition>,
    /// Where its time went.
    pub cost: Cost,
}

/// How far an operation got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Ending {
    /// All the way.
    Completed,
    /// All is as it was before. The text gives the cause and the fix.
    RolledBack(String),
    /// Part of the way. The text also says what was reached.
    Partial(String),
}

/// The time from an operation's turn to its end, in nanoseconds of the machine's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// In the supervisor and the hypervisor, which is all that the others leave.
    pub ours: u64,
    /// Waiting for a guest.
    pub guest: u64,
    /// Zeroing memory.
    pub zeroing: u64,
}
