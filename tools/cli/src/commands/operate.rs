//! `create`, `destroy`, `restart`, `resize`, `device move` and `device release`.
//!
//! Each is one operation of the supervisor's, which runs to its end even if this process does not.
//! One that ends short of its goal says what it reached, and exits with 1.

use super::inspect::partition_json;
use crate::args::{Format, Limit, Resize};
use crate::failure::{Failure, Result};
use crate::kinds::Kind;
use crate::machine::{Client, MachineName};
use crate::prepare::Addition;
use crate::text::{count, list, sanitize};
use crate::{output, progress::Bar};
use cloison_plan::{SUPERVISOR_NAME, Size};
use cloison_protocol::{Amount, Cost, Ending, Outcome, Partition, Request, State};
use serde_json::{Value, json};
use std::{path::Path, time::Duration};

pub fn create(machine: &MachineName, file: &Path, name: Option<&str>, limit: Limit) -> Result<()> {
    let mut client = Client::connect(machine)?;
    let beside = client.beside()?;
    let addition = Addition::from_file(file, name, &beside)?;
    let wanted = &addition.create.partitions;
    if let Some(taken) = wanted.iter().find(|name| beside.partitions.contains(name)) {
        let other = wanted.iter().find(|name| !beside.partitions.contains(name));
        let fix = other.map_or_else(
            || "Destroy it first, or rename the new one".into(),
            |other| {
                format!("Name the one to add, as in `cloison create {} {other}`", file.display())
            },
        );
        return Err(Failure::Operation(format!(
            "The machine has a partition {taken} already. {fix}."
        )));
    }
    let mut bar = Bar::new("Uploading");
    let outcome = client.create(&addition, limit.terms(false), |sent, all| bar.show(sent, all));
    drop(bar);
    conclude(&outcome?, limit.format, |made| {
        let made = made.iter().filter(|it| wanted.contains(&it.name));
        list(made.map(|it| format!("Created {} with {}.", it.name, holdings(it))), " ")
    })
}

pub fn destroy(machine: &MachineName, name: &str, limit: Limit) -> Result<()> {
    let request = Request::Destroy { partition: name.into(), terms: limit.terms(false) };
    let outcome = Client::connect(machine)?.operate(request)?;
    conclude(&outcome, limit.format, |_| format!("Destroyed {name}."))
}

pub fn restart(machine: &MachineName, name: &str, steps: Option<u32>, limit: Limit) -> Result<()> {
    if name == SUPERVISOR_NAME {
        return restart_supervisor(machine, steps, limit);
    } else if steps.is_some() {
        return Err(Failure::usage("--after-steps is only for the supervisor. Omit it."));
    }
    let request = Request::Restart { partition: name.into(), terms: limit.terms(false) };
    let outcome = Client::connect(machine)?.operate(request)?;
    conclude(&outcome, limit.format, |all| {
        list(all.iter().map(|it| format!("Restarted {} with {}.", it.name, holdings(it))), " ")
    })
}

fn restart_supervisor(machine: &MachineName, steps: Option<u32>, limit: Limit) -> Result<()> {
    let mut client = Client::connect(machine)?;
    let (message, partitions) = if let Some(steps) = steps {
        client.relay(Request::CrashSupervisor { steps })?;
        (format!("The supervisor will crash after {}.", count(steps, "step")), Vec::new())
    } else {
        client.restart_supervisor(Duration::from_millis(limit.timeout_ms.into()))?;
        let found = client.list()?;
        (
            format!("Restarted the supervisor, which found {}.", count(found.len(), "partition")),
            found,
        )
    };
    if limit.format.json {
        output::json(&json("completed", &message, &partitions, None))
    } else {
        output::write(message + "\n")
    }
}

pub fn resize(machine: &MachineName, args: Resize) -> Result<()> {
    check_direction(&args)?;
    let Resize { name, cpus, memory, from, to, force, limit } = args;
    let partner = from.clone().or(to.clone());
    let mut client = Client::connect(machine)?;
    let has_total = [cpus, memory].iter().any(|it| matches!(it, Some(Amount::To(_))));
    if partner.is_some() && has_total {
        let now = client.list()?.into_iter().find(|it| it.name == name);
        now.map_or(Ok(()), |now| check_totals(&now, [cpus, memory], from.is_some()))?;
    }
    let resize = cloison_protocol::Resize { partition: name, cpus, memory, partner };
    let outcome = client.operate(Request::Resize(resize, limit.terms(force)))?;
    conclude(&outcome, limit.format, |all| {
        list(all.iter().map(|it| format!("{} has {}.", it.name, holdings(it))), " ")
    })
}

/// The protocol only knows a partner, so `--cpus -1 --from db` would give db a CPU.
fn check_direction(Resize { name, cpus, memory, from, to, .. }: &Resize) -> Result<()> {
    let amounts = [cpus, memory];
    let gains = amounts.iter().any(|it| matches!(it, Some(Amount::More(1..))));
    let loses = amounts.iter().any(|it| matches!(it, Some(Amount::Less(1..))));
    match (from, to) {
        (Some(other), _) | (_, Some(other)) if other == name => Err(Failure::Usage(format!(
            "A partition cannot trade with itself. Name another one than {name}."
        ))),
        (Some(_), _) if loses => Err(Failure::Usage(wrong_way(name, true))),
        (_, Some(_)) if gains => Err(Failure::Usage(wrong_way(name, false))),
        _ => Ok(()),
    }
}

fn check_totals(now: &Partition, amounts: [Option<Amount>; 2], should_gain: bool) -> Result<()> {
    let is_wrong = |(amount, held)| match amount {
        Some(Amount::To(total)) => total != held && (total > held) != should_gain,
        _ => false,
    };
    if amounts.into_iter().zip([now.cpus.len() as u64, now.memory]).any(is_wrong) {
        let (name, held) = (&now.name, holdings(now));
        return Err(Failure::Usage(format!("{name} has {held}. {}", wrong_way(name, should_gain))));
    }
    Ok(())
}

fn wrong_way(name: &str, should_gain: bool) -> String {
    let (flag, meaning, verb, other) = if should_gain {
        ("from", "gains", "shrinks", "to")
    } else {
        ("to", "loses", "grows", "from")
    };
    format!("--{flag} is for what {name} {meaning}, and this {verb} it. Use --{other}.")
}

/// `to` is `None` to leave the device free.
pub fn move_device(
    machine: &MachineName,
    device: &str,
    to: Option<&str>,
    force: bool,
    limit: Limit,
) -> Result<()> {
    let terms = limit.terms(force);
    let request = Request::MoveDevice { device: device.into(), to: to.map(String::from), terms };
    let outcome = Client::connect(machine)?.operate(request)?;
    conclude(&outcome, limit.format, |_| match to {
        Some(owner) => format!("Device {device} belongs to {owner}."),
        None => format!("Device {device} is free."),
    })
}

/// "2 CPUs (1,3) and 512M".
fn holdings(partition: &Partition) -> String {
    let Partition { cpus, memory, state, .. } = partition;
    let mut text =
        format!("{} ({}) and {}", count(cpus.len(), "CPU"), list(cpus, ","), Size(*memory));
    if *state != State::Running {
        text += &format!(", and it has {}", state.word());
    }
    text
}

/// Prints how an operation ended. `success` describes one that completed.
fn conclude(
    outcome: &Outcome,
    format: Format,
    success: impl FnOnce(&[Partition]) -> String,
) -> Result<()> {
    let (ending, message) = match &outcome.ending {
        Ending::Completed => ("completed", success(&outcome.partitions)),
        Ending::RolledBack(message) => ("rolled_back", message.clone()),
        Ending::Partial(message) => ("partial", message.clone()),
        other => {
            ("partial", format!("It ended in a way that this version does not know: {other:?}."))
        }
    };
    let (message, completed) = (sanitize(message), outcome.ending == Ending::Completed);
    if format.json {
        output::json(&json(ending, &message, &outcome.partitions, Some(outcome.cost)))?;
    } else if completed {
        output::write(format!("{message}\n"))?;
    }
    if completed { Ok(()) } else { Err(Failure::Operation(message)) }
}

fn json(ending: &str, message: &str, partitions: &[Partition], cost: Option<Cost>) -> Value {
    json!({
        "ending": ending,
        "message": message,
        "partitions": partitions.iter().map(partition_json).collect::<Value>(),
        "cost": cost,
    })
}
