//! Gates through the lives of their owners and callers.

use crate::fake::{BLOCK, Machine};
use crate::rig::{BANNED_GATE, GATE, MIB, Rig, system};
use cloison_abi::channel::{Entry, Kind, PeerState, State};
use cloison_abi::gate::{CODE, STATE};
use cloison_abi::status::{Incident, PartitionState, Refusal, StopReason};
use cloison_abi::{CpuId, GateId, PartitionId};
use cloison_plan::{Gate, System};
use cloison_protocol::{GateAccess, GateState, Reply, Request};
use std::time::Duration;

const STATE_SIZE: u64 = 3 * MIB;
const A: PartitionId = PartitionId(1);
const B: PartitionId = PartitionId(2);

/// An ELF file with this code, the constant "c", and state that starts with "s".
pub fn image(code: &[u8]) -> Vec<u8> {
    let (data, length) = (64 + 3 * 56, code.len() as u64);
    let header = [0x01_0102_464c_457f, 0, 0x1_003e_0002, CODE + 1, 64, 0, 0x38_0040 << 32, 3];
    let load =
        |flags: u64, at, address, stored, size| [flags << 32 | 1, at, address, 0, stored, size, 1];
    let segments = [
        load(5, data + 2, CODE, length, length),
        load(4, data, CODE + 4096, 1, 1),
        load(6, data + 1, STATE, 1, STATE_SIZE),
    ];
    let words = header.into_iter().chain(segments.into_iter().flatten());
    words.flat_map(u64::to_le_bytes).chain(*b"cs").chain(code.iter().copied()).collect()
}

/// `c` owns `kv`, which `a` calls through the guard and `b` directly. `b` also calls `a`'s `log`.
fn with_gates() -> System {
    let mut system = system();
    system.gates =
        vec![Gate::new("kv", "c", GATE, &["a", "b"]), Gate::new("log", "a", GATE, &["b"])];
    system.gates.iter_mut().for_each(|gate| gate.state = STATE_SIZE);
    system.gates[0].direct.push("b".into());
    system.partitions[1].trusts.push("c".into());
    system
}

fn entry(rig: &Rig, partition: &str, name: &str) -> Entry {
    let entries = rig.guest(partition).directory.unwrap().entries;
    entries.into_iter().find(|entry| entry.name.as_str() == name).unwrap()
}

fn report(rig: &mut Rig, partition: &str) -> Vec<cloison_protocol::Gate> {
    let Ok(Reply::Gates(gates)) = rig.ask(Request::Gates { partition: partition.into() }) else {
        panic!("there is no list of gates")
    };
    gates
}

#[test]
fn gates_are_loaded_granted_listed_and_open_before_any_partition_starts() {
    let rig = Rig::up(&with_gates());
    let listed = |partition, name| {
        let Entry { kind, gate_slot, size, state, .. } = entry(&rig, partition, name);
        assert_eq!(state, State::Open as u8);
        (Kind::from_number(kind).unwrap(), gate_slot, size)
    };
    assert_eq!(listed("a", "kv"), (Kind::GuardedGate, 0, 64 << 10));
    assert_eq!(listed("b", "kv"), (Kind::DirectGate, 0, 64 << 10));
    assert_eq!(listed("b", "log"), (Kind::GuardedGate, 1, 64 << 10));
    assert_eq!(listed("c", "kv"), (Kind::GateState, 0, STATE_SIZE));

    let machine = rig.machine();
    let order = machine.log.iter().filter(|call| ["open gate", "start"].contains(call));
    assert!(order.copied().eq(["open gate", "open gate", "start", "start", "start"]));
    let (kv, grants) = (machine.gates[0].definition, &machine.gates[0].grants);
    assert_eq!((kv.entry, kv.code_size, kv.owner), (CODE + 1, 4096, PartitionId(3)));
    let code = [0, 1, 2, 4096].map(|offset| machine.channels[&kv.image].byte(offset));
    assert_eq!((code, machine.channels[&kv.state].byte(0)), ([0x90, 0xc3, 0xcc, b'c'], b's'));
    assert!(machine.channels[&kv.state].ends.keys().eq([&kv.owner]));
    for (caller, direct) in [(A, false), (B, true)] {
        assert_eq!(grants[&caller].2, direct);
        assert!(machine.channels[&grants[&caller].1].ends.keys().eq([&caller]));
    }
}

#[test]
fn the_supervisor_scans_for_itself_and_checks_the_size_of_the_state() {
    let failure = |change: fn(&mut Gate)| {
        let mut system = with_gates();
        change(&mut system.gates[1]);
        let rig = Rig::on(&system, Machine::new(6, 32));
        assert!(!rig.machine().log.iter().any(|call| ["open gate", "start"].contains(call)));
        rig.failure()
    };
    let text = failure(|gate| gate.image = BANNED_GATE);
    assert!(text.contains("gate log: its code holds WRMSR at 0xffffffff80200000"), "{text}");
    assert!(failure(|gate| gate.state = 4096).contains("more state than the bundle says"));
}

#[test]
fn a_gate_closes_with_its_owner_and_opens_again_with_its_first_state() {
    let mut rig = Rig::up(&with_gates());
    let state = rig.machine().gates[0].definition.state;
    rig.machine().channel(state).scribble(2);
    // The last call takes longer to leave than the pause before the restart.
    rig.machine().gates[0].busy = 300;
    rig.stop("c", StopReason::Reset);
    rig.run(Duration::from_millis(10));
    let closed = entry(&rig, "a", "kv");
    assert_eq!((closed.state, closed.peer), (State::Closed as u8, PeerState::Gone as u32));
    assert_eq!(Vec::from_iter(rig.machine().gates.iter().map(|gate| gate.open)), [false, true]);

    rig.settle();
    assert!(rig.machine().gates[0].open);
    assert_eq!(rig.guest("c").starts.len(), 2);
    assert_eq!(["a", "b", "c"].map(|it| entry(&rig, it, "kv").state), [State::Open as u8; 3]);
    let bytes = [0, 1, BLOCK, BLOCK * 3 / 2 - 1].map(|at| rig.machine().channel(state).byte(at));
    assert_eq!(bytes, [b's', 0, 0, 0]);
}

#[test]
fn a_gate_stays_closed_if_its_owner_cannot_restart() {
    let mut rig = Rig::up(&with_gates());
    rig.machine().unstartable = Some(PartitionId(3));
    rig.stop("c", StopReason::Reset);
    rig.settle();
    assert!(!rig.machine().gates[0].open);
    assert_eq!(report(&mut rig, "a")[0].state, GateState::Closed);
}

#[test]
fn a_restarted_caller_finds_its_buffer_zeroed_and_the_rest_is_untouched() {
    let mut rig = Rig::up(&with_gates());
    let channels = {
        let gate = &rig.machine().gates[0];
        [gate.grants[&B].1, gate.grants[&A].1, gate.definition.state]
    };
    channels.iter().for_each(|&id| rig.machine().channel(id).scribble(1));
    rig.stop("b", StopReason::Reset);
    rig.settle();
    assert_eq!(channels.map(|id| rig.machine().channel(id).byte(0xffff)), [0, 0xee, 0xee]);
    assert!(rig.machine().gates.iter().all(|gate| gate.open));
}

#[test]
fn a_call_that_delays_a_stop_poisons_its_gate_until_the_owner_restarts() {
    let mut rig = Rig::up(&with_gates());
    rig.machine().calls.insert(CpuId(2), GateId(0));
    rig.settle();
    assert_eq!(rig.machine().cpus[2].sample.sequence, 0, "a running partition is left alone");

    rig.guest("a").status.state = PartitionState::Stopping as u32;
    rig.guest("a").status.stop_reason = StopReason::Reset as u16;
    rig.run(Duration::from_secs(2));
    assert!(rig.machine().gates[0].open);
    rig.run(Duration::from_secs(1));
    assert!(!rig.machine().gates[0].open);

    rig.settle();
    assert_eq!(report(&mut rig, "b")[0].state, GateState::Poisoned("a".into()));
    assert_eq!(entry(&rig, "a", "kv").state, State::Closed as u8);
    assert!(rig.machine().gates[1].open);
    rig.stop("c", StopReason::Reset);
    rig.settle();
    assert_eq!(report(&mut rig, "b")[0].state, GateState::Open);
}

#[test]
fn the_report_names_the_gate_of_a_fault_and_of_a_cpu() {
    let mut rig = Rig::up(&with_gates());
    let fault = Incident { count: 1, value: 1, rip: CODE, ..Incident::default() };
    rig.guest("a").status.refusals[Refusal::GateFault as usize] = fault;
    rig.machine().calls.insert(CpuId(2), GateId(0));
    rig.ask(Request::Why { partition: "a".into() }).unwrap();
    let [kv, log] = &report(&mut rig, "a")[..] else { panic!("a has two gates") };
    assert_eq!((&*kv.name, &*kv.owner, kv.access), ("kv", "c", Some(GateAccess::Guarded)));
    assert_eq!((&kv.cpus[..], kv.last_fault), (&[2][..], None));
    assert_eq!((log.access, log.cpus.len(), log.last_fault.unwrap().rip), (None, 0, CODE));
}
