//! What the supervisor and a partition's agent say to each other: one postcard message in each ring
//! message of the [`CHANNEL`].
//!
//! The agent speaks first, with [`FromAgent::Hello`]. Each side skips a message that it cannot
//! decode, so both enums can grow at their end.

use crate::{ExecEnd, Stream, TooLarge};
use alloc::{string::String, vec::Vec};
use serde::{Deserialize, Serialize};

/// The name of the channel.
pub const CHANNEL: &str = "@agent";
/// The version of these messages. It rises when something is added.
pub const VERSION: u32 = 2;
/// The most bytes in one encoded message, which bounds a command line.
pub const MAX_MESSAGE: usize = 16 << 10;
/// The most bytes of data in one [`FromAgent::Output`].
pub const MAX_OUTPUT: usize = 4000;

/// Names a command. The supervisor chooses it, and does not use it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// What the supervisor sends. The agent ignores a job that it does not know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ToAgent {
    /// Runs a command with no standard input.
    Exec {
        /// Its name from now on.
        job: JobId,
        /// The program and its arguments. Never empty.
        argv: Vec<String>,
        /// How many bytes of output the agent may send for it, over both streams.
        credit: u32,
    },
    /// Lets the agent send more output.
    Credit {
        /// The command.
        job: JobId,
        /// How many more bytes.
        bytes: u32,
    },
    /// Kills a command and its children. The supervisor ignores all that follows about it.
    Cancel {
        /// The command.
        job: JobId,
    },
    /// The supervisor has been started again, and knows no job from before. The agent kills them
    /// all, and says [`FromAgent::Hello`] again.
    Reset,
}

/// What the agent sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FromAgent {
    /// The agent has started, and knows no job from before.
    Hello {
        /// The agent's [`VERSION`].
        version: u32,
    },
    /// A command printed something. Going beyond its credit fails the command.
    Output {
        /// The command.
        job: JobId,
        /// Where it printed.
        stream: Stream,
        /// At most [`MAX_OUTPUT`] bytes.
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// A command has ended, and all its output has been sent.
    Ended {
        /// The command.
        job: JobId,
        /// How.
        end: ExecEnd,
    },
}

macro_rules! codec {
    ($($name:ident),*) => {$(
        impl $name {
            /// The bytes of one ring message, unless they are more than [`MAX_MESSAGE`].
            pub fn encode(&self) -> Result<Vec<u8>, TooLarge> {
                crate::codec::serialize(self, MAX_MESSAGE)
            }

            /// Reads one ring message, unless it is malformed, too long or newer than this program.
            pub fn decode(bytes: &[u8]) -> Option<Self> {
                (bytes.len() <= MAX_MESSAGE).then(|| postcard::from_bytes(bytes).ok())?
            }
        }
    )*};
}

codec!(ToAgent, FromAgent);
