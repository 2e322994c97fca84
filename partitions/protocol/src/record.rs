//! The event log, and the accounts of what partitions have used.

use alloc::{string::String, vec::Vec};
use serde::{Deserialize, Serialize};

/// A stretch of the event log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The records, oldest first. A gap before the first means that those have been overwritten.
    pub records: Vec<Record>,
    /// The number that the next record to be written will get.
    pub end: u64,
}

/// One line of the event log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Its position in the log, from 0.
    pub number: u64,
    /// The Unix time, in milliseconds.
    pub time_ms: u64,
    /// The partition that it is about, or `supervisor`.
    pub partition: String,
    /// What happened.
    pub change: Change,
}

/// What happened to a partition. Kinds cross as text, so that a client can show one newer than itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// `created`, `started`, `stopped`, `crashed`, `destroyed`, `cpu_added`, `cpu_removed`,
    /// `memory_added`, `memory_removed`, `device_added`, `device_removed`, `failed` or `recovered`.
    pub kind: String,
    /// The CPU's number, or the bytes of memory.
    pub amount: Option<u64>,
    /// The device's name, or the reason. It may be empty.
    pub detail: String,
}

/// What the machine and its partitions hold, and have used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The machine's clock, in nanoseconds.
    pub now_ns: u64,
    /// Ticks of its time-stamp counter in a second. On Bochs a tick is an instruction.
    pub tsc_hz: u64,
    /// The CPUs that have no owner.
    pub free_cpus: u32,
    /// The bytes that have no owner.
    pub free_memory: u64,
    /// How many of them are waiting to be zeroed in the background.
    pub memory_to_zero: u64,
    /// The bytes of the supervisor's heap that are in use.
    pub supervisor_heap: u64,
    /// How often the supervisor has been started again.
    pub supervisor_restarts: u64,
    /// Every partition but the supervisor.
    pub partitions: Vec<PartitionUsage>,
}

/// One partition's account, since it was created.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionUsage {
    /// Its name.
    pub name: String,
    /// The time for which it has owned CPUs, summed over them, in nanoseconds.
    pub cpu_ns: u64,
    /// How much of that they were busy, if its guest says. Idling causes no exit, so nobody else knows.
    pub busy_ns: Option<u64>,
    /// Its memory over time, in MiB times seconds.
    pub memory_mib_s: u64,
    /// The most bytes that it has had.
    pub peak_memory: u64,
    /// The bytes that it has in use, if its guest says.
    pub memory_used: Option<u64>,
    /// The bytes to which it may shrink.
    pub min_memory: u64,
    /// The bytes to which it may grow.
    pub max_memory: u64,
    /// The exits of all the CPUs that it has had.
    pub exits: u64,
}
