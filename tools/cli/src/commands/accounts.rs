//! What a partition has used since it was created, for `stats`.

use crate::text::bytes;
use cloison_plan::Size;
use cloison_protocol::{Partition, PartitionUsage, Usage};
use serde_json::{Value, json};
use std::time::Duration;

pub fn of<'a>(usage: &'a Usage, partition: &str) -> Option<&'a PartitionUsage> {
    usage.partitions.iter().find(|it| it.name == partition)
}

/// The memory that a partition boots with. Without the accounts, its size counts as fixed.
pub fn base_memory(usage: Option<Usage>, partition: &Partition) -> u64 {
    usage
        .and_then(|usage| Some(of(&usage, &partition.name)?.min_memory))
        .unwrap_or(partition.memory)
}

pub fn json(account: &PartitionUsage) -> Value {
    json!({
        "cpu_ns": account.cpu_ns,
        "busy_ns": account.busy_ns,
        "memory_mib_s": account.memory_mib_s,
        "memory_used": account.memory_used,
        "peak_memory": account.peak_memory,
        "min_memory": account.min_memory,
        "max_memory": account.max_memory,
        "exits": account.exits,
    })
}

/// Leaves out what the guest does not tell.
pub fn text(account: &PartitionUsage) -> String {
    let seconds = |ns| format!("{:.3}s", Duration::from_nanos(ns).as_secs_f64());
    let (min, max) = (Size(account.min_memory), Size(account.max_memory));
    let rows = [
        ("CPU time owned", Some(seconds(account.cpu_ns))),
        ("CPU time busy", account.busy_ns.map(seconds)),
        ("memory in use", account.memory_used.map(bytes)),
        ("peak memory", Some(Size(account.peak_memory).to_string())),
        ("memory range", (min != max).then(|| format!("{min} to {max}"))),
        ("MiB x seconds", Some(account.memory_mib_s.to_string())),
    ];
    let line =
        |(label, value): (&str, Option<String>)| Some(format!("    {label:16}{:>14}\n", value?));
    "  usage\n".to_owned() + &rows.into_iter().filter_map(line).collect::<String>()
}
