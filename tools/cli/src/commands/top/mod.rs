//! `cloison top`: the partitions' use of CPUs and memory, and the latest events, each second.
//!
//! It asks only the supervisor, so watching costs no partition an exit. Asking and reading keys have
//! a thread each, so `q` works even when the machine does not answer.

mod frame;

use super::{accounts, events::Cursor};
use crate::failure::Result;
use crate::machine::{Client, MachineName};
use crate::output;
use cloison_protocol::{Record, Usage};
use frame::Frame;
use serde_json::{Value, json};
use std::process::ExitCode;
use std::{thread, time::Duration};

/// The time over which the first frame's rates are taken.
const FIRST_PERIOD: Duration = Duration::from_millis(250);
const EVENTS_KEPT: usize = 10;

pub fn top(machine: &MachineName, _once: bool) -> Result<ExitCode> {
    output::write(Sampler::new(machine)?.after(FIRST_PERIOD)?.text()).map(|()| ExitCode::SUCCESS)
}

/// Prints the totals from which the rates are made.
pub fn totals(machine: &MachineName) -> Result<()> {
    let mut client = Client::connect(machine)?;
    let (usage, whole) = (client.usage()?, client.machine()?);
    let partitions = usage.partitions.iter().map(|it| {
        let mut entry = accounts::json(it);
        entry["name"] = it.name.as_str().into();
        entry
    });
    output::json(&json!({
        "now_ns": usage.now_ns,
        "cpus": whole.cpus,
        "memory": whole.memory,
        "free_cpus": usage.free_cpus,
        "free_memory": usage.free_memory,
        "memory_to_zero": usage.memory_to_zero,
        "pool_free": whole.pool_free,
        "supervisor_heap": usage.supervisor_heap,
        "supervisor_restarts": usage.supervisor_restarts,
        "partitions": partitions.collect::<Value>(),
    }))
}

/// Makes each frame from the difference between two readings of the accounts.
struct Sampler {
    machine: String,
    client: Client,
    last: Usage,
    cursor: Cursor,
    events: Vec<Record>,
}

impl Sampler {
    fn new(machine: &MachineName) -> Result<Self> {
        let mut client = Client::connect(machine)?;
        let cursor = Cursor::before_end(&mut client, EVENTS_KEPT as u64)?;
        let last = client.usage()?;
        Ok(Self { machine: machine.to_string(), client, last, cursor, events: Vec::new() })
    }

    fn after(&mut self, pause: Duration) -> Result<Frame> {
        thread::sleep(pause);
        let (partitions, usage) = (self.client.list()?, self.client.usage()?);
        self.events.extend(self.cursor.read(&mut self.client)?);
        self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        let before = std::mem::replace(&mut self.last, usage);
        Ok(Frame::new(&self.machine, &partitions, [&before, &self.last], &self.events))
    }
}
