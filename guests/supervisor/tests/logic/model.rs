//! Random operations, failures and guests: nothing is ever owned twice or lost, and what is reported
//! is true. The real ledger checks each call, and [`World::check`] each state of rest.

use crate::faulty::{Fault, Fuse};
use crate::players::Manner;
use crate::rig::{KERNEL, LINUX, MIB, bundle};
use crate::world::*;
use cloison_abi::{CpuId, status::StopReason};
use cloison_bundle::{Bundle, digest, system_to_json};
use cloison_plan::{ImageId, System};
use cloison_protocol::Amount::{self, Less, More, To};
use cloison_protocol::{Create, Ending, Partition, Reply, Request, State, Terms};
use fastrand::Rng;
use std::time::Duration;

const NAMES: [&str; 4] = ["a", "b", "linux", "c"];
const FAULTS: [Fault; 3] = [Fault::Refusal, Fault::CrashBefore, Fault::CrashAfter];
/// Long enough for all that an operation leaves behind.
const REST: Duration = Duration::from_millis(1500);

fn create(name: &str, device: Option<&str>) -> Request {
    let (whole, mut partition) = (system(), elastic(name, 1));
    let bytes = bundle(&whole);
    let image = digest(
        Bundle::parse(&bytes).unwrap().image(if name == "linux" { LINUX } else { KERNEL }).unwrap(),
    );
    (partition.kernel, partition.devices) = (ImageId(0), Vec::from_iter(device.map(Into::into)));
    let mut system = System::new(vec![partition], vec![]);
    system.devices = Vec::from_iter(device.and_then(|name| whole.device(name)).cloned());
    let create = Create {
        system: system_to_json(&system),
        partitions: vec![name.into()],
        images: vec![image],
    };
    Request::Create(create, TERMS)
}

fn destroy(name: &str) -> Request {
    Request::Destroy { partition: name.into(), terms: TERMS }
}

fn random_request(rng: &mut Rng) -> Request {
    let name = |rng: &mut Rng| rng.choice(NAMES).unwrap();
    let terms =
        Terms { timeout_ms: rng.choice([0, 50, 300, 300]).unwrap(), force: rng.u8(..8) == 0 };
    let amount = |rng: &mut Rng, unit: u64, most: u64| {
        let (total, change) = (To(rng.u64(1..=most) * unit), rng.u64(1..=most / 3) * unit);
        rng.choice([Some(total), Some(More(change)), Some(Less(change)), None, None]).unwrap()
    };
    match rng.u8(..20) {
        0..11 => {
            let (cpus, memory, partner) =
                (amount(rng, 1, 4), amount(rng, 2 * MIB, 12), rng.bool().then(|| name(rng)));
            Request::Resize(resize(name(rng), cpus, memory, partner), terms)
        }
        11..15 => {
            move_device(rng.choice(DEVICES).unwrap(), (rng.u8(..4) != 0).then(|| name(rng)), terms)
        }
        15 => Request::Restart { partition: name(rng).into(), terms },
        16 => destroy(name(rng)),
        _ => create(name(rng), rng.choice([None, None, Some("spare"), Some("right")]).unwrap()),
    }
}

fn random_manner(rng: &mut Rng) -> Manner {
    match rng.u8(..14) {
        0 => Manner::Hung,
        1 => Manner::Refusing,
        2 => Manner::Late(Duration::from_millis(rng.u64(..400))),
        3 => Manner::Clinging(rng.u64(..8) * MIB),
        4 => Manner::Taciturn,
        5 => Manner::Lying(rng.choice([0, 1, 2, 3, 4, 0xff]).unwrap()),
        _ => Manner::Obedient,
    }
}

/// What a partition owns.
fn estate(all: &[Partition], name: &str) -> Option<(u64, u64, Vec<String>)> {
    let partition = all.iter().find(|it| it.name == name)?;
    let mut devices = partition.devices.clone();
    devices.sort();
    Some((partition.cpus.len() as u64, partition.memory, devices))
}

/// Holds an operation's reply against what it has changed.
fn judge(
    request: &Request,
    reply: &Result<Reply, cloison_protocol::Error>,
    before: &[Partition],
    after: &[Partition],
) {
    let ending = match reply {
        Ok(Reply::Outcome(outcome)) => {
            for Partition { name, .. } in &outcome.partitions {
                assert_eq!(estate(&outcome.partitions, name), estate(after, name));
            }
            &outcome.ending
        }
        Ok(other) => panic!("{other:?}"),
        Err(error) => &Ending::RolledBack(error.message.clone()),
    };
    let is_same = NAMES.iter().all(|name| estate(before, name) == estate(after, name));
    match (ending, request) {
        (Ending::RolledBack(_), _) => assert!(is_same),
        (Ending::Partial(_), Request::Resize(..) | Request::MoveDevice { .. }) => assert!(!is_same),
        (Ending::Completed, Request::Resize(resize, _)) => {
            let goal = |amount: Option<Amount>, old: u64| match amount {
                None => old,
                Some(To(size)) => size,
                Some(More(more)) => old + more,
                Some(Less(less)) => old - less,
            };
            let [old, new] = [before, after].map(|all| estate(all, &resize.partition).unwrap());
            assert_eq!((new.0, new.1), (goal(resize.cpus, old.0), goal(resize.memory, old.1)));
            if let Some(partner) = &resize.partner {
                let [was, is] = [before, after].map(|all| estate(all, partner).unwrap());
                assert_eq!((new.0 + is.0, new.1 + is.1), (old.0 + was.0, old.1 + was.1));
            }
        }
        (Ending::Completed, Request::MoveDevice { device, to, .. }) => {
            assert_eq!(
                after.iter().find(|it| it.devices.contains(device)).map(|it| &it.name),
                to.as_ref()
            );
        }
        (Ending::Completed, Request::Destroy { partition, .. }) => {
            assert_eq!(estate(after, partition), None)
        }
        (Ending::Completed, Request::Create(create, _)) => {
            assert!(estate(after, &create.partitions[0]).is_some())
        }
        (_, Request::Restart { .. }) => assert!(is_same),
        _ => {}
    }
}

/// Those from whom a request may take by force.
fn victims(request: &Request) -> Vec<String> {
    match request {
        Request::Resize(resize, terms) if terms.force => {
            [&resize.partition].into_iter().chain(&resize.partner).cloned().collect()
        }
        Request::MoveDevice { terms, .. } if terms.force => NAMES.map(String::from).into(),
        _ => Vec::new(),
    }
}

/// Sends requests together, lets all come to rest, and says whether the fuse blew.
fn attempt(
    world: &mut World,
    requests: &[Request],
    fuse: Option<Fuse>,
    mishap: Option<(&str, StopReason)>,
) -> bool {
    let (before, crashes) = (world.list(), world.crashes());
    println!("{requests:?}\n  {fuse:?} {mishap:?}");
    world.rig.machine().fuse = fuse;
    let ids = Vec::from_iter(requests.iter().map(|request| world.rig.send(request.clone())));
    if let Some((name, reason)) = mishap {
        world.pass(Duration::from_millis(1));
        if world.is_running(name) {
            world.rig.stop(name, reason);
        }
    }
    let replies: Vec<_> = ids
        .into_iter()
        .map_while(|id| (world.crashes() == crashes).then(|| world.await_reply(id))?)
        .collect();
    let has_blown = world.rig.machine().fuse.take().is_none();
    println!("  {replies:?}");
    world.pass(REST);
    world.rig.machine().elastic.switchboard.stumbles.store(0, std::sync::atomic::Ordering::Relaxed);
    world.wronged.extend(requests.iter().flat_map(victims));
    let after = world.check();
    if let ([request], [reply]) = (requests, &replies[..]) {
        judge(request, reply, &before, &after);
    }
    has_blown
}

/// Destroys all, which must leave the machine as it was before the boot.
fn finish(mut world: World) {
    for partition in world.list() {
        world.complete(destroy(&partition.name));
    }
    let usage = world.usage();
    assert_eq!((usage.free_cpus, usage.free_memory), (8, 62 * MIB));
}

fn run(seed: u64, rounds: usize) {
    println!("seed {seed}");
    let (rng, mut world) = (&mut Rng::with_seed(seed), World::new());
    for _ in 0..rounds {
        let (name, manner) = (rng.choice(NAMES).unwrap(), random_manner(rng));
        println!("{name} is {manner:?}");
        world.behave(name, manner);
        world.pass(REST);
        let requests =
            Vec::from_iter((0..rng.choice([1, 1, 1, 4]).unwrap()).map(|_| random_request(rng)));
        let fuse = rng.bool().then(|| Fuse(rng.choice(FAULTS).unwrap(), rng.usize(..24)));
        let reason = rng.choice([StopReason::Reset, StopReason::Reset, StopReason::Panic]).unwrap();
        let mishap = (rng.u8(..8) == 0).then(|| (rng.choice(NAMES).unwrap(), reason));
        attempt(&mut world, &requests, fuse, mishap);
    }
    finish(world);
}

#[test]
fn random_operations_lose_nothing() {
    (0..6).for_each(|seed| run(seed, 100));
}

#[test]
#[ignore = "slow"]
fn many_random_operations_lose_nothing() {
    (100..200).for_each(|seed| run(seed, 200));
}

/// Operations that miss their deadlines leave work behind, which those that follow them meet.
fn run_with_stalls(seed: u64, rounds: usize) {
    println!("seed {seed}");
    let (rng, mut world) = (&mut Rng::with_seed(seed), World::new());
    for _ in 0..rounds {
        let (cpu, time) = (CpuId(rng.u16(1..9)), Duration::from_millis(rng.u64(..700)));
        println!("{cpu:?} stalls for {time:?}");
        world.stall(cpu, time);
        let requests = Vec::from_iter((0..6).map(|_| random_request(rng)));
        attempt(&mut world, &requests, None, None);
    }
    finish(world);
}

#[test]
fn random_operations_on_stalled_partitions_lose_nothing() {
    (0..3).for_each(|seed| run_with_stalls(seed, 50));
}

#[test]
#[ignore = "slow"]
fn many_operations_on_stalled_partitions_lose_nothing() {
    (100..130).for_each(|seed| run_with_stalls(seed, 100));
}

/// Makes each call of `request` fail in turn, in each way. `undo` leads back from wherever that ends.
fn fail_each_call(request: Request, undo: &[Request]) {
    let mut world = World::new();
    for fault in FAULTS {
        for call in 0.. {
            let has_blown =
                attempt(&mut world, std::slice::from_ref(&request), Some(Fuse(fault, call)), None);
            undo.iter().for_each(|request| _ = world.ask(request.clone()));
            world.pass(REST);
            assert_eq!([world.size("a"), world.size("linux")], [(2, 12); 2]);
            assert!(world.check().iter().all(|it| it.state == State::Running));
            world.assert_all_is_in_use();
            if !has_blown {
                assert!(call != 0);
                break;
            }
        }
    }
    finish(world);
}

fn first_size(name: &str) -> Request {
    Request::Resize(resize(name, Some(To(2)), Some(To(12 * MIB)), None), TERMS)
}

#[test]
fn each_call_of_a_move_may_fail() {
    for (to, from) in [("a", "linux"), ("linux", "a")] {
        let request =
            Request::Resize(resize(to, Some(More(1)), Some(More(4 * MIB)), Some(from)), TERMS);
        fail_each_call(request, &[first_size(to), first_size(from)]);
    }
}

#[test]
fn each_call_of_a_device_move_may_fail() {
    let undo = ["left", "right"].map(|device| move_device(device, Some("b"), TERMS));
    fail_each_call(move_device("right", Some("linux"), TERMS), &undo);
}

#[test]
fn each_call_of_a_creation_a_restart_or_a_destruction_may_fail() {
    let restart = Request::Restart { partition: "a".into(), terms: TERMS };
    fail_each_call(restart.clone(), &[restart]);
    fail_each_call(create("c", Some("spare")), &[destroy("c")]);
    fail_each_call(
        destroy("linux"),
        &[destroy("linux"), create("linux", None), first_size("linux")],
    );
}
