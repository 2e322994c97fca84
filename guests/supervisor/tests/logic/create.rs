//! Partitions that are created and destroyed while others run.

use crate::changes::*;
use crate::fake::BLOCK;
use crate::rig::*;
use cloison_abi::channel::{PeerState, State};
use cloison_abi::status::StopReason;
use cloison_abi::{ChannelId, CpuId, GateId, PartitionId};
use cloison_bundle::digest;
use cloison_plan::{Channel, Cpus, System};
use cloison_protocol::{Amount, Ending, ErrorKind, Event, Reply, Request, Terms};
use std::time::Duration;

fn alone(name: &str) -> System {
    System::new(vec![partition(name)], vec![])
}

fn is_gone(rig: &Rig, partition: &str, name: &str) -> bool {
    rig.entry(partition, name).unwrap().peer == PeerState::Gone as u32
}

#[test]
fn a_partition_comes_and_goes_and_its_events_precede_each_outcome() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    let id = rig.send(create(&alone("n")));
    while !rig.replies.contains_key(&id) {
        rig.step();
    }
    assert_eq!(rig.transcript("n"), "<Running>");
    let Ok(Reply::Outcome(outcome)) = &rig.replies[&id] else { panic!("{:?}", rig.replies) };
    assert_eq!((&outcome.ending, &outcome.partitions[0].cpus[..]), (&Ending::Completed, &[5][..]));
    assert_eq!(rig.guest("n").ram[&0][ENTRY..], pattern(BLOCK - ENTRY));

    rig.guest("n").output.extend(b"last words");
    rig.complete(destroy("n"));
    assert_eq!(rig.transcript("n"), "<Running>last words<Stopped>");
    assert_eq!(rig.events.last(), Some(&Event::Destroyed { partition: "n".into() }));
    assert_eq!((rig.picture(), rig.guest("c").publications), (before, 1));

    let Ok(Reply::Log(log)) = rig.call(Request::Log { first: 0 }) else { panic!() };
    let records = log.records.iter().filter(|record| record.partition == "n");
    assert!(records.map(|it| &it.change.kind).eq(["created", "started", "destroyed"]));
}

#[test]
fn a_peer_that_is_destroyed_and_created_again_finds_the_channel_as_it_was() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    rig.machine().channel(ChannelId(0)).scribble(1);
    rig.complete(destroy("b"));
    assert!(is_gone(&rig, "a", "wire"));
    let mut again = system();
    again.partitions = vec![partition("b")];
    rig.complete(create(&again));
    assert!(!is_gone(&rig, "a", "wire") && rig.entry("b", "wire").unwrap().end == 1);
    assert_eq!(rig.machine().channel(ChannelId(0)).byte(0), 0xee);
    assert_eq!(rig.picture().without_order(), before.without_order());

    ["a", "b"].into_iter().for_each(|name| rig.complete(destroy(name)));
    assert!(rig.machine().channels.is_empty());
}

#[test]
fn a_new_channel_reaches_a_running_peer_and_keeps_a_place_for_an_absent_one() {
    let mut rig = roomy(&system());
    let channels = vec![Channel::new("three", ["n", "later", "c"], 4096)];
    rig.complete(create(&System::new(vec![partition("n")], channels.clone())));
    let seen = |rig: &Rig| rig.entry("c", "three").map(|it| (it.end, it.ends, it.alive, it.size));
    assert_eq!(seen(&rig), Some((2, 3, 0b101, 4096)));
    rig.complete(create(&System::new(vec![partition("later")], channels)));
    assert_eq!(seen(&rig), Some((2, 3, 0b111, 4096)));
    assert_eq!(rig.guest("c").starts.len(), 1);
    assert_eq!(rig.guest("a").publications, 1);
}

#[test]
fn gates_are_rejoined_as_owner_and_as_caller() {
    let mut rig = roomy(&with_gates());
    let (state, buffer) = {
        let gates = &rig.machine().gates;
        (gates[1].definition.state, gates[0].grants[&PartitionId(2)].1)
    };
    [state, buffer].into_iter().for_each(|id| rig.machine().channel(id).scribble(1));
    rig.complete(destroy("b"));
    assert_eq!(rig.entry("a", "log").unwrap().state, State::Closed as u8);
    // It will have another id.
    rig.complete(create(&alone("other")));

    let mut again = with_gates();
    again.partitions = vec![partition("b")];
    rig.complete(create(&again));
    for (partition, gate) in [("a", "log"), ("b", "log"), ("b", "kv")] {
        assert_eq!(rig.entry(partition, gate).unwrap().state, State::Open as u8);
    }
    {
        let machine = rig.machine();
        assert_eq!(machine.gates[1].definition.owner, PartitionId(4));
        assert_eq!(machine.gates[0].grants[&PartitionId(4)].1, buffer);
        assert_eq!([state, buffer].map(|id| machine.channels[&id].byte(0)), [b's', 0]);
    }
    ["a", "b", "c"].into_iter().for_each(|name| rig.complete(destroy(name)));
    let machine = rig.machine();
    assert!(machine.channels.is_empty() && machine.gates.iter().all(|gate| !gate.exists));
}

#[test]
fn refusals_name_the_cause_and_change_nothing() {
    let mut rig = roomy(&with_gates());
    let before = rig.picture();
    let mut refuse = |change: fn(&mut System), kind, words: &str| {
        let mut system = alone("n");
        change(&mut system);
        let error = rig.call(create(&system)).unwrap_err();
        assert!(error.kind == kind && error.message.contains(words), "{error:?}");
    };
    use ErrorKind::{Invalid, Shortage};
    refuse(|it| it.partitions[0].name = "a".into(), Invalid, "`cloison destroy a`");
    refuse(|it| it.partitions[0].name = "a b".into(), Invalid, "cannot be a name");
    refuse(|it| it.partitions[0].cpus = Cpus::Count(4), Shortage, "4 CPUs, and the machine has 3");
    refuse(|it| it.partitions[0].cpus = Cpus::List(vec![1]), Invalid, "free CPUs are: 5-7");
    refuse(|it| it.partitions[0].memory = 1 << 30, Shortage, "takes 1G of memory");
    refuse(|it| it.partitions[0].memory = u64::MAX, Invalid, "the limit is");
    refuse(|it| it.partitions[0].kernel = NOT_A_KERNEL, Invalid, "Cannot load n");
    refuse(|it| it.partitions[0].kernel.0 = 99, Invalid, "has no digest");
    refuse(|it| it.partitions[0].devices.push("x".into()), Invalid, "no device has that name");
    refuse(|it| it.partitions.clear(), Invalid, "There is no partition");
    refuse(|it| it.channels.push(Channel::new("wire", ["a", "n"], 8192)), Invalid, "between a, b");
    refuse(|it| it.gates.push(gate("kv", "c", &["n"])), Invalid, "has the owner c");
    refuse(|it| it.gates.push(gate("new", "n", &["a"])), Invalid, "has the caller a");

    let Request::Create(mut request, _) = create(&alone("n")) else { panic!() };
    request.system.truncate(20);
    assert!(rig.call(Request::Create(request, TERMS)).unwrap_err().message.contains("cannot read"));
    for request in [destroy("n"), restart("n"), destroy("@devices")] {
        assert_eq!(rig.call(request).unwrap_err().kind, ErrorKind::NoSuchPartition);
    }
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_banned_gate_and_a_deadline_roll_back() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    let mut system = System::new(vec![partition("n")], vec![Channel::new("x", ["n", "c"], 4096)]);
    system.gates.push(gate("bad", "c", &["n"]));
    system.gates[0].image = BANNED_GATE;
    assert!(
        matches!(rig.ending(create(&system)), Ending::RolledBack(why) if why.contains("WRMSR"))
    );

    rig.machine().deaf_cpu = Some(CpuId(7));
    system.partitions[0].cpus = Cpus::List(vec![7]);
    let Request::Create(request, _) = create(&system) else { panic!() };
    let ending = rig.ending(Request::Create(request, Terms { timeout_ms: 50, ..TERMS }));
    assert!(matches!(ending, Ending::RolledBack(why) if why.contains("more than 50ms")));
    assert_eq!((rig.picture(), rig.guest("c").publications), (before, 1));
    assert!(rig.events.is_empty(), "{:?}", rig.events);
}

#[test]
fn requests_that_are_sent_at_once_all_end() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    let round = |name| [create(&alone(name)), restart(name), destroy(name)];
    let requests = (0..20).flat_map(|_| ["x", "y", "z"]).flat_map(round);
    Vec::from_iter(requests).into_iter().for_each(|request| _ = rig.send(request));
    rig.settle();
    let is_done =
        |reply: &_| matches!(reply, Ok(Reply::Outcome(it)) if it.ending == Ending::Completed);
    assert!(rig.replies.len() == 180 && rig.replies.values().all(is_done), "{:?}", rig.replies);
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_guest_that_is_stuck_in_a_gate_is_restarted_and_destroyed() {
    for (request, starts) in [(restart("a"), Some(2)), (destroy("a"), None)] {
        let mut rig = roomy(&with_gates());
        rig.machine().calls.insert(CpuId(2), GateId(0));
        rig.complete(request);
        let machine = rig.machine();
        let guest = machine.guests.iter().find(|guest| guest.name.as_str() == "a");
        assert_eq!((guest.map(|it| it.starts.len()), machine.gates[0].open), (starts, false));
    }
}

#[test]
fn a_cpu_that_is_stuck_in_a_gate_on_its_way_out_is_shown_and_does_not_prevent_a_destruction() {
    let mut rig = roomy(&with_gates());
    rig.machine().calls.insert(CpuId(2), GateId(0));
    rig.machine().elastic.stuck_cpu = Some(CpuId(2));
    let resize = crate::world::resize("a", Some(Amount::To(1)), None, None);
    let ending = rig.ending(Request::Resize(resize, crate::world::FORCE));
    assert!(matches!(ending, Ending::Partial(why) if why.contains("`cloison why a`")));
    let Ok(Reply::Why(why)) = rig.call(Request::Why { partition: "a".into() }) else { panic!() };
    assert_eq!(Vec::from_iter(why.samples.iter().map(|it| it.cpu)), [1, 2]);
    rig.complete(destroy("a"));
    assert_eq!(rig.list().len(), 2);
}

#[test]
fn a_creation_counts_its_zeroing_apart() {
    let mut rig = roomy(&system());
    rig.machine().elastic.zeroing_time = Duration::from_micros(10);
    let Ok(Reply::Outcome(outcome)) = rig.call(create(&alone("n"))) else { panic!() };
    assert_eq!((outcome.cost.ours, outcome.cost.guest, outcome.cost.zeroing), (0, 0, 40_000));
}

#[test]
fn a_creation_is_refused_before_the_supervisors_heap_runs_out() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    rig.machine().elastic.heap_free = 4 * MIB;
    assert_eq!(rig.call(create(&alone("n"))).unwrap_err().kind, ErrorKind::Shortage);
    assert_eq!(rig.picture(), before);
}

#[test]
fn an_empty_initrd_is_uploaded_and_recovered() {
    let mut rig = roomy(&system());
    let (before, image, mut system) = (rig.picture(), digest(&[]), alone("n"));
    system.partitions[0].initrd = Some(LINUX);
    let Request::Create(mut request, _) = create(&system) else { panic!() };
    request.images[LINUX.0] = image;
    let piece = Request::Upload { image, size: 0, offset: 0, data: Vec::new() };
    assert_eq!(rig.call(piece), Ok(Reply::Done));
    rig.complete(Request::Create(request, TERMS));
    rig.crash();
    rig.hello(2);
    rig.complete(restart("n"));
    rig.complete(destroy("n"));
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_destruction_that_misses_its_deadline_says_so_and_goes_on() {
    let mut rig = roomy(&with_gates());
    rig.machine().calls.insert(CpuId(2), GateId(0));
    let terms = Terms { timeout_ms: 100, ..TERMS };
    let ending = rig.ending(Request::Destroy { partition: "a".into(), terms });
    assert!(matches!(ending, Ending::Partial(why) if why.contains("a has not stopped in 100ms")));
    assert_eq!(rig.call(restart("a")).unwrap_err().message, "a is being destroyed.");
    let Request::Create(request, _) = create(&alone("n")) else { panic!() };
    let ending = rig.ending(Request::Create(request, terms));
    assert!(matches!(ending, Ending::RolledBack(why) if why.starts_with("a is being destroyed")));
    rig.settle();
    assert_eq!(rig.list().len(), 2);
}

#[test]
fn a_restart_revives_a_partition_in_any_state_without_a_pause() {
    let mut rig = roomy(&system());
    rig.complete(restart("b"));
    rig.stop("b", StopReason::TripleFault);
    rig.settle();
    let then = rig.now;
    rig.complete(restart("b"));
    assert_eq!(rig.transcript("b"), "<Stopped...><Running><Crashed><Running>");
    assert_eq!((rig.now, rig.list()[1].restarts), (then, 2));

    rig.machine().unstartable = Some(PartitionId(2));
    assert!(
        matches!(rig.ending(restart("b")), Ending::Partial(why) if why.contains("cannot start"))
    );
    rig.machine().unstartable = None;
    rig.complete(restart("b"));
}

#[test]
fn an_upload_is_shared_and_goes_with_its_last_user() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    // It takes two blocks.
    let initrd = pattern(BLOCK + 1);
    let request = |name| {
        let mut system = alone(name);
        (system.partitions[0].kernel, system.partitions[0].initrd) = (FOREIGN, Some(LINUX));
        let Request::Create(mut request, _) = create(&system) else { panic!() };
        request.images[LINUX.0] = digest(&initrd);
        Request::Create(request, TERMS)
    };
    rig.upload(&foreign_kernel());
    assert_eq!(rig.call(request("x")), Ok(Reply::Missing(vec![digest(&initrd)])));
    rig.upload(&initrd);
    rig.complete(request("x"));
    rig.complete(request("y"));
    rig.complete(destroy("x"));
    rig.pass(Duration::from_secs(100));
    rig.guest("y").ram.clear();
    rig.complete(restart("y"));
    let ram = [2, 3].map(|block| rig.guest("y").ram[&block].clone()).concat();
    assert!(ram[BLOCK - 4096..].starts_with(&initrd));
    rig.complete(destroy("y"));
    assert_eq!(rig.picture(), before);
}

#[test]
fn bad_and_abandoned_uploads_leave_nothing() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    let [first, second] = pieces(&pattern(60_000)).try_into().unwrap();
    let refusal = |rig: &mut Rig, request| rig.call(request).unwrap_err().message;
    assert!(refusal(&mut rig, second.clone()).contains("has 0 bytes"));
    let Request::Upload { image, size, offset, mut data } = second.clone() else { panic!() };
    data[0] ^= 1;
    for _ in 0..2 {
        rig.call(first.clone()).unwrap();
    }
    assert!(refusal(&mut rig, Request::Upload { image, size, offset, data }).contains("digest"));
    for (size, words) in [(1 << 30, "takes 1G of memory"), (2 << 30, "at most 1G"), (0, "within")] {
        assert!(
            refusal(&mut rig, Request::Upload { image, size, offset: 0, data: vec![1] })
                .contains(words)
        );
    }
    assert_eq!(rig.picture(), before);

    rig.call(first).unwrap();
    rig.upload(&foreign_kernel());
    rig.pass(Duration::from_secs(59));
    assert_ne!(rig.picture(), before);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.picture(), before);
}

#[test]
fn a_thousand_cycles_leave_nothing() {
    let mut rig = roomy(&system());
    let before = rig.picture();
    let mut system = System::new(
        vec![partition("x"), partition("y")],
        vec![Channel::new("c", ["x", "y"], 4096)],
    );
    // The journal changes halves several times.
    (system.partitions[0].agent, system.partitions[1].cmdline) = (true, Some("x".repeat(3000)));
    let request = create(&system);
    for _ in 0..1000 {
        rig.complete(request.clone());
        ["x", "y"].into_iter().for_each(|name| rig.complete(destroy(name)));
    }
    assert_eq!((rig.picture(), rig.machine().guests.len()), (before.clone(), 6));
    rig.crash();
    rig.hello(2);
    assert_eq!(rig.picture(), before);
}
