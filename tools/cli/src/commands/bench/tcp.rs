//! The rows of `bench net` for bulk TCP in stock Linux: between two partitions, and within one.
//!
//! All run the same two programs with the same buffers, and each end has one CPU to itself. That
//! makes loopback pay for IPIs, so a last row has both its ends on one CPU.

use super::{Measured, Report, TIME_LIMIT, boot, exec::exec};
use crate::failure::{Failure, Result};
use crate::machine::{Client, Ending, MachineName, Session};
use cloison_host::Platform;
use std::sync::mpsc;

const CONFIG: &str = r#"
[network.lan]
between = ["sender", "receiver"]
subnet = "10.0.1.0/24"

[partition.sender]
cpus = 2
memory = "256M"
kernel = "builtin:linux"

[partition.receiver]
cpus = 1
memory = "256M"
kernel = "builtin:linux"
"#;
const PARTITIONS: [&str; 2] = ["sender", "receiver"];
/// The sender's second CPU has the sink for loopback, and no part in sending to the other partition.
const SET_UP: &str = "
    for irq in /proc/irq/*/smp_affinity; do echo 1 > $irq; done 2> /dev/null
    sink() {
        setsid taskset -c $1 cloison-agent tcp sink $2 < /dev/null > /dev/null 2>&1 &
        until netstat -ltn | grep -q :$2; do usleep 50000; done
    }
    sink $(($(nproc) - 1)) 5001
    sink 0 5002";
/// Each row, and the address of its sink.
const PATHS: [(&str, &str); 3] = [
    ("tcp.between", "10.0.1.2:5001"),
    ("tcp.loopback", "127.0.0.1:5001"),
    ("tcp.loopback_one_cpu", "127.0.0.1:5002"),
];
/// The paths take turns, so that both see the same host.
const ROUNDS: usize = 5;
const ROUND_MS: &str = "1000";
const WARM_UP_MS: &str = "300";
/// Exits are counted for this many bytes.
const CHUNK: u64 = 64 << 10;

#[derive(Default)]
struct Tally {
    /// In MB/s.
    rates: Vec<u64>,
    chunks: u64,
    /// Of each partition.
    exits: [u64; 2],
}

pub fn measure(platform: Platform, report: &mut Report) -> Result<Measured<()>> {
    let (sender, measured) = mpsc::channel();
    let job = move |session: &Session, name: &MachineName| {
        _ = sender.send(take_turns(Client::connect(name)?)?);
        session.end(Ending::Finished);
        Ok(())
    };
    let ending = boot(platform, CONFIG, TIME_LIMIT, job)?;
    if let Ok(tallies) = measured.try_recv() {
        let sides = tallies[0].exits.map(|exits| exits as f64 / tallies[0].chunks as f64);
        for ((row, _), tally) in PATHS.into_iter().zip(tallies) {
            report.add_rate(row, "MB/s", tally.rates, tally.exits.iter().sum(), tally.chunks);
        }
        report.compare(PATHS[0].0, PATHS[1].0, sides);
    }
    Ok(ending.map(drop))
}

fn take_turns(mut machine: Client) -> Result<[Tally; 3]> {
    for partition in PARTITIONS {
        exec(&mut machine, partition, &["sh", "-c", SET_UP])?;
    }
    for (_, sink) in PATHS {
        send(&mut machine, sink, WARM_UP_MS)?;
    }
    let mut tallies = PATHS.map(|_| Tally::default());
    for _ in 0..ROUNDS {
        for (tally, (_, sink)) in tallies.iter_mut().zip(PATHS) {
            let before = exits(&mut machine)?;
            let (bytes, ns) = send(&mut machine, sink, ROUND_MS)?;
            let after = exits(&mut machine)?;
            tally.rates.push(bytes * 1000 / ns.max(1));
            tally.chunks += bytes / CHUNK;
            tally.exits = [0, 1].map(|side| tally.exits[side] + after[side] - before[side]);
        }
    }
    Ok(tallies)
}

/// The bytes that arrived, and the nanoseconds that they took.
fn send(machine: &mut Client, sink: &str, ms: &str) -> Result<(u64, u64)> {
    let command = ["taskset", "-c", "0", "cloison-agent", "tcp", "time", sink, ms];
    let printed = exec(machine, PARTITIONS[0], &command)?;
    let field = |key| super::report::field(printed.trim(), key);
    let unreadable = || Failure::Operation(format!("Linux's agent printed:\n{printed}"));
    field("bytes").zip(field("ns")).ok_or_else(unreadable)
}

fn exits(machine: &mut Client) -> Result<[u64; 2]> {
    let usage = machine.usage()?.partitions;
    Ok(PARTITIONS.map(|name| usage.iter().filter(|it| it.name == name).map(|it| it.exits).sum()))
}
