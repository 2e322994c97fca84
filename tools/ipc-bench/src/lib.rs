//! Times the channel structures between two pinned processes on this machine.
//!
//! The cost of moving a cache line swings with the moment and with the address. So trials take
//! turns in short batches, each batch gets other pages, and a figure is a percentile over the
//! batches that had the same placement of the two CPUs.

mod duet;
mod figure;
mod system;
pub mod trials;

pub use duet::{Batch, Link, Partner, Trial, measure, measure_placements};
pub use figure::{Figure, Unit};

/// Why nothing could be measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This process may run on one CPU only.
    #[error("the benchmark needs two CPUs, and this process may use only one")]
    OneCpu,
    /// The operating system refused something.
    #[error("the benchmark cannot run: {0}")]
    System(#[from] std::io::Error),
    /// A channel failed, or the other side stopped.
    #[error("the benchmark's channel failed: {0}")]
    Channel(#[from] cloison_ipc::Error),
    /// A message was lost, repeated, reordered or damaged.
    #[error("message {0} did not arrive intact and in its turn; please report this")]
    WrongMessage(u64),
}

/// A result with this crate's error.
pub type Result<T = ()> = std::result::Result<T, Error>;
