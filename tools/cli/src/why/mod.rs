//! Explains what a partition did: the access, the instruction, the address's owner and the likely
//! fix. These are pure functions of the supervisor's report, whose numbers a guest may have chosen.

mod device;
mod gate;
mod instruction;
mod names;
mod refusal;
mod stop;
#[cfg(test)]
pub mod tests;

pub use device::{address as device_address, json as devices_json, of as devices_of};
pub use device::{faults, faults_json};
pub use gate::{json as gates_json, line as gate_line};

use crate::kinds::Kind;
use crate::text::{count, sanitize};
use cloison_abi::status::{Activity, Refusal, StopReason};
use cloison_protocol::{CpuSample, Device, Gate, Incident, Refused, State, Stop, Why};
use instruction::Instruction;
use serde_json::{Value, json};

/// One deed in words.
struct Account {
    /// Completes "It ...".
    what: String,
    fix: Option<String>,
}

impl Account {
    fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: Some(fix.into()) }
    }

    fn plain(what: impl Into<String>) -> Self {
        Self { what: what.into(), fix: None }
    }
}

/// The partition that is being explained.
struct Guest<'a> {
    name: &'a str,
    /// Its memory, and where that lies.
    ram: String,
}

/// The explanation for people. `base` is the memory that the partition boots with, `devices` are the
/// machine's, and `gates` the partition's.
pub fn text(why: &Why, base: u64, devices: &[Device], gates: &[Gate]) -> String {
    let Why { partition, .. } = why;
    let name = &partition.name;
    let guest = &Guest { name, ram: stop::ram(partition.memory, base) };
    let mut lines = Vec::new();
    let refused = |heading, refusals, lines: &mut _| {
        describe_refusals(heading, refusals, guest, devices, gates, lines);
    };
    let caps =
        || device::of(partition, devices).filter_map(device::cap).map(|it| format!("  {it}"));
    match (partition.state, &why.stop) {
        (State::Running, last) => {
            lines.push(match partition.restarts {
                0 => format!("{name} is running."),
                restarts => format!("{name} is running, after {}.", count(restarts, "restart")),
            });
            lines.extend(why.samples.iter().map(|sample| describe_cpu(sample, gates)));
            refused("Refused", &why.refusals, &mut lines);
            lines.extend(caps());
            if let Some(stop) = last {
                describe_stop("\nBefore its last restart, it", stop, guest, &mut lines);
                refused("Refused before that", &stop.refusals, &mut lines);
            }
        }
        (state, Some(stop)) => {
            describe_stop(&format!("{name} {}: it", state.word()), stop, guest, &mut lines);
            if partition.restarting {
                lines.push("  It will be restarted.".into());
            }
            refused("Refused", &why.refusals, &mut lines);
            lines.extend(caps());
        }
        (_, None) => lines.push(format!("{name} has not been started.")),
    }
    if let Some(crash) = &why.earlier_crash {
        describe_stop("\nIn an earlier crash, it", crash, guest, &mut lines);
    }
    lines.extend((!gates.is_empty()).then(|| "\nGates:".into()));
    lines.extend(gates.iter().map(|it| format!("  {}", gate::line(it))));
    sanitize(lines.join("\n") + "\n")
}

fn describe_stop(subject: &str, stop: &Stop, guest: &Guest, lines: &mut Vec<String>) {
    use StopReason::{None, Panic, PowerOff, Requested, Reset, Watchdog};
    let Account { what, fix } = stop::account(stop, guest);
    let Incident { cpu, rip, address, .. } = stop.incident;
    lines.push(format!("{subject} {what}."));
    let mut detail = |label: &str, text: String| lines.push(format!("  {label:13}{text}"));
    let reason = stop.reason.known();
    if !matches!(reason, Some(None | PowerOff | Requested | Watchdog)) {
        detail("where:", format!("CPU {cpu}, at {rip:#x}"));
    }
    let deliberate = matches!(reason, Some(None | PowerOff | Requested | Watchdog | Reset | Panic));
    if let Some(Instruction { text, bytes }) = Instruction::of(stop).filter(|_| !deliberate) {
        detail("instruction:", format!("{} ({bytes})", text.as_deref().unwrap_or("invalid")));
    }
    if let Some(owner) = stop::host_owner(stop) {
        let text = format!("the machine's own {address:#x} belongs to {owner}, and was untouched");
        detail("owner:", text);
    }
    if let Some(fix) = fix {
        detail("likely fix:", fix);
    }
    if let Some(error) = &stop.restart_error {
        detail("no restart:", error.clone());
    }
}

fn describe_refusals(
    heading: &str,
    refusals: &[Refused],
    guest: &Guest,
    devices: &[Device],
    gates: &[Gate],
    lines: &mut Vec<String>,
) {
    if !refusals.is_empty() {
        lines.push(format!("\n{heading}:"));
    }
    for refused in refusals {
        let Incident { count, cpu, rip, .. } = refused.incident;
        if let Some(Account { what, fix }) = device::account(refused, guest, devices) {
            lines.push(format!("  It {what}."));
            lines.extend((count > 1).then(|| format!("    That was the last of {count} like it.")));
            lines.extend(fix.map(|fix| format!("    {fix}")));
            continue;
        }
        let Account { what, fix } = match refused.kind.known() {
            Some(Refusal::GateFault) => gate::account(&refused.incident, gates),
            _ => refusal::account(refused),
        };
        let source = match refused.kind.known() {
            Some(Refusal::ForeignInterrupt | Refusal::InterruptMode) if rip == 0 => {
                "through its I/O APIC".into()
            }
            Some(Refusal::Unanswered) if rip == 0 => format!("on CPU {cpu}"),
            _ => format!("on CPU {cpu} at {rip:#x}"),
        };
        let when = match count {
            1 => "Once,".into(),
            _ => format!("{count} refusals of this kind, the last"),
        };
        lines.push(format!("  It {what}."));
        lines.push(format!("    {when} {source}."));
        lines.extend(fix.map(|fix| format!("    {fix}")));
    }
}

fn describe_cpu(&CpuSample { cpu, activity, rip }: &CpuSample, gates: &[Gate]) -> String {
    let doing = match activity.map(|code| code.known()) {
        None => "did not answer in time".into(),
        Some(Some(Activity::Parked)) => "waits to be started by INIT and SIPI".into(),
        Some(Some(Activity::InterruptsOn)) => format!("is at {rip:#x} with interrupts on"),
        Some(Some(Activity::InterruptsOff)) => format!("is at {rip:#x} with interrupts off"),
        Some(Some(Activity::InGate)) => match gate::of_cpu(cpu, gates) {
            Some(Gate { name, owner, .. }) => format!("is at {rip:#x} in gate {name} of {owner}"),
            None => format!("is at {rip:#x} in a gate"),
        },
        Some(_) => format!("is at {rip:#x}"),
    };
    format!("  CPU {cpu} {doing}.")
}

/// The explanation for programs.
pub fn json(why: &Why, base: u64, devices: &[Device], gates: &[Gate]) -> Value {
    let cpus = why.samples.iter().map(|sample| {
        let activity = sample.activity.map_or_else(|| "no_answer".into(), Kind::word);
        let gate = gate::of_cpu(sample.cpu, gates).map(|gate| &gate.name);
        json!({ "cpu": sample.cpu, "activity": activity, "rip": sample.rip, "gate": gate })
    });
    json!({
        "name": why.partition.name,
        "state": why.partition.state.word(),
        "restarts": why.partition.restarts,
        "stop": why.stop.as_ref().map(stop_json),
        "earlier_crash": why.earlier_crash.as_ref().map(stop_json),
        "refusals": why.refusals.iter().map(|it| refusal_json(it, devices, gates)).collect::<Value>(),
        "devices": device::json(&why.partition, devices),
        "cpus": cpus.collect::<Value>(),
        "gates": gate::json(gates),
        "explanation": text(why, base, devices, gates),
    })
}

fn stop_json(stop: &Stop) -> Value {
    let Incident { cpu, rip, address, value, .. } = stop.incident;
    let (text, bytes) = Instruction::of(stop).map(|it| (it.text, it.bytes)).unzip();
    json!({
        "reason": stop.reason.word(),
        "cpu": cpu,
        "rip": rip,
        "address": address,
        "value": value,
        "instruction": text,
        "bytes": bytes,
        "owner": stop::host_owner(stop),
    })
}

fn refusal_json(refused: &Refused, devices: &[Device], gates: &[Gate]) -> Value {
    let gate = gate::of_fault(&refused.incident, gates).map(|gate| &gate.name);
    let device = device::culprit(refused, devices)
        .map(|(location, name)| json!({ "name": name, "address": device::address(location) }));
    let Incident { count, cpu, rip, address, value } = refused.incident;
    json!({
        "kind": refused.kind.word(),
        "count": count,
        "cpu": cpu,
        "rip": rip,
        "address": address,
        "value": value,
        "owner": refused.target.as_ref().map(names::owner),
        "device": device,
        "gate": gate.filter(|_| refused.kind == Refusal::GateFault.into()),
    })
}
