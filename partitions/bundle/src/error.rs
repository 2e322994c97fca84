//! Why a bundle cannot be written or read.

use crate::{MAX_MANIFEST_SIZE, MAX_SIZE};
use alloc::string::String;
use cloison_abi::bundle::VERSION;
use cloison_plan::Size;

/// Why a bundle cannot be written or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The magic number is missing.
    #[error("This is not a Cloison bundle. Give the hypervisor a bundle that `cloison` wrote.")]
    NotABundle,
    /// The bundle has this version, which is later than ours.
    #[error(
        "The bundle has format version {0}, and this release reads versions up to {VERSION}. \
         Upgrade Cloison, or build the bundle again with this release."
    )]
    Newer(u32),
    /// The bundle is shorter than its header says.
    #[error("The bundle is truncated: it has {size} bytes of {needed}. Copy or build it again.")]
    Truncated {
        /// Its length in bytes.
        size: u64,
        /// The length that it should have.
        needed: u64,
    },
    /// The bundle contradicts itself, in the way that the text says.
    #[error("The bundle is damaged: {0}. Copy or build it again.")]
    Damaged(&'static str),
    /// The manifest cannot be understood, for the reason that the text gives.
    #[error(
        "The bundle's manifest is damaged or comes from a newer release: {0}. \
         Upgrade Cloison, or build the bundle again with this release."
    )]
    Manifest(String),
    /// The partition with this name refers to an image that is not there.
    #[error("Partition {0} refers to an image that is not in the bundle. Build the bundle again.")]
    MissingImage(String),
    /// The gate with this name refers to an image that is not there.
    #[error("Gate {0} refers to an image that is not in the bundle. Build the bundle again.")]
    MissingGateImage(String),
    /// The disk with this name refers to an image that is not there.
    #[error("Disk {0} refers to an image that is not in the bundle. Build the bundle again.")]
    MissingDiskImage(String),
    /// The bundle would have this many bytes, which is more than [`MAX_SIZE`].
    #[error(
        "The images take {}M together, and a bundle holds at most {limit}. \
         Compress the initrds, or take files out of them.",
        .0.div_ceil(1 << 20), limit = Size(MAX_SIZE)
    )]
    TooBig(u64),
    /// The manifest has this many bytes, which is more than [`MAX_MANIFEST_SIZE`].
    #[error(
        "The system's description takes {0} bytes, and a bundle holds at most {limit}. \
         Shorten the command lines.",
        limit = Size(MAX_MANIFEST_SIZE)
    )]
    ManifestTooBig(u64),
    /// The supervisor's image is unusable, for the reason that the text gives.
    #[error("Cannot use the supervisor's image: {0}")]
    Supervisor(String),
}
