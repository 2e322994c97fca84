//! What `top` shows at one moment, as text that is safe for a terminal.

use crate::commands::{accounts, events};
use crate::kinds::Kind;
use crate::text::{bytes, count, list, sanitize, table};
use cloison_protocol::{Partition, PartitionUsage, Record, State, Usage};

pub const HEADING: [&str; 9] =
    ["NAME", "STATE", "CPUS", "BUSY", "MEMORY", "USED", "MAX", "EXITS/S", "DEVICES"];

pub struct Frame {
    pub summary: String,
    pub rows: Vec<(State, [String; 9])>,
    /// The oldest first.
    pub events: Vec<String>,
}

impl Frame {
    /// Rates are taken between the two readings, by the machine's clock.
    pub fn new(
        machine: &str,
        partitions: &[Partition],
        usage: [&Usage; 2],
        log: &[Record],
    ) -> Self {
        let [before, now] = usage;
        let elapsed = now.now_ns.saturating_sub(before.now_ns);
        let row = |it: &Partition| {
            let [then, account] = usage.map(|usage| accounts::of(usage, &it.name));
            // A counter that has gone back belongs to a new partition of the same name.
            let growth = |counter: fn(&PartitionUsage) -> Option<u64>| {
                counter(account?)?.checked_sub(counter(then?)?)
            };
            let busy = scaled(growth(|it| it.busy_ns), 100, growth(|it| Some(it.cpu_ns)));
            let exits = scaled(growth(|it| Some(it.exits)), 1_000_000_000, Some(elapsed));
            let cells = [
                it.name.clone(),
                if it.restarting { "restarting".into() } else { it.state.word() },
                ranges(&it.cpus),
                list(busy.map(|percent| format!("{}%", percent.min(100))), ""),
                bytes(it.memory),
                list(account.and_then(|it| it.memory_used).map(bytes), ""),
                list(account.map(|it| bytes(it.max_memory)), ""),
                list(exits, ""),
                list(&it.devices, ","),
            ];
            (it.state, cells.map(sanitize))
        };
        let event = |it| format!("{} {}", events::time(it), events::describe(it));
        Self {
            summary: summary(machine, partitions.len(), now),
            rows: partitions.iter().map(row).collect(),
            events: log.iter().map(event).collect(),
        }
    }

    pub fn text(&self) -> String {
        let rows = table(HEADING, self.rows.iter().map(|(_, cells)| cells.clone()));
        let events = self.events.iter().map(|line| format!("\n{line}")).collect::<String>();
        format!("{}\n\n{rows}{events}", self.summary).trim_end().to_owned() + "\n"
    }
}

fn summary(machine: &str, partitions: usize, usage: &Usage) -> String {
    let (cpus, memory) = (count(usage.free_cpus, "CPU"), bytes(usage.free_memory));
    let mut text =
        format!("{machine}: {}, {cpus} and {memory} free", count(partitions, "partition"));
    if usage.memory_to_zero != 0 {
        text += &format!(" ({} yet to be zeroed)", bytes(usage.memory_to_zero));
    }
    if usage.supervisor_restarts != 0 {
        text += &format!(", {} of the supervisor", count(usage.supervisor_restarts, "restart"));
    }
    text
}

/// `part * factor / whole`, rounded, if that is known.
fn scaled(part: Option<u64>, factor: u128, whole: Option<u64>) -> Option<u128> {
    let whole = u128::from(whole?);
    (u128::from(part?) * factor + whole / 2).checked_div(whole)
}

/// "1-4,7", which leaves room for the other columns however many CPUs there are.
fn ranges(cpus: &[u16]) -> String {
    let runs = cpus.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => list(run, ","),
    });
    list(runs, ",")
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use cloison_protocol::Change;

    /// Half a second of a machine in which `new` has just been made again.
    pub fn frame() -> Frame {
        let account = |name: &str, cpu_ns, busy_ns, exits| PartitionUsage {
            name: name.into(),
            cpu_ns,
            busy_ns,
            memory_mib_s: 0,
            peak_memory: 0,
            memory_used: busy_ns.map(|_| 3 << 19),
            min_memory: 0,
            max_memory: 2 << 30,
            exits,
        };
        let usage = |now_ns, partitions| Usage {
            now_ns,
            tsc_hz: 1,
            free_cpus: 1,
            free_memory: 64 << 20,
            memory_to_zero: 0,
            supervisor_heap: 0,
            supervisor_restarts: 0,
            partitions,
        };
        let before = usage(0, vec![account("db", 0, Some(0), 5), account("new", 9, None, 9)]);
        let now = vec![account("db", 2000, Some(500), 25), account("new", 1, None, 1)];
        let partitions =
            [("db", vec![1, 2, 3, 7]), ("new", vec![4, 5])].map(|(name, cpus)| Partition {
                name: name.into(),
                state: State::Running,
                stop_reason: None,
                restarting: false,
                cpus,
                memory: 512 << 20,
                devices: vec![],
                restarts: 0,
            });
        let change =
            Change { kind: "failed".into(), amount: None, detail: "\x1b[2Jno\nway".into() };
        let log = [Record { number: 0, time_ms: 0, partition: "db".into(), change }];
        Frame::new("m", &partitions, [&before, &usage(500_000_000, now)], &log)
    }

    #[test]
    fn rates_come_from_differences_and_what_is_unknown_is_a_dash() {
        let expected = "\
m: 2 partitions, 1 CPU and 64M free

NAME  STATE    CPUS   BUSY  MEMORY  USED  MAX  EXITS/S  DEVICES
db    running  1-3,7  25%   512M    1.5M  2G   40       -
new   running  4,5    -     512M    -     2G   -        -

1970-01-01T00:00:00.000Z db failed no way
";
        assert_eq!(frame().text(), expected);
    }
}
